"""Routes that run code in a template's Jupyter kernels. They pass on to the interpreter in the guest."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import Field
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Closed, Map, Route, errors, open_to, target
from spacebox.control.ports import Visit
from spacebox.control.service import Control
from spacebox.dataplane import proxy
from spacebox.dataplane.proxy_headers import Front
from spacebox.model import built_ins, ids, limits
from spacebox.model.accounts import Ability
from spacebox.model.errors import unmet
from spacebox.model.ports import INTERPRETER_PORT, Place

_LINES: dict[str, Any] = {"content": {"application/x-ndjson": {"schema": {"type": "string"}}}}


class Execute(Closed):
    code: str
    language: str | None = Field(None, description="Its default context runs the code. Else Python's.")
    context_id: str | None = None
    env_vars: Map[str] = Field({}, description="For this execution alone.")


class CreateContext(Closed):
    language: str | None = None
    cwd: str | None = None


class _Passing(Response):
    def __init__(self, control: Control, visit: Visit, path: str, body: bytes) -> None:
        super().__init__()
        self._passed = control.ports, visit, Front("", INTERPRETER_PORT, shared=True), path.encode()
        self._unread: list[Message] = [{"type": "http.request", "body": body, "more_body": False}]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def again() -> Message:
            return self._unread.pop() if self._unread else await receive()

        headers = [(b"content-length", b"%d" % len(self._unread[0]["body"]))]
        headers.append((b"accept", b"application/problem+json"))  # it then refuses in this API's envelope
        await proxy.forward(*self._passed, {**scope, "headers": headers, "query_string": b""}, again, send)


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/sandboxes/{sandbox_id}", route_class=Route)
    failures = errors(403, 404, 409, 412, 429, 502, 503)
    plain: dict[str, Any] = {"openapi_extra": open_to(Ability.COMMANDS), "response_class": Response}

    async def passing(request: Request, sandbox_id: str, path: str, body: Closed | None = None) -> Response:
        sandbox = await control.sandboxes.running(*target(request, sandbox_id))
        if not any(
            app.ready_port == INTERPRETER_PORT for app in (sandbox.image.apps if sandbox.image else ())
        ):
            message = (
                f"the sandbox's template has no interpreter; use {built_ins.INTERPRETER}, or one built on it"
            )
            raise unmet(message, "no_interpreter")
        visit = Visit(Place(sandbox.id, INTERPRETER_PORT), caller=caller_of(request))
        return _Passing(control, visit, path, body.model_dump_json().encode() if body else b"")

    def context_path(context_id: str) -> str:
        return f"/contexts/{ids.parse(ids.Prefix.NONE, context_id)}"

    @routes.post(
        "/code", operation_id="runCode", responses=failures | errors(*WITH_BODY) | {200: _LINES}, **plain
    )
    async def run_code(request: Request, sandbox_id: str, body: Execute) -> Response:
        """Run code in a Jupyter kernel, and stream its output as lines of JSON. Hanging up interrupts it."""
        limits.check_command_env(body.env_vars)
        return await passing(request, sandbox_id, "/execute", body)

    @routes.post(
        "/code-contexts", operation_id="createCodeContext", responses=failures | errors(*WITH_BODY), **plain
    )
    async def create_context(request: Request, sandbox_id: str, body: CreateContext) -> Response:
        """Start a further kernel."""
        return await passing(request, sandbox_id, "/contexts", body)

    @routes.get("/code-contexts", operation_id="listCodeContexts", responses=failures, **plain)
    async def list_contexts(request: Request, sandbox_id: str) -> Response:
        """List the contexts that code can run in."""
        return await passing(request, sandbox_id, "/contexts")

    @routes.post(
        "/code-contexts/{context_id}:restart", operation_id="restartCodeContext", responses=failures, **plain
    )
    async def restart_context(request: Request, sandbox_id: str, context_id: str) -> Response:
        """Give a context a new kernel, without its variables."""
        return await passing(request, sandbox_id, f"{context_path(context_id)}/restart")

    @routes.delete(
        "/code-contexts/{context_id}", operation_id="deleteCodeContext", responses=failures, **plain
    )
    async def delete_context(request: Request, sandbox_id: str, context_id: str) -> Response:
        """End a context and its kernel."""
        return await passing(request, sandbox_id, context_path(context_id))

    return routes
