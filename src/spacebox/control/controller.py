"""Carries out operations, one at a time for each sandbox and in one replica at a time."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from spacebox.control import changes, inventories, queueing, shipping, tracing, transitions
from spacebox.control.agents import Agents
from spacebox.control.builds.pulls import Pulls
from spacebox.control.fleet import Fleet
from spacebox.control.peers import News, Peers
from spacebox.control.placement.interface import MustReserve
from spacebox.control.placement.placer import MustStore, Placer
from spacebox.control.queueing import Lines, Place
from spacebox.control.shipping import Shipping
from spacebox.control.steps import Steps
from spacebox.control.transitions import Claim, MustPull, MustQueue, Turn
from spacebox.control.worker_link import WorkerAway
from spacebox.model import occasions, states
from spacebox.model.errors import Code, SpaceError
from spacebox.model.operations import Operation
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import Action, State
from spacebox.store import sandboxes, snapshots
from spacebox.store.database import Database, StoreAway
from spacebox.wire import worker as wire

log = logging.getLogger(__name__)

# An operation that was under way this often when a role died may be what kills it.
_MOST_EVENTS = 60
_RETRY_SECONDS = 0.25
_SWEEP_SECONDS = 2


class _Elsewhere(Exception):
    """Another replica has claimed the sandbox."""


class Controller:
    def __init__(
        self,
        db: Database,
        view: Fleet,
        peers: Peers,
        placer: Placer,
        carrier: Shipping,
        agents: Agents,
        feed: changes.Changes,
        steps: Steps,
        pulls: Pulls,
    ) -> None:
        self._db = db
        self._fleet = view
        self._peers = peers
        self._placer = placer
        self._shipping = carrier
        self._agents = agents
        self._changes = feed
        self._steps = steps
        self._pulls = pulls
        self._litter = asyncio.Event()
        self.lines = Lines(feed)
        self._tasks: asyncio.TaskGroup | None = None
        self.is_open = False
        self._busy: set[str] = set()
        self._kicked: set[str] = set()
        self._doubtful: set[str] = set()

    def open(self) -> None:
        """Call it once the workers are known."""
        if not self.is_open:
            self.is_open = True
            for sandbox_id in list(self._kicked):
                self.kick(sandbox_id)

    def kick(self, sandbox_id: str) -> None:
        """Call it after committing an operation."""
        self._kicked.add(sandbox_id)
        if self._tasks and self.is_open and sandbox_id not in self._busy:
            self._busy.add(sandbox_id)
            self._tasks.create_task(self._attend(sandbox_id), context=occasions.apart(sandbox_id))

    def doubt(self, sandbox_ids: Iterable[str]) -> None:
        """Store and worker may differ on them."""
        for sandbox_id in sandbox_ids:
            self._doubtful.add(sandbox_id)
            self.kick(sandbox_id)

    async def settled(self, sandbox_ids: set[str]) -> None:
        """So that the first answers after a reboot are true ones."""
        with suppress(TimeoutError):
            async with asyncio.timeout(10):
                while sandbox_ids & self._busy:
                    await asyncio.sleep(0.01)

    async def run(self) -> None:
        gap = asyncio.Event()
        self._peers.on(News.GAP, lambda _: gap.set())
        async with asyncio.TaskGroup() as tasks:
            self._tasks = tasks
            tasks.create_task(self._keep_collecting())
            try:
                while True:
                    await changes.wait(gap, _SWEEP_SECONDS if self._peers.shared else 3600)
                    with suppress(SpaceError):
                        for sandbox_id in await self._peers.abandoned():
                            self.kick(sandbox_id)
            finally:
                self._tasks = None

    def collect_soon(self) -> None:
        """Call it after unlisting a snapshot."""
        self._litter.set()

    async def collect(self) -> None:
        """Other workers' copies go with their next inventories."""
        if await self._db.read(snapshots.any_unused):
            unused = await self._db.write(transitions.remove_unused_snapshots)
            self._changes.announce(shipping.TOPIC)
            for worker in self._fleet.reachable():
                if its := tuple(name for name, maker in unused.items() if maker in (None, worker.id)):
                    await self._fleet.link(worker.id).tell(wire.Collect(its))

    async def _keep_collecting(self) -> None:
        while True:
            await self._litter.wait()
            self._litter.clear()
            with suppress(SpaceError):  # the next inventory shows what is left
                await self.collect()

    def _own(self, db: Connection, sandbox_id: str) -> None:
        if not self._peers.take_in(db, sandbox_id):
            raise _Elsewhere

    async def _claim_once(self, sandbox_id: str, turn: Turn, keep: bool) -> Claim | None:
        def take(db: Connection) -> Claim | None:
            self._own(db, sandbox_id)
            claim = transitions.claim(db, sandbox_id, self._placer, turn)
            if claim is None and not keep:  # no operation can be added meanwhile, so none is missed
                self._peers.release_in(db, sandbox_id)
            return claim

        try:
            claim = await self._db.write(take, sandbox_id)
        except (MustPull, MustQueue, MustStore, MustReserve):
            if self._peers.shared:  # the claim has been rolled back with the rest
                await self._db.write(partial(self._own, sandbox_id=sandbox_id), sandbox_id)
            raise
        if claim:
            self._changes.announce(sandbox_id, claim.operation.id)
        return claim

    async def _claim(self, sandbox_id: str, turn: Turn, keep: bool = True) -> Claim | None:
        """First does what the start has to wait for. If that fails, the operation gets the refusal."""
        while not self._changes.closing:
            try:
                return await self._claim_once(sandbox_id, turn, keep)
            except MustStore as must:
                waiting = self._shipping.store(must.parcel, must.worker_id)
            except MustReserve as must:
                waiting = self._placer.adapter.reserve(must.reservation)
            try:
                await waiting
            except StoreAway:
                raise
            except SpaceError as error:
                turn = turn.after(error)
        return None

    async def _attend(self, sandbox_id: str) -> None:
        while sandbox_id in self._kicked and not self._changes.closing:
            self._kicked.remove(sandbox_id)
            try:
                while await self._advance(sandbox_id):
                    pass
            except _Elsewhere:  # which sees every operation, but knows nothing of a doubt
                if sandbox_id in self._doubtful:
                    self._kicked.add(sandbox_id)
                    await asyncio.sleep(_RETRY_SECONDS)
            except SpaceError as error:
                log.warning("%s has to wait: %s", sandbox_id, error.message)
                self._kicked.add(sandbox_id)
                await asyncio.sleep(_RETRY_SECONDS * (4 if isinstance(error, StoreAway) else 1))
            except Exception:
                log.exception("%s is left for the next sweep", sandbox_id)
                if self._peers.shared:  # whose sweep passes over what is claimed
                    self._kicked.add(sandbox_id)
                    await asyncio.sleep(wire.WATCH_SECONDS)
        self._busy.remove(sandbox_id)

    async def _advance(self, sandbox_id: str) -> bool:
        """Whether there was anything to do."""
        doubted = sandbox_id in self._doubtful
        try:
            claim = await self._claim(sandbox_id, Turn(), keep=doubted)
        except MustPull as wanting:
            if refusal := await self._pulls.equip(wanting.sandbox):
                await self._claim(sandbox_id, Turn(True, refusal))
            return True
        except MustQueue as queued:
            with self.lines.join(queued.sandbox.org_id, sandbox_id) as place:
                await self._create_in_turn(queued.sandbox, place)
            return True
        if claim and claim.sandbox:
            await self._carry_out(claim.operation, claim.sandbox)
        if claim and claim.leaves:
            await self._clear_out(sandbox_id, claim.leaves)
        if (claim or doubted) and sandbox_id in self._doubtful:
            await self._reconcile(sandbox_id)
        return bool(claim or doubted) and not self._changes.closing

    async def _clear_out(self, sandbox_id: str, worker_id: str) -> None:
        with suppress(SpaceError):  # its next inventory shows what is left
            sandbox = await self._db.read(partial(sandboxes.get, sandbox_id=sandbox_id))
            if sandbox and sandbox.worker_id != worker_id:
                await self._fleet.link(worker_id).tell(inventories.what_to_leave(sandbox))

    async def _create_in_turn(self, sandbox: Sandbox, place: Place) -> None:
        cause = None
        while True:
            waits = sandbox.state is State.CREATING
            refusal = await queueing.wait_in_line(self._db, sandbox, place, cause) if waits else None
            try:
                claim = await self._claim(sandbox.id, Turn(True, refusal))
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
        full: list[str] = []
        while True:
            try:
                if await self._steps.take(operation, sandbox, self.kick):
                    self._doubtful.add(sandbox.id)
                return
            except SpaceError as error:
                if error.code is not Code.CAPACITY_UNAVAILABLE:
                    raise
                cause = error
            if not self._fleet.is_local and sandbox.worker_id:
                full.append(sandbox.worker_id)
                elsewhere = partial(
                    transitions.elsewhere, operation=operation, placer=self._placer, avoid=full
                )
                if moved := await self._db.write(elsewhere, sandbox.id):
                    sandbox = moved
                    continue
            if place is None:
                raise cause
            if refusal := await queueing.wait_in_line(self._db, sandbox, place, cause):
                raise refusal
            full.clear()

    async def _holdings(self, sandbox_id: str) -> tuple[Sandbox | None, wire.Holdings]:
        sandbox = await self._db.read(partial(sandboxes.get, sandbox_id=sandbox_id))
        if sandbox is None or sandbox.worker_id is None:
            return sandbox, wire.Holdings()
        inspect = wire.Inspect(sandbox_id, sandbox.snapshot_id)
        return sandbox, await self._fleet.link(sandbox.worker_id).ask(inspect, wire.Holdings)

    async def _carry_out(self, operation: Operation, sandbox: Sandbox, place: Place | None = None) -> None:
        occasion = occasions.Occasion(operation.arguments.request_id, operation.id, sandbox.id)
        with (
            occasions.during(occasion),
            tracing.leading(f"{operation.action} sandbox", "INTERNAL", operation.arguments.trace),
        ):
            await self._see_through(operation, sandbox, place)

    async def _see_through(self, operation: Operation, sandbox: Sandbox, place: Place | None) -> None:
        try:
            await self._take_step(operation, sandbox, place)
        except StoreAway:
            self._changes.announce(sandbox.id, operation.id)
            raise
        except WorkerAway as error:
            await self._db.write(partial(transitions.requeue, operation=operation, error=error), sandbox.id)
            raise
        except SpaceError as error:
            _, holdings = await self._holdings(sandbox.id)
            fail = partial(transitions.fail, operation=operation, error=error, holdings=holdings)
            await self._db.write(fail, sandbox.id)
            self._doubtful.add(sandbox.id)
        if operation.action is Action.DELETE:  # so that all of it is gone once anyone hears of the end
            with suppress(SpaceError):
                await self.collect()
            if self._shipping.has_blobs and sandbox.generation:
                self._changes.announce(shipping.TOPIC)
        elif sandbox.snapshot_id or operation.action in (Action.CHECKPOINT, Action.FORK):
            self.collect_soon()
        self._changes.announce(sandbox.id, operation.id)
        if sandbox.state in (State.SUSPENDING, State.STOPPING, State.DELETING):
            self.lines.room_freed()

    async def _reconcile(self, sandbox_id: str) -> None:
        self._doubtful.discard(sandbox_id)
        try:
            _, holdings = await self._holdings(sandbox_id)
            align = partial(transitions.reconcile, sandbox_id=sandbox_id, holdings=holdings)
            sandbox = await self._db.write(align, sandbox_id)
            if sandbox and sandbox.state not in states.ALIVE:
                self._agents.hang_up(sandbox)
            self._changes.announce(sandbox_id)
            if sandbox and sandbox.worker_id:
                await self._fleet.link(sandbox.worker_id).tell(inventories.what_to_keep(sandbox, holdings))
            if sandbox and inventories.lacks_its_grant(sandbox, holdings):
                await self._steps.govern(sandbox)
        except SpaceError as error:
            # A worker that is away is asked for its inventory when it is back.
            if isinstance(error, WorkerAway) and not self._fleet.is_local:
                return
            if error.code is Code.SERVICE_UNAVAILABLE:
                self._doubtful.add(sandbox_id)
            raise
