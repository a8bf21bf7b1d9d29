"""The transactions of a checkpoint, a fork and a rollback."""

from dataclasses import replace
from typing import Any

from sqlalchemy import Connection

from spacebox.control import moves, quotas, stock
from spacebox.control.placement.placer import Placer
from spacebox.model import ids, limits, times
from spacebox.model.errors import Code, SpaceError, excerpt, not_found, unmet
from spacebox.model.operations import Child, EventType, Fault, Operation, Outcome
from spacebox.model.parcels import split
from spacebox.model.quotas import Usage
from spacebox.model.sandboxes import Sandbox
from spacebox.model.shapes import Shape
from spacebox.model.snapshots import Origin, Retention, Snapshot
from spacebox.model.states import Action, State
from spacebox.store import operations, sandboxes, snapshots
from spacebox.wire.worker import SnapshotReport


def snapshot_of(operation: Operation) -> str:
    return ids.derive(ids.Prefix.SNAPSHOT, operation.id)


def listed(db: Connection, sandbox: Sandbox) -> list[Snapshot]:
    most = limits.SNAPSHOTS_PER_SANDBOX + limits.PERIODIC_SNAPSHOTS + 1
    return snapshots.newest_first(db, sandbox.org_id, sandbox.id, "", most)


def usable(db: Connection, org_id: str, snapshot_id: str) -> Snapshot:
    snapshot = snapshots.get(db, snapshot_id)
    if snapshot is None or snapshot.org_id != org_id or snapshot.retention is Retention.NONE:
        raise not_found("the snapshot")
    if not snapshot.ready:
        raise SpaceError(Code.CONFLICT, "the snapshot is still being made", retryable=True, retry_after=1)
    return snapshot


def check_room(db: Connection, sandbox: Sandbox, label: str | None, retention: Retention) -> None:
    """A snapshot's size is not known beforehand, so the one that passes the quota is still made."""
    if retention in (Retention.NONE, Retention.PERIODIC):  # a periodic one replaces an older one
        return
    named = [each for each in listed(db, sandbox) if each.retention is not Retention.PERIODIC]
    if label and any(each.label == label for each in named):
        raise SpaceError(Code.CONFLICT, f"the sandbox has a snapshot with the label {excerpt(label)}")
    if len(named) >= limits.SNAPSHOTS_PER_SANDBOX:
        raise unmet(f"a sandbox has at most {limits.SNAPSHOTS_PER_SANDBOX} snapshots; delete one first")
    quotas.require(db, sandbox.org_id, Usage(snapshot_mib=1))


def begin(db: Connection, operation: Operation, sandbox: Sandbox) -> None:
    """The row comes first, or the worker's copy could be collected as one that nothing refers to."""
    assert sandbox.image and sandbox.shape
    label, retention = operation.arguments.label, operation.arguments.retention
    if snapshots.get(db, snapshot_id := snapshot_of(operation)) is None:
        check_room(db, sandbox, label, retention)
        origin, has_memory = (
            Origin(sandbox.spec, sandbox.image, sandbox.shape),
            sandbox.state is not State.STOPPED,
        )
        made = Snapshot(
            snapshot_id, sandbox.org_id, sandbox.id, label, retention, has_memory, origin, times.now()
        )
        snapshots.add(db, made)


def _child(db: Connection, parent: Sandbox, snapshot_id: str, term: int | None) -> Child:
    now, lifetime = times.now(), parent.spec.lifetime
    lifetime = lifetime if term is None else replace(lifetime, term=term)
    child = Sandbox(
        ids.mint(ids.Prefix.SANDBOX),
        parent.org_id,
        replace(parent.spec, name=None, queue_seconds=None, forked_from=parent.id, lifetime=lifetime),
        State.CREATING,
        now,
        now,
        image=parent.image,
        shape=parent.shape,
        snapshot_id=snapshot_id,
        egress=parent.egress,
        memory_mib=parent.memory_mib,
    )
    try:
        return Child(child.id, moves.add(db, child).id)
    except SpaceError as error:
        return Child(None, None, Fault.of(error))


def saved(db: Connection, operation: Operation, report: SnapshotReport) -> Operation:
    """This ends a checkpoint. A fork gets its children, and has yet to wait for them."""
    sandbox, now = sandboxes.lock(db, operation.sandbox_id), times.now()
    assert sandbox and sandbox.clocks
    snapshots.mark_ready(db, report.id, report.size_bytes, sandbox.worker_id)
    if operation.action is Action.FORK:
        asked = operation.arguments
        children = tuple(_child(db, sandbox, report.id, asked.term) for _ in range(asked.count))
        return operations.note(db, operation, Outcome(children=children))
    if operation.arguments.retention is Retention.PERIODIC:
        periodic = [each.id for each in listed(db, sandbox) if each.retention is Retention.PERIODIC]
        snapshots.unlist(db, periodic[limits.PERIODIC_SNAPSHOTS :])
        sandboxes.update(db, sandbox, clocks=replace(sandbox.clocks, checkpointed=now))
    operation = operations.note(db, operation, Outcome(report.id))
    return operations.advance(db, operation, EventType.COMPLETED, "done", now)


def end_fork(db: Connection, operation: Operation) -> list[str]:
    """Returns the children that failed, which nobody is told the ids of and which are being deleted."""
    children, failed, now = [], [], times.now()
    for child in operation.outcome.children:
        create = operations.get(db, child.operation_id) if child.operation_id else None
        if create and create.fault:
            operations.add(db, create.org_id, Action.DELETE, create.sandbox_id, "its fork failed", now)
            failed.append(create.sandbox_id)
        children.append(Child(None, None, create.fault) if create and create.fault else child)
    operation = operations.note(db, operation, Outcome(children=tuple(children)))
    operations.advance(db, operation, EventType.COMPLETED, "done", now)
    return failed


def _rest_on(
    db: Connection, sandbox: Sandbox, snapshot_id: str, has_memory: bool, shape: Shape, **changes: Any
) -> None:
    """The new generation disowns all that it had on any host."""
    if sandbox.state is State.FAILED:  # and so has not counted
        quotas.require(db, sandbox.org_id, Usage(1))
    asked = sandbox.spec.resources
    if has_memory and shape.runtime.has_fixed_cpus and (asked.vcpu or 0) > shape.size.vcpu:
        asked = replace(asked, vcpu=shape.size.vcpu)
    changes = {"snapshot_id": snapshot_id, "snapshot_bytes": 0, "failure": None, **changes}
    changes |= {
        "spec": replace(sandbox.spec, resources=asked),
        "shape": shape,
        "generation": sandbox.generation + 1,
    }
    moves.move(db, sandbox, State.SUSPENDED if has_memory else State.STOPPED, times.now(), **changes)


def rewind(db: Connection, operation: Operation) -> None:
    sandbox = sandboxes.lock(db, operation.sandbox_id)
    assert sandbox and operation.arguments.snapshot_id
    snapshot = usable(db, sandbox.org_id, operation.arguments.snapshot_id)
    _rest_on(db, sandbox, snapshot.id, snapshot.has_memory, snapshot.origin.shape)
    operations.note(db, operation, Outcome(snapshot.id))


def fall_back(db: Connection, operation: Operation, sandbox: Sandbox, placer: Placer) -> Operation:
    """The first step of a recovery."""
    if not (sandbox.is_cut_off or sandbox.state is State.FAILED):
        raise SpaceError(
            Code.CONFLICT, f"the sandbox is {sandbox.state} and can be reached; there is nothing to recover"
        )
    if sandbox.spec.mounts:
        raise unmet("a sandbox with volumes cannot be recovered: they lie on its worker", "has_volumes")
    shared = {each.id: each for each in listed(db, sandbox) if each.ready}
    blob = stock.last_stored(db, sandbox, shared)
    if not (blob and blob.parcel and blob.saved and sandbox.shape):
        raise unmet("no snapshot of the sandbox has reached the blob store", "nothing_stored")
    if operation.arguments.restart:
        placer.require_any(db, sandbox)
    own = (name := split(blob.parcel)[1]) not in shared
    shape, size = (sandbox.shape, blob.saved.size_bytes) if own else (shared[name].origin.shape, 0)
    _rest_on(db, sandbox, name, blob.saved.has_memory, shape, snapshot_bytes=size, worker_id=None)
    return operations.note(db, operation, Outcome(name))
