"""The layers on this host. A folder under its final name is whole and on disk, and never changes."""

import asyncio
import json
import secrets
import socket
import subprocess
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model import limits
from spacebox.model.errors import Code, SpaceError
from spacebox.model.limits import MIB
from spacebox.model.templates import Layer
from spacebox.worker import linux, subprocesses
from spacebox.worker.installed import folder_of, layer_folders
from spacebox.worker.layers import children, unpack


def _discard(folder: Path) -> None:
    """A tenant's tree may be deeper than Python can descend."""
    subprocesses.run(["rm", "-rf", "--one-file-system", "--", folder], limits.FETCH_SECONDS)


class Store:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._home = Home(settings.home)
        self._held: dict[str, set[str]] = {}
        self._read: Counter[str] = Counter()
        self._busy: set[Path] = set()
        files.make_folder(self._home.unfinished)

    def folders(self, stack: Collection[str]) -> list[Path]:
        return layer_folders(self._home.layers, stack)

    @asynccontextmanager
    async def scratch(self) -> AsyncIterator[Path]:
        folder = self._home.unfinished / secrets.token_hex(8)
        self._busy.add(folder)
        try:
            folder.mkdir(0o700)
            yield folder
        finally:
            try:
                await asyncio.to_thread(_discard, folder)
            finally:
                self._busy.remove(folder)

    async def unpack_into(self, scratch: Path, source: children.Stream, **job: object) -> Layer:
        settings = self._settings
        job |= {"most_bytes": settings.max_layer_mib * MIB, "spared_bytes": settings.min_free_disk_mib * MIB}
        files.make_folder(partial := scratch / "layer", 0o755)
        try:
            answer = await children.run(
                unpack.__name__, job | {"target": partial}, limits.FETCH_SECONDS, source
            )
        except children.Refused as error:
            if str(error).startswith(unpack.SHORT_OF_DISK):
                raise SpaceError(Code.CAPACITY_UNAVAILABLE, str(error)) from None
            raise
        return Layer(**json.loads(answer))

    async def publish(self, scratch: Path, final: Path) -> None:
        if not final.is_dir():
            await asyncio.to_thread(linux.sync_filesystem, scratch)
        if not final.is_dir():
            (scratch / "layer").rename(final)
        await asyncio.to_thread(files.sync, final.parent)

    async def unpack(self, holder: str, source: children.Stream = subprocess.DEVNULL, **job: object) -> Layer:
        async with self.scratch() as scratch:
            layer = await self.unpack_into(scratch, source, **job)
            self._held.setdefault(holder, set()).add(layer.digest)
            await self.publish(scratch, folder_of(self._home.layers, layer.digest))
            return layer

    @contextmanager
    def holding(self, digest: str) -> Iterator[None]:
        self._read[digest] += 1
        try:
            yield
        finally:
            self._read -= Counter([digest])

    async def unpack_from(self, holder: str, produce: Callable[[socket.socket], Awaitable[object]]) -> Layer:
        """`produce` writes a tar. Whichever side fails first gives the cause."""
        writing, reading = socket.socketpair()
        writing.setblocking(False)
        with writing, reading:
            unpacking = asyncio.create_task(self.unpack(holder, reading.fileno()))
            producing = asyncio.ensure_future(produce(writing))
            try:
                await asyncio.wait([unpacking, producing], return_when=asyncio.FIRST_COMPLETED)
                if not unpacking.done():
                    producing.result()
                    writing.shutdown(socket.SHUT_WR)
                return await unpacking
            finally:
                unpacking.cancel()
                producing.cancel()
                await asyncio.gather(unpacking, producing, return_exceptions=True)

    def release(self, eras: tuple[str, ...], done: Collection[str]) -> None:
        self._held = {name: held for name, held in self._held.items() if name.startswith(eras)}
        for name in done:
            self._held.pop(name, None)

    def _set_aside(self, digests: set[str]) -> None:
        for digest in digests.difference(self._read, *self._held.values()):
            with suppress(FileNotFoundError):
                folder = self._home.layers / digest.removeprefix("sha256:")
                folder.rename(self._home.unfinished / secrets.token_hex(8))

    def keep_only(self, needed: set[str]) -> None:
        """It does not wait, so no layer can be taken up again and then go. `sweep` frees the disk."""
        self._set_aside({f"sha256:{folder.name}" for folder in self._home.layers.iterdir()} - needed)

    def drop(self, digest: str) -> None:
        self._set_aside({digest})

    async def sweep(self) -> None:
        if litter := set(self._home.unfinished.iterdir()) - self._busy:
            await asyncio.to_thread(files.sync, self._home.layers)
        for folder in litter:
            await asyncio.to_thread(_discard, folder)
