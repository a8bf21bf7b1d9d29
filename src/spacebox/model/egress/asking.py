"""Whether a person has to be asked. A deny comes before an ask, and an ask before an allow."""

from collections.abc import Collection
from dataclasses import replace

from spacebox.model.egress.credentials import is_plain_path
from spacebox.model.egress.events import Reason
from spacebox.model.egress.policy import Ask, Policy, Subject
from spacebox.model.egress.verdict import Flow, Handling, Rules, Spoken, Verdict, asks_at, handling, judge

_UNDECIDED = (Reason.DEFAULT_DENY, Reason.NAME_NOT_PROVED)


def subject_of(policy: Policy, flow: Flow) -> Subject:
    """Never a name that the guest has only claimed."""
    asked = (
        name for name in reversed(flow.answers) if any(each.destination.has_name(name) for each in policy.ask)
    )
    name = flow.proved or next(asked, None)
    return Subject(name or str(flow.address or flow.name), flow.port)


def _entries(rules: Rules, flow: Flow) -> tuple[Verdict, list[Ask]]:
    verdict = judge(rules, flow)
    if rules.policy.ask and (verdict.allowed or verdict.reason in _UNDECIDED):
        return verdict, asks_at(rules.policy, flow, allowed=verdict.allowed)
    return verdict, []


def _answer(policy: Policy, entry: Ask, subject: Subject, approved: Collection[Subject]) -> Verdict:
    standing = {each.allows for each in policy.decided if each.subject == subject}
    if False in standing:
        return Verdict(Reason.APPROVAL_DENIED, str(entry))
    return Verdict(Reason.APPROVED if standing or subject in approved else Reason.NEEDS_APPROVAL, str(entry))


def judge_connection(rules: Rules, flow: Flow, spoken: Spoken, approved: Collection[Subject] = ()) -> Verdict:
    """Where the gateway cannot see the requests, an entry for some of them holds the whole connection."""
    verdict, entries = _entries(rules, flow)
    if not entries:
        return verdict
    seen = handling(rules, flow, spoken) is not Handling.RELAY
    if holding := next((each for each in entries if not (each.per_request and seen)), None):
        return _answer(rules.policy, holding, subject_of(rules.policy, flow), approved)
    return verdict if verdict.allowed else Verdict(Reason.ASKED_PER_REQUEST, str(entries[0]))


def _fits(pattern: str, text: str) -> bool:
    first, *others = pattern.split("*")
    if not (others and text.startswith(first)):
        return text == pattern
    place = len(first)
    for part in others[:-1]:
        if (place := text.find(part, place)) < 0:
            return False
        place += len(part)
    return text[place:].endswith(others[-1])


def _has_path(entry: Ask, path: str) -> bool:
    """It errs on the side of asking: a server may read another spelling as the same path."""
    if entry.path is None or not is_plain_path(path) or ";" in path:
        return True
    pattern, bare = entry.path.lower(), path.lower().rstrip("/")
    return _fits(pattern, bare) or _fits(pattern, f"{bare}/")


def judge_request(
    rules: Rules, flow: Flow, methods: Collection[str], path: str, approved: Collection[Subject] = ()
) -> tuple[Verdict, Subject] | None:
    """On a connection that has been admitted; None if that settles it.

    `methods` has the request's own, and then any that its headers ask the server to take in its place.
    """
    verdict, entries = _entries(rules, flow)
    if not entries:
        return None
    subject = replace(subject_of(rules.policy, flow), method=" as ".join(methods), path=path)
    capitals = {each.upper() for each in methods}
    for entry in entries:
        if (
            entry.per_request
            and (not entry.methods or capitals & {*entry.methods})
            and _has_path(entry, path)
        ):
            return _answer(rules.policy, entry, subject, approved), subject
    return None if verdict.allowed or not all(each.per_request for each in entries) else (verdict, subject)
