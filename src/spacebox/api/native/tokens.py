"""Routes of scoped tokens."""

from datetime import datetime
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Body, Items, Route, errors, target
from spacebox.control.service import Control
from spacebox.model import ids, limits
from spacebox.model.accounts import Ability
from spacebox.model.times import whole_seconds


class CreateToken(Body):
    abilities: Items[Literal["commands", "files", "ports"]]
    expires_in: str = "15m"


class ScopedToken(BaseModel):
    id: str
    sandbox_id: str
    abilities: list[str]
    created_at: datetime
    expires_at: datetime


class NewScopedToken(ScopedToken):
    token: str


class ScopedTokens(BaseModel):
    data: list[ScopedToken]


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/sandboxes/{sandbox_id}/tokens", route_class=Route)

    @routes.post(
        "", operation_id="createScopedToken", status_code=201, responses=errors(404, 412, *WITH_BODY)
    )
    async def create_token(
        request: Request, response: Response, sandbox_id: str, body: CreateToken
    ) -> NewScopedToken:
        """Make a short-lived token for this sandbox's commands, files or ports. It is shown once."""
        seconds = whole_seconds(
            body.expires_in, "expires_in", int(limits.SCOPED_TOKEN_LIFETIME.total_seconds())
        )
        abilities, sandbox_id = set(map(Ability, body.abilities)), target(request, sandbox_id)[1]
        made, secret = await control.scoped_tokens.create(caller_of(request), sandbox_id, abilities, seconds)
        response.headers["cache-control"] = "no-store"
        return NewScopedToken(**vars(made), token=secret)

    @routes.get("", operation_id="listScopedTokens", responses=errors(404))
    async def list_tokens(request: Request, sandbox_id: str) -> ScopedTokens:
        """List those that have not expired, newest first."""
        found = await control.scoped_tokens.all(*target(request, sandbox_id))
        return ScopedTokens(data=[ScopedToken(**vars(each)) for each in found])

    @routes.delete("/{token_id}", operation_id="revokeScopedToken", status_code=204, responses=errors(404))
    async def revoke_token(request: Request, sandbox_id: str, token_id: str) -> None:
        """Revoke one."""
        await control.scoped_tokens.revoke(*target(request, sandbox_id), ids.parse(ids.Prefix.NONE, token_id))

    return routes
