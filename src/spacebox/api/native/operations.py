"""Routes that read operations."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Header, Request
from pydantic import BaseModel, Field
from starlette.responses import Response

from spacebox.api.gate import caller_of
from spacebox.api.requests import Limit, Paging, Route, errors, target
from spacebox.control.service import Control
from spacebox.dataplane import sse
from spacebox.dataplane.frames import last_event_id
from spacebox.model import ids, operations, states
from spacebox.model.operations import STATE_AFTER, OperationState
from spacebox.model.pools import Started, StartPath
from spacebox.model.states import Action


class Start(BaseModel):
    path: StartPath
    milliseconds: dict[str, float] = Field(description="By phase, and their `total`.")


def show_start(started: Started | None) -> Start | None:
    return Start(**vars(started)) if started else None


class SandboxResult(BaseModel):
    type: str
    sandbox_id: str
    state: str
    action: str | None
    controller_response: dict[str, Any] | None
    start: Start | None = Field(description="How the sandbox got its instance, if it needed one.")


class ForkResult(BaseModel):
    type: str
    results: list[dict[str, Any]] = Field(description="`sandbox_id` or `error`, for each child.")


class Operation(BaseModel):
    id: str
    kind: str
    state: str
    target_type: str | None
    target_id: str | None
    progress_message: str
    terminal_error_code: str | None
    terminal_error: dict[str, str] | None
    result: SandboxResult | ForkResult | None
    created_at: datetime
    started_at: datetime | None
    completed_at: datetime | None
    updated_at: datetime


class OperationPage(BaseModel):
    data: list[Operation]
    next_cursor: str | None


class OperationEvent(BaseModel):
    operation_id: str
    sequence: int
    event_type: str
    event: dict[str, str]
    created_at: datetime


class OperationEventPage(BaseModel):
    data: list[OperationEvent]
    next_cursor: str | None


def _child(child: operations.Child) -> dict[str, Any]:
    if fault := child.fault:
        return {"error": {"code": fault.code, "message": fault.message, **fault.details}}
    return {"sandbox_id": child.sandbox_id}


def _result(operation: operations.Operation) -> SandboxResult | ForkResult:
    action, outcome = operation.action, operation.outcome
    if action is Action.FORK:
        return ForkResult(type="fork", results=list(map(_child, outcome.children)))
    facts = {"ok": True, "snapshot_id": outcome.snapshot_id, "disk_kept": outcome.disk_kept}
    return SandboxResult(
        type="sandbox",
        sandbox_id=operation.sandbox_id,
        state=states.GOAL.get(action) or str(operation.found_state),
        action=None if action is Action.CREATE else action,
        controller_response=None
        if action is Action.CREATE
        else {k: v for k, v in facts.items() if v is not None},
        start=show_start(outcome.started),
    )


def show_operation(operation: operations.Operation) -> Operation:
    verb, joint, rest = operation.action.partition("_")
    kind, fault = f"{verb}_sandbox{joint}{rest}", operation.fault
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


async def event_chunks(events: AsyncGenerator[operations.OperationEvent | None, None]) -> sse.Chunks:
    async with aclosing(events):
        async for event in events:
            yield (
                sse.encode(event.type, _show_event(event).model_dump(mode="json"), event.sequence)
                if event
                else sse.HEARTBEAT
            )


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/operations", route_class=Route)

    @routes.get("", operation_id="listOperations", responses=errors(403))
    async def list_operations(
        request: Request, sandbox_id: str, limit: Limit = 0, cursor: str | None = None
    ) -> OperationPage:
        """List a sandbox's operations, newest first."""
        paging = Paging(control.cursors, "operations", cursor, limit)
        page = await control.operations.page(*target(request, sandbox_id), paging.after, paging.limit)
        following = paging.next_cursor(page, lambda last: last.id)
        return OperationPage(data=list(map(show_operation, page.items)), next_cursor=following)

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
        return sse.EventStream.of(
            lambda: event_chunks(control.operations.follow(caller, operation_id, after))
        )

    return routes
