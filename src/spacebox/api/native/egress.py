"""Routes that show a sandbox's network policy and what came of it."""

from contextlib import aclosing
from dataclasses import asdict
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request
from pydantic import BaseModel, Field
from starlette.responses import Response

from spacebox.api.gate import caller_of
from spacebox.api.native.accepting import ACCEPTING, Accepted, Prefer, accepted
from spacebox.api.requests import (
    WITH_BODY,
    Closed,
    IdempotencyKey,
    Items,
    Limit,
    Paging,
    Route,
    errors,
    target,
)
from spacebox.control.service import Control
from spacebox.dataplane import sse
from spacebox.dataplane.frames import last_event_id
from spacebox.model import ids
from spacebox.model.egress.documents import read_allowed, read_list, show_policy
from spacebox.model.egress.events import Recorded

Decision = Literal["allow", "deny"]


class EgressEvent(BaseModel):
    sequence: int
    time: datetime
    kind: str = Field(description="`lookup`, `connection`, `connection_end` or `request`.")
    host: str | None
    address: str | None
    port: int | None
    decision: Decision
    reason: str
    rule: str | None
    bytes_sent: int
    bytes_received: int
    error: str | None
    method: str | None
    path: str | None
    status: int | None
    credential_rules: list[str]


class EgressEventPage(BaseModel):
    data: list[EgressEvent]
    next_cursor: str | None
    dropped: int = Field(description="How many of the sandbox's events are not in the record.")
    last_sequence: int = Field(description="Of its newest event, whatever the page.")


class Allow(Closed):
    allow: Items[dict[str, Any]] = Field(description="Entries, as in a policy.")


def _show(recorded: Recorded) -> EgressEvent:
    decision: Decision = "allow" if recorded.event.reason.allows else "deny"
    return EgressEvent(sequence=recorded.sequence, decision=decision, **asdict(recorded.event))


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/sandboxes/{sandbox_id}", route_class=Route)

    @routes.get("/network-policy", operation_id="getSandboxNetworkPolicy", responses=errors(404))
    async def get_sandbox_network_policy(request: Request, sandbox_id: str) -> dict[str, Any]:
        """Read a sandbox's policy, with what its profiles add."""
        sandbox = await control.sandboxes.get(
            caller_of(request).org_id, ids.parse(ids.Prefix.SANDBOX, sandbox_id)
        )
        return show_policy(sandbox.egress.policy)

    @routes.post(
        "/network-policy:allow",
        operation_id="allowInNetworkPolicy",
        responses=errors(403, 404, 409, *WITH_BODY),
        **ACCEPTING,
    )
    async def allow(
        request: Request, sandbox_id: str, key: IdempotencyKey, body: Allow, prefer: Prefer = None
    ) -> Accepted:
        """Add to what it allows, and leave the rest as it is."""
        entries, sandbox_id = read_list(body.allow, "allow", read_allowed), target(request, sandbox_id)[1]
        return await accepted(
            control, await control.updates.allow(caller_of(request), key, sandbox_id, entries), prefer
        )

    @routes.get(
        "/egress-events",
        operation_id="listEgressEvents",
        response_model=EgressEventPage,
        responses=errors(404) | {200: {"content": sse.OPENAPI_CONTENT}},
    )
    async def list_egress_events(
        request: Request,
        sandbox_id: str,
        decision: Decision | None = None,
        after: Annotated[int, Query(ge=0, description="A sequence number.")] = 0,
        limit: Limit = 0,
        cursor: str | None = None,
        last_id: Annotated[str | None, Header(alias="Last-Event-ID")] = None,
    ) -> EgressEventPage | Response:
        """What a sandbox tried to reach, as a page, or as a stream that ends when it is deleted."""
        org_id, sandbox_id = caller_of(request).org_id, ids.parse(ids.Prefix.SANDBOX, sandbox_id)
        paging = Paging(control.cursors, "egress_events", cursor, limit)
        allowed, after = None if decision is None else decision == "allow", int(paging.after or after)
        if not sse.wanted(request.headers.get("accept")):
            page, log = await control.egress_events.page(org_id, sandbox_id, allowed, after, paging.limit)
            following = paging.next_cursor(page, lambda last: str(last.sequence))
            return EgressEventPage(
                data=list(map(_show, page.items)),
                next_cursor=following,
                dropped=log.dropped,
                last_sequence=log.last_sequence,
            )
        after = last_event_id(last_id) or after
        await control.egress_events.check(org_id, sandbox_id)

        async def chunks() -> sse.Chunks:
            async with aclosing(control.egress_events.follow(org_id, sandbox_id, allowed, after)) as stream:
                async for each in stream:
                    if each is None:
                        yield sse.HEARTBEAT
                    else:
                        data = {"type": "egress", **_show(each).model_dump(mode="json")}
                        yield sse.encode("egress", data, each.sequence)

        return sse.EventStream.of(chunks)

    return routes
