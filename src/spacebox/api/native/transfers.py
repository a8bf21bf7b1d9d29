"""Routes that stream files and directories, and the diff."""

from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from spacebox.api.native.commands import GUEST_ERRORS
from spacebox.api.native.paths import PathQuery, in_query
from spacebox.api.requests import Limit, Paging, Route, body_chunks, errors, open_to, target
from spacebox.control.files import Download, Target
from spacebox.control.service import Control
from spacebox.dataplane import sse
from spacebox.dataplane.frames import spelled
from spacebox.model import files
from spacebox.model.accounts import Ability

_OCTETS, _TAR = "application/octet-stream", "application/x-tar"
BYTES: dict[str, Any] = {"content": {_OCTETS: {"schema": {"type": "string", "format": "binary"}}}}
ARCHIVE: dict[str, Any] = {"content": {_TAR: {"schema": {"type": "string", "format": "binary"}}}}

Mode = Annotated[str | None, Query(pattern="^[0-7]{1,4}$", description="In octal.")]


class Written(BaseModel):
    files_written: int
    bytes_written: int


class Difference(BaseModel):
    path: str
    path_base64: str | None = None
    change: Literal["added", "changed", "removed"]
    file_type: str
    size_bytes: int


class DifferencePage(BaseModel):
    data: list[Difference]
    next_cursor: str | None


def streamed(opening: AbstractAsyncContextManager[Download], media_type: str = _OCTETS) -> Response:
    async def chunks(download: Download) -> sse.Chunks:
        async for chunk in download.chunks:
            yield chunk

    async def source(stack: AsyncExitStack) -> sse.Chunks:
        download = await stack.enter_async_context(opening)
        if download.size:
            response.headers["x-space-file-size"] = str(download.size)
        return chunks(download)

    response = sse.EventStream(source, media_type=media_type)
    response.headers["x-content-type-options"] = "nosniff"
    return response


def _show(difference: files.Difference) -> Difference:
    change: Any = difference.change
    return Difference(
        **spelled("path", difference.path),
        change=change,
        file_type=difference.type,
        size_bytes=difference.size,
    )


def router(control: Control) -> APIRouter:
    routes, cases = APIRouter(prefix="/v1/sandboxes/{sandbox_id}", route_class=Route), control.files
    scoped, failures = open_to(Ability.FILES), errors(*GUEST_ERRORS)

    def taking(content: dict[str, Any]) -> dict[str, Any]:
        return {"responses": failures, "openapi_extra": scoped | {"requestBody": content}}

    def giving(content: dict[str, Any]) -> dict[str, Any]:
        return {"responses": failures | {200: content}, "openapi_extra": scoped, "response_class": Response}

    @routes.put("/files/content", operation_id="uploadFile", **taking(BYTES))
    async def upload_file(
        request: Request,
        sandbox_id: str,
        path: PathQuery,
        user: str | None = None,
        parents: bool = True,
        mode: Mode = None,
    ) -> Written:
        """Write the body to a file, of any size. If the upload breaks off, the old file stays."""
        size = (
            None if "transfer-encoding" in request.headers else int(request.headers.get("content-length", 0))
        )
        upload = files.Upload(in_query(request), size, mode=int(mode, 8) if mode else None)
        written = await cases.upload(
            Target(*target(request, sandbox_id), user), upload, parents, body_chunks(request)
        )
        return Written(files_written=written.files, bytes_written=written.bytes)

    @routes.get("/files/content", operation_id="downloadFile", **giving(BYTES))
    async def download_file(
        request: Request, sandbox_id: str, path: PathQuery, user: str | None = None, offset: int = 0
    ) -> Response:
        """Read a file, of any size."""
        return streamed(
            cases.download(Target(*target(request, sandbox_id), user), in_query(request), offset, None)
        )

    @routes.put("/files/archive", operation_id="uploadDirectory", **taking(ARCHIVE))
    async def upload_directory(
        request: Request, sandbox_id: str, path: PathQuery, user: str | None = None
    ) -> Written:
        """Unpack the body, a tar, into a directory."""
        place = Target(*target(request, sandbox_id), user)
        written = await cases.upload_archive(place, in_query(request), body_chunks(request))
        return Written(files_written=written.files, bytes_written=written.bytes)

    @routes.get("/files/archive", operation_id="downloadDirectory", **giving(ARCHIVE))
    async def download_directory(
        request: Request, sandbox_id: str, path: PathQuery, user: str | None = None
    ) -> Response:
        """Read a directory as a tar. The guest has made it, so unpack it with care."""
        return streamed(
            cases.download_archive(Target(*target(request, sandbox_id), user), in_query(request)), _TAR
        )

    @routes.get(
        "/diff",
        operation_id="getDiff",
        responses=failures,
        openapi_extra=scoped,
        response_model_exclude_unset=True,
    )
    async def get_diff(
        request: Request, sandbox_id: str, path: PathQuery = "/", limit: Limit = 0, cursor: str | None = None
    ) -> DifferencePage:
        """What has been added, changed and removed since the template, in the order of the paths."""
        paging = Paging(control.cursors, "diff", cursor, limit)
        after = paging.after.encode("latin-1")
        page = await cases.diff(
            Target(*target(request, sandbox_id)), in_query(request, "/"), after, paging.limit
        )
        following = paging.next_cursor(page, lambda last: last.path.decode("latin-1"))
        return DifferencePage(data=list(map(_show, page.items)), next_cursor=following)

    return routes
