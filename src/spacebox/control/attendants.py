"""The content of a volume, by way of a sandbox: one that holds it, or a hidden one that attends to it."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, replace
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from spacebox.control import changes, moves, templates, volumes
from spacebox.control.controller import Controller
from spacebox.control.operations import Operations
from spacebox.control.peers import Peers, Question
from spacebox.model import built_ins, ids, limits, times
from spacebox.model.errors import Code, SpaceError, not_found
from spacebox.model.operations import Arguments, Operation
from spacebox.model.sandboxes import Sandbox, SandboxSpec
from spacebox.model.shapes import Resources
from spacebox.model.states import Action, State
from spacebox.model.volumes import Mount, Volume, WantedMount
from spacebox.store import operations, sandboxes
from spacebox.store import volumes as stored
from spacebox.store.database import Database
from spacebox.store.templates import SYSTEM

_IDLE_SECONDS = 10
_MEMORY_MIB = 256
_RESOURCES = Resources(1, _MEMORY_MIB, 64)
_HOLDERS = 100
_TRIES, _RETRY_SECONDS = 50, 0.1


@dataclass(frozen=True)
class _Holder:
    sandbox: Sandbox
    mount: Mount


def _holders(db: Connection, volume_id: str) -> list[_Holder]:
    found = filter(None, (sandboxes.get(db, each) for each in stored.users(db, volume_id, _HOLDERS)))
    return [_Holder(box, each) for box in found for each in box.spec.mounts if each.volume_id == volume_id]


def _hire(db: Connection, volume: Volume, writable: bool) -> Operation:
    """It is hidden as a build's step is, and so is also cleared away once its replica has gone."""
    mounts, runtime = volumes.claim(db, volume.org_id, [WantedMount(volume.id, None, writable)], None)
    spec, now = SandboxSpec("", runtime, None, {}, {}, _RESOURCES, None, mounts=mounts), times.now()
    image = templates.resolve(db, SYSTEM, built_ins.SEED).image
    sandbox = Sandbox(ids.mint(ids.Prefix.SANDBOX), volume.org_id, spec, State.CREATING, now, now)
    return moves.add(db, replace(sandbox, image=image, memory_mib=_MEMORY_MIB, build_id=volume.id))


class Attendants:
    def __init__(self, db: Database, controller: Controller, waits: Operations, peers: Peers) -> None:
        self._peers = peers
        peers.answer(Question.DISMISS, self._give_up)
        self._db = db
        self._controller = controller
        self._waits = waits
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._visits: Counter[str] = Counter()
        self._last_visit: dict[str, float] = {}
        self._changes = changes.Changes()
        self._due = asyncio.Event()

    def _turn(self, volume_id: str) -> asyncio.Lock:
        return self._turns.setdefault(volume_id, asyncio.Lock())

    async def _perform(self, operation: Operation) -> None:
        self._controller.kick(operation.sandbox_id)
        await self._waits.finish(operation)

    async def _give_up(self, volume_id: str) -> None:
        if volume_id in self._last_visit:
            async with self._turn(volume_id):
                await self._dismiss_own(volume_id)

    async def _dismiss(self, volume_id: str) -> None:
        """During the volume's turn."""
        if volume_id in self._last_visit:
            await self._dismiss_own(volume_id)
        else:
            await self._peers.ask(Question.DISMISS, volume_id, limits.STALL_SECONDS)

    async def _dismiss_own(self, volume_id: str) -> None:
        with self._changes.of(volume_id) as left:
            while volume_id in self._last_visit and self._visits[volume_id]:
                if not await changes.wait(left, limits.STALL_SECONDS / 2):
                    message = "the volume's content is being read or written"
                    raise SpaceError(Code.CONFLICT, message, {"reason": "volume_in_use"})

        def record(db: Connection) -> list[Operation]:
            return [
                operations.add(db, org_id, Action.DELETE, name, "queued", times.now(), Arguments(urgent=True))
                for name, org_id in sandboxes.of_builds(db, volume_id).items()
            ]

        if volume_id in self._last_visit:
            for operation in await self._db.write(record):
                await self._perform(operation)
            del self._last_visit[volume_id]
            self._peers.release(volume_id)

    @asynccontextmanager
    async def dismissed(self, org_id: str, names: Sequence[str]) -> AsyncIterator[None]:
        """Meanwhile no attendant holds any of these volumes."""

        def read(db: Connection) -> set[str]:
            wanted = (
                name for name in names[: limits.VOLUMES_PER_SANDBOX] if name.isascii() and name.isprintable()
            )
            return {volume.id for name in wanted if (volume := stored.find(db, org_id, name))}

        async with AsyncExitStack() as stack:
            for volume_id in sorted(await self._db.read(read)) if names else ():
                await stack.enter_async_context(self._turn(volume_id))
                await self._dismiss(volume_id)
            yield

    async def _fit_holder(self, volume_id: str, writing: bool) -> _Holder | None:
        for each in await self._db.read(lambda db: _holders(db, volume_id)):
            # A guest that may only read a volume must not be the one to say what is in it.
            is_fit = each.mount.writable or (not writing and each.sandbox.build_id)
            is_ours = not each.sandbox.build_id or volume_id in self._last_visit
            if each.sandbox.state is State.RUNNING and is_fit and is_ours:
                return each
        return None

    async def _holder(self, volume_id: str, writing: bool) -> _Holder:
        if holder := await self._fit_holder(volume_id, writing):
            return holder
        for _ in range(_TRIES):
            await self._dismiss(volume_id)
            if await self._peers.take(volume_id):
                break
            await asyncio.sleep(_RETRY_SECONDS)
        else:
            raise SpaceError(Code.SERVICE_UNAVAILABLE, "the volume's content is in use", retry_after=2)

        def record(db: Connection) -> Operation:
            if (volume := stored.get(db, volume_id)) is None:
                raise not_found("the volume")
            return _hire(db, volume, writing)

        self._last_visit[volume_id] = asyncio.get_running_loop().time()
        self._due.set()
        await self._perform(await self._db.write(record))
        if holder := await self._fit_holder(volume_id, writing):
            return holder
        raise SpaceError(Code.SERVICE_UNAVAILABLE, "the sandbox that was to reach the volume has ended")

    @asynccontextmanager
    async def visit(self, volume_id: str, *, writing: bool) -> AsyncIterator[tuple[Sandbox, str]]:
        """A running sandbox, and where it has the volume."""
        async with self._turn(volume_id):
            holder = await self._holder(volume_id, writing)
            self._visits[volume_id] += 1
        try:
            yield holder.sandbox, holder.mount.path
        finally:
            self._visits -= Counter([volume_id])
            self._changes.announce(volume_id)
            if volume_id in self._last_visit:
                self._last_visit[volume_id] = asyncio.get_running_loop().time()

    async def run(self) -> None:
        while True:
            if not self._last_visit:
                await self._due.wait()
            self._due.clear()
            await asyncio.sleep(1)
            long_ago = asyncio.get_running_loop().time() - _IDLE_SECONDS
            for volume_id, last in list(self._last_visit.items()):
                if last < long_ago and not (self._visits[volume_id] or self._turn(volume_id).locked()):
                    async with self._turn(volume_id):
                        with suppress(SpaceError):  # it is tried again
                            await self._dismiss_own(volume_id)
