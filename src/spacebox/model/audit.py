"""The record of who did what."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

DETAIL_CHARACTERS = 4096


class ActorKind(StrEnum):
    LOGIN = "login"
    KEY = "key"
    TOKEN = "token"
    """One that is good for a single sandbox, volume or upload."""
    VISITOR = "visitor"
    """Nobody who has shown a credential."""
    SYSTEM = "system"


@dataclass(frozen=True)
class Actor:
    kind: ActorKind
    email: str | None = None
    credential_id: str | None = None
    credential_name: str | None = None


@dataclass(frozen=True)
class Entry:
    id: str
    time: datetime
    org_id: str | None
    actor: Actor
    action: str
    sandbox_id: str | None = None
    details: dict[str, str] = field(default_factory=dict)
    status: int | None = None
    """Of the reply, if that was an error."""
    request_id: str | None = None
    address: str | None = None


@dataclass(frozen=True)
class Filter:
    org_id: str | None = None
    sandbox_id: str | None = None
    action: str | None = None
    since: datetime | None = None
    until: datetime | None = None
