"""Reads hosts, and where a secret is to go, as people type them."""

import re
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from spacebox.model.egress import addresses, credentials, documents
from spacebox.model.egress.policy import Ask, CredentialRule, Destination, Kind, Policy
from spacebox.model.errors import SpaceError, excerpt, invalid

_SCHEME_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "tcp": None}
_URL = re.compile(r"(?P<host>\[[^\]]*\]|[^:/?#]*)(?::(?P<port>[^/?#]*))?(?P<path>[/?#].*)?")
_RANGE = re.compile(r"(?P<host>(?:\[[^\]]*\]|[0-9.]+)/[^:]+)(?::(?P<port>.*))?(?P<path>)")
_SECRET_KEYS = ("header", "user", "env", "scheme")


@dataclass(frozen=True)
class Target:
    scheme: str | None
    host: str
    """A name, a wildcard, an address or a range; not yet checked."""
    port: int | None
    path: str


def read_target(text: str) -> Target:
    """[SCHEME://]HOST[:PORT][/PATH]"""
    lead, _, rest = text.strip().partition("://") if "://" in text else ("", "", text.strip())
    scheme = lead.lower() or None
    if "@" in rest.replace("/@", ""):  # not quoted, as it may hold a password
        raise invalid("leave out the user and the password, up to the @; for SSH write tcp://HOST:22")
    if scheme not in (None, *_SCHEME_PORTS):
        raise invalid(f"{excerpt(lead)} is not http or https; for another protocol write tcp://HOST:PORT")
    if addresses.literal(rest.partition("/")[0]) and rest.count(":") > 1:
        rest = re.sub(r"^[^/]*", r"[\g<0>]", rest)
    parts = (scheme in (None, "tcp") and _RANGE.fullmatch(rest)) or _URL.fullmatch(rest)
    if not parts or not parts["host"]:
        raise invalid(f"{excerpt(text)} names no host")
    if re.search(r"[,\s]", parts["host"] + (parts["port"] or "")):
        raise invalid(f"{excerpt(text)} is more than one host or port; give each on its own")
    port = _SCHEME_PORTS.get(scheme or "")
    if parts["port"] is not None:
        port = int(parts["port"]) if re.fullmatch(r"[0-9]{1,5}", parts["port"]) else 0
        if not 1 <= port <= 65535:
            raise invalid(f"the port must be a number from 1 to 65535; got {excerpt(parts['port'])}")
    return Target(scheme, re.sub(r"^\[(.*)\]", r"\1", parts["host"]), port, parts["path"] or "")


@contextmanager
def _fields_as(**words: str) -> Iterator[None]:
    """The checks are those of a policy's JSON, whose fields have other names than what was typed here."""
    try:
        yield
    except SpaceError as error:
        field = error.details.get("field", "")
        word = words.get(field.rpartition(".")[2], "it")
        raise invalid(word + error.message.removeprefix(field)) from None


def read_allowed(target: Target) -> Destination:
    host = target.host
    if host == "*":
        raise invalid("to allow every public host, use --internet")
    if re.fullmatch(r"[0-9.]+|.*[:/].*", host):
        kind = Kind.CIDR if "/" in host else Kind.IP
    else:
        kind = Kind.WILDCARD if "*" in host else Kind.DOMAIN
    entry = {
        kind: host,
        "ports": [target.port] if target.port else None,
        "protocol": "tcp" if target.scheme == "tcp" else None,
    }
    with _fields_as():
        return documents.read_allowed(entry, "entry")


def allowed(texts: Sequence[str]) -> list[Destination]:
    entries = []
    for target in map(read_target, texts):
        entries.append(read_allowed(target))
        if target.path not in ("", "/"):
            raise invalid(f"a policy knows no paths; to allow all of {entries[-1].value}, name that alone")
    return entries


def read_ask(text: str) -> Ask:
    """[METHOD[,METHOD]... ]HOST[:PORT][/PATH]"""
    *methods, place = text.replace(",", " ").split() or [""]
    target = read_target(place)
    if not all(re.fullmatch(r"[A-Za-z-]+", each) for each in methods):
        raise invalid(f"{excerpt(text)} is more than one host; give each on its own")
    narrowed = {
        "methods": [each.upper() for each in methods] or None,
        "path": None if target.path in ("", "/") else target.path,
    }
    with _fields_as(path="the path"):
        return documents.read_ask(documents.show_destination(read_allowed(target)) | narrowed, "entry")


def asking(policy: Policy, entries: Sequence[Ask]) -> Policy:
    """An entry for some requests turns interception on."""
    intercept = policy.intercept or any(each.per_request for each in entries)
    return replace(policy, ask=tuple(dict.fromkeys((*policy.ask, *entries))), intercept=intercept)


def widened(policy: Policy, entries: Sequence[Destination], internet: bool, packages: bool) -> Policy:
    return replace(
        policy,
        allow_by_default=policy.allow_by_default or internet,
        allow=tuple(dict.fromkeys((*policy.allow, *entries))),
        allow_packages=policy.allow_packages or packages,
    )


@dataclass(frozen=True)
class SecretUse:
    name: str
    rule: CredentialRule
    """With one binding, whose reference is not yet known."""

    def bound(self, rule_id: str, reference_id: str) -> CredentialRule:
        binding = replace(self.rule.bindings[0], reference_id=reference_id)
        return replace(self.rule, id=rule_id, bindings=(binding,))


def _secret_settings(texts: list[str]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for text in texts:
        key, sign, value = map(str.strip, text.partition("="))
        if key not in _SECRET_KEYS or not sign:
            known = ", ".join(f"{each}=" for each in _SECRET_KEYS)
            raise invalid(f"after a comma comes one of {known}; for a second host, repeat the option")
        if key in chosen:
            raise invalid(f"{key}= is there twice")
        chosen[key] = value
    if chosen.get("scheme", "none") not in ("bearer", "none") or {"scheme", "user"} <= chosen.keys():
        raise invalid("scheme= takes bearer or none; for basic, give user=NAME in its place")
    return chosen


def read_secret_use(text: str) -> SecretUse:
    """NAME@HOST[:PORT][/PATH][,KEY=VALUE]..."""
    name, at, rest = text.strip().partition("@")
    if not at or "=" in name:  # not quoted, as it may be the secret itself
        raise invalid("write NAME@HOST, where NAME is that of a secret stored by `spacebox secret set NAME`")
    credentials.check_name(name, "a secret's name")
    place, *settings = rest.split(",")
    target, chosen = read_target(place), _secret_settings(settings)
    if target.scheme not in (None, "https"):
        raise invalid("a secret is sent only over HTTPS")
    if "*" in target.host:
        raise invalid("a secret goes to one host, not to a wildcard")
    header = chosen.get("header", "Authorization")
    usual = "basic" if "user" in chosen else "bearer" if header.lower() == "authorization" else "none"
    scheme = chosen.get("scheme", usual)
    binding = {
        "header_name": header,
        "credential_reference_id": str(uuid.uuid4()),
        "scheme": None if scheme == "none" else scheme,
        "username": chosen.get("user"),
        "placeholder_variable": chosen.get("env", name if name.isidentifier() else "") or None,
    }
    prefix = None if target.path in ("", "/") else target.path
    rule = {
        "rule_id": "typed",
        "destination": {"exact_host": target.host, "port": target.port, "path_prefix": prefix},
        "credential_header_bindings": [binding],
    }
    document = {
        "egress": {"default_action": "deny"},
        "tls_interception": "on",
        "network_credential_rules": [rule],
    }
    with _fields_as(
        exact_host="the host",
        path_prefix="the path",
        header_name="header=",
        username="user=",
        placeholder_variable="env=",
    ):
        return SecretUse(name, documents.read_policy(document).credential_rules[0])
