"""Organizations, users and keys as JSON."""

from datetime import datetime

from pydantic import BaseModel

from spacebox.model import accounts


class Organization(BaseModel):
    id: str
    name: str
    created_at: datetime


class User(BaseModel):
    id: str
    org_id: str
    email: str
    role: str
    operator: bool
    created_at: datetime


class ApiKey(BaseModel):
    id: str
    org_id: str
    name: str
    created_by: str
    created_by_email: str
    allowed_surfaces: list[str]
    last_used_at: datetime | None
    revoked_at: datetime | None
    expires_at: datetime | None
    successor_id: str | None
    created_at: datetime
    updated_at: datetime


def show_organization(organization: accounts.Organization) -> Organization:
    return Organization(**vars(organization))


def show_user(user: accounts.User) -> User:
    return User(**{name: getattr(user, name) for name in User.model_fields})


def show_key(key: accounts.ApiKey) -> ApiKey:
    same = {name: getattr(key, name) for name in ApiKey.model_fields if hasattr(key, name)}
    return ApiKey(
        **same, created_by=key.user_id, created_by_email=key.user_email, allowed_surfaces=list(key.surfaces)
    )
