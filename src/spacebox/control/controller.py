"""Carries out operations, one at a time for each sandbox, and keeps the store true to the worker."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from spacebox.control import inventories, templates, transitions
from spacebox.control.agents import Agents
from spacebox.control.builds.pulls import Pulls
from spacebox.control.changes import Changes
from spacebox.control.pools import Pools
from spacebox.control.queueing import Lines, Place
from spacebox.control.steps import Steps
from spacebox.control.transitions import Claim, MustPull, MustQueue, Turn
from spacebox.control.worker_link import WorkerAway, WorkerLink
from spacebox.host.settings import Settings
from spacebox.model import states, times
from spacebox.model.errors import Code, SpaceError
from spacebox.model.operations import Operation
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import Action, State
from spacebox.store import operations, sandboxes, snapshots
from spacebox.store.database import Database
from spacebox.wire import worker as wire

log = logging.getLogger(__name__)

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
        changes: Changes,
        steps: Steps,
        pulls: Pulls,
        pools: Pools,
    ) -> None:
        self._settings = settings
        self._db = db
        self._worker = worker
        self._agents = agents
        self._changes = changes
        self._steps = steps
        self._pulls = pulls
        self._pools = pools
        self._litter = asyncio.Event()
        self.lines = Lines(changes)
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
            tasks.create_task(self._keep_collecting())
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
        await self._db.write(
            partial(templates.publish_built_in, offered=host.templates, largest=self._settings.largest_size)
        )
        await self._pools.follow(host)
        self.host, version = host, None
        while True:
            inventory = await self._worker.ask(wire.Watch(version), wire.Inventory)
            version = inventory.version
            doubtful, waiting = await self._db.read(partial(inventories.compare, inventory=inventory))
            self._doubtful |= doubtful
            for sandbox_id in (*doubtful, *waiting):
                self.kick(sandbox_id)
            if not self.ready and doubtful:
                await self._settled(doubtful - set(waiting))
            self.ready = True
            self.collect_soon()
            if litter := await self._db.read(partial(inventories.litter, inventory=inventory)):
                await self._worker.tell(litter)

    async def _settled(self, sandbox_ids: set[str]) -> None:
        """So that the first answers after a reboot are true ones."""
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                while sandbox_ids & self._busy:
                    await asyncio.sleep(0.01)

    def collect_soon(self) -> None:
        """Call it after unlisting a snapshot."""
        self._litter.set()

    async def collect(self) -> None:
        if unused := await self._db.write(snapshots.remove_unused):
            await self._worker.tell(wire.Collect(tuple(unused)))

    async def _keep_collecting(self) -> None:
        while True:
            await self._litter.wait()
            self._litter.clear()
            with suppress(SpaceError):  # the next inventory shows what is left
                await self.collect()

    async def _claim(self, sandbox_id: str, host: wire.Description, turn: Turn | None = None) -> Claim | None:
        take = partial(
            transitions.claim, sandbox_id=sandbox_id, host=host, settings=self._settings, turn=turn
        )
        if claim := await self._db.write(take):
            self._changes.announce(sandbox_id, claim.operation.id)
        return claim

    async def _attend(self, sandbox_id: str, host: wire.Description) -> None:
        while sandbox_id in self._kicked:
            self._kicked.remove(sandbox_id)
            try:
                while await self._advance(sandbox_id, host):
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

    async def _advance(self, sandbox_id: str, host: wire.Description) -> bool:
        """Whether there was an operation."""
        try:
            claim = await self._claim(sandbox_id, host)
        except MustPull as wanting:
            if refusal := await self._pulls.equip(wanting.sandbox):
                await self._claim(sandbox_id, host, Turn(refusal))
            return True
        except MustQueue as queued:
            with self.lines.join(queued.sandbox.org_id, sandbox_id) as place:
                await self._create_in_turn(queued.sandbox, host, place)
            return True
        if claim and claim.sandbox:
            await self._carry_out(claim.operation, claim.sandbox)
        return claim is not None

    async def _wait_in_line(
        self, sandbox: Sandbox, place: Place, cause: SpaceError | None
    ) -> SpaceError | None:
        """Returns None at the sandbox's turn, or else what ends it. With a `cause`, it has just had one."""
        seconds = sandbox.spec.queue_seconds or 0
        place.mark(starting=False)
        tried = cause is not None
        while tried or not place.is_next:
            pending = await self._db.read(partial(operations.all_open, sandbox_id=sandbox.id))
            if any(each.arguments.urgent for each in pending):
                return SpaceError(
                    Code.CONFLICT, "the create was given up while it waited", {"reason": "canceled"}
                )
            if (left := seconds - (times.now() - sandbox.created_at).total_seconds()) <= 0:
                why = cause or SpaceError(Code.CAPACITY_UNAVAILABLE, "earlier creates were still waiting")
                message = f"there was no room within the queue_timeout of {seconds} s: {why.message}"
                return SpaceError(why.code, message, why.details | {"reason": "queue_timeout"})
            await place.wait(left)
            tried = False
        return None

    async def _create_in_turn(self, sandbox: Sandbox, host: wire.Description, place: Place) -> None:
        cause = None
        while True:
            refusal = (
                await self._wait_in_line(sandbox, place, cause) if sandbox.state is State.CREATING else None
            )
            try:
                claim = await self._claim(sandbox.id, host, Turn(refusal))
                break
            except MustQueue as queued:
                cause = queued.cause
        if claim and claim.sandbox:
            await self._carry_out(claim.operation, claim.sandbox, place)

    async def _take_step(self, operation: Operation, sandbox: Sandbox, place: Place | None) -> None:
        if operation.last_event > _MOST_EVENTS and operation.action is not Action.DELETE:
            raise SpaceError(Code.SERVICE_UNAVAILABLE, "the operation was interrupted too often")
        if place:
            place.mark(starting=True)
        while True:
            try:
                if await self._steps.take(operation, sandbox, self.kick):
                    self._doubtful.add(sandbox.id)
                return
            except SpaceError as error:
                if place is None or error.code is not Code.CAPACITY_UNAVAILABLE:
                    raise
                if refusal := await self._wait_in_line(sandbox, place, error):
                    raise refusal from None

    async def _carry_out(self, operation: Operation, sandbox: Sandbox, place: Place | None = None) -> None:
        try:
            await self._take_step(operation, sandbox, place)
        except WorkerAway as error:
            await self._db.write(partial(transitions.requeue, operation=operation, error=error))
            raise
        except SpaceError as error:
            log.info("%s of %s failed: %s", operation.action, sandbox.id, error.message)
            holdings = await self._worker.ask(wire.Inspect(sandbox.id, sandbox.snapshot_id), wire.Holdings)
            await self._db.write(
                partial(transitions.fail, operation=operation, error=error, holdings=holdings)
            )
            self._doubtful.add(sandbox.id)
        if operation.action is Action.DELETE:  # so that all of it is gone once anyone hears of the end
            with suppress(SpaceError):
                await self.collect()
        elif sandbox.snapshot_id or operation.action in (Action.CHECKPOINT, Action.FORK):
            self.collect_soon()
        self._changes.announce(sandbox.id, operation.id)
        if sandbox.state in (State.SUSPENDING, State.STOPPING, State.DELETING):
            self.lines.room_freed()

    async def _reconcile(self, sandbox_id: str) -> None:
        self._doubtful.discard(sandbox_id)
        try:
            sandbox = await self._db.read(partial(sandboxes.get, sandbox_id=sandbox_id))
            inspect = wire.Inspect(sandbox_id, sandbox.snapshot_id if sandbox else None)
            holdings = await self._worker.ask(inspect, wire.Holdings)
            sandbox = await self._db.write(
                partial(transitions.reconcile, sandbox_id=sandbox_id, holdings=holdings)
            )
            if sandbox is None or sandbox.state not in states.ALIVE:
                self._agents.hang_up(sandbox_id)
            self._changes.announce(sandbox_id)
            await self._worker.tell(inventories.what_to_keep(sandbox_id, sandbox, holdings))
            if sandbox and inventories.lacks_its_grant(sandbox, holdings):
                await self._steps.govern(sandbox)
        except SpaceError as error:
            if error.code is Code.SERVICE_UNAVAILABLE:
                self._doubtful.add(sandbox_id)
            raise
