"""Every route on one ASGI application."""

from collections.abc import Mapping
from functools import cache

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

import spacebox
from spacebox.api import metrics, openapi
from spacebox.api.admin import auth, organizations, pools, rotations, workers
from spacebox.api.e2b.entry import E2b
from spacebox.api.gate import Gate
from spacebox.api.mcp import Mcp
from spacebox.api.native import (
    approvals,
    audit,
    builds,
    commands,
    credentials,
    egress,
    files,
    interpreter,
    operations,
    overview,
    ports,
    sandboxes,
    sessions,
    snapshots,
    templates,
    tokens,
    transfers,
    usage,
    volumes,
    webhooks,
)
from spacebox.console import serving as console
from spacebox.control.service import Control
from spacebox.dataplane import routes as dataplane
from spacebox.model.errors import Code, SpaceError, not_found


async def _routing_error(_: Request, error: Exception) -> Response:
    """Passes it on to the gate, which has the envelopes."""
    if not isinstance(error, HTTPException) or error.status_code == 404:
        raise not_found("the route")
    raise SpaceError(Code.INVALID_REQUEST, error.detail, status=error.status_code)


def create(
    control: Control, data_plane: tuple[str, int], own_url: str, terminal: Mapping[str, str]
) -> FastAPI:
    """`own_url` is where this process reaches the API without TLS. `terminal` has the files of xterm.js."""
    app = FastAPI(
        title="spacebox",
        version=spacebox.__version__,
        openapi_url=None,
        redirect_slashes=False,
        exception_handlers={HTTPException: _routing_error},
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    app.add_middleware(Gate, control=control, data_plane=data_plane, claim=E2b(control, data_plane).claim)
    for module in (
        commands,
        dataplane,
        operations,
        snapshots,  # before the route of unknown actions
        sandboxes,
        files,
        transfers,
        interpreter,
        sessions,
        ports,
        tokens,
        usage,
        volumes,
        egress,
        credentials,
        templates,
        builds,
        approvals,
        webhooks,
        audit,
        overview,
        auth,
        organizations,
        pools,
        rotations,
        workers,
    ):
        app.router.routes += module.router(control).routes

    @cache
    def documents() -> tuple[openapi.Document, openapi.Document]:
        return openapi.supported(app.openapi()), openapi.whole(app.openapi())

    async def supported(_: Request) -> Response:
        return JSONResponse(documents()[0])

    async def whole(_: Request) -> Response:
        return JSONResponse(documents()[1])

    async def health(_: Request) -> Response:
        return PlainTextResponse("ok")

    async def readiness(_: Request) -> Response:
        return PlainTextResponse("ok") if control.ready else PlainTextResponse("not ready", 503)

    app.add_route("/openapi-m1.json", supported)
    app.add_route("/openapi.json", whole)
    app.add_route("/healthz", health)
    app.add_route("/readyz", readiness)
    app.router.routes += [*metrics.routes(control), Route("/mcp", Mcp(control, own_url), methods=["POST"])]
    app.router.routes += console.routes(terminal)
    return app
