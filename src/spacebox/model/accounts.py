"""Organizations, users, keys, and who is calling."""

import hashlib
import secrets
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from spacebox.model.errors import forbidden
from spacebox.model.quotas import Quotas

OPERATOR_EMAIL = "root@local"
ATTACHMENT_PREFIX = "dpt_"
SCOPED_PREFIX = "sst_"
E2B_PREFIX = "e2b_"
"""Some of E2B's SDKs insist on it in front of a key."""
LINK_PREFIX = "spl_"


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
    quotas: Quotas = field(default_factory=Quotas)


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
    expires_at: datetime | None = None
    successor_id: str | None = None

    def holds(self, now: datetime) -> bool:
        return not (self.revoked_at or (self.expires_at and self.expires_at <= now))


class Ability(StrEnum):
    COMMANDS = "commands"
    FILES = "files"
    PORTS = "ports"


@dataclass(frozen=True)
class ScopedToken:
    """Good for one sandbox, until it expires or the key or login that made it ends."""

    id: str
    sandbox_id: str
    abilities: tuple[Ability, ...]
    token_hash: str
    issuer_hash: str
    created_at: datetime
    expires_at: datetime


@dataclass(frozen=True)
class Caller:
    org_id: str
    user_id: str
    role: Role
    operator: bool
    """Comes with the credential, not the user: a tenant's key that acts as the operator's user lacks it."""
    token_hash: str
    by_login: bool
    scope: ScopedToken | None = None
    email: str = ""

    def can(self, ability: Ability) -> bool:
        return self.scope is None or ability in self.scope.abilities

    def require(self, ability: Ability) -> None:
        if not self.can(ability):
            raise forbidden(f"this token lacks the ability {ability}")

    def require_operator(self) -> None:
        if not self.operator:
            raise forbidden("only the operator can do that")

    def cap(self, expiry: datetime) -> datetime:
        """Nothing that a scoped token hands out outlasts it."""
        return min(expiry, self.scope.expires_at) if self.scope else expiry


@dataclass(frozen=True)
class FirstCredentials:
    """What the supervisor hands to control at every start, from the owner's files."""

    operator_key_hash: str
    tenant_key_hash: str
    password: str | None
    replaces: bool = True
    """Whether a new key revokes the file's earlier one, which in a fleet may be another replica's."""


def new_token() -> str:
    return secrets.token_hex(32)


def token_hash(token: str) -> str:
    """A token has 256 random bits, so a fast hash with no salt is enough."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
