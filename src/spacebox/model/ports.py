"""Who may reach a guest's ports, and by which host names."""

import re
import uuid
from dataclasses import dataclass
from datetime import datetime

from spacebox.model import ids

LINK_PARAMETER = "spacebox_link"

_LABEL = re.compile(r"([1-9][0-9]{0,4})-([0-9a-f]{32})")


@dataclass(frozen=True)
class Exposure:
    """A port without one is private."""

    sandbox_id: str
    port: int
    public: bool
    open: bool
    created_at: datetime
    updated_at: datetime
    closings: int = 0
    """Part of each link's signature, so that a close ends the links for good."""


@dataclass(frozen=True)
class Place:
    sandbox_id: str
    port: int

    def host(self, domain: str) -> str:
        return f"{self.port}-{self.sandbox_id.removeprefix(ids.Prefix.SANDBOX).replace('-', '')}.{domain}"

    @classmethod
    def of(cls, host: str, domain: str) -> "Place | None":
        label, _, rest = host.partition(".")
        match = _LABEL.fullmatch(label) if rest == domain else None
        if not match or int(match[1]) > 65535:
            return None
        return cls(f"{ids.Prefix.SANDBOX}{uuid.UUID(match[2])}", int(match[1]))
