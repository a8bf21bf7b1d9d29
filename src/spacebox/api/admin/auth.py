"""Routes of login sessions."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel
from starlette.responses import JSONResponse, Response

from spacebox.api.admin.shapes import Organization, User, show_organization, show_user
from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Body, Route, errors
from spacebox.control.service import Control
from spacebox.model.errors import Code, SpaceError

_PUBLIC: dict[str, Any] = {"security": []}


class Credentials(Body):
    email: str
    password: str


class Login(BaseModel):
    token: str
    user: User
    org: Organization


class LoginRefused(BaseModel):
    error: str


class Me(BaseModel):
    user: User
    org: Organization
    substrate: str


class SignIn(BaseModel):
    mode: str
    password_login: bool


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/auth/v1", route_class=Route)

    @routes.post(
        "/sessions",
        operation_id="logIn",
        response_model=Login,
        responses=errors(429, *WITH_BODY) | {401: {"model": LoginRefused}},
        openapi_extra=_PUBLIC,
    )
    async def log_in(request: Request, response: Response, body: Credentials) -> Login | Response:
        """Trade an email and a password for a token that lasts 7 days."""
        address = request.client.host if request.client else ""
        try:
            token, user, organization = await control.identity.log_in(body.email, body.password, address)
        except SpaceError as error:
            if error.code is Code.UNAUTHORIZED:
                return JSONResponse({"error": error.message}, 401)
            raise
        response.headers["cache-control"] = "no-store"
        return Login(token=token, user=show_user(user), org=show_organization(organization))

    @routes.get("/me", operation_id="getMe", responses=errors())
    async def get_me(request: Request) -> Me:
        """Who is logged in."""
        user, organization = await control.identity.describe(caller_of(request))
        return Me(user=show_user(user), org=show_organization(organization), substrate="space")

    @routes.delete("/session", operation_id="logOut", status_code=204, responses=errors())
    async def log_out(request: Request) -> None:
        """Revoke the calling token."""
        await control.identity.log_out(caller_of(request))

    @routes.get("/config", operation_id="getSignIn", openapi_extra=_PUBLIC)
    async def get_sign_in() -> SignIn:
        """How users sign in."""
        return SignIn(mode="password", password_login=True)

    return routes
