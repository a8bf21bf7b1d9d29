"""Finds the sandbox and port of a request, checks its right, and hands it to envd or the port."""

import re
from contextlib import suppress
from dataclasses import dataclass

from starlette.requests import HTTPConnection, Request
from starlette.responses import JSONResponse, Response
from starlette.types import Message, Receive, Scope, Send

from spacebox.api.e2b import filesystem, names, processes, rpc, transfers
from spacebox.api.e2b.calls import Call, basic_user
from spacebox.api.origins import host_of
from spacebox.control.derived_tokens import Purpose
from spacebox.control.service import Control
from spacebox.control.turnstile import Turnstile
from spacebox.dataplane.previews import Admission, Previews
from spacebox.model import ids, occasions, states
from spacebox.model.errors import Code, SpaceError, invalid
from spacebox.model.ports import INTERPRETER_PORT, LOCAL_DOMAIN, Place
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import State

_CALLS = processes.CALLS | filesystem.CALLS
_ENVD_PATH = re.compile(r"/(process\.Process|filesystem\.Filesystem)/\w+|/files(/compose)?|/health")
_INTERPRETER_PATH = re.compile(r"/execute|/contexts(/.*)?")
_WITH_TRAFFIC_TOKEN = re.compile(rb"/health|/contexts(/[\w-]+(/restart)?)?")
_ACCESS, _TRAFFIC = "x-access-token", "e2b-traffic-access-token"
_USER_DOMAIN = LOCAL_DOMAIN.partition(".")[0]
_SEARCHES = 64
_PREFLIGHT = {
    "access-control-allow-methods": "GET, HEAD, POST, PUT, PATCH, DELETE",
    "access-control-allow-headers": "*, Authorization",
    "access-control-max-age": "7200",
}
_FOR_ANY_PAGE = [(b"access-control-allow-origin", b"*"), (b"access-control-expose-headers", b"*")]


@dataclass(frozen=True)
class Aim:
    port: int
    sandbox_id: str | None
    """None where only a token or a signature tells."""
    own_origin: bool = False
    by_user_name: bool = False


def _by_headers(connection: HTTPConnection) -> Aim | None:
    """The older SDK also sends envd's to the control plane, so those alone say nothing."""
    port, name = (connection.headers.get(f"e2b-sandbox-{word}") for word in ("port", "id"))
    path = connection.scope["path"]
    if port is not None and port != str(names.ENVD_PORT):
        if not (re.fullmatch(r"[0-9]{1,5}", port) and 0 < (number := int(port)) < 65536):
            raise invalid("E2b-Sandbox-Port must be a port")
    elif _ENVD_PATH.fullmatch(path):
        number = names.ENVD_PORT
    elif _INTERPRETER_PATH.fullmatch(path):
        number = INTERPRETER_PORT
    else:
        return None
    if name is None:
        return Aim(number, None)
    if (sandbox_id := ids.from_bare(ids.Prefix.SANDBOX, name)) is None:
        raise rpc.Gone
    return Aim(number, sandbox_id)


def refusal(error: SpaceError, sandbox_id: str | None = None) -> Response:
    status = {"unknown_user": 401, "disk_full": 507}.get(error.details.get("reason", ""), error.status)
    named = {"sandboxId": ids.bare(sandbox_id)} if sandbox_id and status == 502 else {}
    response = JSONResponse({"code": status, "message": error.message, **named}, status)
    response.headers["should-retry"] = str(error.retryable and status != 500).lower()
    if error.retryable and error.retry_after:
        response.headers["retry-after"] = str(error.retry_after)
    return response


class Traffic:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._previews = Previews(control)
        self._searches = Turnstile(_SEARCHES, "signed addresses of one client at a time")

    def _subject(self, connection: HTTPConnection, purpose: Purpose) -> str | None:
        token = connection.headers.get(_ACCESS if purpose is Purpose.ACCESS else _TRAFFIC)
        return self._control.derived_tokens.subject(purpose, ids.Prefix.SANDBOX, token)

    def _holds_a_token(self, connection: HTTPConnection, sandbox_id: str) -> bool:
        return any(
            self._subject(connection, each) == sandbox_id for each in (Purpose.ACCESS, Purpose.TRAFFIC)
        )

    async def aim_of(self, connection: HTTPConnection) -> Aim | None:
        """None if the request is not ours."""
        host, domain = host_of(connection), self._control.settings.preview_domain
        if place := Place.of(host, domain):
            # The names are shared with previews of sandboxes that know nothing of E2B.
            if place.port != names.ENVD_PORT and not self._holds_a_token(connection, place.sandbox_id):
                sandbox = await self._control.sandboxes.find(place.sandbox_id)
                if not (sandbox and sandbox.spec.ingress):
                    return None
            return Aim(place.port, place.sandbox_id, own_origin=True)
        if place := Place.of(host, LOCAL_DOMAIN):
            return Aim(place.port, place.sandbox_id, own_origin=True)
        if place := Place.of(basic_user(connection) or "", _USER_DOMAIN):
            return Aim(place.port, place.sandbox_id, by_user_name=True)
        return _by_headers(connection)

    async def _running(self, sandbox_id: str | None, *, wakes: bool = True) -> Sandbox:
        sandbox = await self._control.sandboxes.find(sandbox_id) if sandbox_id else None
        if sandbox and sandbox.state is State.RUNNING and not sandbox.spec.idle:
            return sandbox
        if sandbox and wakes:
            with suppress(SpaceError):
                return await self._control.sandboxes.running(sandbox.org_id, sandbox.id)
        elif sandbox and sandbox.state is State.RUNNING:
            return sandbox
        if sandbox and sandbox.state in states.AT_REST | states.HALTED:
            raise rpc.Gone("The sandbox was not found among those that run: it is paused")
        raise rpc.Gone

    async def _signer(self, request: Request, aim: Aim) -> str | None:
        is_signed_with = transfers.signature_check(request)

        def fits(sandbox_id: str) -> bool:
            return is_signed_with(self._control.derived_tokens.issue(Purpose.ACCESS, sandbox_id))

        if aim.sandbox_id:
            return aim.sandbox_id if fits(aim.sandbox_id) else None
        with self._searches.take(request.client.host if request.client else ""):
            return await self._control.sandboxes.search(fits)

    async def _admit(self, request: Request, aim: Aim) -> str:
        sandbox_id = self._subject(request, Purpose.ACCESS)
        signed = request.scope["path"] == "/files" and "signature" in request.query_params
        if sandbox_id is None and signed and (sandbox_id := await self._signer(request, aim)):
            transfers.check_expiry(request)
        if sandbox_id is None or aim.sandbox_id not in (None, sandbox_id):
            raise SpaceError(
                Code.UNAUTHORIZED, "X-Access-Token, or the signature, is missing or not this sandbox's"
            )
        return sandbox_id

    async def _envd(self, request: Request, aim: Aim, send: Send) -> None:
        path, sandbox_id = request.scope["path"], self._subject(request, Purpose.ACCESS)
        if path == "/health":
            await self._running(aim.sandbox_id or sandbox_id, wakes=aim.sandbox_id in (None, sandbox_id))
            await Response(status_code=204)(request.scope, request.receive, send)
            return
        by_method = (
            {"GET": transfers.download, "POST": transfers.upload}
            if path == "/files"
            else {"POST": _CALLS.get(path)}
        )
        if (serve := by_method.get(request.method)) is None:
            raise SpaceError(Code.INVALID_REQUEST, "envd has no such call here", status=501)
        user = None if aim.by_user_name else basic_user(request)
        user = request.query_params.get("username") or None if path == "/files" else user
        try:
            call = Call(self._control, request, await self._running(await self._admit(request, aim)), user)
            request.scope[rpc.ORGANIZATION] = call.sandbox.org_id
            try:
                await (await serve(call))(request.scope, request.receive, send)
            except SpaceError as error:
                raise rpc.Gone if await call.is_gone() else error from None
        except SpaceError as error:
            if path == "/files" or isinstance(error, rpc.Gone):
                raise
            await rpc.refusal(request, error)(request.scope, request.receive, send)

    async def _port(self, aim: Aim, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        sandbox_id = aim.sandbox_id or self._subject(connection, Purpose.ACCESS)
        if (sandbox := await self._control.sandboxes.find(sandbox_id) if sandbox_id else None) is None:
            raise rpc.Gone
        if aim.by_user_name:
            scope = {**scope, "headers": [pair for pair in scope["headers"] if pair[0] != b"authorization"]}
        entitled = self._holds_a_token(connection, sandbox.id)
        # An app's visitors have the traffic token. The SDKs send no other with their calls on contexts.
        if aim.port == INTERPRETER_PORT and not _WITH_TRAFFIC_TOKEN.fullmatch(scope["raw_path"]):
            entitled = self._subject(connection, Purpose.ACCESS) == sandbox.id
        if entitled and aim.port == INTERPRETER_PORT and scope["path"] == "/execute":
            occasions.by_token_of(sandbox.org_id, sandbox.id)
            occasions.do("runCode")
        admission = Admission(
            entitled, not aim.own_origin, sandbox.spec.ingress.host if sandbox.spec.ingress else None
        )
        try:
            await self._previews.by_host(Place(sandbox.id, aim.port), scope, receive, send, admission)
        except SpaceError as error:
            if error.code is Code.UNAUTHORIZED:
                raise SpaceError(
                    Code.FORBIDDEN, f"this port needs the sandbox's token, in {_TRAFFIC} or {_ACCESS}"
                ) from None
            if error.details.get("reason") == "port_closed":
                raise rpc.Gone("The sandbox is running but port is not open") from None
            await self._running(sandbox.id, wakes=False)
            raise

    async def serve(self, aim: Aim, scope: Scope, receive: Receive, send: Send) -> None:
        """envd and the interpreter go by tokens alone, so any site's page may call them."""
        is_ours, answered = aim.port in (names.ENVD_PORT, INTERPRETER_PORT), False

        async def passing(message: Message) -> None:
            nonlocal answered
            answered = True
            if is_ours and message["type"] == "http.response.start":
                message = {**message, "headers": [*message["headers"], *_FOR_ANY_PAGE]}
            await send(message)

        try:
            if is_ours and scope.get("method") == "OPTIONS":
                await Response(status_code=204, headers=_PREFLIGHT)(scope, receive, passing)
            elif aim.port != names.ENVD_PORT:
                await self._port(aim, scope, receive, passing)
            elif scope["type"] == "http":
                await self._envd(Request(scope, receive), aim, passing)
            else:
                raise invalid("envd takes no WebSocket")
        except SpaceError as error:
            if answered:
                raise
            await refusal(error, aim.sandbox_id)(scope, receive, passing)
