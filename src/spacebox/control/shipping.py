"""Carries parcels between workers and the blob store. They pass through here, so no worker has its keys."""

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from spacebox.control import changes, stock
from spacebox.control.fleet import Fleet
from spacebox.control.peers import Peers
from spacebox.control.worker_link import WorkerAway, WorkerLink, parse
from spacebox.model import times
from spacebox.model.errors import SpaceError
from spacebox.model.fleet import LOCAL
from spacebox.model.operations import Fault
from spacebox.model.parcels import Blob, Kind, Saved, split
from spacebox.store import blobs
from spacebox.store.database import Database
from spacebox.store.objects import Objects
from spacebox.wire import frames
from spacebox.wire import parcels as wire
from spacebox.wire.framed import read_frame
from spacebox.wire.racing import first_of, within

log = logging.getLogger(__name__)

TOPIC = "blobs to drop"

_AT_ONCE, _IN_BACKGROUND = 8, 2
_STALL_SECONDS, _SWEEP_SECONDS, _RETRY_SECONDS = 300, 600, 5
_LONGEST_UPLOAD = timedelta(days=1)
_BATCH = 100


@asynccontextmanager
async def sent_by(
    worker: WorkerLink, parcel: str
) -> AsyncIterator[tuple[Saved | None, AsyncIterator[bytes]]]:
    reader, writer = await worker.open(wire.Send(parcel))

    async def frame() -> tuple[int, bytes]:
        try:
            kind, payload = await within(_STALL_SECONDS, read_frame(reader, wire.CHUNK_BYTES))
        except OSError as error:
            raise WorkerAway(error) from None
        if kind == frames.ERROR:
            raise parse(Fault, payload).error()
        return kind, payload

    async def chunks() -> AsyncIterator[bytes]:
        while (found := await frame())[0] != frames.END:
            yield found[1]

    try:
        yield parse(wire.Contents, (await frame())[1]).saved, chunks()
    finally:
        writer.transport.abort()


def key_for(parcel: str) -> str:
    return f"{parcel.replace('sha256:', '')}.{secrets.token_hex(6)}"


class Shipping:
    def __init__(
        self,
        db: Database,
        objects: Objects | None,
        stores: bool,
        fleet: Fleet,
        peers: Peers,
        feed: changes.Changes,
    ) -> None:
        """Unless it `stores`, it only hands out what a backup has brought."""
        self._db = db
        self._objects = objects
        self.stores = stores
        self.has_blobs = objects is not None
        self._fleet = fleet
        self._peers = peers
        self._changes = feed
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._room = asyncio.Semaphore(_AT_ONCE)
        self._waiting: dict[str, str] = {}
        self._due = asyncio.Event()
        fleet.supply = self._supply

    def _turn(self, name: str) -> asyncio.Lock:
        return self._turns.setdefault(name, asyncio.Lock())

    async def _blob(self, parcel: str) -> Blob | None:
        return await self._db.read(partial(blobs.get, parcel=parcel))

    async def _upload(self, objects: Objects, parcel: str, worker_id: str) -> None:
        blob = Blob(key_for(parcel), now := times.now(), drop_at=now + _LONGEST_UPLOAD)
        try:
            async with self._room, sent_by(self._fleet.link(worker_id), parcel) as (saved, chunks):
                await self._db.write(partial(blobs.add, blob=(blob := replace(blob, saved=saved))), blob.key)
                checksum, size = await objects.put(blob.key, chunks)
            for need in saved.needs if saved else ():
                if need.partition("/")[0] in (Kind.PROGRAM, Kind.DRIVE):
                    await self.store(need, worker_id)
            if saved and worker_id == LOCAL:
                await self.vouch(saved.host_programs, worker_id)
        except SpaceError:
            with suppress(SpaceError):
                await self._db.write(partial(blobs.replace, blob=replace(blob, drop_at=now)), blob.key)
            raise
        whole = replace(blob, parcel=parcel, checksum=checksum, size_bytes=size, drop_at=None)
        self._changes.announce(TOPIC, *await self._db.write(partial(stock.enter, blob=whole), parcel))

    async def store(self, parcel: str, worker_id: str) -> None:
        """Returns once the blob store has it, if there is one that stores."""
        if self._objects and self.stores:
            async with self._turn(parcel):
                if await self._blob(parcel) is None:
                    await self._upload(self._objects, parcel, worker_id)

    async def vouch(self, programs: Iterable[str], worker_id: str) -> None:
        """For the local worker, and for one that has run no tenant's code yet."""
        for digest in set(programs).difference(await self._db.read(blobs.vouched)):
            await self.store(Kind.PROGRAM.of(digest), worker_id)
            await self._db.write(partial(blobs.vouch, digest=digest), digest)

    def store_soon(self, parcel: str, worker_id: str) -> None:
        if self.stores:
            self._waiting[parcel] = worker_id
            self._due.set()

    async def probe(self) -> None:
        if self._objects and self.stores:
            await self._objects.probe()

    async def _download(self, objects: Objects, blob: Blob, worker_id: str) -> None:
        assert blob.parcel
        worker = self._fleet.workers.get(worker_id)
        trusted = await self._db.read(partial(stock.trusted_programs, worker=worker)) if blob.saved else ()
        sink, source = socket.socketpair()

        async def pour() -> None:
            """Ends only by an error: the worker has the last word."""
            async for chunk in objects.get(blob.key, blob.size_bytes):
                with suppress(ConnectionError):
                    await asyncio.get_running_loop().sock_sendall(sink, chunk)
            with suppress(OSError):
                sink.shutdown(socket.SHUT_WR)
            await asyncio.Event().wait()

        with sink, source:
            sink.setblocking(False)
            take = wire.Take(blob.parcel, blob.checksum, trusted)
            await first_of(self._fleet.link(worker_id).tell(take, source), pour())

    async def _bring(self, objects: Objects, parcel: str, worker_id: str) -> bool:
        if holder := await self._db.read(partial(stock.sole_holder, parcel=parcel)):
            if holder == worker_id:
                return False
            await self.store(parcel, holder)
        if (blob := await self._blob(parcel)) is None:
            return False
        async with self._turn(f"{parcel} for {worker_id}"), self._room:  # the second finds it there
            await self._download(objects, blob, worker_id)
        if split(parcel)[0] is Kind.VOLUME:  # which is about to change
            await self._db.write(partial(blobs.drop, parcels=[parcel], now=times.now()))
        return True

    async def _supply(self, worker_id: str, named: Sequence[str], lacking: Sequence[str]) -> bool:
        """A worker must not get another tenant's snapshot by saying that it lacks it."""
        if self._objects is None:
            return False
        allowed = await self._db.read(partial(stock.with_needs, parcels=named))
        return all(
            [await self._bring(self._objects, each, worker_id) for each in lacking if each in allowed]
            or [False]
        )

    async def _keep_storing(self) -> None:
        while True:
            await self._due.wait()
            self._due.clear()
            while self._waiting:
                worker_id = self._waiting.pop(parcel := next(iter(self._waiting)))
                try:
                    async with self._peers.holding(f"storing {parcel}") as ours:
                        if ours:
                            await self.store(parcel, worker_id)
                except SpaceError as error:  # the worker's next inventory shows whether it is still wanted
                    if error.retryable:
                        log.warning("%s is not stored yet: %s", parcel, error.message)
                        await asyncio.sleep(_RETRY_SECONDS)
                        if not isinstance(error, WorkerAway):
                            self._waiting.setdefault(parcel, worker_id)
                except Exception:
                    log.exception("%s is not stored", parcel)

    async def _sweep(self, objects: Objects) -> None:
        def due(db: Connection) -> list[str]:
            return blobs.due(db, times.now(), _BATCH)

        while keys := await self._db.read(due):
            async with self._peers.holding(TOPIC) as ours:
                if not ours:
                    return
                for key in keys:
                    await objects.delete(key)
                await self._db.write(partial(blobs.remove, keys=keys), TOPIC)

    async def run(self) -> None:
        if self._objects is None:
            return
        async with asyncio.TaskGroup() as tasks:
            for _ in range(_IN_BACKGROUND):
                tasks.create_task(self._keep_storing())
            with self._changes.of(TOPIC) as changed:
                while True:
                    try:
                        await self._sweep(self._objects)
                        await changes.wait(changed, _SWEEP_SECONDS)
                        await asyncio.sleep(1)
                    except SpaceError as error:
                        log.warning("unused blobs have to wait: %s", error.message)
                        await asyncio.sleep(_RETRY_SECONDS)
