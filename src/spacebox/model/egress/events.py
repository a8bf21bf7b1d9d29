"""The record of what a sandbox tried to reach, and the reasons in it."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class Reason(StrEnum):
    ALLOWED_ADDRESS = "allowed_address"
    ALLOWED_NAME = "allowed_name"
    ALLOWED_ANSWER = "allowed_answer"
    PACKAGE_INDEX = "package_index"
    DEFAULT_ALLOW = "default_allow"
    ASKED_NAME = "asked_name"
    ASKED_PER_REQUEST = "asked_per_request"
    APPROVED = "approved"

    NEEDS_APPROVAL = "needs_approval"
    APPROVAL_DENIED = "approval_denied"
    APPROVAL_EXPIRED = "approval_expired"
    TOO_MANY_APPROVALS = "too_many_approvals"
    PLATFORM_GUARDRAIL = "platform_guardrail"
    EXPLICIT_DENY = "explicit_deny"
    PRIVATE_ADDRESS = "private_address"
    NAME_NOT_PROVED = "name_not_proved"
    DEFAULT_DENY = "default_deny"
    POLICY_CHANGED = "policy_changed"
    TOO_MANY_CONNECTIONS = "too_many_connections"
    TOO_MANY_LOOKUPS = "too_many_lookups"
    UNSUPPORTED_QUERY = "unsupported_query"
    INVALID_REQUEST = "invalid_request"
    INVALID_AUTHORITY = "invalid_authority"
    AUTHORITY_MISMATCH = "authority_mismatch"
    CREDENTIAL_MISSING = "credential_material_missing"
    CREDENTIAL_UNRESOLVED = "credential_host_not_resolved"
    CREDENTIAL_UPGRADE = "credential_upgrade_unsupported"
    UNMASKABLE_REPLY = "unmaskable_reply"

    @property
    def allows(self) -> bool:
        return self in _ALLOWING

    @property
    def meaning(self) -> str:
        return _ALLOWING.get(self) or _DENYING[self]


_ALLOWING = {
    Reason.ALLOWED_ADDRESS: "the policy allows this address",
    Reason.ALLOWED_NAME: "the policy allows this name",
    Reason.ALLOWED_ANSWER: "the policy allows any TCP to a name that has this address",
    Reason.PACKAGE_INDEX: "this is one of the host's package indexes",
    Reason.DEFAULT_ALLOW: "the policy allows whatever it does not deny",
    Reason.ASKED_NAME: "the name may be looked up, since the policy asks before it is reached",
    Reason.ASKED_PER_REQUEST: "the policy asks about some requests to this host, and allows no other",
    Reason.APPROVED: "a person has allowed this",
}
_DENYING = {
    Reason.NEEDS_APPROVAL: "the policy asks a person first",
    Reason.APPROVAL_DENIED: "a person has denied this",
    Reason.APPROVAL_EXPIRED: "the policy asks a person first, and nobody answered in time",
    Reason.TOO_MANY_APPROVALS: "the sandbox is waiting for as many approvals as it may",
    Reason.PLATFORM_GUARDRAIL: "loopback, link-local, metadata and host addresses are closed to all",
    Reason.EXPLICIT_DENY: "the policy denies this",
    Reason.PRIVATE_ADDRESS: "the address is private, and only the operator can open it",
    Reason.NAME_NOT_PROVED: 'the connection named no host by SNI or Host; its entry needs "protocol": "tcp"',
    Reason.DEFAULT_DENY: "no entry of the policy allows this",
    Reason.POLICY_CHANGED: "a new policy does not let this connection go on as it was",
    Reason.TOO_MANY_CONNECTIONS: "the sandbox has as many open connections as it may",
    Reason.TOO_MANY_LOOKUPS: "the sandbox has as many look-ups under way as it may",
    Reason.UNSUPPORTED_QUERY: "only addresses can be looked up",
    Reason.INVALID_REQUEST: "this is not an HTTP/1.1 request that the gateway passes on",
    Reason.INVALID_AUTHORITY: "the request has no valid Host",
    Reason.AUTHORITY_MISMATCH: "the request names another host or port than its connection",
    Reason.CREDENTIAL_MISSING: "the secret that a rule names cannot be had",
    Reason.CREDENTIAL_UNRESOLVED: "a secret goes only where its host's name leads; allow that name",
    Reason.CREDENTIAL_UPGRADE: "an upgraded connection cannot be masked, so it gets no secret",
    Reason.UNMASKABLE_REPLY: "the reply to a request with a secret was encoded or partial",
}


class EventKind(StrEnum):
    LOOKUP = "lookup"
    CONNECTION = "connection"
    CONNECTION_END = "connection_end"
    """Of one that was still open at its first event. It has the bytes since then."""
    REQUEST = "request"


@dataclass(frozen=True)
class Event:
    time: datetime
    kind: EventKind
    reason: Reason
    rule: str | None = None
    host: str | None = None
    address: str | None = None
    port: int | None = None
    bytes_sent: int = 0
    bytes_received: int = 0
    error: str | None = None
    """Why something that was allowed did not work."""
    method: str | None = None
    path: str | None = None
    status: int | None = None
    credential_rules: tuple[str, ...] = ()


@dataclass(frozen=True)
class Recorded:
    sequence: int
    event: Event
