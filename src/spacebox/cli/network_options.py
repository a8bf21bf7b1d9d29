"""The options on a sandbox's network, and the policy that they add up to."""

import difflib
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import click

from spacebox.cli.options import F, checked, together
from spacebox.client import egress, targets
from spacebox.client.api import Client, Json
from spacebox.client.targets import SecretUse
from spacebox.host import typed_files
from spacebox.host.progress import say
from spacebox.model.egress import documents, profiles
from spacebox.model.egress.policy import Destination, Kind, Policy
from spacebox.model.errors import SpaceError, excerpt, invalid

_MOST_BYTES = 4 << 20
_POLICY_OPTIONS = ("allow", "ask", "internet", "allow_packages", "policy", "secret")


def read_policy_file(path: str) -> Policy:
    text = typed_files.read_text(path, _MOST_BYTES, f"{_MOST_BYTES >> 20} MiB, which no policy is")
    document = typed_files.read_json(text, path)
    if isinstance(document, dict) and "network_policy" in document and "egress" not in document:
        raise invalid(f"{path} must hold the policy itself: leave out the network_policy around it")
    for key in document if isinstance(document, dict) else ():
        if key not in (*documents.POLICY_KEYS, *documents.INNER_KEYS):  # the latter are refused below
            nearest = difflib.get_close_matches(key.lower(), documents.POLICY_KEYS, n=1)
            hint = f"; did you mean {nearest[0]}?" if nearest else ""
            say(f"{path}: {excerpt(key)} is not part of a policy and is ignored{hint}")
    try:
        return documents.read_policy(document, "policy")
    except SpaceError as error:
        raise invalid(f"{path}: {error.message.removeprefix('policy.')}") from None


def _allowed(texts: Sequence[str]) -> list[Destination]:
    entries = []
    for target in map(targets.read_target, texts):
        entries.append(targets.read_allowed(target))
        if target.path not in ("", "/"):
            say(f"--allow knows no paths, so all of {entries[-1].value} is allowed")
    return entries


def _secret_uses(texts: Sequence[str]) -> list[SecretUse]:
    uses = list(map(targets.read_secret_use, dict.fromkeys(texts)))
    taken = set()
    for use in uses:
        rule, header = use.rule, use.rule.bindings[0].header
        if (place := (rule.host, rule.port, rule.path_prefix, header)) in taken:
            raise invalid(f"two secrets would set the header {header} for {rule.host}; give one a header=")
        taken.add(place)
    return uses


def _profile_tokens(texts: Sequence[str]) -> list[str]:
    for text in texts:
        if not re.fullmatch(r"[+-]?[a-z0-9-]+", text):
            raise invalid(f"a profile's name has small letters, digits and hyphens; got {excerpt(text)}")
    return list(dict.fromkeys(text if text[0] in "+-" else f"+{text}" for text in texts))


def of_policy() -> Callable[[F], F]:
    return together(
        click.option(
            "--allow",
            multiple=True,
            metavar="HOST",
            callback=checked(_allowed),
            help="Let it reach a name, *.name, address, CIDR or a URL's host, with :PORT for one port alone. "
            "tcp://HOST:PORT is for a protocol that names no host, such as SSH. May be repeated.",
        ),
        click.option(
            "--ask",
            multiple=True,
            metavar="HOST",
            callback=checked(lambda texts: list(map(targets.read_ask, texts))),
            help="Hold its connections there until a person has decided; see `spacebox approvals`. With "
            "'POST,PUT HOST/PATH', where * in PATH is anything, hold only such requests. May be repeated.",
        ),
        click.option("--internet", is_flag=True, help="Let it reach every public address."),
        click.option(
            "--allow-packages",
            is_flag=True,
            help="Let pip, npm and apt reach the indexes that the host uses.",
        ),
        click.option(
            "--policy",
            metavar="FILE",
            callback=checked(read_policy_file),
            help="A network policy in JSON, to which the other options add.",
        ),
        click.option(
            "--secret",
            multiple=True,
            metavar="NAME@HOST",
            callback=checked(_secret_uses),
            help="Allow HOST[:PORT][/PATH], and add the secret NAME to HTTPS requests for it as a bearer "
            "token. The variable NAME gets a placeholder. Append `,user=USER` for basic, as git needs; "
            "`,header=HEADER` for the bare value in another header; `,scheme=bearer` or `none`; "
            "`,env=VARIABLE` for another variable. May be repeated.",
        ),
    )


def of_profiles() -> Callable[[F], F]:
    return click.option(
        "--profile",
        multiple=True,
        metavar="NAME",
        callback=checked(_profile_tokens),
        help="Add one of the operator's egress profiles; -NAME drops a default one. May be repeated.",
    )


def profiles_header(given: Json) -> dict[str, str]:
    return {profiles.HEADER: " ".join(given["profile"])} if given["profile"] else {}


def has_policy(given: Json) -> bool:
    return any(given[name] for name in _POLICY_OPTIONS)


def _with_secrets(policy: Policy, uses: Sequence[SecretUse], known: Sequence[Json]) -> Policy:
    references = {each["name"]: each["credential_reference_id"] for each in known}
    rules, allow = list(policy.credential_rules), list(policy.allow)
    # The earliest rule wins, so a longer path must come before a shorter one.
    for use in sorted(uses, key=lambda use: -len(use.rule.path_prefix or "")):
        if use.name not in references:
            raise invalid(f"there is no secret {use.name}; `spacebox secret set {use.name}` stores one")
        stem, taken = f"{use.name}@{use.rule.host}"[:120], {rule.id for rule in rules}
        candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        rules.append(use.bound(next(each for each in candidates if each not in taken), references[use.name]))
        allow.append(Destination(Kind.DOMAIN, use.rule.host, (use.rule.port,)))
    return replace(policy, allow=tuple(allow), intercept=True, credential_rules=tuple(rules))


def policy_document(client: Client, given: Json) -> Json | None:
    """None with none of the options, which leaves the template's policy in place."""
    if not has_policy(given):
        return None
    policy = targets.asking(given["policy"] or Policy(), given["ask"])
    if given["secret"]:
        policy = _with_secrets(policy, given["secret"], egress.secrets(client))
    return documents.show_policy(
        targets.widened(policy, given["allow"], given["internet"], given["allow_packages"])
    )
