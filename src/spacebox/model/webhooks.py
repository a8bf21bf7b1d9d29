"""Webhooks, and the messages that they get. The signature is that of the Standard Webhooks specification."""

import base64
import hmac
import os
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum

from spacebox.model import limits
from spacebox.model.egress import addresses
from spacebox.model.egress.policy import host_name
from spacebox.model.errors import invalid

SECRET_PREFIX = "whsec_"
RETRY_DELAYS = tuple(timedelta(seconds=each) for each in (2, 10, 60, 300, 1800, 3600, 3 * 3600, 8 * 3600))

_URL = re.compile(r"(https?)://([^/?#:@]+)(?::([0-9]{1,5}))?([/?][!-\"$-~]*)?", re.IGNORECASE | re.ASCII)


class Topic(StrEnum):
    APPROVAL_REQUESTED = "approval.requested"
    APPROVAL_ENDED = "approval.ended"
    COMMAND_EXITED = "command.exited"
    SANDBOX_CHANGED = "sandbox.changed"
    TEST = "webhook.test"


SUBSCRIBABLE = tuple(each for each in Topic if each is not Topic.TEST)


@dataclass(frozen=True)
class Endpoint:
    tls: bool
    host: str
    port: int
    target: str

    @classmethod
    def of(cls, url: str) -> "Endpoint":
        """The refusal does not quote it, since its path may be a secret."""
        limits.check_text(url, limits.PATH_PREFIX_BYTES, "url")
        if match := _URL.fullmatch(url):
            tls, path = match[1].lower() == "https", match[4] or ""
            host = match[2] if addresses.literal(match[2]) else host_name(match[2])
            if host and 0 < (port := int(match[3] or (443 if tls else 80))) < 65536:
                return cls(tls, host, port, "/" + path.removeprefix("/"))
        raise invalid("url must be http(s)://HOST[:PORT][/PATH] in ASCII, with no login, space or #", "url")


@dataclass(frozen=True)
class Webhook:
    id: str
    org_id: str
    url: str
    topics: tuple[Topic, ...]
    sealed: str
    created_at: datetime


@dataclass(frozen=True)
class Delivery:
    id: str
    webhook_id: str
    topic: Topic
    body: str
    created_at: datetime
    due_at: datetime | None
    """None once it has arrived, or has been given up."""
    attempts: int = 0
    status: int | None = None
    error: str | None = None

    @property
    def arrived(self) -> bool:
        return self.status is not None and 200 <= self.status < 300


def new_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(os.urandom(32)).decode()


def signed_headers(secret: str, delivery: Delivery, now: datetime) -> dict[str, str]:
    key, stamp = base64.b64decode(secret.removeprefix(SECRET_PREFIX)), str(int(now.timestamp()))
    signature = base64.b64encode(
        hmac.digest(key, f"{delivery.id}.{stamp}.{delivery.body}".encode(), "sha256")
    )
    return {
        "webhook-id": delivery.id,
        "webhook-timestamp": stamp,
        "webhook-signature": f"v1,{signature.decode()}",
    }
