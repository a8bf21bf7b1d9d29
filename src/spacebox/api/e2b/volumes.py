"""Routes of volumes and of their content."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Query, Request
from starlette.responses import JSONResponse, Response

from spacebox.api.e2b.requests import Json, done, fresh
from spacebox.api.gate import caller_of
from spacebox.api.requests import Closed, Route, body_chunks
from spacebox.control.derived_tokens import Purpose
from spacebox.control.root_files import RootFiles
from spacebox.control.service import Control
from spacebox.dataplane import sse, tokens
from spacebox.model import ids, times
from spacebox.model.errors import Code, SpaceError, invalid
from spacebox.model.files import Entry, FileType, Ownership
from spacebox.model.volumes import Volume

Path = Annotated[str, Query(min_length=1)]


class Create(Closed):
    name: str


class Alter(Closed):
    uid: int | None = None
    gid: int | None = None
    mode: int | None = None


def _show(volume: Volume) -> Json:
    return {"volumeID": volume.id, "name": volume.name}


def _place(path: str) -> bytes:
    return b"/" + path.encode(errors="replace")


def _entry(entry: Entry) -> Json:
    file = entry.file
    moments = {"atime": entry.accessed_at, "mtime": file.modified_at, "ctime": entry.changed_at}
    return {
        "name": file.path.rpartition(b"/")[2].decode(errors="replace"),
        "path": file.path.decode(errors="replace"),
        "type": "unknown" if file.type is FileType.OTHER else file.type,
        **{name: getattr(file, name) for name in ("size", "mode", "uid", "gid")},
        **{name: times.timestamp(moment or times.now()) for name, moment in moments.items()},
        **({} if file.target is None else {"target": file.target.decode(errors="replace")}),
    }


def router(control: Control) -> APIRouter:
    routes = APIRouter(route_class=Route)

    def with_token(volume: Volume) -> Json:
        return _show(volume) | {"token": control.derived_tokens.issue(Purpose.VOLUME, volume.id)}

    @routes.post("/volumes")
    async def create(request: Request, body: Create) -> Response:
        size = min(control.settings.e2b_volume_mib, control.settings.max_volume_mib)
        try:
            volume, _ = await control.volumes.create(
                caller_of(request).org_id, fresh(), body.name, size, None
            )
        except SpaceError as error:
            raise invalid(error.message, "name") if error.code is Code.CONFLICT else error from None
        return JSONResponse(with_token(volume), 201)

    @routes.get("/volumes")
    async def list_volumes(request: Request) -> list[Json]:
        return [_show(volume) for volume, _ in await control.volumes.all(caller_of(request).org_id)]

    @routes.get("/volumes/{name}")
    async def inspect(request: Request, name: str) -> Json:
        return with_token((await control.volumes.get(caller_of(request).org_id, name))[0])

    @routes.delete("/volumes/{name}")
    async def delete(request: Request, name: str) -> Response:
        await control.volumes.delete(caller_of(request).org_id, name)
        return done()

    @asynccontextmanager
    async def content(request: Request, name: str) -> AsyncIterator[RootFiles]:
        if control.derived_tokens.subject(Purpose.VOLUME, ids.Prefix.VOLUME, tokens.bearer(request)) != name:
            raise SpaceError(Code.UNAUTHORIZED, "the bearer token is not this volume's")
        async with control.attendants.visit(name, writing=request.method != "GET") as (sandbox, top):
            yield RootFiles(control.files, sandbox, top=top)

    @routes.get("/volumecontent/{name}/file")
    async def read(request: Request, name: str, path: Path) -> Response:
        async def source(stack: AsyncExitStack) -> sse.Chunks:
            files = await stack.enter_async_context(content(request, name))
            download = await stack.enter_async_context(files.read(_place(path)))
            return (chunk async for chunk in download.chunks)

        return sse.EventStream(source, media_type="application/octet-stream")

    @routes.put("/volumecontent/{name}/file")
    async def write(
        request: Request,
        name: str,
        path: Path,
        uid: int = 0,
        gid: int = 0,
        mode: int | None = None,
        force: bool = False,
    ) -> Response:
        async with content(request, name) as files:
            ownership = Ownership(uid, gid, mode)
            made = await files.write(_place(path), body_chunks(request), {}, ownership, overwrite=force)
        return JSONResponse(_entry(made), 201)

    @routes.get("/volumecontent/{name}/dir")
    async def list_entries(request: Request, name: str, path: Path, depth: int = 1) -> list[Json]:
        async with content(request, name) as files:
            found = await files.entries(_place(path), max(1, depth))
        return [_entry(each) for each in found if each.file.path != b"/lost+found"]

    @routes.post("/volumecontent/{name}/dir")
    async def make_directory(
        request: Request,
        name: str,
        path: Path,
        uid: int = 0,
        gid: int = 0,
        mode: int | None = None,
        force: bool = False,
    ) -> Response:
        async with content(request, name) as files:
            made = await files.make_directory(
                _place(path), Ownership(uid, gid, mode), parents=force, exists_ok=force
            )
        return JSONResponse(_entry(made), 201)

    @routes.get("/volumecontent/{name}/path")
    async def stat(request: Request, name: str, path: Path) -> Json:
        async with content(request, name) as files:
            return _entry(await files.stat(_place(path)))

    @routes.patch("/volumecontent/{name}/path")
    async def alter(request: Request, name: str, path: Path, body: Alter) -> Json:
        async with content(request, name) as files:
            return _entry(await files.alter(_place(path), Ownership(**vars(body))))

    @routes.delete("/volumecontent/{name}/path")
    async def remove(request: Request, name: str, path: Path) -> Response:
        async with content(request, name) as files:
            await files.stat(_place(path))
            await files.remove(_place(path))
        return done()

    return routes
