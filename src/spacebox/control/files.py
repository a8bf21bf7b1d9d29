"""Use cases on a guest's files. Their contents pass through, and are never held whole."""

import asyncio
import hashlib
import json
from collections.abc import AsyncIterable, AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from spacebox.control.activity import Activity
from spacebox.control.agents import SLOW_SECONDS, AgentConnection, AgentLost, Agents, answer, garbled
from spacebox.control.sandboxes import Sandboxes
from spacebox.control.turnstile import Turnstile
from spacebox.model import limits
from spacebox.model.errors import invalid
from spacebox.model.files import Difference, FileInfo, Modifications, Upload
from spacebox.model.pages import Page
from spacebox.model.sandboxes import Sandbox
from spacebox.wire import agent as wire
from spacebox.wire import frames
from spacebox.wire.racing import first_of

T = TypeVar("T")

_ALL = 2**62
_FOR_EVER = 2**31


@dataclass(frozen=True)
class Target:
    org_id: str
    sandbox_id: str
    user: str | None = None


@dataclass(frozen=True)
class Download:
    size: int
    """As the guest gave it at the start, or 0. What comes may be less."""
    chunks: AsyncIterator[bytes]


def _raw(path: bytes, field: str = "path") -> str:
    limits.check_file_path(path, field)
    return path.decode("latin-1")


def _key(text: str, verb: str, request: object, data: Sequence[bytes] = ()) -> dict[str, object]:
    digest = hashlib.sha256(json.dumps(request).encode())
    for part in data:
        digest.update(part)
    name = hashlib.sha256(f"{verb} {text}".encode()).hexdigest()
    return {"id": name, "request": digest.hexdigest(), "replays": verb in ("write", "write_batch", "rename")}


def _entries(uploads: Sequence[Upload]) -> list[dict[str, Any]]:
    for each in uploads:
        limits.check_range(each.mode or 0, 0, 0o7777, "mode")
    return [vars(each) | {"path": _raw(each.path)} for each in uploads]


async def _each(parts: Sequence[bytes]) -> AsyncIterator[bytes]:
    for part in parts:
        for start in range(0, len(part), frames.DATA_BYTES):
            yield part[start : start + frames.DATA_BYTES]


async def send(connection: AgentConnection, chunks: AsyncIterable[bytes], reply: type[T]) -> T:
    """The agent may refuse before all has been sent. Without the END, it puts nothing in place."""
    replies = []

    async def hear() -> None:
        replies.append(await connection.reply(reply, seconds=_FOR_EVER))

    async def speak() -> None:
        async for chunk in chunks:
            await connection.write(frames.HEADER.pack(frames.DATA, len(chunk)), chunk, seconds=SLOW_SECONDS)
        await connection.write(frames.pack(frames.END), seconds=SLOW_SECONDS)
        await asyncio.sleep(SLOW_SECONDS)
        raise AgentLost("it did not finish the transfer")

    await first_of(hear(), speak())
    return replies[0]


async def receive(connection: AgentConnection, most: int) -> AsyncIterator[bytes]:
    while (frame := await connection.next_frame(frames.DATA_BYTES, SLOW_SECONDS))[0] == frames.DATA:
        if not frame[1] or (most := most - len(frame[1])) < 0:
            raise garbled()
        yield frame[1]
    answer(wire.Agreed, *frame)


class Files:
    def __init__(self, sandboxes: Sandboxes, agents: Agents, activity: Activity) -> None:
        self._sandboxes = sandboxes
        self._agents = agents
        self._activity = activity
        self._transfers = Turnstile(limits.TRANSFERS_PER_SANDBOX, "simultaneous transfers of one sandbox")

    @asynccontextmanager
    async def _verb(self, target: Target, verb: str, **arguments: object) -> AsyncIterator[AgentConnection]:
        if target.user is not None:
            limits.check_label(target.user, limits.NAME_BYTES, "user")
        sandbox = await self._sandboxes.running(target.org_id, target.sandbox_id)
        async with self.calling(sandbox, "files", verb, user=target.user, **arguments) as connection:
            yield connection

    @asynccontextmanager
    async def calling(
        self, sandbox: Sandbox, name: str, verb: str, **arguments: object
    ) -> AsyncIterator[AgentConnection]:
        async with AsyncExitStack() as stack:
            if verb in ("get", "put", "pack", "unpack"):
                stack.enter_context(self._transfers.take(sandbox.id))
                stack.push_async_callback(self._sandboxes.used, sandbox.id)
            stack.enter_context(self._activity.stream(sandbox.org_id, sandbox.id))
            call = self._agents.calling(sandbox, name, verb=verb, **arguments)
            yield await stack.enter_async_context(call)

    async def _change(self, target: Target, key: str, verb: str, reply: type[T], **arguments: object) -> T:
        once = _key(key, verb, [target.user, arguments])
        async with self._verb(target, verb, key=once, **arguments) as connection:
            return await connection.reply(reply, seconds=SLOW_SECONDS)

    async def stat(self, target: Target, path: bytes) -> FileInfo:
        async with self._verb(target, "stat", path=_raw(path)) as connection:
            return (await connection.reply(wire.FileReply)).value()

    async def entries(self, target: Target, path: bytes, depth: int) -> list[FileInfo]:
        limits.check_range(depth, 1, 2**32 - 1, "depth")
        async with self._verb(
            target, "entries", path=_raw(path), depth=depth, most=limits.LISTED_FILES
        ) as connection:
            found, _ = await connection.listing(wire.FileReply, limits.LISTED_FILES, wire.Agreed)
        return [each.value() for each in found]

    async def make_directory(self, target: Target, key: str, path: bytes, parents: bool) -> None:
        await self._change(target, key, "mkdir", wire.Agreed, path=_raw(path), parents=parents)

    async def remove(self, target: Target, key: str, path: bytes, recursive: bool) -> None:
        await self._change(target, key, "remove", wire.Agreed, path=_raw(path), recursive=recursive)

    async def rename(self, target: Target, key: str, old: bytes, new: bytes) -> None:
        paths = {"path": _raw(old, "old_path"), "new_path": _raw(new, "new_path")}
        await self._change(target, key, "rename", wire.Agreed, **paths)

    async def write(
        self,
        target: Target,
        key: str,
        verb: str,
        uploads: Sequence[Upload],
        contents: Sequence[bytes],
        parents: bool,
    ) -> wire.Written:
        entries = _entries(uploads)
        once = _key(key, verb, [target.user, entries, parents], contents)
        async with self._verb(target, "put", key=once, files=entries, parents=parents) as connection:
            return await send(connection, _each(contents), wire.Written)

    async def upload(
        self, target: Target, upload: Upload, parents: bool, chunks: AsyncIterable[bytes]
    ) -> wire.Written:
        async with self._verb(target, "put", files=_entries([upload]), parents=parents) as connection:
            return await send(connection, chunks, wire.Written)

    async def upload_archive(self, target: Target, path: bytes, chunks: AsyncIterable[bytes]) -> wire.Written:
        async with self._verb(target, "unpack", path=_raw(path)) as connection:
            return await send(connection, chunks, wire.Written)

    @asynccontextmanager
    async def download(
        self, target: Target, path: bytes, offset: int, length: int | None
    ) -> AsyncIterator[Download]:
        limits.check_range(offset, 0, _ALL, "offset")
        async with self._verb(
            target, "get", path=_raw(path), offset=offset, length=length or _ALL
        ) as connection:
            yield Download((await connection.reply(wire.Opened)).size, receive(connection, length or _ALL))

    @asynccontextmanager
    async def download_archive(self, target: Target, path: bytes) -> AsyncIterator[Download]:
        async with self._verb(target, "pack", path=_raw(path)) as connection:
            await connection.reply(wire.Opened, seconds=SLOW_SECONDS)
            yield Download(0, receive(connection, _ALL))

    async def diff(self, target: Target, top: bytes, after: bytes, limit: int) -> Page[Difference]:
        if not top.startswith(b"/") or {b".", b".."} & set(top.split(b"/")):
            raise invalid("path must be absolute, with no . or .. in it", "path")
        arguments = {"path": _raw(top), "after": after.decode("latin-1"), "limit": limit}
        sandbox = await self._sandboxes.running(target.org_id, target.sandbox_id)
        async with self._agents.calling(sandbox, "diff", **arguments) as connection:
            found, end = await connection.listing(wire.DifferenceReply, limit, wire.PageEnd)
        return Page([each.value() for each in found], end.more and bool(found))

    async def track(
        self, target: Target, key: str, roots: Sequence[bytes], include: Sequence[str], exclude: Sequence[str]
    ) -> datetime | None:
        """Returns since when changes have been observed."""
        limits.check_range(len(roots), 0, limits.TRACKED_ROOTS, "roots")
        for field, globs in (("include_globs", include), ("exclude_globs", exclude)):
            limits.check_range(len(globs), 0, limits.GLOBS, field)
            for glob in globs:
                limits.check_label(glob, limits.GLOB_BYTES, field)
        wanted = {
            "roots": [_raw(root, "roots") for root in roots],
            "filter": {"include": include, "exclude": exclude},
        }
        return wire.moment((await self._change(target, key, "track", wire.Tracking, **wanted)).observed_since)

    async def untrack(self, target: Target, key: str) -> None:
        await self._change(target, key, "untrack", wire.Tracking)

    async def modified(self, target: Target, since: datetime | None, after: int | None) -> Modifications:
        async with self._verb(
            target, "tracked", since=since and since.timestamp(), after=after
        ) as connection:
            found, end = await connection.listing(wire.ModifiedReply, limits.LISTED_FILES, wire.Tracking)
        observed, retained = wire.moment(end.observed_since), wire.moment(end.retained_since)
        return Modifications([each.value() for each in found], observed, retained, end.number, end.overflowed)
