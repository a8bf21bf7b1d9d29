"""Routes of commands and processes."""

import signal
from datetime import datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Request
from pydantic import BaseModel
from starlette.responses import JSONResponse, Response

from spacebox.api.gate import caller_of
from spacebox.api.requests import (
    WITH_BODY,
    Body,
    IdempotencyKey,
    Items,
    Limit,
    Map,
    Paging,
    Route,
    errors,
    open_to,
    target,
)
from spacebox.control.service import Control
from spacebox.dataplane import sse
from spacebox.dataplane.frames import Framer, last_event_id
from spacebox.dataplane.routes import PREFIX
from spacebox.model import commands, ids, sessions
from spacebox.model.accounts import Ability
from spacebox.model.errors import invalid
from spacebox.model.times import parse_duration

_STREAM: dict[str, Any] = {"content": sse.OPENAPI_CONTENT}
GUEST_ERRORS = (403, 404, 409, 412, 429, 503)
_SCOPED = open_to(Ability.COMMANDS)

Resumes = Annotated[
    str | None,
    Header(
        alias="X-Space-Resume-Session",
        description="Makes this a replay of that session, whatever the key's age.",
    ),
]


class Pty(Body):
    cols: int
    rows: int


class CreateCommand(Body):
    command: Items[str]
    cwd: str | None = None
    env: Map[str] = {}
    timeout: str | None = None
    user: str | None = None
    stdin: bool | None = None
    pty: Pty | None = None

    def spec(self) -> commands.CommandSpec:
        return commands.CommandSpec(
            argv=tuple(self.command),
            env=self.env,
            cwd=self.cwd,
            user=self.user,
            timeout_seconds=None if self.timeout is None else float(parse_duration(self.timeout, "timeout")),
            stdin=bool(self.stdin),
            pty=commands.Window(self.pty.cols, self.pty.rows) if self.pty else None,
        )


class SignalProcess(Body):
    signal: int


class Attach(BaseModel):
    url: str
    events_url: str | None
    token: str
    expires_at: datetime
    token_transport: list[str]


class Command(BaseModel):
    session_id: str
    process_id: str
    sandbox_id: str
    state: str
    attach: Attach
    created_at: datetime
    updated_at: datetime
    expires_at: datetime


class Process(BaseModel):
    """The fields from `state` on appear once the process has exited."""

    process_id: str
    pid: int
    command: list[str]
    cwd: str | None
    user: str | None
    tag: str | None
    state: Literal["exited"] | None = None
    exit_code: int | None = None
    exit_status: str | None = None
    ended_at: datetime | None = None
    signal: int | None = None
    cause: str | None = None


class ProcessPage(BaseModel):
    data: list[Process]
    next_cursor: str | None


class Ok(BaseModel):
    ok: bool


def show_attach(session: sessions.Session, token: str) -> Attach:
    proxied = isinstance(session.spec, sessions.PortSpec) and session.spec.protocol == "http"
    streamed = session.kind in (sessions.Kind.PROCESS, sessions.Kind.FILE_WATCH)
    in_headers = ["sec_websocket_protocol", "authorization_header"]
    return Attach(
        url=f"{PREFIX}{session.id}/{'proxy' if proxied else 'attach'}",
        events_url=f"{PREFIX}{session.id}/events" if streamed else None,
        token=token,
        expires_at=session.token_expires_at,
        token_transport=in_headers[::-1] if proxied else ["first_frame", *in_headers],
    )


def _show_command(session: sessions.Session, token: str) -> Command:
    return Command(
        session_id=session.id,
        process_id=session.id,
        sandbox_id=session.sandbox_id,
        state=session.state,
        attach=show_attach(session, token),
        created_at=session.created_at,
        updated_at=session.updated_at,
        expires_at=session.expires_at,
    )


def _show_process(process: commands.Process) -> Process:
    ended: dict[str, Any] = {}
    if exit := process.exit:
        ended = {
            "state": "exited",
            "exit_code": exit.code,
            "exit_status": exit.status,
            "ended_at": exit.ended_at,
        }
        ended |= {name: value for name, value in (("signal", exit.signal), ("cause", exit.cause)) if value}
    return Process(
        process_id=process.id,
        pid=process.pid,
        command=list(process.argv),
        cwd=process.cwd,
        user=process.user,
        tag=process.tag,
        **ended,
    )


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/sandboxes/{sandbox_id}", route_class=Route)
    reading: dict[str, Any] = {
        "responses": errors(*GUEST_ERRORS),
        "response_model_exclude_unset": True,
        "openapi_extra": _SCOPED,
    }

    @routes.post(
        "/commands",
        operation_id="createCommand",
        status_code=201,
        response_model=Command,
        responses=errors(403, 404, 409, *WITH_BODY) | {201: _STREAM},
        openapi_extra=_SCOPED,
    )
    async def create_command(
        request: Request, sandbox_id: str, key: IdempotencyKey, body: CreateCommand, resumes: Resumes = None
    ) -> Response:
        """Create a command; the first attach starts it. With `Accept: text/event-stream`, do both at once."""
        sandbox_id = ids.parse(ids.Prefix.SANDBOX, sandbox_id)
        resumes = None if resumes is None else ids.parse(ids.Prefix.COMMAND, resumes)
        streaming = sse.wanted(request.headers.get("accept"))
        if streaming and body.pty:
            raise invalid("only the WebSocket can start a command with a pty", "pty")
        framer = Framer(last_event_id(request.headers.get("last-event-id")) if streaming else None)
        issued = await control.sessions.create(
            caller_of(request), key, sandbox_id, sessions.Kind.PROCESS, body.spec(), resumes
        )
        command = _show_command(issued.session, issued.token).model_dump(mode="json")
        plain = JSONResponse(command, 201, {"cache-control": "no-store"})
        if not streaming:
            return plain
        lead = sse.encode("command", {"type": "command", "command": command})
        attach = control.commands.attach(issued.session, framer.after, running=issued.running)
        return sse.session_stream(attach, framer, lead=lead, status_code=201, fallback=plain)

    @routes.get("/processes", operation_id="listProcesses", **reading)
    async def list_processes(
        request: Request, sandbox_id: str, limit: Limit = 0, cursor: str | None = None
    ) -> ProcessPage:
        """List the commands that are running. It waits for a sandbox that is coming up."""
        paging = Paging(control.cursors, "processes", cursor, limit)
        page = await control.processes.page(*target(request, sandbox_id), paging.after, paging.limit)
        following = paging.next_cursor(page, lambda last: last.id)
        return ProcessPage(data=[_show_process(process) for process in page.items], next_cursor=following)

    @routes.get("/processes/{process_id}", operation_id="getProcess", **reading)
    async def get_process(request: Request, sandbox_id: str, process_id: str) -> Process:
        """Read a process, and its exit once it has one."""
        return _show_process(await control.processes.get(*target(request, sandbox_id), process_id))

    @routes.get(
        "/processes/{process_id}/events",
        operation_id="streamProcessEvents",
        response_class=Response,
        responses=errors(*GUEST_ERRORS) | {200: _STREAM},
        openapi_extra=_SCOPED,
    )
    async def stream_process_events(
        request: Request,
        sandbox_id: str,
        process_id: str,
        follow: Annotated[bool, Query(description="False ends the stream with the output so far.")] = True,
        last_id: Annotated[str | None, Header(alias="Last-Event-ID")] = None,
    ) -> Response:
        """Stream a started command's output and exit with the management token, beside any other reader."""
        framer = Framer(last_event_id(last_id))
        session = await control.commands.by_owner(*target(request, sandbox_id), process_id)
        return sse.session_stream(
            control.commands.attach(session, framer.after, onlooker=True, follows=follow), framer
        )

    @routes.post(
        "/processes/{process_id}:kill",
        operation_id="killProcess",
        openapi_extra=_SCOPED,
        responses=errors(*GUEST_ERRORS),
    )
    async def kill_process(request: Request, sandbox_id: str, process_id: str) -> Ok:
        """Kill everything that the command started."""
        await control.processes.signal(*target(request, sandbox_id), process_id, signal.SIGKILL)
        return Ok(ok=True)

    @routes.post(
        "/processes/{process_id}:signal",
        operation_id="signalProcess",
        openapi_extra=_SCOPED,
        responses=errors(*GUEST_ERRORS, 413, 415),
    )
    async def signal_process(request: Request, sandbox_id: str, process_id: str, body: SignalProcess) -> Ok:
        """Send a signal to the command's process group."""
        await control.processes.signal(*target(request, sandbox_id), process_id, body.signal)
        return Ok(ok=True)

    @routes.post("/processes/{segment}", operation_id="unknownAction", include_in_schema=False)
    async def unknown_action(sandbox_id: str, segment: str) -> None:
        raise invalid("the action must be :kill or :signal")

    return routes
