"""Routes that manage organizations, their users and keys, and the host."""

from datetime import datetime, timedelta
from typing import Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from spacebox.api.admin.rotations import Overlap
from spacebox.api.admin.shapes import (
    ApiKey,
    Organization,
    User,
    show_key,
    show_organization,
    show_user,
)
from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Closed, Items, Route, errors
from spacebox.control.service import Control
from spacebox.model import ids, times
from spacebox.model.accounts import Caller, Role, Surface
from spacebox.model.operations import OperationState
from spacebox.model.quotas import Quotas, Usage

RoleName = Literal["organization_admin", "member"]

_READ = errors(403, 404)
_WRITE = errors(403, 404, 409, *WITH_BODY)


class CreateOrganization(Closed):
    name: str


class CreateUser(Closed):
    email: str
    role: RoleName = "member"
    password: str | None = None


class ChangeUser(Closed):
    role: RoleName | None = None
    password: str | None = None


class CreateApiKey(Closed):
    name: str
    allowed_surfaces: Items[Literal["native", "ecw"]]
    user_id: str | None = None
    expires_in: str | None = None


class SetQuotas(Closed):
    """Null, or absent, is no limit."""

    sandboxes: int | None = None
    memory_mib: int | None = None
    snapshot_mib: int | None = None
    template_mib: int | None = None
    volume_mib: int | None = None


class OrganizationQuotas(BaseModel):
    quotas: Quotas
    usage: Usage


class NewApiKey(BaseModel):
    api_key: ApiKey
    secret: str


class SuspendOutcome(BaseModel):
    sandbox_id: str
    error: str | None


class Successor(NewApiKey):
    predecessor_expires_at: datetime


def _uuid(text: str) -> str:
    return ids.parse(ids.Prefix.NONE, text)


def _target(request: Request, org_id: str) -> tuple[Caller, str]:
    return caller_of(request), _uuid(org_id)


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/admin/api/v1", route_class=Route)
    admin = control.administration

    @routes.get("/orgs", operation_id="listOrganizations", responses=_READ)
    async def list_organizations(request: Request) -> list[Organization]:
        """The caller's own organization first; for the operator, all the others too."""
        return [show_organization(each) for each in await admin.organizations(caller_of(request))]

    @routes.post("/orgs", operation_id="createOrganization", status_code=201, responses=_WRITE)
    async def create_organization(request: Request, body: CreateOrganization) -> Organization:
        """Create an organization. For the operator."""
        return show_organization(await admin.add_organization(caller_of(request), body.name))

    @routes.get("/orgs/{org_id}", operation_id="getOrganization", responses=_READ)
    async def get_organization(request: Request, org_id: str) -> Organization:
        """Read an organization."""
        return show_organization(await admin.organization(*_target(request, org_id)))

    @routes.delete(
        "/orgs/{org_id}", operation_id="deleteOrganization", status_code=204, responses=errors(403, 404, 412)
    )
    async def delete_organization(request: Request, org_id: str) -> None:
        """Delete an organization that has no sandbox, with its users and keys. For the operator."""
        await admin.remove_organization(*_target(request, org_id))

    @routes.get("/orgs/{org_id}/quotas", operation_id="getOrganizationQuotas", responses=_READ)
    async def get_quotas(request: Request, org_id: str) -> OrganizationQuotas:
        """Read an organization's quotas, and what counts against them."""
        limit, used = await admin.quotas(*_target(request, org_id))
        return OrganizationQuotas(quotas=limit, usage=used)

    @routes.put("/orgs/{org_id}/quotas", operation_id="setOrganizationQuotas", responses=_WRITE)
    async def set_quotas(request: Request, org_id: str, body: SetQuotas) -> OrganizationQuotas:
        """Replace them. For the operator."""
        await admin.set_quotas(*_target(request, org_id), Quotas(**vars(body)))
        return await get_quotas(request, org_id)

    @routes.get("/orgs/{org_id}/users", operation_id="listUsers", responses=_READ)
    async def list_users(request: Request, org_id: str) -> list[User]:
        """List an organization's users."""
        return [show_user(user) for user in await admin.users(*_target(request, org_id))]

    @routes.post("/orgs/{org_id}/users", operation_id="createUser", status_code=201, responses=_WRITE)
    async def create_user(request: Request, org_id: str, body: CreateUser) -> User:
        """Create a user. One without a password cannot log in, and only has keys."""
        return show_user(
            await admin.add_user(*_target(request, org_id), body.email, Role(body.role), body.password)
        )

    @routes.patch("/orgs/{org_id}/users/{user_id}", operation_id="changeUser", responses=_WRITE)
    async def change_user(request: Request, org_id: str, user_id: str, body: ChangeUser) -> User:
        """Change a user's role or password. A new password ends the user's logins."""
        role = Role(body.role) if body.role else None
        return show_user(
            await admin.change_user(*_target(request, org_id), _uuid(user_id), role, body.password)
        )

    @routes.delete(
        "/orgs/{org_id}/users/{user_id}", operation_id="deleteUser", status_code=204, responses=_READ
    )
    async def delete_user(request: Request, org_id: str, user_id: str) -> None:
        """Delete a user, with their logins and keys."""
        await admin.remove_user(*_target(request, org_id), _uuid(user_id))

    @routes.get("/orgs/{org_id}/api-keys", operation_id="listApiKeys", responses=_READ)
    async def list_api_keys(request: Request, org_id: str, include_revoked: bool = False) -> list[ApiKey]:
        """List an organization's service keys, newest first."""
        return [show_key(key) for key in await admin.keys(*_target(request, org_id), include_revoked)]

    @routes.post("/orgs/{org_id}/api-keys", operation_id="createApiKey", status_code=201, responses=_WRITE)
    async def create_api_key(
        request: Request, response: Response, org_id: str, body: CreateApiKey
    ) -> NewApiKey:
        """Create a service key. Its secret is shown this once."""
        surfaces = [Surface(name) for name in body.allowed_surfaces]
        user_id = None if body.user_id is None else _uuid(body.user_id)
        lifetime = (
            None
            if body.expires_in is None
            else timedelta(seconds=times.whole_seconds(body.expires_in, "expires_in"))
        )
        key, secret = await admin.add_key(*_target(request, org_id), body.name, surfaces, user_id, lifetime)
        response.headers["cache-control"] = "no-store"
        return NewApiKey(api_key=show_key(key), secret=secret)

    @routes.post(
        "/orgs/{org_id}/api-keys/{api_key_id}:rotate",
        operation_id="rotateApiKey",
        status_code=201,
        responses=errors(403, 404, 409, 412, *WITH_BODY),
    )
    async def rotate_api_key(
        request: Request, response: Response, org_id: str, api_key_id: str, body: Overlap
    ) -> Successor:
        """Create a key's successor, and let the key expire after the overlap."""
        key, secret, end = await admin.rotate_key(*_target(request, org_id), _uuid(api_key_id), body.length())
        response.headers["cache-control"] = "no-store"
        return Successor(api_key=show_key(key), secret=secret, predecessor_expires_at=end)

    @routes.get("/api-key", operation_id="getOwnApiKey", responses=_READ)
    async def get_own_api_key(request: Request) -> ApiKey:
        """Read the service key that makes this request."""
        return show_key(await admin.own_key(caller_of(request)))

    @routes.delete(
        "/orgs/{org_id}/api-keys/{api_key_id}", operation_id="revokeApiKey", status_code=204, responses=_READ
    )
    async def revoke_api_key(request: Request, org_id: str, api_key_id: str) -> None:
        """Revoke a service key, at once."""
        await admin.revoke_key(*_target(request, org_id), _uuid(api_key_id))

    @routes.post("/sandboxes:suspend", operation_id="suspendAllSandboxes", responses=errors(403, 503))
    async def suspend_all_sandboxes(request: Request) -> list[SuspendOutcome]:
        """Suspend every organization's sandboxes, and answer when that is done. For the operator."""
        return [
            SuspendOutcome(
                sandbox_id=operation.sandbox_id,
                error=None if operation.state is OperationState.SUCCEEDED else operation.progress,
            )
            for operation in await control.suspend_all(caller_of(request))
        ]

    return routes
