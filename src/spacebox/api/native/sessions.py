"""Routes of sessions: processes, terminals, file watches and ports."""

from datetime import datetime
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from spacebox.api.gate import caller_of
from spacebox.api.native.commands import Attach, CreateCommand, Pty, show_attach
from spacebox.api.native.paths import AsUser, WithPath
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
from spacebox.control.sessions import Issued
from spacebox.dataplane.frames import spelled
from spacebox.model import commands, sessions
from spacebox.model.accounts import Ability, Caller
from spacebox.model.sessions import ABILITIES, Kind, PortSpec, WatchSpec


class CreateTerminal(AsUser):
    command: Items[str] = ["/bin/sh"]
    cwd: str | None = None
    env: Map[str] = {}
    size: Pty | None = None

    def spec(self) -> commands.CommandSpec:
        window = commands.Window(self.size.cols, self.size.rows) if self.size else commands.Window(80, 24)
        return commands.CommandSpec(
            tuple(self.command), self.env, self.cwd, self.user, stdin=True, pty=window
        )


class CreateWatch(WithPath, AsUser):
    recursive: bool = False


class CreatePortSession(Body):
    port: int
    protocol: Literal["http", "tcp"]


class SessionProcess(BaseModel):
    """Its exit is known once a client has seen it."""

    command: list[str]
    cwd: str | None
    user: str | None
    started_at: datetime | None
    exit: commands.Exit | None


class Session(BaseModel):
    id: str
    sandbox_id: str
    kind: str
    state: str
    reconnect_count: int
    last_reconnect_reason: str | None
    scopes: list[str]
    target_port: int | None
    target_protocol: str | None
    target_path: str | None
    process: SessionProcess | None
    attach: Attach | None
    created_at: datetime
    updated_at: datetime
    expires_at: datetime


class SessionPage(BaseModel):
    data: list[Session]
    next_cursor: str | None


def _show(session: sessions.Session, token: str | None = None) -> Session:
    spec = session.spec
    return Session(
        id=session.id,
        sandbox_id=session.sandbox_id,
        kind=session.kind,
        state=session.state,
        reconnect_count=session.reconnects,
        last_reconnect_reason="token_renewed" if session.reconnects else None,
        scopes=[f"{session.kind}:connect"],
        target_port=spec.port if isinstance(spec, PortSpec) else None,
        target_protocol=spec.protocol if isinstance(spec, PortSpec) else None,
        target_path=spelled("path", spec.path.encode("latin-1"))["path"]
        if isinstance(spec, WatchSpec)
        else None,
        process=SessionProcess(
            command=list(spec.argv),
            cwd=spec.cwd,
            user=spec.user,
            started_at=session.started_at,
            exit=session.exit,
        )
        if isinstance(spec, commands.CommandSpec)
        else None,
        attach=show_attach(session, token) if token else None,
        created_at=session.created_at,
        updated_at=session.updated_at,
        expires_at=session.expires_at,
    )


def _issued(response: Response, issued: Issued) -> Session:
    response.headers["cache-control"] = "no-store"
    return _show(issued.session, issued.token)


def _named(request: Request, sandbox_id: str, session_id: str) -> tuple[Caller, str, str]:
    return caller_of(request), target(request, sandbox_id)[1], sessions.parse_id(session_id)


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/sandboxes/{sandbox_id}", route_class=Route)
    of_any_kind: dict[str, Any] = {"responses": errors(403, 404, 409), "openapi_extra": open_to(*Ability)}

    def creating(kind: Kind) -> dict[str, Any]:
        responses = errors(403, 404, 409, 412, *WITH_BODY)
        return {"status_code": 201, "responses": responses, "openapi_extra": open_to(ABILITIES[kind])}

    async def create(request: Request, key: str, sandbox_id: str, kind: Kind, spec: sessions.Spec) -> Issued:
        return await control.sessions.create(
            caller_of(request), key, target(request, sandbox_id)[1], kind, spec
        )

    @routes.post("/process-sessions", operation_id="createProcessSession", **creating(Kind.PROCESS))
    async def create_process_session(
        request: Request, response: Response, sandbox_id: str, key: IdempotencyKey, body: CreateCommand
    ) -> Session:
        """Create a command, and answer with its session."""
        return _issued(response, await create(request, key, sandbox_id, Kind.PROCESS, body.spec()))

    @routes.post("/terminal-sessions", operation_id="createTerminalSession", **creating(Kind.TERMINAL))
    async def create_terminal_session(
        request: Request,
        response: Response,
        sandbox_id: str,
        key: IdempotencyKey,
        body: CreateTerminal | None = None,
    ) -> Session:
        """Create a terminal; the first attach starts it."""
        spec = (body or CreateTerminal()).spec()
        return _issued(response, await create(request, key, sandbox_id, Kind.TERMINAL, spec))

    @routes.post("/file-watch-sessions", operation_id="createFileWatchSession", **creating(Kind.FILE_WATCH))
    async def create_file_watch_session(
        request: Request, response: Response, sandbox_id: str, key: IdempotencyKey, body: CreateWatch
    ) -> Session:
        """Create a watch on a file or directory. It sees the changes from each attach on."""
        spec = WatchSpec(body.raw.decode("latin-1"), body.recursive, body.user)
        return _issued(response, await create(request, key, sandbox_id, Kind.FILE_WATCH, spec))

    @routes.post("/port-sessions", operation_id="createPortSession", **creating(Kind.PORT))
    async def create_port_session(
        request: Request, response: Response, sandbox_id: str, key: IdempotencyKey, body: CreatePortSession
    ) -> Session:
        """Open a port, and get a token for HTTP or raw TCP to it."""
        return _issued(
            response, await create(request, key, sandbox_id, Kind.PORT, PortSpec(body.port, body.protocol))
        )

    @routes.get("/sessions", operation_id="listSessions", **of_any_kind)
    async def list_sessions(
        request: Request,
        sandbox_id: str,
        kind: Literal["process", "terminal", "file_watch", "port", "protocol"] | None = None,
        limit: Limit = 0,
        cursor: str | None = None,
    ) -> SessionPage:
        """List the sessions that have not expired, newest first."""
        paging, sandbox_id = (
            Paging(control.cursors, "sessions", cursor, limit),
            target(request, sandbox_id)[1],
        )
        page = await control.sessions.page(caller_of(request), sandbox_id, kind, paging.before, paging.limit)
        following = paging.next_cursor(page, lambda last: f"{last.created_at.isoformat()} {last.id}")
        return SessionPage(data=[_show(each) for each in page.items], next_cursor=following)

    @routes.get("/sessions/{session_id}", operation_id="getSession", **of_any_kind)
    async def get_session(request: Request, sandbox_id: str, session_id: str) -> Session:
        """Read a session."""
        return _show(await control.sessions.get(*_named(request, sandbox_id, session_id)))

    @routes.post("/sessions/{session_id}:renew", operation_id="renewSession", **of_any_kind)
    async def renew_session(
        request: Request, response: Response, sandbox_id: str, session_id: str
    ) -> Session:
        """Replace a session's token, as for rejoining a terminal."""
        return _issued(response, await control.sessions.renew(*_named(request, sandbox_id, session_id)))

    @routes.delete("/sessions/{session_id}", operation_id="revokeSession", **of_any_kind)
    async def revoke_session(request: Request, sandbox_id: str, session_id: str) -> Session:
        """Revoke a session and close its streams. Its process lives on."""
        return _show(await control.sessions.revoke(*_named(request, sandbox_id, session_id)))

    return routes
