"""What a policy would decide for one destination, worked out with no server and no look-up."""

import re
from collections.abc import Iterator
from dataclasses import replace

from spacebox.client.api import Json
from spacebox.client.targets import Target
from spacebox.host.settings import Settings
from spacebox.model.egress import addresses, asking, credentials, verdict
from spacebox.model.egress.addresses import Address
from spacebox.model.egress.events import Reason
from spacebox.model.egress.policy import Policy, host_name, ranges
from spacebox.model.egress.verdict import Flow, Handling, Rules, Spoken
from spacebox.model.errors import excerpt, invalid


def _rules(policy: Policy, settings: Settings) -> Rules:
    exempt = settings.tls_interception_exemptions
    policy = replace(policy, exemptions=policy.exemptions + (exempt.value if exempt else ()))
    return Rules(policy, ranges(settings.egress_private_ranges), ranges(settings.egress_refused_ranges))


def _spoken(target: Target) -> Spoken:
    if target.scheme == "tcp":
        return Spoken.OTHER
    plain = target.scheme in ("http", "ws") if target.scheme else target.port == 80
    return Spoken.HTTP if plain else Spoken.TLS


def _flow(target: Target, resolved: Address | None) -> Flow:
    if target.scheme == "tcp" and not target.port:
        raise invalid("tcp:// needs a port")
    port = target.port or 443
    if address := addresses.literal(target.host):
        if resolved:
            raise invalid("--address is for a name, and HOST is an address already")
        return Flow(address, port)
    if not (name := host_name(target.host)):
        raise invalid(f"HOST must be one name in ASCII, or one address; got {excerpt(target.host)}")
    return Flow(resolved, port, None if target.scheme == "tcp" else name, (name,))


def _notes(policy: Policy, settings: Settings, target: Target, flow: Flow, reason: Reason) -> Iterator[str]:
    if not flow.address:
        yield "The name was not looked up, so no rule on its address was applied; --address gives it one."
    elif reason.allows:
        yield "Whether the address is one of the host's own, which are always denied, was not checked."
    if flow.name and not target.scheme and flow.port not in (80, 443):
        yield "This is for TLS. For a protocol that names no host, check tcp://HOST:PORT."
    if reason in (Reason.DEFAULT_DENY, Reason.PRIVATE_ADDRESS):
        if policy.allow_packages:
            yield "allow_packages would allow it if it is one of the host's indexes, which were not learned."
        if settings.egress_profiles and settings.egress_profiles.value:
            yield "The operator's egress profiles were not applied."


def decide(policy: Policy, settings: Settings, target: Target, resolved: Address | None, method: str) -> Json:
    rules, flow = _rules(policy, settings), _flow(target, resolved)
    found = asking.judge_connection(rules, flow, _spoken(target))
    if flow.answers and found.allowed and not (lookup := verdict.judge_name(rules, flow.answers[0])).allowed:
        found = lookup
    intercepted = found.allowed and verdict.handling(rules, flow, _spoken(target)) is Handling.INTERCEPT
    path = re.split(r"[?#]", target.path)[0] or "/"
    if found.allowed and verdict.handling(rules, flow, _spoken(target)) is not Handling.RELAY:
        found = (asking.judge_request(rules, flow, [method.upper()], path) or [found])[0]
    at = credentials.rules_at(policy, flow.name, flow.port) if intercepted and flow.name else []
    bindings = credentials.bindings_for(at, method.upper(), path)
    notes = list(_notes(policy, settings, target, flow, found.reason))
    if others := [rule.id for rule in at if rule.id not in dict(bindings)]:
        notes.append(f"Credential rules for this host that this request does not get: {', '.join(others)}.")
    return {
        "decision": "allow" if found.allowed else "ask" if found.reason is Reason.NEEDS_APPROVAL else "deny",
        "reason": str(found.reason),
        "meaning": found.reason.meaning,
        "rule": found.rule,
        "host": flow.answers[0] if flow.answers else None,
        "address": flow.address and str(flow.address),
        "port": flow.port,
        "intercepted": intercepted,
        "credential_rules": [{"rule_id": rule_id, "header_name": each.header} for rule_id, each in bindings],
        "notes": notes,
    }
