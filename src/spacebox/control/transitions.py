"""The transactions that move an operation and its sandbox along together."""

from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sqlalchemy import Connection

from spacebox.control import checkpoints, quotas, stock
from spacebox.control.moves import announce, move
from spacebox.control.placement.placer import MustStore, Placer
from spacebox.control.templates import unbuilt, use
from spacebox.model import fleet, ids, states, times
from spacebox.model.audit import Actor, ActorKind, Entry
from spacebox.model.errors import Code, SpaceError, not_found, unmet
from spacebox.model.fleet import LOCAL, Worker
from spacebox.model.operations import EventType, Fault, Operation
from spacebox.model.parcels import Kind
from spacebox.model.pools import Started
from spacebox.model.quotas import Usage
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import Action, Failure, State
from spacebox.store import audit, blobs, egress_logs, operations, sandboxes, snapshots
from spacebox.wire.worker import Holdings, Phase, SnapshotReport

_LOST = Failure("instance_lost", "its instance is gone from the host, and it had not been suspended")
_ENDING = (Action.STOP, Action.KILL)
_FROM_DISK = (Action.BOOT, Action.START)
_WORTH_WAITING = (Code.QUOTA_EXCEEDED, Code.CAPACITY_UNAVAILABLE)
_SNAPSHOT_LOST = Failure("snapshot_lost", "its snapshot is gone from the host, or cannot be read")


class MustQueue(Exception):
    """The create may wait, and has to. Nothing was changed."""

    def __init__(self, sandbox: Sandbox, cause: SpaceError | None) -> None:
        self.sandbox = sandbox
        self.cause = cause


class MustPull(Exception):
    """The create is from an image or a built-in template that is not there yet. Nothing was changed."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox


@dataclass(frozen=True)
class Claim:
    operation: Operation
    sandbox: Sandbox | None
    """None if there is no work for a worker."""
    leaves: str | None = None
    """The worker that it has been on, if this takes it to another."""


@dataclass(frozen=True)
class Turn:
    """What has happened since the claim was first tried."""

    waited: bool = False
    """For its image, or in the queue."""
    refusal: SpaceError | None = None
    """It ends a create that has waited."""
    setbacks: tuple[SpaceError, ...] = ()
    """Of storing its snapshot, or of reserving its room."""

    def after(self, setback: SpaceError) -> "Turn":
        return replace(self, setbacks=(*self.setbacks, setback))


def _failure_of(error: SpaceError) -> Failure:
    return Failure(error.details.get("reason", str(error.code)), error.message)


def _require_own_disk(sandbox: Sandbox) -> None:
    if sandbox.shape is None:
        raise unmet("the sandbox never started, so it has no disk to boot from", "no_disk")
    if not sandbox.shape.runtime.has_own_disk:
        raise unmet(f"on {sandbox.shape.runtime} a sandbox has no disk apart from its memory", "no_disk")


def _first_shape(db: Connection, sandbox: Sandbox, placer: Placer) -> dict[str, Any]:
    if sandbox.shape:  # it comes from a snapshot
        return {}
    shape = placer.shape_of(sandbox)
    return {"image": sandbox.image or use(db, sandbox.org_id, sandbox.spec.template).image, "shape": shape}


def _on(worker: Worker, sandbox: Sandbox) -> dict[str, Any]:
    """A sandbox changes its worker only with its generation, or while it has no instance."""
    node_id = worker.offer.node_id if worker.offer and worker.id == LOCAL else worker.id
    return {"generation": sandbox.generation + 1, "node_id": node_id, "worker_id": worker.id}


def _reread(db: Connection, sandbox: Sandbox) -> Sandbox:
    return sandboxes.get(db, sandbox.id) or sandbox


def _place(db: Connection, operation: Operation, sandbox: Sandbox, placer: Placer, turn: Turn) -> Worker:
    """A move that cannot be made ends where it began."""
    place = partial(placer.place, db, sandbox, with_memory=operation.action not in _FROM_DISK)
    if not turn.setbacks:
        with suppress(SpaceError) if operation.arguments.moving else nullcontext():
            return place()
    if operation.arguments.moving and len(turn.setbacks) < 2:
        return place(stay=True)
    raise turn.setbacks[0]


def _is_untouched(operation: Operation, sandbox: Sandbox) -> bool:
    """Whether an instance that it may have got has run nothing of its owner's, so that it can get another."""
    return operation.action is Action.CREATE and not (sandbox.snapshot_id or sandbox.spec.mounts)


def _begin(
    db: Connection, operation: Operation, action: Action, sandbox: Sandbox, placer: Placer, turn: Turn
) -> Sandbox | None:
    if sandbox.is_cut_off and action is not Action.DELETE:
        if _is_untouched(operation, sandbox):
            worker = _place(db, operation, sandbox, placer, turn)
            return _reread(db, sandboxes.update(db, sandbox, **_on(worker, sandbox)))
        if (action, sandbox.state) != (Action.ROLLBACK, State.FAILED):
            raise fleet.unreachable()
    via = states.step(action, sandbox.state, sandbox.id)
    if via is None or via is sandbox.state:
        if via and via not in states.LEADS_TO and (sandbox.unreachable or sandbox.worker_id is None):
            return _reread(db, sandboxes.update(db, sandbox, worker_id=placer.keeper_for(db, sandbox)))
        return sandbox if via else None
    changes: dict[str, Any] = {}
    if action is Action.CREATE:
        changes = _first_shape(db, sandbox, placer)
    elif via is State.STARTING:
        if sandbox.state is not State.STOPPED:
            _require_own_disk(sandbox)
        assert sandbox.shape
        size = replace(sandbox.shape.size, vcpu=sandbox.spec.resources.vcpu or sandbox.shape.size.vcpu)
        changes = {"failure": None, "shape": replace(sandbox.shape, size=size)}
    if via in (State.STARTING, State.RESTORING):
        memory = (sandbox.shape or changes["shape"]).size.memory_mib
        counted = operation.arguments.moving or (action is Action.CREATE and sandbox.memory_mib)
        if not counted:
            uncounted = sandbox.state in (State.CREATING, State.FAILED)
            quotas.require(db, sandbox.org_id, Usage(int(uncounted), memory))
        worker = _place(db, operation, replace(sandbox, **changes), placer, turn)
        changes |= _on(worker, sandbox) | {"memory_mib": memory}
        sandbox = replace(sandbox, unreachable=False)
    return move(db, sandbox, via, times.now(), **changes)


def elsewhere(db: Connection, operation: Operation, placer: Placer, avoid: Collection[str]) -> Sandbox | None:
    """After its worker has had no room for a start."""
    sandbox = sandboxes.lock(db, operation.sandbox_id)
    if not (sandbox and sandbox.state in (State.STARTING, State.RESTORING) and placer.adapter.tries_others):
        return None
    if sandbox.snapshot_id or operation.action is Action.CREATE:  # else it needs the disk that lies there
        place = partial(
            placer.place, db, sandbox, with_memory=operation.action not in _FROM_DISK, avoid=avoid
        )
        for last_resort in (False, True) if operation.arguments.moving else (False,):
            with suppress(SpaceError, MustStore):
                return sandboxes.update(db, sandbox, **_on(place(last_resort=last_resort), sandbox))
    return None


def _next_step(operation: Operation, sandbox: Sandbox) -> Action | None:
    """A rollback and a recovery go on as a wake or a start."""
    if operation.action not in (Action.ROLLBACK, Action.RECOVER) or not operation.outcome.snapshot_id:
        return operation.action
    if not operation.arguments.restart:
        return None
    return Action.START if sandbox.state in (State.STOPPED, State.STARTING) else Action.WAKE


def _lacks_its_image(db: Connection, sandbox: Sandbox) -> bool:
    return bool(sandbox.spec.image or unbuilt(db, sandbox.org_id, sandbox.spec.template))


def claim(db: Connection, sandbox_id: str, placer: Placer, turn: Turn) -> Claim | None:
    """Take the sandbox's oldest open operation, if it has one."""
    sandbox = sandboxes.lock(db, sandbox_id)
    operation = operations.oldest_open(db, sandbox_id)
    if operation is None:
        return None
    if (
        sandbox
        and sandbox.state is State.CREATING
        and not (sandbox.image or turn.waited)
        and _lacks_its_image(db, sandbox)
    ):
        raise MustPull(sandbox)
    queued = operation.action is Action.CREATE and sandbox and sandbox.spec.queue_seconds
    if sandbox and queued and not turn.waited:
        raise MustQueue(sandbox, None)
    now = times.now()
    operation = operations.advance(
        db, operation, EventType.CLAIMED, "running", now, found=sandbox.state if sandbox else None
    )
    try:
        if sandbox is None and operation.action is not Action.DELETE:
            raise not_found("the sandbox")
        if sandbox and turn.refusal and sandbox.state is State.CREATING:
            raise turn.refusal
        if sandbox and operation.outcome.children:
            return Claim(operation, sandbox)
        if sandbox and operation.action is Action.RECOVER and not operation.outcome.snapshot_id:
            return Claim(checkpoints.fall_back(db, operation, sandbox, placer), None)
        action = _next_step(operation, sandbox) if sandbox else None
        if begun := sandbox and action and _begin(db, operation, action, sandbox, placer, turn):
            if action in (Action.CHECKPOINT, Action.FORK):
                checkpoints.begin(db, operation, begun)
            moves = sandbox and sandbox.worker_id != begun.worker_id and not sandbox.unreachable
            return Claim(operation, begun, sandbox.worker_id if sandbox and moves else None)
    except SpaceError as error:
        if sandbox and operation.action is Action.CREATE:
            if (
                queued
                and not turn.refusal
                and error.code in _WORTH_WAITING
                and sandbox.state is State.CREATING
            ):
                raise MustQueue(sandbox, error) from None
            move(db, sandbox, State.FAILED, now, failure=_failure_of(error), snapshot_id=None)
        end_in_failure(db, operation, error)
        return Claim(operation, None)
    return Claim(operations.advance(db, operation, EventType.COMPLETED, "nothing to do", now), None)


def complete(db: Connection, operation: Operation, report: SnapshotReport | Started | None = None) -> None:
    """One step of it. Short of its goal, the operation stays open and is claimed again."""
    saved = report if isinstance(report, SnapshotReport) else None
    started: dict[str, Any] = {"started": report} if isinstance(report, Started) else {}
    now, sandbox = times.now(), sandboxes.lock(db, operation.sandbox_id)
    reached = (
        states.LEADS_TO.get(sandbox.state) if sandbox and operation.action is not Action.UPDATE else None
    )
    if sandbox and reached is State.DELETED:
        announce(db, sandbox, reached)
        sandboxes.remove(db, operation.sandbox_id)
        snapshots.unlist_of_sandbox(db, operation.sandbox_id)
        blobs.drop_of_sandbox(db, operation.sandbox_id, now)
        egress_logs.close(db, operation.sandbox_id, now)
    elif sandbox and reached:
        # One that is woken only to be stopped keeps its snapshot until it has the next.
        passing = operation.action in _ENDING and reached is State.RUNNING
        changes = started | ({} if passing else _resting_on(saved))
        move(db, sandbox, reached, now, operation.arguments.term, **changes)
    if isinstance(report, Started) and sandbox and sandbox.spec.mounts:  # what a restore left is out of date
        blobs.drop(db, [Kind.VOLUME.of(each.volume_id) for each in sandbox.spec.mounts], now)
    if isinstance(report, Started):
        operations.note(db, operation, replace(operation.outcome, started=report))
    if saved and reached is State.STOPPED:
        operations.note(db, operation, replace(operation.outcome, disk_kept=saved.has_disk))
    if states.GOAL.get(operation.action) in (None, reached):
        operations.advance(
            db,
            operation,
            EventType.COMPLETED,
            "done",
            now,
            found=None if operation.action in states.GOAL else reached,
        )


def _resting_on(snapshot: SnapshotReport | None) -> dict[str, Any]:
    own = snapshot.size_bytes if snapshot and snapshot.generation is not None else 0
    return {"snapshot_id": snapshot and snapshot.id, "snapshot_bytes": own}


def requeue(db: Connection, operation: Operation, error: SpaceError) -> None:
    operations.advance(db, operation, EventType.REQUEUED, error.message, times.now())


def end_in_failure(db: Connection, operation: Operation, error: SpaceError) -> None:
    if operation.action in (Action.CHECKPOINT, Action.FORK):
        snapshots.unlist(db, [checkpoints.snapshot_of(operation)])
    fault, now = Fault.of(error), times.now()
    if operation.action is Action.RECOVER and operation.outcome.snapshot_id:
        rest = "The sandbox has gone back to its snapshot all the same; wake it later"
        fault = replace(fault, message=f"{fault.message}. {rest}")
    operations.advance(db, operation, EventType.FAILED, fault.message, now, fault)
    if db.info.get(audit.KEPT):  # its request's own entry says only that it was accepted
        details = {
            "operation": operation.action.value,
            "operation_id": operation.id,
            "code": fault.code.value,
        }
        what = "failOperation", operation.sandbox_id, details
        entry = Entry(ids.mint(), now, operation.org_id, Actor(ActorKind.SYSTEM), *what)
        audit.add(db, replace(entry, request_id=operation.arguments.request_id))


def fail(db: Connection, operation: Operation, error: SpaceError, holdings: Holdings) -> None:
    """The sandbox gets whatever state the worker reports."""
    if sandbox := sandboxes.lock(db, operation.sandbox_id):
        if operation.action is Action.CREATE:
            # Or it would pass for suspended, on the snapshot that it is from.
            sandbox = sandboxes.update(db, sandbox, snapshot_id=None)
        elif operation.action in _ENDING and sandbox.snapshot_id and sandbox.state is State.STOPPING:
            # It goes back to that snapshot, and disowns the instance whose processes have been ended.
            sandbox = sandboxes.update(db, sandbox, generation=sandbox.generation + 1)
        _align(db, sandbox, holdings, _failure_of(error))
    end_in_failure(db, operation, error)


def _state_on(snapshot: SnapshotReport) -> State:
    return State.SUSPENDED if snapshot.has_memory else State.STOPPED


def observe(
    sandbox: Sandbox, holdings: Holdings, cause: Failure | None = None
) -> tuple[State, str | None, Failure | None]:
    """The state, snapshot and failure that follow from what the worker holds."""
    instance = (
        holdings.instance
        if holdings.instance and holdings.instance.generation == sandbox.generation
        else None
    )
    if sandbox.state is State.FAILED:
        for snapshot in holdings.snapshots:
            if snapshot.id == sandbox.snapshot_id:  # it has turned up
                return _state_on(snapshot), snapshot.id, None
        return State.FAILED, sandbox.snapshot_id, sandbox.failure
    if instance and instance.phase is not Phase.ENDED:
        return State.PAUSED if instance.phase is Phase.PAUSED else State.RUNNING, None, None
    for snapshot in holdings.snapshots:
        # An older snapshot does not count: going back to it would undo work in silence.
        if snapshot.id == sandbox.snapshot_id or snapshot.generation == sandbox.generation:
            return _state_on(snapshot), snapshot.id, None
    if sandbox.snapshot_id:
        return State.FAILED, sandbox.snapshot_id, _SNAPSHOT_LOST
    return State.FAILED, None, (instance and instance.failure) or cause or _LOST


def _align(db: Connection, sandbox: Sandbox, holdings: Holdings, cause: Failure | None = None) -> Sandbox:
    holdings = stock.with_stored(db, sandbox, holdings)
    state, snapshot_id, failure = observe(sandbox, holdings, cause)
    if state is sandbox.state:
        return sandbox
    found = next((each for each in holdings.snapshots if each.id == snapshot_id), None)
    changes = _resting_on(found) | {"snapshot_id": snapshot_id, "failure": failure}
    return move(db, sandbox, state, times.now(), None, **changes)


def reconcile(db: Connection, sandbox_id: str, holdings: Holdings) -> Sandbox | None:
    """Follow the worker. Call it only while no step of an operation is under way."""
    sandbox = sandboxes.lock(db, sandbox_id)
    if sandbox is None or sandbox.state in (State.CREATING, State.DELETING):
        return sandbox
    return _align(db, sandbox, holdings)


def remove_unused_snapshots(db: Connection) -> dict[str, str | None]:
    """Each with the worker that has made it."""
    unused = snapshots.remove_unused(db)
    blobs.drop(db, list(map(Kind.SNAPSHOT.of, unused)), times.now())
    return unused
