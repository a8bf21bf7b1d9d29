"""The calls that a worker makes to the gateway: one connection each, and all idempotent."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from spacebox.model.egress.events import Event
from spacebox.model.egress.verdict import Rules

TCP_PORT = 15001
DNS_PORT = 15053
MESSAGE_BYTES = 64 * 1024 * 1024


@dataclass(frozen=True)
class Charter:
    """All that the gateway knows of a sandbox."""

    sandbox_id: str
    rules: Rules
    secrets: dict[str, str] = field(repr=False)
    """By reference. One that cannot be had is left out."""
    authority: str | None = field(repr=False)
    """The key and certificate to intercept with, in PEM."""


@dataclass(frozen=True)
class Admit:
    """Replaces the instance's charter. The first comes with its TCP and DNS listeners."""

    instance: str
    charter: Charter
    call: Literal["admit"] = "admit"


@dataclass(frozen=True)
class Release:
    instance: str
    call: Literal["release"] = "release"


@dataclass(frozen=True)
class Retain:
    """Releases every other instance. After the answer, the connection lasts as long as the gateway."""

    instances: tuple[str, ...]
    call: Literal["retain"] = "retain"


@dataclass(frozen=True)
class Report:
    """Answered with a Batch, which is given again until a later call acknowledges it."""

    acknowledged: str | None
    call: Literal["report"] = "report"


@dataclass(frozen=True)
class Await:
    """Answered once there is something to report."""

    acknowledged: str | None
    call: Literal["await"] = "await"


@dataclass(frozen=True)
class Count:
    """Answered with the sandbox's Counts."""

    sandbox_id: str
    call: Literal["count"] = "count"


Question = Report | Await | Count
Call = Admit | Release | Retain | Question


@dataclass(frozen=True)
class Request:
    call: Annotated[Call, Field(discriminator="call")]


@dataclass(frozen=True)
class Counts:
    """Since the instance or the gateway started. The bytes of an open connection are added at its end."""

    served: bool = False
    open: int = 0
    connections: int = 0
    denied: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Entries:
    events: tuple[Event, ...]
    dropped: int


@dataclass(frozen=True)
class Batch:
    id: str
    sandboxes: dict[str, Entries]
    more: bool
