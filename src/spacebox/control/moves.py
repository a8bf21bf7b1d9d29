"""Puts a sandbox into the store, and from one state into another."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from spacebox.control import quotas
from spacebox.model import states
from spacebox.model.idle import Source
from spacebox.model.operations import Operation
from spacebox.model.quotas import Usage
from spacebox.model.sandboxes import Sandbox
from spacebox.model.schedule import Clocks
from spacebox.model.states import Action, State
from spacebox.model.webhooks import Topic
from spacebox.store import credentials, egress_logs, operations, sandboxes, volumes, webhooks


def announce(db: Connection, sandbox: Sandbox, state: State) -> None:
    if not sandbox.build_id:
        spec, failure = sandbox.spec, sandbox.failure and vars(sandbox.failure)
        data = {"sandbox_id": sandbox.id, "name": spec.name, "metadata": spec.metadata, "state": state}
        webhooks.announce(db, sandbox.org_id, Topic.SANDBOX_CHANGED, data | {"failure": failure})


def add(db: Connection, sandbox: Sandbox) -> Operation:
    """One with `memory_mib` counts against the quotas from now on; any other, once its turn has come."""
    if sandbox.memory_mib:
        quotas.require(db, sandbox.org_id, Usage(1, sandbox.memory_mib))
    sandboxes.add(db, sandbox)
    credentials.add_uses(db, sandbox.id, sandbox.egress.policy.reference_ids)
    egress_logs.add(db, sandbox.id, sandbox.org_id)
    for mount in sandbox.spec.mounts:
        volumes.add_use(db, sandbox.id, mount)
    return operations.add(db, sandbox.org_id, Action.CREATE, sandbox.id, "queued", sandbox.created_at)


def _is_worth_keeping(failed: Sandbox) -> bool:
    """It was to be kept past its deadline, and its disk has outlived it."""
    has_disk = bool(failed.clocks and failed.shape and failed.shape.runtime.has_own_disk)
    return has_disk and failed.spec.lifetime.at_deadline is not Action.DELETE


def move(
    db: Connection, sandbox: Sandbox, state: State, now: datetime, term: int | None = None, **changes: Any
) -> Sandbox:
    clocks = sandbox.clocks or Clocks.starting(now)
    if state not in states.LEADS_TO:
        clocks = replace(clocks, moved=now)
    if state is State.RUNNING and sandbox.state in states.COMING_UP:
        clocks = clocks.used(Source.COMMAND, now)
        if sandbox.state is not State.RESUMING:  # a pause does not stop that clock
            woken = sandbox.clocks is not None
            clocks = replace(clocks, deadline=sandbox.spec.lifetime.deadline(now, term, woken=woken))
    elif state in states.SAVED or (state is State.FAILED and _is_worth_keeping(sandbox)):
        clocks = replace(clocks, deadline=None)
    elif state is State.FAILED and sandbox.clocks is None:
        clocks = replace(clocks, deadline=sandbox.spec.lifetime.deadline(now, None, woken=False))
    if state is states.LEADS_TO.get(sandbox.state):
        clocks = replace(clocks, retry_at=None)
    if state in (*states.SAVED, State.FAILED):
        changes["node_id"] = None
    if sandbox.clocks or state not in states.COMING_UP:  # a create may yet have to wait for room
        changes["clocks"] = clocks
    moved = sandboxes.update(db, sandbox, state=state, updated_at=now, **changes)
    if state is not sandbox.state and state not in states.LEADS_TO:
        announce(db, moved, state)
    return moved
