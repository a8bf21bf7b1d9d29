"""Use cases of the sandbox lifecycle. Each records an operation, and the controller does the rest."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.controller import Controller
from spacebox.model import fleet, limits, occasions, states, times
from spacebox.model.accounts import Caller
from spacebox.model.errors import Code, SpaceError, not_found
from spacebox.model.idle import Source
from spacebox.model.operations import Arguments, Operation
from spacebox.model.pages import Page
from spacebox.model.sandboxes import Sandbox, SandboxFilter
from spacebox.model.states import Action, State
from spacebox.store import idempotency, operations, sandboxes
from spacebox.store.database import Database
from spacebox.wire import codec

# What a sandbox's JSON holds beside its name and metadata, generously.
_ITEM_BYTES = 6 * limits.KIB
# Clients use the process list as their readiness probe, and allow it three minutes.
_WAIT_SECONDS = 170
_SEARCHED_PER_TURN = 50
_MOVING = (*states.GOAL, Action.ROLLBACK, Action.RECOVER)
_USE_PRECISION = timedelta(milliseconds=250)


def owned(sandbox: Sandbox | None, org_id: str) -> Sandbox:
    """Another organization's sandbox is indistinguishable from none."""
    if sandbox is None or sandbox.org_id != org_id or sandbox.build_id:
        raise not_found("the sandbox")
    return sandbox


def note_use(db: Connection, sandbox: Sandbox, use: Source) -> None:
    """Restart the idle clocks. They are set a little late, so that a burst of calls writes once."""
    now, clocks = times.now(), sandbox.clocks
    if sandbox.spec.idle and clocks and clocks.used(use, now) != clocks:
        sandboxes.update(db, sandbox, clocks=clocks.used(use, now + _USE_PRECISION))


def admit_use(db: Connection, sandbox: Sandbox, use: Source) -> bool:
    """Refuse a sandbox that is not running and will not be. True if the caller must kick the controller."""
    if sandbox.state in states.GONE:
        raise sandbox.not_running()
    if sandbox.is_cut_off:
        raise fleet.unreachable()
    note_use(db, sandbox, use)
    if sandbox.state not in states.AT_REST:
        return False
    pending = operations.newest_open(db, sandbox.id)
    if pending and (states.GOAL.get(pending.action) is State.RUNNING or pending.arguments.restart):
        return False
    if not (sandbox.spec.idle and sandbox.spec.idle.wakes(use)):
        raise sandbox.not_running()
    operations.add(db, sandbox.org_id, Action.WAKE, sandbox.id, "woken by use", times.now())
    return True


class Sandboxes:
    def __init__(self, db: Database, controller: Controller, feed: changes.Changes) -> None:
        self._db = db
        self._controller = controller
        self._changes = feed

    async def accept(
        self,
        key: idempotency.Key,
        record: Callable[[Connection, datetime], Operation],
        *,
        alone: bool = False,
    ) -> Operation:
        """Unless it runs `alone`, `record` locks the sandbox that it reads."""

        def accept(db: Connection) -> Operation:
            now = times.now()
            if not ((made := idempotency.replayed(db, key, now)) and (operation := operations.get(db, made))):
                operation = record(db, now)
                idempotency.remember(db, key, operation.id, now)
            occasions.current().sandbox_id = operation.sandbox_id
            occasions.note(operation_id=operation.id)
            return operation

        operation = await self._db.write(accept, None if alone else key.id)
        self._controller.kick(operation.sandbox_id)
        self._changes.announce(operation.sandbox_id)
        return operation

    async def act(
        self, caller: Caller, key: str, sandbox_id: str, action: Action, term: int | None = None
    ) -> Operation:
        def record(db: Connection, now: datetime) -> Operation:
            sandbox = owned(sandboxes.lock(db, sandbox_id), caller.org_id)
            if states.GOAL.get(action) is State.RUNNING:
                note_use(db, sandbox, Source.COMMAND)
            urgent, restart = action in (Action.DELETE, Action.KILL), action is Action.RECOVER
            arguments = Arguments(urgent=urgent, restart=restart, term=term)
            return operations.add(db, caller.org_id, action, sandbox_id, "queued", now, arguments)

        return await self.accept(idempotency.Key.of(caller.org_id, action, key, sandbox_id), record)

    async def suspend_all(self, caller: Caller) -> list[Operation]:
        """Of every organization, before the host is shut down."""
        caller.require_operator()

        def record(db: Connection) -> list[Operation]:
            awake = {State.RUNNING, State.PAUSING, State.PAUSED, State.SUSPENDING, *states.COMING_UP}
            reason = "the host is going down"
            return [
                operations.add(
                    db,
                    sandbox.org_id,
                    Action.SUSPEND,
                    sandbox.id,
                    reason,
                    times.now(),
                    Arguments(urgent=True),
                )
                for sandbox_id in {*sandboxes.ids_in(db, awake), *operations.sandboxes_with_open_ones(db)}
                if (sandbox := sandboxes.lock(db, sandbox_id))
            ]

        queued = await self._db.write(record)
        for operation in queued:
            self._controller.kick(operation.sandbox_id)
            self._changes.announce(operation.sandbox_id)
        return queued

    async def get(self, org_id: str, sandbox_id: str) -> Sandbox:
        return owned(await self._db.read(lambda db: sandboxes.get(db, sandbox_id)), org_id)

    async def find(self, sandbox_id: str) -> Sandbox | None:
        """Whoever's it is, for a caller that has shown a token of that very sandbox."""
        sandbox = await self._db.read(lambda db: sandboxes.get(db, sandbox_id))
        return None if sandbox is None or sandbox.build_id else sandbox

    async def search(self, fits: Callable[[str], bool]) -> str | None:
        """By its id, among all that run or may wake."""
        among = {State.RUNNING, *states.COMING_UP, *states.AT_REST}
        for number, sandbox_id in enumerate(await self._db.read(lambda db: sandboxes.ids_in(db, among)), 1):
            if fits(sandbox_id):
                return sandbox_id
            if not number % _SEARCHED_PER_TURN:
                await asyncio.sleep(0)
        return None

    async def settled(self, org_id: str, sandbox_id: str) -> Sandbox:
        """Once no operation is open that would change its state."""

        def read(db: Connection) -> tuple[Sandbox, bool]:
            sandbox = owned(sandboxes.get(db, sandbox_id), org_id)
            return sandbox, any(each.action in _MOVING for each in operations.all_open(db, sandbox_id))

        deadline = asyncio.get_running_loop().time() + _WAIT_SECONDS
        with self._changes.of(sandbox_id) as changed:
            while not self._changes.closing and (left := deadline - asyncio.get_running_loop().time()) > 0:
                sandbox, moving = await self._db.read(read)
                if not moving:
                    return sandbox
                await changes.wait(changed, left)
        raise SpaceError(Code.SERVICE_UNAVAILABLE, "the sandbox is still changing its state", retry_after=2)

    async def page(
        self, caller: Caller, wanted: SandboxFilter, before: tuple[datetime, str] | None, limit: int
    ) -> Page[Sandbox]:
        def read(db: Connection) -> Page[Sandbox]:
            items: list[Sandbox] = []
            size = 0
            for sandbox in sandboxes.matching(db, caller.org_id, wanted, before, limit + 1):
                size += _ITEM_BYTES + len(codec.encode(sandbox.spec.metadata))
                if len(items) == limit or size > limits.PAGE_BYTES:
                    return Page(items, True)
                items.append(sandbox)
            return Page(items, False)

        return await self._db.read(read)

    async def use(
        self, org_id: str, sandbox_id: str, seconds: float, use: Source = Source.ACCESS
    ) -> Sandbox | Literal[False]:
        """The sandbox once it runs, woken if its policy says so. False if that takes over `seconds`."""
        deadline = asyncio.get_running_loop().time() + seconds

        def admit(db: Connection) -> tuple[Sandbox, bool]:
            sandbox = owned(sandboxes.lock(db, sandbox_id), org_id)
            return sandbox, admit_use(db, sandbox, use)

        woken = False
        with self._changes.of(sandbox_id) as changed:
            while not self._changes.closing:
                if woken and await self._db.read(lambda db: operations.newest_open(db, sandbox_id)) is None:
                    # Our wake has ended. If it failed, another would fail too.
                    sandbox = await self.get(org_id, sandbox_id)
                    return sandbox if sandbox.state is State.RUNNING else False
                sandbox, kick = await self._db.write(admit, sandbox_id)
                if kick:
                    woken = True
                    self._controller.kick(sandbox_id)
                if sandbox.state is State.RUNNING:
                    return sandbox
                if not await changes.wait(changed, deadline - asyncio.get_running_loop().time()):
                    break
        return False

    async def running(self, org_id: str, sandbox_id: str) -> Sandbox:
        """For a call that waits for the sandbox to come up."""
        if sandbox := await self.use(org_id, sandbox_id, _WAIT_SECONDS):
            return sandbox
        raise SpaceError(Code.SERVICE_UNAVAILABLE, "the sandbox has not come up", retry_after=2)

    async def used(self, sandbox_id: str, use: Source = Source.ACCESS) -> None:
        """At the end of a stream."""

        def record(db: Connection) -> None:
            if sandbox := sandboxes.lock(db, sandbox_id):
                note_use(db, sandbox, use)

        with suppress(SpaceError):
            await self._db.write(record, sandbox_id)
