"""Use cases on a guest's files with root's rights, where a user only gives `~` and owns what is made."""

from collections.abc import AsyncIterable, AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass

from spacebox.control.agents import SLOW_SECONDS, AgentConnection
from spacebox.control.files import Download, Files, receive, send
from spacebox.model import limits
from spacebox.model.errors import invalid
from spacebox.model.files import ChangeKind, Entry, Ownership
from spacebox.model.sandboxes import Sandbox
from spacebox.wire import agent as wire

_ALL = 2**62
_AS_IT_COMES = Ownership()


@dataclass(frozen=True)
class Recorded:
    name: bytes
    """Relative to the folder that is watched."""
    kind: ChangeKind
    entry: Entry | None


def _raw(path: bytes) -> str:
    """An empty one is where the user's commands start."""
    if path:
        limits.check_file_path(path, "path")
    return path.decode("latin-1")


def _checked(ownership: Ownership) -> dict[str, int | None]:
    for name, most in (("uid", 2**32 - 2), ("gid", 2**32 - 2), ("mode", 0o7777)):
        limits.check_range(getattr(ownership, name) or 0, 0, most, name)
    return vars(ownership)


@dataclass(frozen=True)
class RootFiles:
    files: Files
    sandbox: Sandbox
    """It runs."""
    user: str | None = None
    prefix: str = ""
    """Of the extended attributes that are shown and replaced."""
    top: str | None = None
    """A folder that stands for `/`, and that nothing leads out of. Changes there are synced."""

    def _verb(self, verb: str, **arguments: object) -> AbstractAsyncContextManager[AgentConnection]:
        if self.user is not None:
            limits.check_label(self.user, limits.NAME_BYTES, "user")
        given = {"user": self.user, "prefix": self.prefix, "top": self.top}
        return self.files.calling(self.sandbox, "root_files", verb, **given, **arguments)

    async def _entry(self, verb: str, path: bytes, **arguments: object) -> Entry:
        async with self._verb(verb, path=_raw(path), **arguments) as connection:
            return (await connection.reply(wire.EntryReply, seconds=SLOW_SECONDS)).value()

    async def stat(self, path: bytes) -> Entry:
        return await self._entry("stat", path)

    async def entries(self, path: bytes, depth: int) -> list[Entry]:
        most = limits.LISTED_FILES
        async with self._verb("entries", path=_raw(path), depth=depth, most=most) as connection:
            found, _ = await connection.listing(wire.EntryReply, most, wire.Agreed)
        return [each.value() for each in found]

    async def make_directory(
        self, path: bytes, ownership: Ownership = _AS_IT_COMES, *, parents: bool, exists_ok: bool
    ) -> Entry:
        return await self._entry("mkdir", path, parents=parents, overwrite=exists_ok, **_checked(ownership))

    async def alter(self, path: bytes, ownership: Ownership) -> Entry:
        return await self._entry("alter", path, **_checked(ownership))

    async def move(self, old: bytes, new: bytes) -> Entry:
        return await self._entry("rename", old, new_path=_raw(new))

    async def remove(self, path: bytes) -> None:
        if not path:
            raise invalid("the path to remove is empty", "path")
        async with self._verb("remove", path=_raw(path), recursive=True) as connection:
            await connection.reply(wire.Agreed, seconds=SLOW_SECONDS)

    async def write(
        self,
        path: bytes,
        chunks: AsyncIterable[bytes],
        attributes: Mapping[str, str],
        ownership: Ownership = _AS_IT_COMES,
        *,
        overwrite: bool = True,
    ) -> Entry:
        limits.check_range(len(attributes), 0, limits.FILE_ATTRIBUTES, "the number of attributes")
        text = "".join(f"{name}{value}" for name, value in attributes.items())
        limits.check_text(text, limits.FILE_ATTRIBUTE_BYTES, "metadata")
        arguments = {"attributes": attributes, "overwrite": overwrite, "parents": overwrite or not self.top}
        async with self._verb("put", path=_raw(path), **arguments, **_checked(ownership)) as connection:
            return (await send(connection, chunks, wire.EntryReply)).value()

    @asynccontextmanager
    async def read(self, path: bytes, offset: int = 0, length: int = _ALL) -> AsyncIterator[Download]:
        async with self._verb("get", path=_raw(path), offset=offset, length=length) as connection:
            yield Download((await connection.reply(wire.Opened)).size, receive(connection, length))

    async def record(self, path: bytes, *, recursive: bool, described: bool) -> str:
        """From now on the guest keeps the folder's changes, under the name that this returns."""
        async with self._verb("record", path=_raw(path), recursive=recursive, described=described) as link:
            return (await link.reply(wire.Recording, seconds=SLOW_SECONDS)).id

    async def recorded(self, name: str) -> list[Recorded]:
        async with self._verb("recorded", id=name[: limits.NAME_BYTES]) as connection:
            found, _ = await connection.listing(wire.RecordedReply, limits.LISTED_FILES, wire.Agreed)
        return [
            Recorded(each.path.encode("latin-1"), each.kind, each.entry.value() if each.entry else None)
            for each in found
        ]

    async def stop_recording(self, name: str) -> None:
        async with self._verb("stop_recording", id=name[: limits.NAME_BYTES]) as connection:
            await connection.reply(wire.Agreed)
