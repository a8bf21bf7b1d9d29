"""Organizations, users, keys, and who is calling."""

import hashlib
import secrets
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

OPERATOR_EMAIL = "root@local"


class Role(StrEnum):
    ADMIN = "organization_admin"
    MEMBER = "member"


class Surface(StrEnum):
    NATIVE = "native"
    ECW = "ecw"


@dataclass(frozen=True)
class Organization:
    id: str
    name: str
    created_at: datetime


@dataclass(frozen=True)
class User:
    id: str
    org_id: str
    email: str
    role: Role
    operator: bool
    password_hash: str | None
    created_at: datetime


@dataclass(frozen=True)
class ApiKey:
    id: str
    org_id: str
    name: str
    user_id: str
    user_email: str
    surfaces: tuple[Surface, ...]
    operator: bool
    token_hash: str
    created_at: datetime
    updated_at: datetime
    last_used_at: datetime | None = None
    revoked_at: datetime | None = None


@dataclass(frozen=True)
class Caller:
    org_id: str
    user_id: str
    role: Role
    operator: bool
    """Comes with the credential, not the user: a tenant's key that acts as the operator's user lacks it."""
    token_hash: str
    by_login: bool


@dataclass(frozen=True)
class FirstCredentials:
    """What the supervisor hands to control at every start, from the owner's files."""

    operator_key_hash: str
    tenant_key_hash: str
    password: str | None


def new_token() -> str:
    return secrets.token_hex(32)


def token_hash(token: str) -> str:
    """A token has 256 random bits, so a fast hash with no salt is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
