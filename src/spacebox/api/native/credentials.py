"""Routes of secrets."""

from datetime import datetime

from fastapi import APIRouter, Request
from pydantic import BaseModel, Field

from spacebox.api.gate import caller_of
from spacebox.api.requests import WITH_BODY, Body, Limit, Paging, Route, errors
from spacebox.control.service import Control
from spacebox.model import ids
from spacebox.model.egress.credentials import Provider, Reference
from spacebox.model.errors import invalid


class CreateCredentialReference(Body):
    request_id: str = Field(description="The idempotency key.")
    provider: str = Field(description="`local`.")
    name: str = ""
    value: str = Field("", repr=False)


class RotateCredentialReference(Body):
    value: str = Field(repr=False)


class CredentialReference(BaseModel):
    credential_reference_id: str
    provider: str
    name: str
    hosts: list[str] | None = Field(description="For a secret that the operator declares: where it may go.")
    created_at: datetime | None
    updated_at: datetime | None


class CredentialReferencePage(BaseModel):
    data: list[CredentialReference]
    next_cursor: str | None


def _show(reference: Reference) -> CredentialReference:
    return CredentialReference(
        credential_reference_id=reference.id,
        provider=reference.provider,
        name=reference.name,
        hosts=list(reference.hosts) or None,
        created_at=reference.created_at,
        updated_at=reference.updated_at,
    )


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1/credential-references", route_class=Route)

    def target(request: Request, reference_id: str) -> tuple[str, str]:
        return caller_of(request).org_id, ids.parse(ids.Prefix.NONE, reference_id)

    @routes.post(
        "",
        operation_id="createCredentialReference",
        status_code=201,
        responses=errors(404, 409, 412, *WITH_BODY),
    )
    async def create_credential_reference(
        request: Request, body: CreateCredentialReference
    ) -> CredentialReference:
        """Store a secret. Its value can never be read back."""
        if body.provider != Provider.LOCAL:
            raise invalid(
                'provider must be "local"; the operator declares any other in config.toml', "provider"
            )
        return _show(
            await control.secrets.create(caller_of(request).org_id, body.request_id, body.name, body.value)
        )

    @routes.get("", operation_id="listCredentialReferences", responses=errors())
    async def list_credential_references(
        request: Request, limit: Limit = 0, cursor: str | None = None
    ) -> CredentialReferencePage:
        """List secrets by name, without their values."""
        paging = Paging(control.cursors, "credential_references", cursor, limit)
        page = await control.secrets.page(
            caller_of(request).org_id, tuple(paging.after.split()), paging.limit
        )
        following = paging.next_cursor(page, lambda last: f"{last.name} {last.id}")
        return CredentialReferencePage(data=list(map(_show, page.items)), next_cursor=following)

    @routes.get("/{reference_id}", operation_id="getCredentialReference", responses=errors(404))
    async def get_credential_reference(request: Request, reference_id: str) -> CredentialReference:
        """Describe a secret."""
        return _show(await control.secrets.get(*target(request, reference_id)))

    @routes.put(
        "/{reference_id}",
        operation_id="rotateCredentialReference",
        responses=errors(404, 412, 503, *WITH_BODY),
    )
    async def rotate_credential_reference(
        request: Request, reference_id: str, body: RotateCredentialReference
    ) -> CredentialReference:
        """Replace a secret's value. The reply comes once live sandboxes have it."""
        return _show(await control.secrets.rotate(*target(request, reference_id), body.value))

    @routes.delete(
        "/{reference_id}",
        operation_id="deleteCredentialReference",
        status_code=204,
        responses=errors(404, 412),
    )
    async def delete_credential_reference(request: Request, reference_id: str) -> None:
        """Delete a secret that no sandbox's policy uses."""
        await control.secrets.delete(*target(request, reference_id))

    return routes
