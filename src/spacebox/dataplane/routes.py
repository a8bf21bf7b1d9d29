"""The data plane's routes, and its own error envelope."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, Request
from pydantic import BaseModel
from starlette.responses import JSONResponse, Response

from spacebox.control.service import Control
from spacebox.dataplane import sse, tokens
from spacebox.dataplane.frames import Framer, last_event_id, pairs
from spacebox.dataplane.websocket import Attaches
from spacebox.model import occasions, sessions
from spacebox.model.errors import Code, SpaceError, invalid

PREFIX = "/v1/sessions/"

_CODES = {Code.FAILED_PRECONDITION: "upstream_error", Code.OPERATION_FAILED: "internal"}


class Detail(BaseModel):
    key: str
    value: str


class SessionError(BaseModel):
    code: str
    message: str
    retryable: bool
    details: list[Detail] = []


class SessionErrorEnvelope(BaseModel):
    error: SessionError


def error_response(error: SpaceError) -> Response:
    content = {
        "code": _CODES.get(error.code, error.code),
        "message": error.message,
        "retryable": error.retryable,
    }
    details = {"details": pairs(error)} if error.details else {}
    return JSONResponse({"error": content | details}, 502 if error.status == 412 else error.status)


def router(control: Control) -> APIRouter:
    routes = APIRouter()
    responses: dict[int | str, dict[str, Any]] = {
        200: {"description": "The events", "content": sse.OPENAPI_CONTENT},
        **{
            status: {"model": SessionErrorEnvelope}
            for status in (400, 401, 403, 404, 409, 429, 500, 502, 503)
        },
    }

    @routes.get(
        PREFIX + "{session_id}/events",
        operation_id="streamSessionEvents",
        responses=responses,
        response_class=Response,
        openapi_extra={"security": [{"attachmentToken": []}]},
    )
    async def stream_session_events(
        request: Request,
        session_id: str,
        last_id: Annotated[str | None, Header(alias="Last-Event-ID")] = None,
    ) -> Response:
        """Start the command if it has not started, and stream its output and exit; or a watch's changes."""
        occasions.current().route = "streamSessionEvents"
        session_id = sessions.parse_id(session_id)
        token, framer = tokens.attachment_token(request), Framer(last_event_id(last_id))
        if token is None:
            raise SpaceError(Code.UNAUTHORIZED, "the session's attachment token is missing")
        session = await control.sessions.by_token(session_id, token)
        if session.kind is sessions.Kind.FILE_WATCH:
            return sse.session_stream(control.watches.attach(session, resumed=framer.resumed), framer)
        if session.kind is not sessions.Kind.PROCESS:
            raise invalid(f"a {session.kind} session has no event stream")
        return sse.session_stream(control.commands.attach(session, framer.after), framer)

    routes.add_websocket_route(PREFIX + "{session_id}/attach", Attaches(control).serve)
    return routes
