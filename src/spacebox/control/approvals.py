"""Use cases of approvals. A decision is on record before the gateway hears of it."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection

from spacebox.control import updates
from spacebox.control.controller import Controller
from spacebox.control.fleet import Fleet
from spacebox.control.operations import Operations
from spacebox.model import limits, occasions, times
from spacebox.model.accounts import Caller
from spacebox.model.approvals import Approval, ApprovalState
from spacebox.model.egress.policy import Decision
from spacebox.model.errors import Code, SpaceError, not_found, unmet
from spacebox.model.operations import Operation
from spacebox.model.pages import Page
from spacebox.model.sandboxes import Sandbox
from spacebox.store import approvals, sandboxes
from spacebox.store.database import Database
from spacebox.wire.gateway import Decide

_GATEWAY_SECONDS = 10
_SWEEP_SECONDS = 5
# Its gateway reports an expiry itself, unless it has died.
_GRACE = timedelta(seconds=2)


def _owned(approval: Approval | None, org_id: str) -> Approval:
    if approval is None or approval.org_id != org_id:
        raise not_found("the approval")
    return approval


def _for_good(db: Connection, sandbox: Sandbox, decision: Decision) -> Operation:
    policy = sandbox.egress.policy
    others = [each for each in policy.decided if each.subject != decision.subject]
    if len(others) >= limits.POLICY_ENTRIES:
        raise unmet(f"the sandbox's policy has {len(others)} decisions for good, which is the limit")
    return updates.regrant(db, sandbox, "decided for good", replace(policy, decided=(*others, decision)))


def _expire(db: Connection, approval_id: str) -> None:
    if (approval := approvals.lock(db, approval_id)) and approval.state is ApprovalState.PENDING:
        approvals.end(db, approval, ApprovalState.EXPIRED, times.now())


class Approvals:
    def __init__(self, db: Database, view: Fleet, controller: Controller, waits: Operations) -> None:
        self._db = db
        self._fleet = view
        self._controller = controller
        self._waits = waits

    async def get(self, org_id: str, approval_id: str) -> Approval:
        return _owned(await self._db.read(lambda db: approvals.get(db, approval_id)), org_id)

    async def page(
        self, org_id: str, sandbox_id: str | None, state: ApprovalState | None, before: str, limit: int
    ) -> Page[Approval]:
        found = await self._db.read(
            lambda db: approvals.newest_first(db, org_id, sandbox_id, state, before, limit + 1)
        )
        return Page.cut(found, limit)

    async def decide(self, caller: Caller, approval_id: str, allows: bool, always: bool) -> Approval:
        """Returns once the gateway has it. The same decision may be made again, and is then sent again."""
        state = ApprovalState.ALLOWED if allows else ApprovalState.DENIED
        seen = await self.get(caller.org_id, approval_id)
        occasions.current().sandbox_id = seen.sandbox_id
        occasions.note(**vars(seen.subject), always=always)

        def record(db: Connection) -> tuple[Approval, Sandbox | None, Operation | None]:
            sandbox, now = sandboxes.lock(db, seen.sandbox_id), times.now()
            approval = _owned(approvals.lock(db, approval_id), caller.org_id)
            if (approval.state, approval.always) == (state, always):
                occasions.note(replay=True)
                return approval, sandbox, None
            if approval.state is not ApprovalState.PENDING or approval.expires_at <= now or sandbox is None:
                how = approval.state if approval.ended_at else "expired" if sandbox else "withdrawn"
                raise SpaceError(Code.CONFLICT, f"the approval has ended: it was {how}", {"state": how})
            update = _for_good(db, sandbox, Decision(approval.subject, allows)) if always else None
            return (
                approvals.end(db, approval, state, now, always=always, decided_by=caller.email),
                sandbox,
                update,
            )

        approval, sandbox, update = await self._db.write(record, seen.sandbox_id)
        if update:  # first, or the next flow could be asked about again
            self._controller.kick(update.sandbox_id)
            await self._waits.wait(caller.org_id, update.id, _GATEWAY_SECONDS)
        if sandbox and sandbox.node_id:
            await self._fleet.of(sandbox).ask_gateway(Decide(approval_id, allows), _GATEWAY_SECONDS)
        return approval

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            with suppress(SpaceError):
                late = partial(approvals.overdue, moment=times.now() - _GRACE, count=limits.PAGE_ITEMS)
                for name in await self._db.read(late):
                    await self._db.write(partial(_expire, approval_id=name), name)
