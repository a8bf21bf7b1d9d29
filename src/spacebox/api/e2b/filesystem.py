"""envd's calls on files and folders."""

import asyncio
import posixpath
import stat
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, suppress
from typing import Annotated

from pydantic import Field
from starlette.responses import JSONResponse, Response

from spacebox.api.e2b import rpc
from spacebox.api.e2b.calls import Call
from spacebox.api.e2b.requests import Json
from spacebox.api.e2b.rpc import Message
from spacebox.control.watches import Watch
from spacebox.model import events, sessions, times
from spacebox.model.errors import SpaceError, excerpt, invalid
from spacebox.model.files import ChangeKind, Entry, FileType

_TYPES = {
    FileType.FILE: ("FILE_TYPE_FILE", stat.S_IFREG),
    FileType.DIRECTORY: ("FILE_TYPE_DIRECTORY", stat.S_IFDIR),
    FileType.SYMLINK: ("FILE_TYPE_UNSPECIFIED", stat.S_IFLNK),
    FileType.OTHER: ("FILE_TYPE_UNSPECIFIED", stat.S_IFIFO),
}
_EVENTS = {
    ChangeKind.CREATED: "EVENT_TYPE_CREATE",
    ChangeKind.MODIFIED: "EVENT_TYPE_WRITE",
    ChangeKind.REMOVED: "EVENT_TYPE_REMOVE",
    ChangeKind.RENAMED: "EVENT_TYPE_RENAME",
    ChangeKind.CHMOD: "EVENT_TYPE_CHMOD",
}


class AtPath(Message):
    path: str = ""


class ListDir(AtPath):
    depth: Annotated[int, Field(ge=0, lt=2**32)] = 1


class Move(Message):
    source: str
    destination: str


class WatchDir(AtPath):
    recursive: bool = False
    include_entry: bool = False


class Watcher(Message):
    watcher_id: str


def text(name: bytes) -> str:
    return name.decode(errors="replace")


def show(entry: Entry) -> Json:
    """A symlink has the type and the mode of what it leads to."""
    own, final = entry.file, entry.followed or entry.file
    target = entry.followed.path if entry.followed else own.target
    return {
        "name": text(posixpath.basename(own.path)) or "/",
        "type": _TYPES[final.type][0],
        "path": text(own.path),
        "size": str(own.size),
        "mode": final.mode & 0o777,
        "permissions": stat.filemode(_TYPES[own.type][1] | own.mode & 0o7777),
        "owner": entry.owner,
        "group": entry.group,
        **({"modifiedTime": times.timestamp(own.modified_at)} if own.modified_at else {}),
        **({} if target is None else {"symlinkTarget": text(target), "isSymlink": True}),
        **({"metadata": entry.attributes} if entry.attributes else {}),
    }


def _event(name: bytes, kind: ChangeKind, entry: Entry | None) -> Json:
    return {"name": text(name), "type": _EVENTS[kind], **({"entry": show(entry)} if entry else {})}


async def _path(call: Call) -> bytes:
    return (await rpc.unary(call.request, AtPath)).path.encode()


async def describe(call: Call) -> Response:
    return JSONResponse({"entry": show(await call.files.stat(await _path(call)))})


async def make_directory(call: Call) -> Response:
    return JSONResponse(
        {"entry": show(await call.files.make_directory(await _path(call), parents=True, exists_ok=False))}
    )


async def move(call: Call) -> Response:
    asked = await rpc.unary(call.request, Move)
    return JSONResponse(
        {"entry": show(await call.files.move(asked.source.encode(), asked.destination.encode()))}
    )


async def list_directory(call: Call) -> Response:
    asked = await rpc.unary(call.request, ListDir)
    return JSONResponse(
        {"entries": list(map(show, await call.files.entries(asked.path.encode(), asked.depth or 1)))}
    )


async def remove(call: Call) -> Response:
    await call.files.remove(await _path(call))
    return JSONResponse({})


async def create_watcher(call: Call) -> Response:
    asked = await rpc.unary(call.request, WatchDir)
    name = await call.files.record(
        asked.path.encode(), recursive=asked.recursive, described=asked.include_entry
    )
    return JSONResponse({"watcherId": name})


async def poll_watcher(call: Call) -> Response:
    found = await call.files.recorded((await rpc.unary(call.request, Watcher)).watcher_id)
    return JSONResponse({"events": [_event(**vars(each)) for each in found if each.kind in _EVENTS]})


async def remove_watcher(call: Call) -> Response:
    await call.files.stop_recording((await rpc.unary(call.request, Watcher)).watcher_id)
    return JSONResponse({})


async def _changes(call: Call, watch: Watch, top: bytes, described: bool, began: float) -> rpc.Messages:
    yield {"start": {}}
    async with aclosing(watch.follow()) as source:
        async for event in call.paced(source, began):
            if isinstance(event, events.FileChanged) and event.kind in _EVENTS:
                entry = None
                with suppress(SpaceError):
                    if described and event.kind not in (ChangeKind.REMOVED, ChangeKind.RENAMED):
                        entry = await call.files.stat(event.path)
                yield {"filesystem": _event(posixpath.relpath(b"/" + event.path, top), event.kind, entry)}
            elif isinstance(event, events.Closed):
                return
            elif isinstance(event, events.Quiet):
                yield {"keepalive": {}}


async def watch_directory(call: Call) -> Response:
    began, asked = asyncio.get_running_loop().time(), await rpc.only(call.request, WatchDir)
    entry = await call.files.stat(asked.path.encode())
    if (entry.followed or entry.file).type is not FileType.DIRECTORY:
        raise invalid(f"{excerpt(asked.path)} is not a directory")
    top = b"/" + entry.file.path.lstrip(b"/")
    spec = sessions.WatchSpec(top.decode("latin-1"), asked.recursive, "root")
    issued = await call.control.sessions.create_for(call.sandbox, sessions.Kind.FILE_WATCH, spec)

    async def source(stack: AsyncExitStack) -> rpc.Messages:
        watch = await stack.enter_async_context(call.control.watches.attach(issued.session, resumed=False))
        return _changes(call, watch, top, asked.include_entry, began)

    return rpc.stream(source, call.is_gone)


CALLS: dict[str, Callable[[Call], Awaitable[Response]]] = {
    "/filesystem.Filesystem/Stat": describe,
    "/filesystem.Filesystem/MakeDir": make_directory,
    "/filesystem.Filesystem/Move": move,
    "/filesystem.Filesystem/ListDir": list_directory,
    "/filesystem.Filesystem/Remove": remove,
    "/filesystem.Filesystem/WatchDir": watch_directory,
    "/filesystem.Filesystem/CreateWatcher": create_watcher,
    "/filesystem.Filesystem/GetWatcherEvents": poll_watcher,
    "/filesystem.Filesystem/RemoveWatcher": remove_watcher,
}
