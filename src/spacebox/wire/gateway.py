"""The calls that a worker makes to the gateway: one connection each, and all idempotent."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import Field

from spacebox.model import approvals
from spacebox.model.egress.events import Event
from spacebox.model.egress.verdict import Rules
from spacebox.model.webhooks import Endpoint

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


@dataclass(frozen=True)
class Decide:
    """Lets go of what is held for an approval, if anything still is."""

    approval_id: str
    allows: bool
    call: Literal["decide"] = "decide"


@dataclass(frozen=True)
class Post:
    """Delivers a webhook's message. Answered with Posted."""

    endpoint: Endpoint = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    body: str = field(repr=False)
    call: Literal["post"] = "post"


@dataclass(frozen=True)
class Scrape:
    """Answered with its metrics, as Prometheus reads them."""

    call: Literal["scrape"] = "scrape"


Question = Report | Await | Count | Decide | Post | Scrape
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
    questions: tuple[approvals.Question, ...] = ()
    lapsed: dict[str, approvals.ApprovalState] = field(default_factory=dict)
    """Those that have ended with no decision."""


@dataclass(frozen=True)
class Posted:
    status: Annotated[int, Field(ge=100, le=999)] | None = None
    error: Annotated[str, Field(max_length=1000, pattern=r"^[ -~]*$")] | None = None


@dataclass(frozen=True)
class Batch:
    id: str
    sandboxes: dict[str, Entries]
    more: bool
