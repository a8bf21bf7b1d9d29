"""Tells what a run was denied, and what would allow it. Every name in it is the guest's choice."""

import re
import shlex
from collections.abc import Sequence

from spacebox.client import egress
from spacebox.client.api import Client, Json
from spacebox.host.progress import printable, say
from spacebox.model.egress import addresses
from spacebox.model.egress.addresses import with_port
from spacebox.model.egress.events import Reason
from spacebox.model.egress.policy import is_domain

_MOST_LINES = 10
_SECONDS = 5
_NAMING = (None, 80, 443)
_INSTALLER = re.compile(r"\b(pip3?|uv|npm|npx|pnpm|yarn|apt)\b")


def place_of(event: Json) -> str:
    return with_port(event["host"] or event["address"] or "-", event["port"])


def _shown(text: str) -> str:
    return shlex.quote(printable(text)[:270])


def _allow_option(event: Json) -> str | None:
    host = event["host"] or event["address"] or ""
    if not (is_domain(host) or addresses.literal(host)):
        return None
    lead = "tcp://" if event["reason"] == Reason.NAME_NOT_PROVED else ""
    return f"--allow {_shown(lead + place_of(event))}"


def _advice(event: Json) -> str:
    reason, option = event["reason"], _allow_option(event)
    if reason == Reason.PLATFORM_GUARDRAIL:
        return f"nothing can allow it: {Reason(reason).meaning}"
    if reason == Reason.PRIVATE_ADDRESS:
        private = _shown(event["address"] or event["rule"] or "")
        opening = (
            f"it is private, so the operator must add {private} to SPACE_EGRESS_PRIVATE_RANGES or a profile"
        )
        return f"{opening}; then {option} allows it" if option else opening
    if reason == Reason.EXPLICIT_DENY:
        return f"the policy denies it ({event['rule']}), and no option outranks that"
    if reason in (Reason.DEFAULT_DENY, Reason.NAME_NOT_PROVED):
        if option and reason == Reason.DEFAULT_DENY and event["host"] and event["port"] not in _NAMING:
            return f"{option} allows it; unless it is HTTP or TLS, put tcp:// before the name"
        if option:
            return f"{option} allows it"
        if "." in (event["host"] or ""):
            return "no entry can have this name; --internet allows it"
        return "a name with no dot is never looked up; use the full one"
    return Reason(reason).meaning if reason in set(Reason) else str(reason)


def describe(events: Sequence[Json], sandbox_id: str, *, more: bool, hint_packages: bool) -> list[str]:
    # Such as apt's look-up of SRV records: no option allows it, and its sender does without.
    events = [event for event in events if event["reason"] != Reason.UNSUPPORTED_QUERY]
    lines = list(dict.fromkeys(f"denied {_shown(place_of(event))}: {_advice(event)}" for event in events))
    if len(lines) > _MOST_LINES or (lines and more):
        lines[_MOST_LINES:] = [f"more was denied; `spacebox egress {sandbox_id} --denied` lists it"]
    if hint_packages and any(event["reason"] == Reason.DEFAULT_DENY for event in events):
        lines.append("to install packages, --allow-packages allows all the hosts that pip, npm and apt need")
    return lines


def explain(client: Client, sandbox_id: str, given: Json) -> None:
    if page := egress.first_denials(client, sandbox_id, _SECONDS):
        allowed = given["allow_packages"] or (given["policy"] and given["policy"].allow_packages)
        hint = not allowed and bool(_INSTALLER.search(" ".join(given["command"])))
        for line in describe(page["data"], sandbox_id, more=bool(page["next_cursor"]), hint_packages=hint):
            say(printable(line))
