"""The worker's answers to control's calls on parcels."""

import asyncio
import hashlib
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO

from spacebox.host import files
from spacebox.model import limits
from spacebox.model.errors import Code, SpaceError, unmet
from spacebox.model.operations import Fault
from spacebox.model.parcels import HOST_PROGRAMS, Kind, Saved, split
from spacebox.wire import codec, frames
from spacebox.wire import parcels as wire
from spacebox.wire.channel import Channel
from spacebox.wire.racing import within
from spacebox.worker import bundles
from spacebox.worker.custody import Custody
from spacebox.worker.layers import children, packing
from spacebox.worker.layers.store import Store
from spacebox.worker.runtimes.firecracker import calls
from spacebox.worker.shelf import Shelf
from spacebox.worker.snapshots import Snapshot, read_manifest
from spacebox.worker.subprocesses import in_own_thread

_CONTENT = "content"
_STALL_SECONDS = 300
_MODES = {Kind.DRIVE: 0o444, Kind.VOLUME: 0o644}

Produce = Callable[[socket.socket], Awaitable[object]]


def _saved(snapshot: Snapshot) -> Saved:
    report, build = snapshot.report(), snapshot.build
    programs, drives = (build.programs, build.drives) if snapshot.has_memory else ({}, {})
    return Saved(
        *(report.generation, report.size_bytes, report.has_memory, report.has_disk, snapshot.machine.kind),
        host_programs=tuple(digest for name, digest in programs.items() if name in HOST_PROGRAMS),
        needs=(
            *(Kind.PROGRAM.of(digest) for name, digest in programs.items() if name not in HOST_PROGRAMS),
            *map(Kind.DRIVE.of, drives.values()),
        ),
    )


async def _bundle(sources: dict[str, IO[bytes]], out: socket.socket) -> None:
    def write() -> None:
        with own, own.makefile("wb") as file:
            bundles.write(sources, file)

    own = out.dup()
    await in_own_thread(write)


async def _pack(folder: Path, program: bool, out: socket.socket) -> None:
    job = {"folder": folder, "program": program}
    await children.run(packing.__name__, job, limits.FETCH_SECONDS, stdout=out.fileno())


async def _stream(channel: Channel, produce: Produce) -> None:
    writing, reading = socket.socketpair()
    reading.setblocking(False)

    async def producing() -> None:
        with writing:
            await produce(writing)

    producer = asyncio.create_task(producing())
    try:
        with reading:
            while data := await asyncio.get_running_loop().sock_recv(reading, wire.CHUNK_BYTES):
                await within(_STALL_SECONDS, channel.send(frames.DATA, data))
    finally:
        await asyncio.gather(producer, return_exceptions=True)  # it ends with its reader
    producer.result()


def vetted(call: wire.Take, folder: Path) -> Snapshot:
    """Another worker has written it, and must not choose what this one runs as root."""
    snapshot = read_manifest(folder)
    if snapshot.id != split(call.parcel)[1] or not all(map(_is_plain, snapshot.checksums)):
        raise ValueError("its manifest is another snapshot's")
    if not snapshot.build.drives.keys() <= {calls.ROOT, calls.PROGRAMS}:
        raise ValueError("its manifest names a drive that no sandbox has")
    if not set(call.host_programs).issuperset(_saved(snapshot).host_programs):
        message = "this worker lacks the runtime's version that made the snapshot. The snapshot is kept"
        raise SpaceError(Code.FAILED_PRECONDITION, message, {"reason": "snapshot_not_restorable"})
    return snapshot


class ParcelService:
    def __init__(self, custody: Custody, store: Store, shelf: Shelf) -> None:
        self._custody = custody
        self._store = store
        self._shelf = shelf

    async def perform(self, call: wire.Call, channel: Channel) -> object:
        if isinstance(call, wire.Spare):
            await self._shelf.spare(call)
            return None
        if isinstance(call, wire.Take):
            with channel.take_sockets()[0] as source:
                try:
                    await self._take(call, source)
                    return None
                except (ValueError, children.Refused) as error:
                    raise unmet(f"the stored {call.parcel} cannot be used: {error}", "blob_damaged") from None
        if lacking := self._shelf.lacking(call):
            raise unmet(f"{lacking[0]} is not on this host", "parcel_lost")
        return await self._send(call) if isinstance(call, wire.Send) else None

    async def _send(self, call: wire.Send) -> socket.socket:
        (kind, name), path, contents = split(call.parcel), self._shelf.path(call.parcel), wire.Contents()
        with ExitStack() as stack:
            produce: Produce = partial(_pack, path, kind is Kind.PROGRAM)
            if kind is Kind.SNAPSHOT:
                contents = wire.Contents(_saved(self._custody.snapshots.get(name)))
            if kind not in (Kind.LAYER, Kind.PROGRAM):  # opened now, since a wake may remove them
                named = {each.name: each for each in path.iterdir()} if path.is_dir() else {_CONTENT: path}
                produce = partial(
                    _bundle, {key: stack.enter_context(each.open("rb")) for key, each in named.items()}
                )
            stack.enter_context(self._shelf.serving(call))
            stack.enter_context(self._store.holding(name))
            ours, theirs = socket.socketpair()
            channel = stack.enter_context(Channel(ours))
            held = stack.pop_all()

        async def deliver() -> None:
            with held, suppress(OSError):
                await channel.send(frames.OK, codec.encode(contents))
                try:
                    await _stream(channel, produce)
                except (OSError, children.Refused) as error:
                    fault = Fault(Code.OPERATION_FAILED, f"{call.parcel} cannot be read: {error}", {})
                    await within(1, channel.send(frames.ERROR, codec.encode(fault)))
                else:
                    await within(_STALL_SECONDS, channel.send(frames.END, b""))

        self._custody.spawn(deliver())
        return theirs

    async def _take(self, call: wire.Take, source: socket.socket) -> None:
        (kind, name), final = split(call.parcel), self._shelf.path(call.parcel)
        async with self._custody.turn(call.parcel), self._store.scratch() as scratch:
            if final.exists() and not self._shelf.is_damaged(call.parcel):
                return
            if kind in (Kind.LAYER, Kind.PROGRAM):
                layer = await self._store.unpack_into(scratch, source.fileno(), checksum=call.checksum)
                if kind is Kind.PROGRAM and layer.digest != name:
                    raise ValueError("it is another program than its digest says")
                await self._store.publish(scratch, final)
                return
            (folder := scratch / "bundle").mkdir(0o700)
            await self._read_bundle(call, source, folder)
            if kind is Kind.SNAPSHOT:
                await asyncio.to_thread(self._custody.snapshots.adopt, vetted(call, folder), folder)
            else:
                await asyncio.to_thread(self._place, kind, folder / _CONTENT, final)

    async def _read_bundle(self, call: wire.Take, source: socket.socket, folder: Path) -> None:
        def read() -> None:
            with own, own.makefile("rb") as file:
                bundles.read(file, call.checksum, folder, self._custody.instances.capacity.require_disk)

        (own := source.dup()).settimeout(_STALL_SECONDS)
        reading = asyncio.ensure_future(in_own_thread(read))
        try:
            await asyncio.shield(reading)
        finally:
            with suppress(OSError):
                source.shutdown(socket.SHUT_RD)
            await asyncio.gather(reading, return_exceptions=True)

    def _place(self, kind: Kind, file: Path, final: Path) -> None:
        if kind is Kind.DRIVE:
            with file.open("rb") as content:
                if hashlib.file_digest(content, "sha256").hexdigest() != final.name:
                    raise ValueError("it is another drive than its digest says")
        file.chmod(_MODES[kind])
        files.make_folder(final.parent)
        file.rename(final)
        for folder in (final.parent, final.parent.parent):
            files.sync(folder)


def _is_plain(name: str) -> bool:
    return "/" not in name and not name.startswith(".")
