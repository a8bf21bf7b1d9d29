"""The transactions that move an operation and its sandbox along together."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from spacebox.control.activity import idle_deadline
from spacebox.control.templates import resolve
from spacebox.host.settings import Settings
from spacebox.model import ids, states, times
from spacebox.model.errors import SpaceError, not_found, unmet
from spacebox.model.operations import EventType, Fault, Operation
from spacebox.model.sandboxes import Sandbox
from spacebox.model.shapes import Shape, choose_runtime
from spacebox.model.states import Action, Failure, State
from spacebox.store import egress_logs, operations, sandboxes
from spacebox.wire.worker import Description, Holdings, Phase

_LOST = Failure("instance_lost", "its instance is gone from the host, and it had not been suspended")
_SNAPSHOT_LOST = Failure("snapshot_lost", "its snapshot is gone from the host, or cannot be read")


@dataclass(frozen=True)
class Claim:
    operation: Operation
    sandbox: Sandbox | None
    """None if the operation has ended without any work for the worker."""


def snapshot_of(operation: Operation) -> str:
    return ids.derive(ids.Prefix.SNAPSHOT, operation.id)


def _move(db: Connection, sandbox: Sandbox, state: State, now: datetime, **changes: Any) -> Sandbox:
    deadline = idle_deadline(sandbox, state, now)
    if deadline and state is not State.RUNNING:  # coming to rest is no use of the sandbox
        deadline = sandbox.idle_deadline or deadline
    if state in (State.SUSPENDED, State.FAILED):
        changes["node_id"] = None
    return sandboxes.update(db, sandbox, state=state, updated_at=now, idle_deadline=deadline, **changes)


def _failure_of(error: SpaceError) -> Failure:
    return Failure(error.details.get("reason", str(error.code)), error.message)


def _require_own_disk(sandbox: Sandbox) -> None:
    if sandbox.shape is None:
        raise unmet("the sandbox never started, so it has no disk to boot from", "no_disk")
    if not sandbox.shape.runtime.has_own_disk:
        raise unmet(f"on {sandbox.shape.runtime} a sandbox has no disk apart from its memory", "no_disk")


def _begin(
    db: Connection, action: Action, sandbox: Sandbox, host: Description, settings: Settings
) -> Sandbox | None:
    via = states.step(action, sandbox.state, sandbox.id)
    if via is None or via is sandbox.state:
        return sandbox if via else None
    changes: dict[str, Any] = {}
    if action is Action.BOOT:
        _require_own_disk(sandbox)
        changes["failure"] = None
    elif via is State.STARTING:
        spec = sandbox.spec
        runtime = choose_runtime(spec.runtime, host.runtimes, settings.runtime_fallback, host.lacking)
        changes["image"] = resolve(db, sandbox.org_id, spec.template).image
        changes["shape"] = Shape(runtime, spec.resources.resolve(settings.default_size))
    if via in (State.STARTING, State.RESTORING):
        changes |= {"generation": sandbox.generation + 1, "node_id": host.node_id}
    return _move(db, sandbox, via, times.now(), **changes)


def claim(db: Connection, sandbox_id: str, host: Description, settings: Settings) -> Claim | None:
    """Take the sandbox's oldest open operation, if it has one."""
    sandbox = sandboxes.lock(db, sandbox_id)
    operation = operations.oldest_open(db, sandbox_id)
    if operation is None:
        return None
    now = times.now()
    operation = operations.advance(
        db, operation, EventType.CLAIMED, "running", now, found=sandbox.state if sandbox else None
    )
    try:
        if sandbox is None and operation.action is not Action.DELETE:
            raise not_found("the sandbox")
        if begun := sandbox and _begin(db, operation.action, sandbox, host, settings):
            return Claim(operation, begun)
    except SpaceError as error:
        if sandbox and operation.action is Action.CREATE:
            _move(db, sandbox, State.FAILED, now, failure=_failure_of(error))
        return Claim(
            operations.advance(db, operation, EventType.FAILED, error.message, now, Fault.of(error)), None
        )
    return Claim(operations.advance(db, operation, EventType.COMPLETED, "nothing to do", now), None)


def complete(db: Connection, operation: Operation) -> None:
    now, goal = times.now(), states.GOAL.get(operation.action)
    if goal is State.DELETED:
        sandboxes.remove(db, operation.sandbox_id)
        egress_logs.close(db, operation.sandbox_id, now)
    elif goal and (sandbox := sandboxes.lock(db, operation.sandbox_id)):
        _move(db, sandbox, goal, now, snapshot_id=snapshot_of(operation) if goal is State.SUSPENDED else None)
    operations.advance(db, operation, EventType.COMPLETED, "done", now)


def requeue(db: Connection, operation: Operation, error: SpaceError) -> None:
    operations.advance(db, operation, EventType.REQUEUED, error.message, times.now())


def fail(db: Connection, operation: Operation, error: SpaceError, holdings: Holdings) -> None:
    """The sandbox gets whatever state the worker reports."""
    if sandbox := sandboxes.lock(db, operation.sandbox_id):
        _align(db, sandbox, holdings, _failure_of(error))
    operations.advance(db, operation, EventType.FAILED, error.message, times.now(), Fault.of(error))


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
        if any(snapshot.id == sandbox.snapshot_id for snapshot in holdings.snapshots):  # it has turned up
            return State.SUSPENDED, sandbox.snapshot_id, None
        return State.FAILED, sandbox.snapshot_id, sandbox.failure
    if instance and instance.phase is not Phase.ENDED:
        return State.PAUSED if instance.phase is Phase.PAUSED else State.RUNNING, None, None
    for snapshot in holdings.snapshots:
        # An older snapshot does not count: going back to it would undo work in silence.
        if snapshot.id == sandbox.snapshot_id or snapshot.generation == sandbox.generation:
            return State.SUSPENDED, snapshot.id, None
    if sandbox.snapshot_id:
        return State.FAILED, sandbox.snapshot_id, _SNAPSHOT_LOST
    return State.FAILED, None, (instance and instance.failure) or cause or _LOST


def _align(db: Connection, sandbox: Sandbox, holdings: Holdings, cause: Failure | None = None) -> Sandbox:
    state, snapshot_id, failure = observe(sandbox, holdings, cause)
    if state is sandbox.state:
        return sandbox
    return _move(db, sandbox, state, times.now(), snapshot_id=snapshot_id, failure=failure)


def reconcile(db: Connection, sandbox_id: str, holdings: Holdings) -> Sandbox | None:
    """Follow the worker. Call it only while none of the sandbox's operations is under way."""
    sandbox = sandboxes.lock(db, sandbox_id)
    if sandbox is None or sandbox.state in (State.CREATING, State.DELETING):
        return sandbox
    return _align(db, sandbox, holdings)
