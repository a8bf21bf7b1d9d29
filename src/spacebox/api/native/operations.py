"""Routes that read operations."""

from contextlib import AsyncExitStack, aclosing
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request
from pydantic import BaseModel
from starlette.responses import Response

from spacebox.api.gate import caller_of
from spacebox.api.requests import Limit, Paging, Route, errors
from spacebox.control.service import Control
from spacebox.dataplane import sse
from spacebox.dataplane.frames import last_event_id
from spacebox.model import ids, operations, states
from spacebox.model.operations import STATE_AFTER, OperationState
from spacebox.model.states import Action


class SandboxResult(BaseModel):
    type: str
    sandbox_id: str
    state: str
    action: str | None
    controller_response: dict[str, Any] | None


class Operation(BaseModel):
    id: str
    kind: str
    state: str
    target_type: str | None
    target_id: str | None
    progress_message: str
    terminal_error_code: str | None
    terminal_error: dict[str, str] | None
    result: SandboxResult | None
    created_at: datetime
    started_at: datetime | None
    completed_at: datetime | None
    updated_at: datetime


class OperationEvent(BaseModel):
    operation_id: str
    sequence: int
    event_type: str
    event: dict[str, str]
    created_at: datetime


class OperationEventPage(BaseModel):
    data: list[OperationEvent]
    next_cursor: str | None


def _result(operation: operations.Operation) -> SandboxResult:
    created = operation.action is Action.CREATE
    return SandboxResult(
        type="sandbox",
        sandbox_id=operation.sandbox_id,
        state=states.GOAL.get(operation.action) or str(operation.found_state),
        action=None if created else operation.action,
        controller_response=None if created else {"ok": True},
    )


def show_operation(operation: operations.Operation) -> Operation:
    kind, fault = f"{operation.action}_sandbox", operation.fault
    error = (
        {"operation_id": operation.id, "kind": kind, "message": fault.message, **fault.details}
        if fault
        else None
    )
    return Operation(
        id=operation.id,
        kind=kind,
        state=operation.state,
        target_type="sandbox",
        target_id=operation.sandbox_id,
        progress_message=operation.progress,
        terminal_error_code=fault.code if fault else None,
        terminal_error=error,
        result=_result(operation) if operation.state is OperationState.SUCCEEDED else None,
        created_at=operation.created_at,
        started_at=operation.started_at,
        completed_at=operation.completed_at,
        updated_at=operation.updated_at,
    )


def _show_event(event: operations.OperationEvent) -> OperationEvent:
    return OperationEvent(
        operation_id=event.operation_id,
        sequence=event.sequence,
        event_type=event.type,
        event={"type": event.type, "state": STATE_AFTER[event.type], "message": event.message},
        created_at=event.created_at,
    )


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/operations", route_class=Route)

    @routes.get("/{operation_id}", operation_id="getOperation", responses=errors(404))
    async def get_operation(request: Request, operation_id: str) -> Operation:
        """Read an operation. It stays readable for 7 days after its end."""
        operation_id = ids.parse(ids.Prefix.OPERATION, operation_id)
        return show_operation(await control.operations.get(caller_of(request), operation_id))

    @routes.get(
        "/{operation_id}/events",
        operation_id="listOperationEvents",
        response_model=OperationEventPage,
        responses=errors(404) | {200: {"content": sse.OPENAPI_CONTENT}},
    )
    async def list_operation_events(
        request: Request,
        operation_id: str,
        limit: Limit = 0,
        cursor: str | None = None,
        last_id: Annotated[str | None, Header(alias="Last-Event-ID")] = None,
    ) -> OperationEventPage | Response:
        """An operation's history as a page, or as a stream that ends with it."""
        caller, operation_id = caller_of(request), ids.parse(ids.Prefix.OPERATION, operation_id)
        paging = Paging(control.cursors, "operation_events", cursor, limit)
        if not sse.wanted(request.headers.get("accept")):
            page = await control.operations.events(caller, operation_id, int(paging.after or 0), paging.limit)
            following = paging.next_cursor(page, lambda last: str(last.sequence))
            return OperationEventPage(
                data=[_show_event(event) for event in page.items], next_cursor=following
            )
        after = last_event_id(last_id) or int(paging.after or 0)
        await control.operations.get(caller, operation_id)

        async def chunks() -> sse.Chunks:
            async with aclosing(control.operations.follow(caller, operation_id, after)) as stream:
                async for event in stream:
                    if event is None:
                        yield sse.HEARTBEAT
                    else:
                        yield sse.encode(
                            event.type, _show_event(event).model_dump(mode="json"), event.sequence
                        )

        async def source(_: AsyncExitStack) -> sse.Chunks:
            return chunks()

        return sse.EventStream(source)

    return routes
