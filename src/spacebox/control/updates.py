"""Changes to a sandbox that is there. Each is stored at once, and an operation puts it in force."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from sqlalchemy import Connection

from spacebox.control import templates
from spacebox.control.creation import bounded
from spacebox.control.grants import Grants
from spacebox.control.operations import Operations
from spacebox.control.placement.placer import Placer
from spacebox.control.sandboxes import Sandboxes, owned
from spacebox.host.settings import Settings
from spacebox.model import limits, schedule, states, times
from spacebox.model.accounts import Caller
from spacebox.model.egress.policy import Destination, Policy
from spacebox.model.errors import Code, SpaceError, unmet
from spacebox.model.idle import IdlePolicy, Source
from spacebox.model.operations import OPEN, Operation
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import Action, State
from spacebox.model.volumes import refuse_writable
from spacebox.store import credentials, idempotency, operations, sandboxes
from spacebox.store.database import Database

GOVERNED = set(State) - {State.SUSPENDED, State.STOPPED, State.FAILED, State.DELETED}
"""In these a gateway may have its policy. The others get it as it is at their next start."""
_REGRANT_SECONDS = 60


@dataclass(frozen=True)
class Update:
    """What is None or empty stays. A policy is wrapped, since None is one of its values."""

    metadata: dict[str, limits.MetadataValue] | None = None
    vcpu: int | None = None
    policy: tuple[Policy | None] | None = None
    """None inside stands for the template's."""
    idle: tuple[IdlePolicy | None] | None = None
    inherits_idle: bool = False
    """The template's comes before `idle`."""
    lifetime: dict[str, int | None] = field(default_factory=dict)
    """Fields of a Lifetime."""


def _changeable(db: Connection, org_id: str, sandbox_id: str) -> Sandbox:
    sandbox = owned(sandboxes.lock(db, sandbox_id), org_id)
    if sandbox.state is State.DELETING:
        raise sandbox.not_running()
    return sandbox


def _check_cpus(sandbox: Sandbox, vcpu: int) -> None:
    shape = sandbox.shape
    if (
        shape
        and shape.runtime.has_fixed_cpus
        and vcpu > shape.size.vcpu
        and sandbox.state is not State.STOPPED
    ):
        message = f"this microVM was booted with {shape.size.vcpu} CPUs; to give it more, stop it first"
        raise unmet(message, "fixed_cpus")


def regrant(db: Connection, sandbox: Sandbox, why: str, policy: Policy | None = None) -> Operation:
    """For a change to what its policy is sent with, or to one that needs no further secret or feature."""
    egress, now = replace(sandbox.egress, version=sandbox.egress.version + 1), times.now()
    amended = {"egress": replace(egress, policy=policy), "updated_at": now} if policy else {"egress": egress}
    sandboxes.update(db, sandbox, **amended)
    return operations.add(db, sandbox.org_id, Action.UPDATE, sandbox.id, why, now)


async def in_force(waits: Operations, queued: Sequence[Operation], what: str) -> None:
    deadline = time.monotonic() + _REGRANT_SECONDS
    for operation in queued:
        ended = await waits.wait(operation.org_id, operation.id, deadline - time.monotonic())
        if ended.state in OPEN or (ended.fault and ended.fault.code not in (Code.NOT_FOUND, Code.CONFLICT)):
            message = f"{what} is stored, but {ended.sandbox_id} does not have it yet; it will follow"
            raise SpaceError(Code.SERVICE_UNAVAILABLE, message)


def _restarted(sandbox: Sandbox) -> schedule.Clocks | None:
    return sandbox.clocks and replace(sandbox.clocks.used(Source.COMMAND, times.now()), retry_at=None)


class Updates:
    def __init__(
        self, settings: Settings, db: Database, sandbox_cases: Sandboxes, grants: Grants, placer: Placer
    ) -> None:
        self._placer = placer
        self._settings = settings
        self._db = db
        self._sandboxes = sandbox_cases
        self._grants = grants

    def _apply(self, db: Connection, sandbox: Sandbox, update: Update, now: datetime) -> None:
        spec, egress, clocks = sandbox.spec, sandbox.egress, sandbox.clocks
        if update.metadata is not None:
            limits.check_metadata(update.metadata)
            sandboxes.relabel(db, replace(sandbox, spec=(spec := replace(spec, metadata=update.metadata))))
        if update.vcpu is not None:
            limits.check_range(update.vcpu, 1, self._settings.max_vcpu, "resources.vcpu")
            _check_cpus(sandbox, update.vcpu)
            spec = replace(spec, resources=replace(spec.resources, vcpu=update.vcpu))
        if update.idle:
            entry = templates.entry_of(db, sandbox.org_id, spec.template) if update.inherits_idle else None
            (idle,) = (entry and entry.defaults and entry.defaults.idle) or update.idle
            spec, clocks = replace(spec, idle=idle), _restarted(sandbox)
        if update.lifetime:
            changes: dict[str, Any] = update.lifetime
            spec = replace(spec, lifetime=bounded(replace(spec.lifetime, **changes), self._settings))
            if spec.lifetime.checkpoint_every:
                refuse_writable(spec.mounts, "checkpoint")
        if update.policy:
            egress = self._grants.compose(
                db, sandbox.org_id, spec.template, update.policy[0], egress.profiles
            )
            egress = replace(egress, version=sandbox.egress.version + 1)
            if sandbox.node_id:
                self._placer.require_features(db, replace(sandbox, egress=egress))
            credentials.remove_uses(db, sandbox.id)
            credentials.add_uses(db, sandbox.id, egress.policy.reference_ids)
        sandboxes.update(db, sandbox, spec=spec, egress=egress, clocks=clocks, updated_at=now)

    async def update(self, caller: Caller, key: str, sandbox_id: str, update: Update) -> Operation:
        def record(db: Connection, now: datetime) -> Operation:
            self._apply(db, _changeable(db, caller.org_id, sandbox_id), update, now)
            return operations.add(db, caller.org_id, Action.UPDATE, sandbox_id, "queued", now)

        made = idempotency.Key.of(caller.org_id, Action.UPDATE, key, sandbox_id, update)
        return await self._sandboxes.accept(made, record)

    async def allow(
        self, caller: Caller, key: str, sandbox_id: str, entries: Sequence[Destination]
    ) -> Operation:
        def record(db: Connection, now: datetime) -> Operation:
            sandbox = _changeable(db, caller.org_id, sandbox_id)
            allowed = tuple(dict.fromkeys((*sandbox.egress.policy.allow, *entries)))
            limits.check_range(len(allowed), 1, limits.POLICY_ENTRIES, "the number of allowed entries")
            return regrant(db, sandbox, "queued", replace(sandbox.egress.policy, allow=allowed))

        made = idempotency.Key.of(caller.org_id, "allow", key, sandbox_id, entries)
        return await self._sandboxes.accept(made, record)

    async def switch_checkpoints(
        self, caller: Caller, key: str, sandbox_id: str, action: Action
    ) -> Operation:
        def record(db: Connection, now: datetime) -> Operation:
            sandbox = _changeable(db, caller.org_id, sandbox_id)
            every = sandbox.spec.lifetime.checkpoint_every or schedule.DEFAULT_CHECKPOINT_SECONDS
            change = {"checkpoint_every": every if action is Action.ENABLE_SNAPSHOTS else None}
            self._apply(db, sandbox, Update(lifetime=change), now)
            return operations.add(db, caller.org_id, action, sandbox_id, "queued", now)

        return await self._sandboxes.accept(
            idempotency.Key.of(caller.org_id, action, key, sandbox_id), record
        )

    async def set_deadline(self, org_id: str, sandbox_id: str, seconds: int, *, only_later: bool) -> Sandbox:
        """For one that is alive. With `only_later`, one that has no deadline gets none."""

        def record(db: Connection) -> Sandbox:
            sandbox, now = owned(sandboxes.lock(db, sandbox_id), org_id), times.now()
            pending = operations.all_open(db, sandbox_id)
            ending = any(states.GOAL.get(each.action) in (*states.SAVED, State.DELETED) for each in pending)
            if sandbox.state not in states.ALIVE or ending or (clocks := sandbox.clocks) is None:
                raise sandbox.not_running()
            moment, spec = now + timedelta(seconds=seconds), sandbox.spec
            if only_later and (clocks.deadline is None or clocks.deadline >= moment):
                return sandbox
            if spec.lifetime.term is None:
                spec = replace(spec, lifetime=replace(spec.lifetime, term=seconds))
            clocks = replace(clocks, deadline=moment, retry_at=None)
            return sandboxes.update(db, sandbox, spec=spec, clocks=clocks, updated_at=now)

        return await self._db.write(record, sandbox_id)

    async def set_timeout(self, caller: Caller, key: str, sandbox_id: str, seconds: int) -> Sandbox:
        made = idempotency.Key.of(caller.org_id, "set_timeout", key, sandbox_id, seconds)

        def record(db: Connection) -> Sandbox:
            sandbox, now = owned(sandboxes.lock(db, sandbox_id), caller.org_id), times.now()
            if idempotency.replayed(db, made, now):
                return sandbox
            if sandbox.state in states.GONE - states.HALTED:
                raise unmet(f"the sandbox is {sandbox.state}")
            if not ((policy := sandbox.spec.idle) and policy.timeout):
                raise unmet("the sandbox's idle policy is not a single timeout; replace it with PATCH")
            policy = replace(policy, stages=(replace(policy.timeout, seconds=seconds),))
            idempotency.remember(db, made, sandbox_id, now)
            spec = replace(sandbox.spec, idle=policy)
            return sandboxes.update(db, sandbox, spec=spec, clocks=_restarted(sandbox), updated_at=now)

        return await self._db.write(record, sandbox_id)
