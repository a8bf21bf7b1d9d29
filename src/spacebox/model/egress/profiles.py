"""The operator's egress profiles: reading them, choosing among them, and adding them to a policy."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from spacebox.model.accounts import Organization
from spacebox.model.egress import addresses, documents
from spacebox.model.egress.policy import Destination, Egress, Kind, Policy
from spacebox.model.errors import Code, SpaceError, excerpt, invalid

HEADER = "X-Space-Egress-Profiles"

_NAME = re.compile(r"[a-z0-9-]+")


@dataclass(frozen=True)
class Profile:
    allow: tuple[Destination, ...]
    exemptions: tuple[Destination, ...]
    default: bool
    organizations: tuple[str, ...] | None
    """Ids or names. None for all."""

    @property
    def opened(self) -> tuple[Destination, ...]:
        ranges = (entry for entry in self.allow if not entry.is_name)
        return tuple(entry for entry in ranges if addresses.reaches_private(addresses.network(entry.value)))

    def is_open_to(self, organization: Organization) -> bool:
        listed = self.organizations
        return listed is None or organization.id in listed or organization.name in listed


def _profile(value: object, name: str) -> Profile:
    exempting = "tls_interception_exemptions"
    entry = documents.read_object(value, name, ("allow", "default", exempting, "organizations"), "allow")
    listed = entry.get("organizations")
    profile = Profile(
        documents.read_list(entry["allow"], f"{name}.allow", documents.read_allowed),
        documents.read_list(entry.get(exempting, []), f"{name}.{exempting}", documents.read_exemption),
        documents.read_switch(entry.get("default", False), f"{name}.default"),
        None if listed is None else documents.read_list(listed, f"{name}.organizations", documents.read_text),
    )
    if not profile.allow:
        raise invalid(f"{name}.allow is empty")
    for field, entries in (("allow", profile.allow), (exempting, profile.exemptions)):
        for index, each in enumerate(entries):
            if each.kind is Kind.WILDCARD:
                raise invalid(
                    f"{name}.{field}[{index}] is a wildcard_domain; a profile takes ip, cidr, domain"
                )
    if profile.opened and listed is None:
        raise invalid(f"{name}.organizations is required, since it opens the private {profile.opened[0]}")
    return profile


def read(value: object) -> dict[str, Profile]:
    documents.read_object(value, "the value", None)
    assert isinstance(value, dict)
    for name in value:
        if not _NAME.fullmatch(name):
            raise invalid(f"the profile name {excerpt(name)} does not match {_NAME.pattern}")
    return {name: _profile(each, name) for name, each in value.items()}


def select(
    profiles: Mapping[str, Profile], organization: Organization, headers: Sequence[str]
) -> tuple[str, ...]:
    """A profile that is closed to the organization is indistinguishable from none."""
    if not profiles:
        return ()
    offered = {name: each for name, each in profiles.items() if each.is_open_to(organization)}
    chosen = {name for name, each in offered.items() if each.default}
    if len(headers) > 1:
        raise invalid(f"{HEADER} was sent twice", HEADER)
    seen: set[str] = set()
    for token in headers[0].split(" ") if headers else ():
        sign, name = token[:1], token[1:]
        if sign not in ("+", "-") or not _NAME.fullmatch(name):
            raise invalid(
                f"{HEADER} takes +name and -name, one space apart; got {excerpt(headers[0])}", HEADER
            )
        if name in seen:
            raise invalid(f"{HEADER} names {excerpt(name)} twice", HEADER)
        if name not in offered:
            raise invalid(f"this organization has no egress profile {excerpt(name)}", HEADER)
        seen.add(name)
        (chosen.add if sign == "+" else chosen.discard)(name)
    return tuple(sorted(chosen))


def compose(
    base: Policy,
    names: Sequence[str],
    profiles: Mapping[str, Profile],
    organization: Organization,
    exemptions: Sequence[Destination],
) -> Egress:
    """`exemptions` are the operator's, for every policy that intercepts."""
    for name in names:
        if name not in profiles or not profiles[name].is_open_to(organization):
            message = f"the sandbox's egress profile {name} is no longer defined for its organization"
            raise SpaceError(Code.SERVICE_UNAVAILABLE, message, retryable=False)
    chosen = [profiles[name] for name in names]
    allow = (*base.allow, *(entry for each in chosen for entry in each.allow))
    exempt = (*base.exemptions, *(entry for each in chosen for entry in each.exemptions))
    exempt += tuple(exemptions) if base.intercept else ()
    policy = replace(base, allow=tuple(dict.fromkeys(allow)), exemptions=tuple(dict.fromkeys(exempt)))
    return Egress(policy, tuple(names), tuple(entry for each in chosen for entry in each.opened))
