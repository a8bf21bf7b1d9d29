"""Organizations, users and keys as JSON, and the base of the requests on them."""

from datetime import datetime
from itertools import islice

from pydantic import BaseModel, ConfigDict, model_validator

from spacebox.api.requests import Body
from spacebox.model import accounts


class Closed(Body):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _enough_to_refuse(cls, body: object) -> object:
        """Keeps one unknown field at most: describing a body full of them would take long."""
        if not isinstance(body, dict):
            return body
        unknown = islice((name for name in body if name not in cls.__pydantic_fields__), 1)
        return {name: body[name] for name in (*cls.__pydantic_fields__, *unknown) if name in body}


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
