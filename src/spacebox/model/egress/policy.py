"""A network policy, in its normal form."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from spacebox.model import limits
from spacebox.model.egress import addresses
from spacebox.model.egress.addresses import Address

PROBE_DOMAIN = "probe.spacebox.internal"
"""Names under it lead to a Unix socket in the home, for self-tests."""

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
# Resolvers and proxies read a name that ends in a number as an address.
_DOMAIN = re.compile(rf"(?:{_LABEL}\.)+(?!(?:[0-9]+|0x[0-9a-f]*)$){_LABEL}")
_HOST = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?!(?:[0-9]+|0x[0-9a-f]*)$)[a-z0-9_-]{1,63}")


def is_domain(name: str) -> bool:
    """Whether a policy may list it."""
    return len(name) <= 253 and _DOMAIN.fullmatch(name) is not None


def host_name(text: str) -> str | None:
    """The normal form of a name that a guest uses, which may have underscores or a single label."""
    name = text.lower().removesuffix(".")
    return name if text.isascii() and len(name) <= 253 and _HOST.fullmatch(name) else None


class Kind(StrEnum):
    IP = "ip"
    CIDR = "cidr"
    DOMAIN = "domain"
    WILDCARD = "wildcard_domain"


@dataclass(frozen=True)
class Destination:
    kind: Kind
    value: str
    ports: tuple[int, ...] = ()
    """Empty for every port."""
    any_tcp: bool = False
    """A name's entry that asks for no proof beyond the DNS answer."""

    def __str__(self) -> str:
        ports = f" port {','.join(map(str, self.ports))}" if self.ports else ""
        return f"{self.kind} {self.value}{ports}"

    @property
    def is_name(self) -> bool:
        return self.kind in (Kind.DOMAIN, Kind.WILDCARD)

    def has_port(self, port: int) -> bool:
        return not self.ports or port in self.ports

    def has_name(self, name: str) -> bool:
        if self.kind is Kind.WILDCARD:
            return name.endswith(self.value[1:])
        return self.kind is Kind.DOMAIN and name == self.value

    def has_address(self, address: Address) -> bool:
        return not self.is_name and addresses.plain(address) in addresses.network(self.value)


def ranges(texts: Iterable[str] | None) -> tuple[Destination, ...]:
    return tuple(Destination(Kind.CIDR, text) for text in texts or ())


@dataclass(frozen=True)
class Ask:
    destination: Destination
    methods: tuple[str, ...] = ()
    """Empty for all."""
    path: str | None = None
    """In it, * stands for anything."""

    def __str__(self) -> str:
        return " ".join(filter(None, (str(self.destination), ",".join(self.methods), self.path)))

    @property
    def per_request(self) -> bool:
        return bool(self.methods or self.path)


@dataclass(frozen=True)
class Subject:
    """What a person is asked about: a connection, or with a method and a path, a request."""

    host: str
    """A name that the gateway has resolved to the flow's address, or else that address."""
    port: int
    method: str | None = None
    path: str | None = None


@dataclass(frozen=True)
class Decision:
    subject: Subject
    allows: bool


class Scheme(StrEnum):
    BEARER = "bearer"
    BASIC = "basic"


@dataclass(frozen=True)
class HeaderBinding:
    header: str
    reference_id: str
    scheme: Scheme | None = None
    """Without one, the secret is the header's whole value."""
    username: str | None = None
    placeholder_variable: str | None = None
    prefix: str = ""
    suffix: str = ""
    """They stand around the secret."""
    sealed: str | None = None
    """A value that was given with the policy, and is not masked. `reference_id` is then only its key."""


@dataclass(frozen=True)
class CredentialRule:
    id: str
    host: str
    """It may start with `*.`."""
    port: int
    path_prefix: str | None
    bindings: tuple[HeaderBinding, ...]
    methods: tuple[str, ...]
    """Empty for all but TRACE."""


@dataclass(frozen=True)
class Policy:
    """The default denies all."""

    allow_by_default: bool = False
    allow: tuple[Destination, ...] = ()
    deny: tuple[Destination, ...] = ()
    allow_packages: bool = False
    intercept: bool = False
    exemptions: tuple[Destination, ...] = ()
    credential_rules: tuple[CredentialRule, ...] = ()
    intercepts_all: bool = True
    """Else only the hosts of its credential rules, and those that it asks about by request."""
    ask: tuple[Ask, ...] = ()
    ask_seconds: int = limits.ASK_SECONDS
    decided: tuple[Decision, ...] = ()
    """For good. They answer in a person's place."""

    @property
    def bindings(self) -> list[HeaderBinding]:
        return [binding for rule in self.credential_rules for binding in rule.bindings]

    @property
    def reference_ids(self) -> set[str]:
        return {binding.reference_id for binding in self.bindings if binding.sealed is None}


@dataclass(frozen=True)
class Egress:
    """What a sandbox keeps: its policy with the operator's additions, as they were when it was set."""

    policy: Policy = Policy()
    profiles: tuple[str, ...] = ()
    opened: tuple[Destination, ...] = ()
    """The profiles' private ranges. They are kept apart, so that no tenant's entry can pass for one."""
    version: int = 1
    """Rises with every change to the policy or to a secret that it uses."""
