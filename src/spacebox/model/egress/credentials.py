"""Secrets: their references, which requests get one, and in what form."""

import base64
import re
import uuid
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from spacebox.model import limits
from spacebox.model.egress.policy import CredentialRule, HeaderBinding, Policy, Scheme
from spacebox.model.errors import excerpt, invalid

PLACEHOLDER = "spacebox-placeholder"

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_VALUE = re.compile(r"[!-~](?:[ -~]*[!-~])?")
# Some servers drop what follows a semicolon before they resolve the dots.
_AMBIGUOUS = re.compile(r"[\\?#%]|//|/\.{1,2}(?:[/;]|$)|[^!-~]")
_DECLARED = uuid.UUID("6f1d3c0e-8a52-4b7e-9c41-2d5e7a90b3f8")


class Provider(StrEnum):
    LOCAL = "local"
    HOST = "host"


@dataclass(frozen=True)
class Reference:
    """All that can be read back of a secret."""

    id: str
    org_id: str
    name: str
    provider: Provider
    created_at: datetime | None
    updated_at: datetime | None
    hosts: tuple[str, ...] = ()
    """If there are any, no other may get it."""
    version: int = 1
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Declared:
    """A secret that the operator keeps in a file or a variable of the host."""

    name: str
    organization: str
    hosts: tuple[str, ...]
    file: str | None = None
    variable: str | None = None

    def reference(self, org_id: str) -> Reference:
        reference_id = str(uuid.uuid5(_DECLARED, f"{org_id} {self.name}"))
        return Reference(reference_id, org_id, self.name, Provider.HOST, None, None, self.hosts)


def check_name(name: str, field: str = "name") -> None:
    if not _NAME.fullmatch(name):
        raise invalid(f"{field} must be 1 to 128 letters, digits, _, . and -; got {excerpt(name)}", field)


def check_value(value: str) -> None:
    if len(value) > limits.SECRET_BYTES:
        raise invalid(f"value is longer than the limit of {limits.SECRET_BYTES} bytes", "value")
    if not _VALUE.fullmatch(value):
        problem = (
            "must be one line of printable ASCII, with no space at either end, since it goes in a header"
        )
        raise invalid(f"value {problem}", "value")


def is_plain_path(path: str) -> bool:
    """Whether every server reads it as the same path."""
    return path.startswith("/") and not _AMBIGUOUS.search(path)


def _covers(rule: CredentialRule, method: str, path: str) -> bool:
    if method.upper() in ("TRACE", "TRACK") or (rule.methods and method not in rule.methods):
        return False
    if (prefix := rule.path_prefix) is None:
        return True
    return is_plain_path(path) and (path == prefix or path.startswith(prefix.removesuffix("/") + "/"))


def rules_at(policy: Policy, host: str, port: int) -> list[CredentialRule]:
    """Those for the very host, or else those of the longest wildcard."""
    rules = [
        rule
        for rule in policy.credential_rules
        if rule.port == port and (rule.host == host or (rule.host[0] == "*" and host.endswith(rule.host[1:])))
    ]
    best = max((rule.host for rule in rules), key=lambda name: (name == host, len(name)), default=None)
    return [rule for rule in rules if rule.host == best]


def bindings_for(rules: list[CredentialRule], method: str, target: str) -> list[tuple[str, HeaderBinding]]:
    """Each with its rule's id. Where several rules set one header, the earliest wins."""
    chosen: dict[str, tuple[str, HeaderBinding]] = {}
    for rule in rules:
        if _covers(rule, method, target.partition("?")[0]):
            for binding in rule.bindings:
                chosen.setdefault(binding.header, (rule.id, binding))
    return list(chosen.values())


def header_value(binding: HeaderBinding, secret: str) -> str:
    if binding.scheme is Scheme.BASIC:
        return "Basic " + base64.b64encode(f"{binding.username}:{secret}".encode()).decode()
    return f"Bearer {secret}" if binding.scheme is Scheme.BEARER else binding.prefix + secret + binding.suffix
