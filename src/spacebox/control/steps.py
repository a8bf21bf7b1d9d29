"""One step of an operation: the call to the worker, and the record of its success."""

import math
from collections.abc import Callable
from functools import partial

from spacebox.control import checkpoints, meters, stock, transitions
from spacebox.control.activity import Activity
from spacebox.control.agents import Agents
from spacebox.control.fleet import Fleet
from spacebox.control.grants import Grants
from spacebox.control.operations import Operations
from spacebox.control.pools import Pools
from spacebox.control.shipping import Shipping
from spacebox.control.worker_link import WorkerAway
from spacebox.model import states, times
from spacebox.model.errors import Code, SpaceError
from spacebox.model.fleet import LOCAL
from spacebox.model.operations import OPEN, Operation
from spacebox.model.parcels import Kind
from spacebox.model.pools import Started
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import Action, State
from spacebox.store import snapshots
from spacebox.store.database import Database
from spacebox.wire import worker as wire


def _cpus(sandbox: Sandbox) -> int:
    assert sandbox.shape
    return sandbox.spec.resources.vcpu or sandbox.shape.size.vcpu


class Steps:
    def __init__(
        self,
        db: Database,
        view: Fleet,
        shipping: Shipping,
        agents: Agents,
        activity: Activity,
        grants: Grants,
        waits: Operations,
        pools: Pools,
    ) -> None:
        self._pools = pools
        self._db = db
        self._fleet = view
        self._shipping = shipping
        self._agents = agents
        self._activity = activity
        self._grants = grants
        self._waits = waits

    async def govern(self, sandbox: Sandbox) -> None:
        grant = await self._grants.of(sandbox)
        await self._fleet.link(sandbox.worker_id).tell(
            wire.Govern(sandbox.id, sandbox.generation, grant, _cpus(sandbox))
        )

    async def _start(self, operation: Operation, sandbox: Sandbox) -> Started:
        assert sandbox.shape and sandbox.image
        spec, asked = sandbox.spec, times.now()
        started = await self._fleet.link(sandbox.worker_id).start(
            wire.Start(
                sandbox.id,
                sandbox.generation,
                sandbox.shape,
                sandbox.image,
                spec.env,
                await self._grants.of(sandbox),
                sandbox.snapshot_id,
                from_disk=operation.action in (Action.BOOT, Action.START),
                cpus=_cpus(sandbox),
                mounts=spec.mounts,
                hook=spec.restore_hook,
                hook_must_succeed=operation.action is Action.CREATE,
                realm=self._pools.realm_of(sandbox),
            )
        )
        waited, total = (1000 * (end - operation.created_at).total_seconds() for end in (asked, times.now()))
        phases = {"queue": round(waited, 2), **started.milliseconds, "total": round(total, 2)}
        meters.count_start(operation, sandbox.shape.runtime, started := Started(started.path, phases))
        return started

    async def _save(self, operation: Operation, sandbox: Sandbox, call: wire.Save) -> wire.SnapshotReport:
        assert sandbox.shape
        report = await self._fleet.link(sandbox.worker_id).save(call)
        if sandbox.worker_id != LOCAL and await self._db.read(
            partial(stock.is_anothers, sandbox=sandbox, snapshot_id=report.id)
        ):
            raise SpaceError(Code.INTERNAL, f"{sandbox.worker_id} has named another sandbox's snapshot")
        meters.snapshots.labels(operation.action, sandbox.shape.runtime).observe(report.size_bytes)
        return report

    async def _checkpoint(self, operation: Operation, sandbox: Sandbox) -> Operation:
        assert sandbox.shape
        call = wire.Checkpoint(
            sandbox.id, sandbox.generation, checkpoints.snapshot_of(operation), sandbox.snapshot_id
        )
        async with self._agents.standing_still(sandbox.id):
            await self._activity.starts_settled(sandbox.id)
            report = await self._save(operation, sandbox, call)
        operation = await self._db.write(partial(checkpoints.saved, operation=operation, report=report))
        if operation.action is Action.CHECKPOINT and sandbox.worker_id:
            self._shipping.store_soon(Kind.SNAPSHOT.of(report.id), sandbox.worker_id)
        return operation

    async def _await_children(self, operation: Operation, kick: Callable[[str], None]) -> None:
        made = {child.sandbox_id: child.operation_id for child in operation.outcome.children}
        for sandbox_id in filter(None, made):
            kick(sandbox_id)
        for create in filter(None, made.values()):
            if (await self._waits.wait(operation.org_id, create, math.inf)).state in OPEN:
                raise WorkerAway(ConnectionAbortedError("the server is stopping"))
        for sandbox_id in await self._db.write(partial(checkpoints.end_fork, operation=operation)):
            kick(sandbox_id)

    async def _move(self, operation: Operation, sandbox: Sandbox) -> wire.SnapshotReport | Started | None:
        target, snapshot_id = (sandbox.id, sandbox.generation), checkpoints.snapshot_of(operation)
        if sandbox.state in (State.PAUSING, State.SUSPENDING, State.STOPPING):
            await self._activity.starts_settled(sandbox.id)
        match sandbox.state:
            case State.STARTING | State.RESTORING:
                return await self._start(operation, sandbox)
            case State.PAUSING:
                await self._fleet.link(sandbox.worker_id).tell(wire.Pause(*target))
            case State.RESUMING:
                await self._fleet.link(sandbox.worker_id).tell(wire.Resume(*target))
            case State.SUSPENDING:
                return await self._save(operation, sandbox, wire.Suspend(*target, snapshot_id))
            case State.STOPPING:
                return await self._save(
                    operation, sandbox, wire.Stop(*target, snapshot_id, operation.action is Action.STOP)
                )
            case State.DELETING if sandbox.unreachable or sandbox.worker_id is None:
                pass  # a worker that comes back drops what the store does not know
            case State.DELETING:
                held = sandbox.snapshot_id
                shared = await self._db.read(partial(snapshots.get, snapshot_id=held)) if held else None
                await self._fleet.link(sandbox.worker_id).tell(
                    wire.Prune(*target, drop_snapshot=None if shared else held)
                )
            case _:
                raise SpaceError(Code.INTERNAL, f"there is no step for a sandbox that is {sandbox.state}")
        return None

    async def take(self, operation: Operation, sandbox: Sandbox, kick: Callable[[str], None]) -> bool:
        """Returns whether the worker now holds something that can go."""
        if operation.action in (Action.CHECKPOINT, Action.FORK):
            if not operation.outcome.children:
                operation = await self._checkpoint(operation, sandbox)
            if operation.outcome.children:
                await self._await_children(operation, kick)
            return False
        if operation.action is Action.ROLLBACK and not operation.outcome.snapshot_id:
            # What the sandbox has now is given up only for a snapshot that is known to be good.
            await self._fleet.link(sandbox.worker_id).tell(wire.Verify(str(operation.arguments.snapshot_id)))
            await self._db.write(partial(checkpoints.rewind, operation=operation))
            return True
        report = None
        if operation.action is Action.UPDATE:
            await self.govern(sandbox)
        else:
            report = await self._move(operation, sandbox)
        await self._db.write(partial(transitions.complete, operation=operation, report=report), sandbox.id)
        if isinstance(report, wire.SnapshotReport) and sandbox.worker_id:
            self._shipping.store_soon(Kind.SNAPSHOT.of(report.id), sandbox.worker_id)
        if states.LEADS_TO.get(sandbox.state) in (*states.SAVED, State.DELETED):
            self._agents.hang_up(sandbox)
        return sandbox.state in (State.STARTING, State.RESTORING) and operation.action is not Action.CREATE
