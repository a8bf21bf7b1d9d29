"""Use cases of the sandbox lifecycle. Each records an operation, and the controller does the rest."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Literal

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.activity import idle_deadline
from spacebox.control.controller import Controller
from spacebox.control.grants import Grants
from spacebox.host.settings import Settings
from spacebox.model import ids, limits, states, times
from spacebox.model.accounts import Caller
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import Code, SpaceError, not_found
from spacebox.model.operations import Operation
from spacebox.model.pages import Page
from spacebox.model.sandboxes import Sandbox, SandboxFilter, SandboxSpec
from spacebox.model.states import Action, State
from spacebox.store import credentials, egress_logs, idempotency, operations, sandboxes
from spacebox.store.database import Database
from spacebox.wire import codec

# What a sandbox's JSON holds beside its name and metadata, generously.
_ITEM_BYTES = 6 * limits.KIB
_USE_PRECISION = timedelta(milliseconds=250)


def owned(sandbox: Sandbox | None, org_id: str) -> Sandbox:
    """Another organization's sandbox is indistinguishable from none."""
    if sandbox is None or sandbox.org_id != org_id:
        raise not_found("the sandbox")
    return sandbox


def note_use(db: Connection, sandbox: Sandbox) -> None:
    """Restart the idle clock. It is set a little late, so that a burst of calls writes once."""
    deadline = idle_deadline(sandbox, sandbox.state, times.now())
    if deadline and sandbox.idle_deadline and deadline > sandbox.idle_deadline:
        sandboxes.update(db, sandbox, idle_deadline=deadline + _USE_PRECISION)


def admit_use(db: Connection, sandbox: Sandbox) -> bool:
    """Refuse a sandbox that is not running and will not be. True if the caller must kick the controller."""
    if sandbox.state in states.GONE:
        raise sandbox.not_running()
    note_use(db, sandbox)
    if sandbox.state not in states.AT_REST:
        return False
    pending = operations.newest_open(db, sandbox.id)
    if pending and pending.action is Action.WAKE:
        return False
    if not (sandbox.spec.idle and sandbox.spec.idle.wakes):
        raise sandbox.not_running()
    operations.add(db, sandbox.org_id, Action.WAKE, sandbox.id, "woken by use", times.now())
    return True


class Sandboxes:
    def __init__(
        self, settings: Settings, db: Database, controller: Controller, feed: changes.Changes, grants: Grants
    ) -> None:
        self._settings = settings
        self._db = db
        self._controller = controller
        self._changes = feed
        self._grants = grants

    async def _accept(
        self, key: idempotency.Key, record: Callable[[Connection, datetime], Operation]
    ) -> Operation:
        def accept(db: Connection) -> Operation:
            now = times.now()
            if (made := idempotency.replayed(db, key, now)) and (operation := operations.get(db, made)):
                return operation
            operation = record(db, now)
            idempotency.remember(db, key, operation.id, now)
            return operation

        operation = await self._db.write(accept)
        self._controller.kick(operation.sandbox_id)
        return operation

    async def create(
        self,
        caller: Caller,
        key: str,
        spec: SandboxSpec,
        policy: Policy | None,
        profile_headers: Sequence[str],
    ) -> Operation:
        spec.check(self._settings.largest_size)

        def record(db: Connection, now: datetime) -> Operation:
            chosen = self._grants.select_profiles(db, caller.org_id, profile_headers)
            egress = self._grants.compose(db, caller.org_id, spec.template, policy, chosen)
            sandbox = Sandbox(
                ids.mint(ids.Prefix.SANDBOX), caller.org_id, spec, State.CREATING, now, now, egress=egress
            )
            sandboxes.add(db, sandbox)
            credentials.add_uses(db, sandbox.id, egress.policy.reference_ids)
            egress_logs.add(db, sandbox.id, caller.org_id)
            return operations.add(db, caller.org_id, Action.CREATE, sandbox.id, "queued", now)

        request = spec, policy, list(profile_headers) if self._settings.profiles else []
        return await self._accept(idempotency.Key.of(caller.org_id, Action.CREATE, key, *request), record)

    async def set_policy(self, caller: Caller, key: str, sandbox_id: str, policy: Policy | None) -> Operation:
        """None stands for the template's. It is stored at once; the operation puts it in force."""

        def record(db: Connection, now: datetime) -> Operation:
            sandbox = owned(sandboxes.lock(db, sandbox_id), caller.org_id)
            if sandbox.state is State.DELETING:
                raise sandbox.not_running()
            egress = self._grants.compose(
                db, caller.org_id, sandbox.spec.template, policy, sandbox.egress.profiles
            )
            sandboxes.update(
                db, sandbox, egress=replace(egress, version=sandbox.egress.version + 1), updated_at=now
            )
            credentials.remove_uses(db, sandbox_id)
            credentials.add_uses(db, sandbox_id, egress.policy.reference_ids)
            return operations.add(db, caller.org_id, Action.UPDATE, sandbox_id, "queued", now)

        return await self._accept(
            idempotency.Key.of(caller.org_id, Action.UPDATE, key, sandbox_id, policy), record
        )

    async def act(self, caller: Caller, key: str, sandbox_id: str, action: Action) -> Operation:
        def record(db: Connection, now: datetime) -> Operation:
            sandbox = owned(sandboxes.lock(db, sandbox_id), caller.org_id)
            if action in (Action.WAKE, Action.BOOT):
                note_use(db, sandbox)
            return operations.add(db, caller.org_id, action, sandbox_id, "queued", now)

        return await self._accept(idempotency.Key.of(caller.org_id, action, key, sandbox_id), record)

    async def suspend_all(self, caller: Caller) -> list[Operation]:
        """Of every organization, before the host is shut down."""
        if not caller.operator:
            raise SpaceError(Code.FORBIDDEN, "only the operator can suspend every sandbox")

        def record(db: Connection) -> list[Operation]:
            awake = {State.RUNNING, State.PAUSING, State.PAUSED, State.SUSPENDING, *states.COMING_UP}
            reason = "the host is going down"
            return [
                operations.add(db, sandbox.org_id, Action.SUSPEND, sandbox.id, reason, times.now())
                for sandbox_id in {*sandboxes.ids_in(db, awake), *operations.sandboxes_with_open_ones(db)}
                if (sandbox := sandboxes.lock(db, sandbox_id))
            ]

        queued = await self._db.write(record)
        for operation in queued:
            self._controller.kick(operation.sandbox_id)
        return queued

    async def get(self, org_id: str, sandbox_id: str) -> Sandbox:
        return owned(await self._db.read(lambda db: sandboxes.get(db, sandbox_id)), org_id)

    async def page(
        self, caller: Caller, wanted: SandboxFilter, before: tuple[datetime, str] | None, limit: int
    ) -> Page[Sandbox]:
        def read(db: Connection) -> Page[Sandbox]:
            items: list[Sandbox] = []
            size = 0
            for sandbox in sandboxes.newest_first(db, caller.org_id, wanted, before, limit + 1):
                size += _ITEM_BYTES + len(codec.encode(sandbox.spec.metadata))
                if len(items) == limit or size > limits.PAGE_BYTES:
                    return Page(items, True)
                items.append(sandbox)
            return Page(items, False)

        return await self._db.read(read)

    async def use(self, org_id: str, sandbox_id: str, seconds: float) -> Sandbox | Literal[False]:
        """The sandbox once it runs, woken if its policy says so. False if that takes over `seconds`."""
        deadline = asyncio.get_running_loop().time() + seconds

        def admit(db: Connection) -> tuple[Sandbox, bool]:
            sandbox = owned(sandboxes.lock(db, sandbox_id), org_id)
            return sandbox, admit_use(db, sandbox)

        woken = False
        with self._changes.of(sandbox_id) as changed:
            while not self._changes.closing:
                if woken and await self._db.read(lambda db: operations.newest_open(db, sandbox_id)) is None:
                    # Our wake has ended. If it failed, another would fail too.
                    sandbox = await self.get(org_id, sandbox_id)
                    return sandbox if sandbox.state is State.RUNNING else False
                sandbox, kick = await self._db.write(admit)
                if kick:
                    woken = True
                    self._controller.kick(sandbox_id)
                if sandbox.state is State.RUNNING:
                    return sandbox
                if not await changes.wait(changed, deadline - asyncio.get_running_loop().time()):
                    break
        return False
