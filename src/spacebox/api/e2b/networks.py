"""E2B's network rules as a policy, and back. There an allow beats a deny, and here a deny comes first."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from ipaddress import IPv4Network, IPv6Network
from typing import Any

from spacebox.api.e2b.requests import Json, refuse
from spacebox.api.requests import Closed, Items, Map
from spacebox.control.service import Control
from spacebox.host.settings import Settings
from spacebox.model import limits
from spacebox.model.egress import addresses, credentials, documents
from spacebox.model.egress.addresses import Network
from spacebox.model.egress.policy import CredentialRule, Destination, HeaderBinding, Kind, Policy
from spacebox.model.errors import excerpt, invalid
from spacebox.model.ports import Ingress

_EVERYWHERE = "0.0.0.0/0"
_SECRET = re.compile(r"\$\{e2b\.secrets\.([^{}]*)\}")


class Transform(Closed):
    headers: Map[str] = {}


class Rule(Closed):
    transform: Transform | None = None


class Outward(Closed):
    allowOut: Items[str] | None = None
    denyOut: Items[str] | None = None
    dnsServers: Items[str] | None = None
    egressProxy: Any = None
    rules: Map[Items[Rule]] | None = None

    @property
    def has_rules(self) -> bool:
        return bool(self.allowOut or self.denyOut or self.dnsServers or self.rules or self.egressProxy)


class Both(Outward):
    allowPublicTraffic: bool | None = None
    exposeLocalhostPorts: bool | None = None
    maskRequestHost: str | None = None
    httpsPorts: Items[int] | None = None

    def ingress(self) -> Ingress:
        refuse(httpsPorts=self.httpsPorts, exposeLocalhostPorts=self.exposeLocalhostPorts is False)
        return Ingress(self.allowPublicTraffic is not False, self.maskRequestHost or None)


class Update(Outward):
    allow_internet_access: bool | None = None


def usual(settings: Settings) -> Policy:
    """Where the internet is open, so are the host's package indexes, which may be on a private address."""
    return Policy(settings.e2b_internet, allow_packages=settings.e2b_internet and settings.egress_packages)


def _entries(texts: Sequence[str] | None, field: str) -> tuple[Destination, ...]:
    def read(text: str, at: str) -> Destination:
        by_name = Kind.WILDCARD if text.startswith("*") else Kind.DOMAIN
        kind = Kind.CIDR if "/" in text else Kind.IP if addresses.literal(text.strip()) else by_name
        return documents.read_destination({kind: text}, at)

    return documents.read_list(list(texts or ()), field, read)


def _without(whole: Network, hole: Network) -> Iterable[Network]:
    if isinstance(whole, IPv4Network) and isinstance(hole, IPv4Network) and whole.overlaps(hole):
        return whole.address_exclude(hole) if hole.prefixlen > whole.prefixlen else ()
    if isinstance(whole, IPv6Network) and isinstance(hole, IPv6Network) and whole.overlaps(hole):
        return whole.address_exclude(hole) if hole.prefixlen > whole.prefixlen else ()
    return (whole,)


def _subtract(deny: Sequence[Destination], allow: Sequence[Destination]) -> tuple[Destination, ...]:
    ranges = [addresses.network(each.value) for each in deny]
    if len(deny) * len(allow) > 16 * limits.POLICY_ENTRIES:
        raise invalid(f"the lengths of allowOut and denyOut multiply to over {16 * limits.POLICY_ENTRIES}")
    for hole in (addresses.network(each.value) for each in allow):
        ranges = [rest for whole in ranges for rest in _without(whole, hole)]
        if len(ranges) > limits.POLICY_ENTRIES:
            raise invalid(f"denyOut without allowOut takes over {limits.POLICY_ENTRIES} ranges", "denyOut")
    return tuple(Destination(Kind.CIDR, str(each)) for each in ranges)


def reach(asked: Outward, internet: bool | None, start: Policy) -> Policy:
    """The rules come on top of `start`, whose own denies and asks stay."""
    refuse(egressProxy=asked.egressProxy)
    allow, deny = _entries(asked.allowOut, "allowOut"), _entries(asked.denyOut, "denyOut")
    servers = _entries(asked.dnsServers, "dnsServers")
    for field, entries in (("denyOut", deny), ("dnsServers", servers)):
        if named := next((each for each in entries if each.is_name), None):
            raise invalid(f"{field} takes addresses and ranges, and not the name {named.value}", field)
    denies_all = internet is False or any(each.value == _EVERYWHERE for each in deny)
    if denies_all:
        asks = {"ask": start.ask, "ask_seconds": start.ask_seconds, "intercept": start.intercept}
        start = replace(Policy(deny=start.deny), **asks if allow and start.ask else {})  # type: ignore[arg-type]
    if any(each.is_name for each in allow):
        if start.allow_by_default:
            raise invalid(f"a name in allowOut needs {_EVERYWHERE} in denyOut", "allowOut")
        allow += servers
    denied = _subtract(() if denies_all else deny, [each for each in allow if not each.is_name])
    opened = start.allow_by_default or any(each.value == _EVERYWHERE for each in allow)
    return replace(start, allow_by_default=opened, allow=start.allow + allow, deny=start.deny + denied)


def _binding(
    name: str, value: str, secrets: dict[str, str], fixed: Callable[[str, str], HeaderBinding]
) -> HeaderBinding:
    header, value = documents.read_header_name(name, "rules.headers"), value.strip(" \t")
    credentials.check_value(value)
    prefix, *rest = _SECRET.split(value)
    if len(rest) > 2 or any("${e2b." in text for text in (prefix, *rest)):
        raise invalid(f"the header {header} can refer to one secret, and to nothing else", "rules")
    if not rest:
        return fixed(header, value)
    if (reference_id := secrets.get(rest[0]) or secrets.get(rest[0].lower())) is None:
        raise invalid(f"the header {header} refers to {excerpt(rest[0])}, which is no secret", "rules")
    return HeaderBinding(header, reference_id, prefix=prefix, suffix=rest[1])


async def policy(
    control: Control, org_id: str, template: str, asked: Outward, internet: bool | None
) -> Policy:
    start = await control.templates.policy_of(org_id, template) or usual(control.settings)
    allowed = reach(asked, internet, start)
    if not asked.rules:
        return allowed
    limits.check_range(len(asked.rules), 1, limits.CREDENTIAL_RULES, "the number of hosts in rules")
    secrets = {each.name: each.id for each in await control.secrets.all(org_id)}

    def fixed(header: str, value: str) -> HeaderBinding:
        return control.secrets.fixed_header(org_id, header, value)

    rules = {}
    for text, its in asked.rules.items():
        host = documents.read_domain(text, "rules", "*." if text.startswith("*") else "")
        headers = {
            name.lower(): value
            for each in its
            if each.transform
            for name, value in each.transform.headers.items()
        }
        limits.check_range(len(headers), 0, limits.RULE_BINDINGS, f"the number of headers for {host}")
        if bindings := tuple(_binding(*pair, secrets, fixed) for pair in headers.items()):
            rules[host] = CredentialRule(host, host, 443, None, bindings, ())
    return replace(
        allowed,
        intercept=start.intercept or bool(rules),
        intercepts_all=start.intercept,
        credential_rules=tuple(rules.values()),
    )


def show(its: Policy, ingress: Ingress | None) -> Json:
    """Headers are left out, since their values may be secrets."""
    denied = [each.value.removesuffix("/32") for each in its.deny if not each.is_name]
    return {
        "allowOut": [each.value for each in its.allow],
        "denyOut": denied if its.allow_by_default else [_EVERYWHERE],
        "allowPublicTraffic": bool(ingress and ingress.public),
        **({"maskRequestHost": ingress.host} if ingress and ingress.host else {}),
        **({"rules": {rule.host: [{}] for rule in its.credential_rules}} if its.credential_rules else {}),
    }
