"""What happens to every request before routing: its id, its host, its token, and the shape of its errors."""

import logging
import re
from collections.abc import Awaitable, Callable
from contextlib import nullcontext

from pydantic import BaseModel
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from spacebox.api import cookies
from spacebox.api.origins import Origins, host_of
from spacebox.control import meters, tracing
from spacebox.control.identity import unauthorized
from spacebox.control.service import Control
from spacebox.dataplane import routes as dataplane
from spacebox.dataplane import sse, tokens
from spacebox.dataplane.frames import pairs
from spacebox.dataplane.previews import SESSION_PATH, Previews
from spacebox.model import ids, limits, occasions
from spacebox.model.accounts import Caller, Surface
from spacebox.model.errors import Code, SpaceError, forbidden, invalid, not_found
from spacebox.model.ports import Place
from spacebox.wire import joining

log = logging.getLogger(__name__)

PROBES = ("/healthz", "/readyz")

CALLER, _PREVIEW = "spacebox.caller", "spacebox.preview"
_REQUEST_ID = re.compile(r"[A-Za-z0-9._:-]{1,128}")
_UNTRACED = (*PROBES, "/metrics", "/console")
_METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_GUARDED = re.compile(r"/(v1|auth/v1|admin/api/v1)(/|$)")
_OPEN = {("POST", "/auth/v1/sessions"), ("GET", "/auth/v1/config"), ("POST", joining.PATH)}

Claim = Callable[[HTTPConnection, bool], Awaitable[ASGIApp | None]]
"""What serves a request that belongs to another API. It is told whether that came to the data plane."""


class Error(BaseModel):
    code: str
    message: str
    request_id: str
    retryable: bool
    details: list[dataplane.Detail]


def caller_of(connection: HTTPConnection) -> Caller:
    caller: Caller = connection.scope[CALLER]
    return caller


def _allowed_methods(scope: Scope) -> str:
    """The router itself knows only those of the first route with this path."""
    methods = {
        method
        for route in scope["app"].routes
        if isinstance(route, Route) and route.path_regex.match(scope["path"])
        for method in route.methods or ()
    }
    return ", ".join(sorted(methods | ({"HEAD"} if "GET" in methods else set())))


def _error_response(error: SpaceError, scope: Scope, request_id: str) -> Response:
    response: Response
    if _PREVIEW in scope:  # for a person in a browser
        response = PlainTextResponse(f"spacebox: {error.message}\n", error.status)
    elif scope["path"].startswith(dataplane.PREFIX):
        response = dataplane.error_response(error)
    else:
        content = {"code": error.code, "message": error.message, "request_id": request_id}
        response = JSONResponse(
            content | {"retryable": error.retryable, "details": pairs(error)}, error.status
        )
    if error.retryable and error.retry_after:
        response.headers["retry-after"] = str(error.retry_after)
    if error.code is Code.UNAUTHORIZED:
        response.headers["www-authenticate"] = "Bearer"
    if error.status == 405:
        response.headers["allow"] = _allowed_methods(scope)
    return response


class Gate:
    def __init__(self, app: ASGIApp, control: Control, data_plane: tuple[str, int], claim: Claim) -> None:
        self._app = app
        self._control = control
        self._data_plane = data_plane
        self._claim = claim
        self._origins = Origins(control.settings)
        self._previews = Previews(control)

    def _is_data_plane(self, scope: Scope) -> bool:
        host, port = scope["server"]
        return bool(port == self._data_plane[1] and self._data_plane[0] in (host, "0.0.0.0", "::"))

    async def _admit(self, scope: Scope, connection: HTTPConnection) -> None:
        path = scope["path"]
        if path.startswith(dataplane.PREFIX) or path in PROBES:
            return
        # An operator may expose the data plane's port and keep the API's private.
        if self._is_data_plane(scope) or scope["type"] != "http":
            raise not_found("the route")
        if _GUARDED.match(path) and (scope["method"], path) not in _OPEN:
            token = tokens.bearer(connection) or cookies.token_of(
                connection, self._control.settings.public_url
            )
            if token is None:
                raise unauthorized()
            scope[CALLER] = caller = await self._control.identity.authenticate(token, Surface.NATIVE)
            if caller.scope and not f"{path.lower()}/".startswith(
                f"/v1/sandboxes/{caller.scope.sandbox_id}/"
            ):
                occasions.do("useTokenElsewhere", method=scope["method"], path=path[: limits.NAME_BYTES])
                occasions.current().sandbox_id = caller.scope.sandbox_id
                raise forbidden("this token is for the commands, files or ports of one sandbox")
            if path.startswith("/auth/") and not caller.by_login:
                raise SpaceError(Code.UNAUTHORIZED, "this route takes a login token, not a service key")
        if path.endswith("\n"):  # the router's patterns end in `$`, which would overlook it
            raise invalid("the path ends in a line break")

    async def _dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        if other := await self._claim(connection, self._is_data_plane(scope)):
            await other(scope, receive, send)
            return
        if place := Place.of(host_of(connection), self._control.settings.preview_domain):
            scope[_PREVIEW] = place
            await self._previews.by_host(place, scope, receive, send)
            return
        if scope["path"] not in PROBES:
            self._origins.check(connection)
        if match := SESSION_PATH.match(scope["raw_path"]):
            await self._previews.by_session(match, scope, receive, send)
            return
        await self._admit(scope, connection)
        await self._app(scope, receive, send)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope = dict(scope)
        if f"{scope['path']}/".startswith("/api/v1/"):
            scope["path"] = scope["path"].removeprefix("/api")
        if scope.get("method") == "HEAD":  # the server drops the body
            scope |= {"method": "GET", sse.HEAD_REQUEST: True}
        connection = HTTPConnection(scope)
        offered = (connection.headers.get(name, "") for name in ("x-request-id", "x-correlation-id"))
        request_id = next(filter(_REQUEST_ID.fullmatch, offered), None) or ids.mint(ids.Prefix.REQUEST)
        occasion = occasions.Occasion(request_id, address=connection.client and connection.client.host)
        parent, method = connection.headers.get("traceparent"), scope.get("method", "GET")
        method = method if method in _METHODS else "_OTHER"
        quiet = scope["path"].startswith(_UNTRACED)
        with (
            occasions.during(occasion),
            nullcontext() if quiet else tracing.leading(method, "SERVER", parent) as span,
        ):
            status = await self._answer(scope, receive, send, request_id)
            if span:
                span.rename(occasion.route or method)
                span.set({"http.request.method": method, "http.response.status_code": status})
                if status >= 500:
                    span.fail(str(status))
            log.debug("%s %s: %s", method, occasion.route or "elsewhere", status)

    async def _answer(self, scope: Scope, receive: Receive, send: Send, request_id: str) -> int:
        """Returns the reply's status, or 0 if the client went before it."""
        occasion, status = occasions.current(), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if not status:
                status = message.get("status", 101)
                meters.requests.labels(occasion.route or "other", f"{status // 100}xx").inc()
                await self._control.audit.settle(status)
            if message["type"] == "http.response.start":
                own = [(b"x-request-id", request_id.encode())]
                own += (
                    [(b"traceparent", occasion.trace.encode())] if occasion.trace and occasion.route else []
                )
                message["headers"] = [*message["headers"], *own]
            await send(message)

        try:
            await self._dispatch(scope, receive, send_with_id)
        except ClientDisconnect:
            pass
        except Exception as error:
            if status or not isinstance(error, SpaceError):
                log.exception("request %s failed", request_id)
            if not status:
                known = (
                    error
                    if isinstance(error, SpaceError)
                    else SpaceError(Code.INTERNAL, "see the server's log")
                )
                await _error_response(known, scope, request_id)(scope, receive, send_with_id)
        return status
