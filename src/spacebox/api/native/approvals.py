"""Routes of approvals."""

from collections.abc import Awaitable, Callable
from datetime import datetime

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Closed, Limit, Paging, Route, errors
from spacebox.control.service import Control
from spacebox.model import approvals, ids


class Decide(Closed):
    always: bool = Field(False, description="Also for this sandbox's later flows that are the same.")


class Approval(BaseModel):
    id: str
    sandbox_id: str
    state: approvals.ApprovalState
    host: str
    port: int
    method: str | None = Field(description="Null where a whole connection is held.")
    path: str | None
    query: str | None
    rule: str
    always: bool
    decided_by: str | None
    created_at: datetime
    expires_at: datetime
    ended_at: datetime | None


class ApprovalPage(BaseModel):
    data: list[Approval]
    next_cursor: str | None


def _show(approval: approvals.Approval) -> Approval:
    return Approval.model_validate(approval.shown())


def router(control: Control) -> APIRouter:
    routes, cases = APIRouter(prefix="/v1/approvals", route_class=Route), control.approvals

    @routes.get("", operation_id="listApprovals", responses=errors(403))
    async def list_approvals(
        request: Request,
        state: approvals.ApprovalState | None = None,
        sandbox_id: str | None = None,
        limit: Limit = 0,
        cursor: str | None = None,
    ) -> ApprovalPage:
        """List the approvals of the last 7 days, newest first."""
        paging = Paging(control.cursors, "approvals", cursor, limit)
        sandbox_id = None if sandbox_id is None else ids.parse(ids.Prefix.SANDBOX, sandbox_id)
        page = await cases.page(caller_of(request).org_id, sandbox_id, state, paging.after, paging.limit)
        return ApprovalPage(
            data=list(map(_show, page.items)), next_cursor=paging.next_cursor(page, lambda last: last.id)
        )

    @routes.get("/{approval_id}", operation_id="getApproval", responses=errors(403, 404))
    async def get_approval(request: Request, approval_id: str) -> Approval:
        """Read an approval."""
        return _show(await cases.get(caller_of(request).org_id, ids.parse(ids.Prefix.APPROVAL, approval_id)))

    def deciding(allows: bool) -> Callable[..., Awaitable[Approval]]:
        async def decide(request: Request, approval_id: str, body: Decide | None = None) -> Approval:
            approval_id = ids.parse(ids.Prefix.APPROVAL, approval_id)
            return _show(
                await cases.decide(caller_of(request), approval_id, allows, bool(body and body.always))
            )

        return decide

    for verb, description in (("allow", "Let the flow go on"), ("deny", "Refuse it")):
        routes.add_api_route(
            f"/{{approval_id}}:{verb}",
            deciding(verb == "allow"),
            methods=["POST"],
            name=f"{verb}_approval",
            description=f"{description}, once or for good.",
            operation_id=f"{verb}Approval",
            responses=errors(403, 404, 409, 412, 503, *WITH_BODY),
        )
    return routes
