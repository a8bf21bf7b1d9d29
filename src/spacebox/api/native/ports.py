"""Routes that open and close ports, and make preview links."""

from datetime import datetime
from typing import Any, Literal
from urllib.parse import urlsplit

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Body, IdempotencyKey, Route, errors, open_to, target
from spacebox.control.service import Control
from spacebox.host.settings import Settings
from spacebox.model import limits, ports
from spacebox.model.accounts import Ability
from spacebox.model.errors import unmet
from spacebox.model.ports import LINK_PARAMETER, Place
from spacebox.model.times import whole_seconds


class ClosePort(Body):
    protocol: Literal["tcp"] = "tcp"


class OpenPort(ClosePort):
    visibility: Literal["private", "public"] = "private"


class CreateLink(Body):
    expires_in: str = "1h"


class Exposure(BaseModel):
    port: int
    protocol: str = "tcp"
    visibility: str
    desired_state: str
    apply_state: str = "applied"
    url: str | None
    created_at: datetime
    updated_at: datetime
    last_error: str | None = None
    last_bridge_status: str | None = None
    last_applied_bridge_generation: int | None = None
    last_observed_at: datetime | None = None


class OneExposure(BaseModel):
    exposure: Exposure


class Exposures(BaseModel):
    exposures: list[Exposure]


class Link(BaseModel):
    url: str
    token: str
    expires_at: datetime


def _origin(request: Request, settings: Settings, place: Place) -> str | None:
    """None where a name under `localhost` would lead a client to its own machine, and we are elsewhere."""
    own = urlsplit(str(request.base_url))
    if settings.preview_domain != "localhost":
        own = urlsplit(settings.public_url) if settings.public_url else own
    elif own.hostname not in ("localhost", "127.0.0.1", "::1"):
        return None
    return f"{own.scheme}://{place.host(settings.preview_domain)}{f':{own.port}' if own.port else ''}"


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/sandboxes/{sandbox_id}/ports", route_class=Route)
    changing: dict[str, Any] = {"responses": errors(403, 404, 409, 412, *WITH_BODY)}

    def show(request: Request, exposure: ports.Exposure) -> Exposure:
        origin = _origin(request, control.settings, Place(exposure.sandbox_id, exposure.port))
        return Exposure(
            port=exposure.port,
            visibility="public" if exposure.public else "private",
            desired_state="open" if exposure.open else "closed",
            url=origin and f"{origin}/",
            created_at=exposure.created_at,
            updated_at=exposure.updated_at,
        )

    async def expose(
        request: Request, key: str, sandbox_id: str, port: int, opened: bool, public: bool
    ) -> OneExposure:
        org_id, sandbox_id = target(request, sandbox_id)
        exposure = await control.ports.expose(
            org_id, key, Place(sandbox_id, port), opened=opened, public=public
        )
        return OneExposure(exposure=show(request, exposure))

    @routes.get(
        "", operation_id="listPorts", responses=errors(403, 404), openapi_extra=open_to(Ability.PORTS)
    )
    async def list_ports(request: Request, sandbox_id: str) -> Exposures:
        """List the ports that have been opened or closed. Every other is private."""
        found = await control.ports.exposures(*target(request, sandbox_id))
        return Exposures(exposures=[show(request, each) for each in found])

    @routes.post("/{port}/open", operation_id="openPort", **changing)
    async def open_port(
        request: Request, sandbox_id: str, port: int, key: IdempotencyKey, body: OpenPort | None = None
    ) -> OneExposure:
        """Open a port: to holders of a token or a link, or to everyone."""
        return await expose(
            request, key, sandbox_id, port, True, body is not None and body.visibility == "public"
        )

    @routes.post("/{port}/close", operation_id="closePort", **changing)
    async def close_port(
        request: Request, sandbox_id: str, port: int, key: IdempotencyKey, body: ClosePort | None = None
    ) -> OneExposure:
        """Close a port to everyone, cut its connections, and end its links for good."""
        return await expose(request, key, sandbox_id, port, False, False)

    @routes.post(
        "/{port}/links",
        operation_id="createPreviewLink",
        status_code=201,
        openapi_extra=open_to(Ability.PORTS),
        **changing,
    )
    async def create_link(
        request: Request, response: Response, sandbox_id: str, port: int, body: CreateLink | None = None
    ) -> Link:
        """Make a signed link that opens the port in a browser."""
        most = int(limits.PREVIEW_LINK_LIFETIME.total_seconds())
        seconds = whole_seconds((body or CreateLink()).expires_in, "expires_in", most)
        limits.check_range(port, 1, 65535, "port")
        place = Place(target(request, sandbox_id)[1], port)
        if (origin := _origin(request, control.settings, place)) is None:
            raise unmet(
                "links to a remote server need SPACE_PREVIEW_DOMAIN; `spacebox forward` works without"
            )
        token, expiry = await control.ports.link(caller_of(request), place, seconds)
        response.headers["cache-control"] = "no-store"
        return Link(url=f"{origin}/?{LINK_PARAMETER}={token}", token=token, expires_at=expiry)

    return routes
