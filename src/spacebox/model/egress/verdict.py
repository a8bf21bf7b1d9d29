"""From rules and a flow to a decision with its reason."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from spacebox.model.egress import addresses
from spacebox.model.egress.addresses import Address
from spacebox.model.egress.credentials import rules_at
from spacebox.model.egress.events import Reason
from spacebox.model.egress.policy import Ask, Destination, Policy


@dataclass(frozen=True)
class Rules:
    """A sandbox's policy, and what the operator adds to it."""

    policy: Policy
    opened: tuple[Destination, ...] = ()
    """Private ranges that the policy may then allow."""
    refused: tuple[Destination, ...] = ()
    """Further addresses of the host."""
    packages: tuple[Destination, ...] = ()
    """Allowed, on private addresses too."""


@dataclass(frozen=True)
class Flow:
    address: Address | None
    """None where the gateway does not choose it: for a self-test, and for a name that a proxy resolves."""
    port: int
    name: str | None = None
    """What the guest named by SNI or Host."""
    answers: tuple[str, ...] = ()
    """The names that the gateway has resolved to this address for this sandbox."""
    own: bool = False
    """The address is one of the host's."""

    @property
    def proved(self) -> str | None:
        return self.name if self.name in self.answers else None


@dataclass(frozen=True)
class Verdict:
    reason: Reason
    rule: str | None = None

    @property
    def allowed(self) -> bool:
        return self.reason.allows

    def __str__(self) -> str:
        return f"{self.reason}{f' ({self.rule})' if self.rule else ''}: {self.reason.meaning}"


def _by_address(entries: Iterable[Destination], flow: Flow) -> Destination | None:
    if (address := flow.address) is None:
        return None
    return next((each for each in entries if each.has_address(address) and each.has_port(flow.port)), None)


def _by_name(entries: Iterable[Destination], names: Iterable[str | None], port: int) -> Destination | None:
    known = [name for name in names if name]
    if not known:
        return None
    return next((each for each in entries if any(map(each.has_name, known)) and each.has_port(port)), None)


def _guardrail(rules: Rules, flow: Flow) -> Verdict | None:
    if flow.address and (closed := addresses.forbidden_range(flow.address)):
        return Verdict(Reason.PLATFORM_GUARDRAIL, str(closed))
    if flow.own or _by_address(rules.refused, flow):
        return Verdict(Reason.PLATFORM_GUARDRAIL, "the host's own address")
    return None


def judge(rules: Rules, flow: Flow) -> Verdict:
    """The first that applies decides."""
    policy, port = rules.policy, flow.port
    if refusal := _guardrail(rules, flow):
        return refusal
    names = [flow.name] if flow.proved else [flow.name, *flow.answers]
    if entry := _by_address(policy.deny, flow) or _by_name(policy.deny, names, port):
        return Verdict(Reason.EXPLICIT_DENY, str(entry))
    index = _by_address(rules.packages, flow) or _by_name(rules.packages, [flow.proved], port)
    private = flow.address and addresses.private_range(flow.address)
    if private and not index and not _by_address(rules.opened, flow):
        return Verdict(Reason.PRIVATE_ADDRESS, str(private))
    if entry := _by_address(policy.allow, flow):
        return Verdict(Reason.ALLOWED_ADDRESS, str(entry))
    if entry := _by_name(policy.allow, [flow.proved], port):
        return Verdict(Reason.ALLOWED_NAME, str(entry))
    if entry := _by_name((each for each in policy.allow if each.any_tcp), flow.answers, port):
        return Verdict(Reason.ALLOWED_ANSWER, str(entry))
    if index:
        return Verdict(Reason.PACKAGE_INDEX, str(index))
    if policy.allow_by_default:
        return Verdict(Reason.DEFAULT_ALLOW)
    if not flow.name and (entry := _by_name((*policy.allow, *rules.packages), flow.answers, port)):
        return Verdict(Reason.NAME_NOT_PROVED, str(entry))
    return Verdict(Reason.DEFAULT_DENY)


def asks_at(policy: Policy, flow: Flow, *, allowed: bool) -> list[Ask]:
    """What is `allowed` otherwise is caught as by a deny; all else needs the proof that an allow does."""

    def covers(entry: Destination) -> bool:
        by_answer = not flow.proved if allowed else entry.any_tcp
        names = [flow.name if allowed else flow.proved, *(flow.answers if by_answer else ())]
        return bool(_by_address([entry], flow) or _by_name([entry], names, flow.port))

    return [each for each in policy.ask if covers(each.destination)]


def judge_name(rules: Rules, name: str) -> Verdict:
    """Whether it may be looked up, which it may if some port of it could be reached."""
    policy = rules.policy
    for reason, entries in (
        (Reason.EXPLICIT_DENY, [each for each in policy.deny if not each.ports]),
        (Reason.ALLOWED_NAME, policy.allow),
        (Reason.PACKAGE_INDEX, rules.packages),
        (Reason.ASKED_NAME, [each.destination for each in policy.ask]),
    ):
        if entry := next((each for each in entries if each.has_name(name)), None):
            return Verdict(reason, str(entry))
    # A single label would be tried in the host's own search domains.
    return Verdict(Reason.DEFAULT_ALLOW if policy.allow_by_default and "." in name else Reason.DEFAULT_DENY)


def judge_answer(rules: Rules, name: str, address: Address, *, own: bool) -> Verdict | None:
    """The reason to keep an address from the guest, if no port of it could be reached."""

    def whole(entries: Iterable[Destination]) -> tuple[Destination, ...]:
        return tuple(
            replace(each, ports=()) for each in entries if each.has_address(address) or each.has_name(name)
        )

    widest = Rules(
        Policy(allow_by_default=True, deny=whole(each for each in rules.policy.deny if not each.ports)),
        whole(rules.opened),
        rules.refused,
        whole(rules.packages),
    )
    verdict = judge(widest, Flow(address, 0, name, (name,), own))
    return None if verdict.allowed else verdict


def judge_post(rules: Rules, flow: Flow, trusted: Iterable[Destination]) -> Verdict:
    """Of a webhook. The operator may have `trusted` an address of the host's, but no other closed one."""
    if flow.address is None and not (named := judge_name(rules, flow.name or "")).allowed:
        return named
    address = flow.address and addresses.plain(flow.address)
    openable = address and (address.is_loopback or not addresses.forbidden_range(address))
    if openable and (entry := _by_address(trusted, flow)):
        return Verdict(Reason.ALLOWED_ADDRESS, str(entry))
    return judge(rules, flow)


class Spoken(StrEnum):
    """What a connection's first bytes are."""

    TLS = "tls"
    HTTP = "http"
    OTHER = "other"


class Handling(StrEnum):
    RELAY = "relay"
    INSPECT = "inspect"
    """Plain HTTP whose name matters, so that each request must have the same."""
    INTERCEPT = "intercept"


def handling(rules: Rules, flow: Flow, spoken: Spoken) -> Handling:
    """Of a flow that is allowed."""
    if spoken is Spoken.TLS and rules.policy.intercept:
        exemptions = rules.policy.exemptions
        exempt = _by_address(exemptions, flow) or _by_name(exemptions, [flow.proved], flow.port)
        wanted = (
            rules.policy.intercepts_all
            or rules_at(rules.policy, flow.name or "", flow.port)
            or any(each.per_request for each in asks_at(rules.policy, flow, allowed=True))
        )
        return Handling.RELAY if exempt or not wanted else Handling.INTERCEPT
    if spoken is Spoken.HTTP and (
        any(each.is_name and each.has_port(flow.port) for each in rules.policy.deny)
        or any(each.destination.has_port(flow.port) for each in rules.policy.ask)
        or not judge(rules, replace(flow, name=None)).allowed
    ):
        return Handling.INSPECT
    return Handling.RELAY
