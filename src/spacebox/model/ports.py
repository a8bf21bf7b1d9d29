"""Who may reach a guest's ports, and by which host names."""

import re
import uuid
from dataclasses import dataclass
from datetime import datetime

from spacebox.model import ids
from spacebox.model.accounts import Ability
from spacebox.model.errors import excerpt, invalid

LINK_PARAMETER = "spacebox_link"

LOCAL_DOMAIN = "sbx.localhost"
"""In place of `localhost` where TLS is needed: no client takes a certificate for `*.localhost`."""
INTERPRETER_PORT = 49999
"""It runs code, so it is never public by default, and a scoped token needs the ability `commands` for it."""

_LABEL = re.compile(r"([1-9][0-9]{0,4})-([0-9a-f]{32})")


def ability_for(port: int) -> Ability:
    return Ability.COMMANDS if port == INTERPRETER_PORT else Ability.PORTS


@dataclass(frozen=True)
class Exposure:
    """A port without one is private, unless its sandbox's ingress says otherwise."""

    sandbox_id: str
    port: int
    public: bool
    open: bool
    created_at: datetime
    updated_at: datetime
    closings: int = 0
    """Part of each link's signature, so that a close ends the links for good."""


@dataclass(frozen=True)
class Ingress:
    """What holds for those of a sandbox's ports that have no exposure."""

    public: bool
    host: str | None = None
    """The Host header that its services get. `${PORT}` in it stands for the port."""

    def check(self) -> None:
        if self.host is not None and not re.fullmatch(
            r"[A-Za-z0-9._:\[\]-]{1,255}", self.host.replace("${PORT}", "1")
        ):
            raise invalid(f"{excerpt(self.host)} cannot stand in a Host header")


@dataclass(frozen=True)
class Place:
    sandbox_id: str
    port: int

    def host(self, domain: str) -> str:
        return f"{self.port}-{ids.bare(self.sandbox_id)}.{domain}"

    @classmethod
    def of(cls, host: str, *domains: str) -> "Place | None":
        label, _, rest = host.partition(".")
        match = _LABEL.fullmatch(label) if rest in domains else None
        if not match or int(match[1]) > 65535:
            return None
        return cls(f"{ids.Prefix.SANDBOX}{uuid.UUID(match[2])}", int(match[1]))
