"""Carries out operations, one at a time for each sandbox, and keeps the store true to the worker."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from spacebox.control import transitions
from spacebox.control.activity import Activity
from spacebox.control.agents import Agents
from spacebox.control.changes import Changes
from spacebox.control.grants import Grants
from spacebox.control.worker_link import WorkerAway, WorkerLink
from spacebox.host.settings import Settings
from spacebox.model import times
from spacebox.model.errors import Code, SpaceError
from spacebox.model.operations import Operation
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import Action, State
from spacebox.store import operations, sandboxes, templates
from spacebox.store.database import Database
from spacebox.wire import worker as wire

log = logging.getLogger(__name__)

_EVERY_GENERATION = 2**62
_ALIVE = (State.RUNNING, State.PAUSED)
# An operation that was under way this often when a role died may be what kills it.
_MOST_EVENTS = 60
_RETRY_SECONDS = 0.25


class Controller:
    def __init__(
        self,
        settings: Settings,
        db: Database,
        worker: WorkerLink,
        agents: Agents,
        activity: Activity,
        changes: Changes,
        grants: Grants,
    ) -> None:
        self._settings = settings
        self._db = db
        self._worker = worker
        self._agents = agents
        self._activity = activity
        self._changes = changes
        self._grants = grants
        self._tasks: asyncio.TaskGroup | None = None
        self.host: wire.Description | None = None
        self._busy: set[str] = set()
        self._kicked: set[str] = set()
        self._doubtful: set[str] = set()
        self.ready = False

    def kick(self, sandbox_id: str) -> None:
        """Call it after committing an operation."""
        self._kicked.add(sandbox_id)
        if self._tasks and self.host and sandbox_id not in self._busy:
            self._busy.add(sandbox_id)
            self._tasks.create_task(self._attend(sandbox_id, self.host))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            self._tasks = tasks
            try:
                while True:
                    try:
                        await self._follow_worker()
                    except SpaceError as error:
                        log.warning("%s", error.message)
                    self.ready = False
                    await asyncio.sleep(_RETRY_SECONDS)
            finally:
                self._tasks = None

    async def _follow_worker(self) -> None:
        """Each inventory, asked for again every half minute, is also the sweep for missed work."""
        host = await self._worker.ask(wire.Describe(), wire.Description)

        def publish(db: Connection) -> None:
            for each in host.templates:
                templates.publish(
                    db, templates.SYSTEM, each.name, each.description, each.release, times.now()
                )

        await self._db.write(publish)
        self.host, version = host, None
        while True:
            inventory = await self._worker.ask(wire.Watch(version), wire.Inventory)
            version = inventory.version
            doubtful, waiting = await self._db.read(partial(_compare, inventory=inventory))
            self._doubtful |= doubtful
            for sandbox_id in (*doubtful, *waiting):
                self.kick(sandbox_id)
            if not self.ready and doubtful:
                await self._settled(doubtful - set(waiting))
            self.ready = True

    async def _settled(self, sandbox_ids: set[str]) -> None:
        """So that the first answers after a reboot are true ones."""
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                while sandbox_ids & self._busy:
                    await asyncio.sleep(0.01)

    async def _attend(self, sandbox_id: str, host: wire.Description) -> None:
        take = partial(transitions.claim, sandbox_id=sandbox_id, host=host, settings=self._settings)
        while sandbox_id in self._kicked:
            self._kicked.remove(sandbox_id)
            try:
                while claim := await self._db.write(take):
                    self._changes.announce(sandbox_id, claim.operation.id)
                    if claim.sandbox:
                        await self._carry_out(claim.operation, claim.sandbox)
                        self._changes.announce(sandbox_id, claim.operation.id)
                    if sandbox_id in self._doubtful:
                        await self._reconcile(sandbox_id)
                if sandbox_id in self._doubtful:
                    await self._reconcile(sandbox_id)
            except SpaceError as error:
                log.warning("%s has to wait: %s", sandbox_id, error.message)
                self._kicked.add(sandbox_id)
                await asyncio.sleep(_RETRY_SECONDS)
            except Exception:
                log.exception("%s is left for the next sweep", sandbox_id)
        self._busy.remove(sandbox_id)

    async def _carry_out(self, operation: Operation, sandbox: Sandbox) -> None:
        try:
            if operation.last_event > _MOST_EVENTS and operation.action is not Action.DELETE:
                raise SpaceError(Code.SERVICE_UNAVAILABLE, "the operation was interrupted too often")
            if sandbox.state in (State.PAUSING, State.SUSPENDING):
                await self._activity.starts_settled(sandbox.id)
            await self._worker.tell(await _call_for(operation, sandbox, self._grants))
        except WorkerAway as error:
            await self._db.write(partial(transitions.requeue, operation=operation, error=error))
            raise
        except SpaceError as error:
            log.info("%s of %s failed: %s", operation.action, sandbox.id, error.message)
            holdings = await self._worker.ask(wire.Inspect(sandbox.id), wire.Holdings)
            await self._db.write(
                partial(transitions.fail, operation=operation, error=error, holdings=holdings)
            )
            self._doubtful.add(sandbox.id)
            return
        await self._db.write(partial(transitions.complete, operation=operation))
        if sandbox.state is State.RESTORING or operation.action is Action.BOOT:
            self._doubtful.add(sandbox.id)  # its snapshot can go now
        elif sandbox.state in (State.SUSPENDING, State.DELETING):
            self._agents.hang_up(sandbox.id)

    async def _reconcile(self, sandbox_id: str) -> None:
        self._doubtful.discard(sandbox_id)
        try:
            holdings = await self._worker.ask(wire.Inspect(sandbox_id), wire.Holdings)
            sandbox = await self._db.write(
                partial(transitions.reconcile, sandbox_id=sandbox_id, holdings=holdings)
            )
            prune = _what_to_keep(sandbox_id, sandbox, holdings)
            if sandbox is None or sandbox.state not in _ALIVE:
                self._agents.hang_up(sandbox_id)
            self._changes.announce(sandbox_id)
            await self._worker.tell(prune)
            if sandbox and _lacks_its_grant(sandbox, holdings):
                await self._worker.tell(
                    wire.Govern(sandbox_id, sandbox.generation, await self._grants.of(sandbox))
                )
        except SpaceError as error:
            if error.code is Code.SERVICE_UNAVAILABLE:
                self._doubtful.add(sandbox_id)
            raise


def _lacks_its_grant(sandbox: Sandbox, holdings: wire.Holdings) -> bool:
    """As after a restart of the gateway or the worker."""
    instance = holdings.instance
    return (
        sandbox.state in _ALIVE and instance is not None and instance.egress_version != sandbox.egress.version
    )


async def _call_for(
    operation: Operation, sandbox: Sandbox, grants: Grants
) -> wire.Start | wire.Pause | wire.Resume | wire.Suspend | wire.Prune | wire.Govern:
    target = sandbox.id, sandbox.generation
    if operation.action is Action.UPDATE:
        return wire.Govern(*target, await grants.of(sandbox))
    match sandbox.state:
        case State.STARTING | State.RESTORING if sandbox.shape and sandbox.image:
            origin = sandbox.snapshot_id, operation.action is Action.BOOT
            return wire.Start(
                *target, sandbox.shape, sandbox.image, sandbox.spec.env, await grants.of(sandbox), *origin
            )
        case State.PAUSING:
            return wire.Pause(*target)
        case State.RESUMING:
            return wire.Resume(*target)
        case State.SUSPENDING:
            return wire.Suspend(*target, transitions.snapshot_of(operation))
        case State.DELETING:
            return wire.Prune(*target, drop_snapshot=sandbox.snapshot_id)
    raise SpaceError(Code.INTERNAL, f"there is no step for a sandbox that is {sandbox.state}")


def _what_to_keep(sandbox_id: str, sandbox: Sandbox | None, holdings: wire.Holdings) -> wire.Prune:
    if sandbox is None:
        return wire.Prune(sandbox_id, _EVERY_GENERATION)
    bootable = (
        sandbox.state is State.FAILED and holdings.instance is not None and holdings.instance.left_a_disk
    )
    return wire.Prune(
        sandbox_id, sandbox.generation, sandbox.state in _ALIVE or bootable, sandbox.snapshot_id
    )


def _compare(db: Connection, inventory: wire.Inventory) -> tuple[set[str], list[str]]:
    """The sandboxes on which store and worker may differ, and those with open operations."""
    doubtful = set()
    for sandbox_id in {*inventory.sandboxes, *sandboxes.ids_in(db, set(State) - {State.FAILED})}:
        sandbox, held = sandboxes.get(db, sandbox_id), inventory.sandboxes.get(sandbox_id, wire.Holdings())
        keep = _what_to_keep(sandbox_id, sandbox, held)
        surplus = (held.instance and not keep.keep_instance) or any(
            s.id != keep.keep_snapshot for s in held.snapshots
        )
        moved = sandbox and transitions.observe(sandbox, held)[0] is not sandbox.state
        if surplus or moved or (sandbox and _lacks_its_grant(sandbox, held)):
            doubtful.add(sandbox_id)
    return doubtful, operations.sandboxes_with_open_ones(db)
