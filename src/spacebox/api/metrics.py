"""The routes that Prometheus scrapes. They take the operator's key, or SPACE_METRICS_TOKEN."""

import hmac

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from spacebox.control.identity import unauthorized
from spacebox.control.service import Control
from spacebox.dataplane import tokens
from spacebox.model.accounts import Surface, token_hash
from spacebox.model.errors import forbidden
from spacebox.model.fleet import LOCAL
from spacebox.wire.metrics import CONTENT_TYPE

_ROLES = ("worker", "gateway")


def routes(control: Control) -> list[Route]:
    async def admit(request: Request) -> None:
        token, own = tokens.bearer(request), control.settings.metrics_token
        if token is None:
            raise unauthorized()
        if own and hmac.compare_digest(token_hash(token), token_hash(own)):
            return
        if not (await control.identity.authenticate(token, Surface.NATIVE)).operator:
            raise forbidden("the metrics take the operator's key, or SPACE_METRICS_TOKEN")

    async def scrape(request: Request) -> Response:
        await admit(request)
        cases, name = control.scrapes, request.query_params.get("worker", LOCAL)
        fetch = {"worker": cases.worker, "gateway": cases.gateway}.get(request.url.path.rpartition("/")[2])
        return Response(await (fetch(name) if fetch else cases.control()), media_type=CONTENT_TYPE)

    async def targets(request: Request) -> Response:
        await admit(request)
        labels = (
            {"__metrics_path__": f"/metrics/{role}", "__param_worker": name, "instance": name, "role": role}
            for name in control.scrapes.workers
            for role in _ROLES
        )
        return JSONResponse(
            [{"targets": [request.headers.get("host", "")], "labels": each} for each in labels]
        )

    return [
        *(Route(path, scrape) for path in ("/metrics", *(f"/metrics/{role}" for role in _ROLES))),
        Route("/metrics/targets", targets),
    ]
