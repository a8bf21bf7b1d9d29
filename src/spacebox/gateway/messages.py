"""What the gateway changes in a request and in its reply, and what it refuses. No I/O."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from http import HTTPStatus
from itertools import chain

import h11

from spacebox.gateway import masking, openings
from spacebox.gateway.guests import Refused
from spacebox.gateway.masking import Mask
from spacebox.model.egress import credentials
from spacebox.model.egress.events import Reason
from spacebox.model.egress.policy import CredentialRule
from spacebox.model.egress.verdict import Verdict

Headers = list[tuple[bytes, bytes]]

_ABSOLUTE = re.compile(r"(https?)://([^/?#@]*)([/?].*)?", re.IGNORECASE)
_FOR_THIS_HOP = {b"connection", b"upgrade", b"http2-settings", b"proxy-authorization", b"proxy-connection"}
_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
# With any of these, a reply could carry a secret in a form or in pieces that no mask finds.
_UNMASKABLE = {b"accept-encoding", b"range", b"if-range", b"request-range", b"te"}


@dataclass(frozen=True)
class Site:
    """Whom a connection is with. Every request on it must name the same."""

    host: str
    port: int
    tls: bool
    resolved: bool = True
    """Whether its address is one that the gateway resolved for the host."""

    def check(self, authority: str) -> None:
        if (named := openings.split_authority(authority)) is None:
            raise Refused(Verdict(Reason.INVALID_AUTHORITY))
        host, port = named[0].lower().removesuffix("."), named[1]
        if (host, (443 if self.tls else 80) if port is None else port) != (self.host, self.port):
            raise Refused(Verdict(Reason.AUTHORITY_MISMATCH, f"{self.host}:{self.port}"))


@dataclass(frozen=True)
class Outgoing:
    target: str
    headers: Headers
    rule_ids: tuple[str, ...]
    """Of the rules whose secrets it carries."""


def _values(message: h11.Request | h11.Response, name: bytes) -> list[bytes]:
    return [value for each, value in message.headers if each == name]


def _tokens(message: h11.Request | h11.Response, name: bytes) -> set[bytes]:
    return {token.strip() for value in _values(message, name) for token in value.lower().split(b",")} - {b""}


def methods(request: h11.Request) -> list[str]:
    """Its own, and those that many servers would take in its place."""
    named = (value for name in _OVERRIDES for value in _values(request, name))
    return [ascii(each.decode("latin-1"))[1:-1] for each in dict.fromkeys((request.method, *named))]


def _target(request: h11.Request, site: Site) -> str:
    hosts, target = _values(request, b"host"), request.target.decode("latin-1")
    if len(hosts) != 1:
        raise Refused(Verdict(Reason.INVALID_AUTHORITY))
    site.check(hosts[0].decode("latin-1"))
    if absolute := _ABSOLUTE.fullmatch(target):  # which an origin would believe over Host
        site.check(absolute[2])
        target = "/" + (absolute[3] or "").removeprefix("/")
    framed_twice = _values(request, b"content-length") and _values(request, b"transfer-encoding")
    known_form = target.startswith("/") or (request.method, target) == (b"OPTIONS", "*")
    if framed_twice or not known_form or request.method.upper() == b"CONNECT":
        raise Refused(Verdict(Reason.INVALID_REQUEST))
    return target


def prepare(
    request: h11.Request, site: Site, rules: list[CredentialRule], secrets: Mapping[str, str]
) -> Outgoing:
    """Raises Refused. `rules` are those of the site."""
    target = _target(request, site)
    bindings = credentials.bindings_for(rules, request.method.decode(), target) if site.tls else []
    dropped, added = set(_FOR_THIS_HOP), Headers()
    # After any other upgrade, such as to HTTP/2, requests would go on where no Host is checked.
    if b"websocket" in _tokens(request, b"upgrade"):
        if bindings:
            raise Refused(Verdict(Reason.CREDENTIAL_UPGRADE, bindings[0][0]))
        added += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    elif b"close" in _tokens(request, b"connection"):
        added.append((b"Connection", b"close"))
    if bindings:
        dropped |= _UNMASKABLE
        added.append((b"Accept-Encoding", b"identity"))
    for rule_id, binding in bindings:
        if not site.resolved:
            raise Refused(Verdict(Reason.CREDENTIAL_UNRESOLVED, rule_id))
        if binding.reference_id not in secrets:
            raise Refused(Verdict(Reason.CREDENTIAL_MISSING, rule_id))
        dropped.add(binding.header.encode())
        value = credentials.header_value(binding, secrets[binding.reference_id])
        added.append((binding.header.encode(), value.encode()))
    kept = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped]
    return Outgoing(target, kept + added, tuple(dict.fromkeys(rule_id for rule_id, _ in bindings)))


def needles(rules: Iterable[CredentialRule], secrets: Mapping[str, str]) -> set[bytes]:
    """Of every rule of a site, since an origin may show on one path what it was given on another."""
    return {
        form
        for rule in rules
        for binding in rule.bindings
        if binding.sealed is None and (secret := secrets.get(binding.reference_id))
        for form in masking.forms(secret, credentials.header_value(binding, secret))
    }


def is_encoded(response: h11.Response) -> bool:
    return bool(_tokens(response, b"content-encoding") - {b"identity"})


def check_maskable(response: h11.Response, request: h11.Request, outgoing: Outgoing) -> None:
    has_body = request.method != b"HEAD" and response.status_code not in (204, 304)
    if outgoing.rule_ids and has_body and (is_encoded(response) or response.status_code == 206):
        raise Refused(Verdict(Reason.UNMASKABLE_REPLY, outgoing.rule_ids[0]))


def masked_headers(
    message: h11.Response | h11.InformationalResponse | h11.EndOfMessage, mask: Mask
) -> Headers:
    """In one pass, since a head may have thousands."""
    lines = mask.whole(b"\n".join(chain.from_iterable(message.headers.raw_items()))).split(b"\n")
    return list(zip(lines[::2], lines[1::2], strict=False))


def own_reply(status: int, reason: str, text: str, *, with_body: bool = True) -> bytes:
    body = f"spacebox: {text}\n".encode()
    head = (
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nX-Spacebox-Reason: {reason}\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + (body if with_body else b"")


def refusal(verdict: Verdict, host: str, *, with_body: bool = True) -> bytes:
    status = {Reason.INVALID_REQUEST: 400, Reason.UNMASKABLE_REPLY: 502}.get(verdict.reason, 403)
    return own_reply(status, verdict.reason, f"denied at {host} by {verdict}", with_body=with_body)


def failure(error: str, host: str, *, with_body: bool = True) -> bytes:
    return own_reply(502, "origin_failed", f"{host}: {error}", with_body=with_body)
