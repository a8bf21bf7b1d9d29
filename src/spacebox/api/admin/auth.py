"""Routes of login sessions."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field
from starlette.responses import JSONResponse, Response

from spacebox.api import cookies
from spacebox.api.admin.shapes import Organization, User, show_organization, show_user
from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Body, Route, errors
from spacebox.control.service import Control
from spacebox.model.errors import Code, SpaceError

_PUBLIC: dict[str, Any] = {"security": []}


class Credentials(Body):
    email: str
    password: str
    cookie: bool = Field(False, description="For a page: a cookie and `csrf_token` take the token's place.")


class Login(BaseModel):
    token: str | None = None
    csrf_token: str | None = Field(default=None, description="Send it as X-Space-CSRF, beside the cookie.")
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
        response_model_exclude_none=True,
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
        login = Login(user=show_user(user), org=show_organization(organization))
        if body.cookie:
            login.csrf_token = cookies.give(request, control.settings.public_url, response, token)
        else:
            login.token = token
        return login

    @routes.get("/me", operation_id="getMe", responses=errors())
    async def get_me(request: Request) -> Me:
        """Who is logged in."""
        user, organization = await control.identity.describe(caller_of(request))
        return Me(user=show_user(user), org=show_organization(organization), substrate="space")

    @routes.delete("/session", operation_id="logOut", status_code=204, responses=errors())
    async def log_out(request: Request, response: Response) -> None:
        """Revoke the calling token."""
        await control.identity.log_out(caller_of(request))
        if cookies.HEADER in request.headers:
            cookies.give(request, control.settings.public_url, response, "")

    @routes.get("/config", operation_id="getSignIn", openapi_extra=_PUBLIC)
    async def get_sign_in() -> SignIn:
        """How users sign in."""
        return SignIn(mode="password", password_login=True)

    return routes
