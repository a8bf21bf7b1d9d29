"""An approval: a flow that the gateway holds until a person has decided."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from spacebox.model import times
from spacebox.model.egress.policy import Subject


class ApprovalState(StrEnum):
    PENDING = "pending"
    ALLOWED = "allowed"
    DENIED = "denied"
    EXPIRED = "expired"
    WITHDRAWN = "withdrawn"
    """Its sandbox has stopped running, or has got a policy that no longer asks."""


LAPSED = (ApprovalState.EXPIRED, ApprovalState.WITHDRAWN)


@dataclass(frozen=True)
class Question:
    id: str
    subject: Subject
    query: str | None
    rule: str
    created_at: datetime
    expires_at: datetime


@dataclass(frozen=True)
class Approval:
    id: str
    org_id: str
    sandbox_id: str
    subject: Subject
    query: str | None
    rule: str
    created_at: datetime
    expires_at: datetime
    state: ApprovalState = ApprovalState.PENDING
    always: bool = False
    decided_by: str | None = None
    ended_at: datetime | None = None

    def shown(self) -> dict[str, object]:
        """In the API and in a webhook's message alike."""
        found = {name: value for name, value in vars(self).items() if name not in ("org_id", "subject")}
        found |= vars(self.subject)
        return {
            name: times.timestamp(each) if isinstance(each, datetime) else each
            for name, each in found.items()
        }
