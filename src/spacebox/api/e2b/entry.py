"""Takes the requests that are E2B's out of all that reach the server."""

import re
from functools import partial

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from spacebox.api.e2b import builds, sandboxes, secrets, snapshots, templates, volumes
from spacebox.api.e2b.traffic import Traffic, refusal
from spacebox.api.gate import CALLER
from spacebox.api.origins import Origins, host_of
from spacebox.control.service import Control
from spacebox.dataplane import tokens
from spacebox.model.accounts import E2B_PREFIX, SCOPED_PREFIX, Surface
from spacebox.model.errors import Code, SpaceError
from spacebox.model.ports import Place

_WITH_KEY = re.compile(r"(/v[23])?/(sandboxes|templates|snapshots|volumes|secrets)(/|$)")
_WITH_OWN_TOKEN = re.compile(r"/(volumecontent|templatefiles)/")


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):  # a 404 would say that there is no such sandbox
        status = 501 if error.status_code == 404 else error.status_code
        return refusal(
            SpaceError(Code.INVALID_REQUEST, "this route of E2B's is not supported", status=status)
        )
    return refusal(
        error if isinstance(error, SpaceError) else SpaceError(Code.INTERNAL, "see the server's log")
    )


class E2b:
    def __init__(self, control: Control, data_plane: tuple[str, int]) -> None:
        self._control = control
        self._origins = Origins(control.settings)
        self._traffic = Traffic(control)
        self.app = FastAPI(
            openapi_url=None,
            redirect_slashes=False,
            exception_handlers=dict.fromkeys((HTTPException, SpaceError, Exception), _refuse),
            telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
        )
        self.app.router.routes += sandboxes.router(control, data_plane).routes
        for module in (snapshots, builds, templates, volumes, secrets):
            self.app.router.routes += module.router(control).routes

    async def _control_plane(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        try:
            self._origins.check(connection)
            if _WITH_KEY.match(scope["path"]):
                key = connection.headers.get("x-api-key") or tokens.bearer(connection) or ""
                if (key := key.removeprefix(E2B_PREFIX)).startswith(SCOPED_PREFIX):
                    raise SpaceError(Code.UNAUTHORIZED, "a scoped token is no API key")
                scope[CALLER] = await self._control.identity.authenticate(key, Surface.ECW)
        except SpaceError as error:
            if error.code is Code.UNAUTHORIZED:
                error = SpaceError(
                    error.code, "the API key is missing, unknown, revoked, or not for E2B's API"
                )
            await refusal(error)(scope, receive, send)
            return
        await self.app(scope, receive, send)

    async def claim(self, connection: HTTPConnection, on_data_plane: bool) -> ASGIApp | None:
        """What is to serve it, if it is E2B's."""
        try:
            if aim := await self._traffic.aim_of(connection):
                return partial(self._traffic.serve, aim)
        except SpaceError as error:
            if "e2b-sandbox-id" not in connection.headers:
                raise
            return refusal(error)
        path, is_preview = (
            connection.scope["path"],
            Place.of(host_of(connection), self._control.settings.preview_domain),
        )
        if on_data_plane or is_preview or connection.scope["type"] != "http":
            return None
        return self._control_plane if _WITH_KEY.match(path) or _WITH_OWN_TOKEN.match(path) else None
