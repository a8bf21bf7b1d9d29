"""Routes of the audit log."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import AwareDatetime, BaseModel

from spacebox.api.gate import caller_of
from spacebox.api.requests import Limit, Paging, Route, errors
from spacebox.control.service import Control
from spacebox.dataplane import sse
from spacebox.model import audit, ids
from spacebox.wire import codec

_LINES = "application/x-ndjson"


class AuditPage(BaseModel):
    data: list[audit.Entry]
    next_cursor: str | None


async def _filter(
    org_id: Annotated[
        str | None, Query(description="The operator sees all organizations without it.")
    ] = None,
    sandbox_id: str | None = None,
    action: Annotated[str | None, Query(pattern=r"^[\w.]{1,64}$", description="An operationId.")] = None,
    since: AwareDatetime | None = None,
    until: AwareDatetime | None = None,
) -> audit.Filter:
    org_id = None if org_id is None else ids.parse(ids.Prefix.NONE, org_id)
    sandbox_id = None if sandbox_id is None else ids.parse(ids.Prefix.SANDBOX, sandbox_id)
    return audit.Filter(org_id, sandbox_id, action, since, until)


Wanted = Annotated[audit.Filter, Depends(_filter)]


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/audit-events", route_class=Route)

    @routes.get("", operation_id="listAuditEvents", responses=errors(403))
    async def list_audit_events(
        request: Request, wanted: Wanted, limit: Limit = 0, cursor: str | None = None
    ) -> AuditPage:
        """Who did what, newest first. A member may ask only about one sandbox."""
        paging = Paging(control.cursors, "audit", cursor, limit)
        page = await control.audit.page(caller_of(request), wanted, paging.after, paging.limit)
        return AuditPage(data=list(page.items), next_cursor=paging.next_cursor(page, lambda last: last.id))

    @routes.get(
        ":export",
        operation_id="exportAuditEvents",
        response_class=Response,
        responses=errors(403) | {200: {"content": {_LINES: {"schema": {"type": "string"}}}}},
    )
    async def export_audit_events(request: Request, wanted: Wanted) -> Response:
        """All of them as lines of JSON, oldest first."""
        pages = control.audit.export(caller_of(request), wanted)

        async def chunks() -> sse.Chunks:
            async for page in pages:
                yield b"".join(codec.encode(each) + b"\n" for each in page.items)

        return sse.EventStream.of(chunks, _LINES)

    return routes
