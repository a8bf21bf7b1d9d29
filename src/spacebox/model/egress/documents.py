"""A policy's JSON, read and written. Every refusal names the field."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from difflib import get_close_matches
from typing import Any, TypeVar

from spacebox.model import ids, limits, times
from spacebox.model.egress import addresses
from spacebox.model.egress.credentials import is_plain_path
from spacebox.model.egress.policy import (
    Ask,
    CredentialRule,
    Decision,
    Destination,
    HeaderBinding,
    Kind,
    Policy,
    Scheme,
    Subject,
    host_name,
    is_domain,
)
from spacebox.model.errors import SpaceError, excerpt, invalid

T = TypeVar("T")
Json = dict[str, Any]

_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,128}")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
_RESERVED_HEADERS = {
    *("host", "connection", "content-length", "transfer-encoding", "te", "trailer", "upgrade", "keep-alive"),
    *("http2-settings", "proxy-authenticate", "proxy-authorization", "proxy-connection", "space-credential"),
    *("accept-encoding", "range", "if-range", "expect"),
}
INNER_KEYS = ("allow", "deny", "ask", "ask_timeout")
POLICY_KEYS = (
    *("version", "egress", "allow_packages"),
    *("tls_interception", "tls_interception_exemptions", "network_credential_rules"),
)


def _wrong(field: str, problem: str) -> SpaceError:
    return invalid(f"{field} {problem}", field)


def read_object(value: object, field: str, keys: Collection[str] | None, *required: str) -> Json:
    """A null counts as absent. With `keys` None, any key may be there."""
    if not isinstance(value, dict):
        raise _wrong(field, "must be an object")
    for key in value:
        if keys is not None and key not in keys:
            nearest = "".join(
                f". Did you mean {each}?" for each in get_close_matches(str(key)[:64].lower(), keys, 1)
            )
            raise _wrong(field, f"has the unknown key {excerpt(key)}; it takes {', '.join(keys)}{nearest}")
    for key in required:
        if value.get(key) is None:
            raise _wrong(f"{field}.{key}", "is required")
    return {key: each for key, each in value.items() if each is not None}


def read_list(
    value: object, field: str, read: Callable[[Any, str], T], most: int = limits.POLICY_ENTRIES
) -> tuple[T, ...]:
    if not isinstance(value, list):
        raise _wrong(field, "must be a list")
    if len(value) > most:
        raise _wrong(field, f"has {len(value)} entries; the limit is {most}")
    return tuple(read(each, f"{field}[{index}]") for index, each in enumerate(value))


def read_text(value: object, field: str) -> str:
    if not isinstance(value, str):
        raise _wrong(field, "must be text")
    limits.check_label(value.strip(), limits.PATH_PREFIX_BYTES, field)
    return value


def read_switch(value: object, field: str) -> bool:
    if not isinstance(value, bool):
        raise _wrong(field, "must be true or false")
    return value


def _choice(value: object, field: str, *choices: str) -> str:
    if not isinstance(value, str) or value not in choices:
        raise _wrong(field, "must be " + " or ".join(f'"{choice}"' for choice in choices))
    return value


def _port(value: object, field: str) -> int:
    if type(value) is not int or not 1 <= value <= 65535:
        raise _wrong(field, "must be a whole number from 1 to 65535")
    return value


def read_domain(value: object, field: str, lead: str = "") -> str:
    text = read_text(value, field).strip()
    name = text.rstrip(".").lower()
    if text.isascii() and name.startswith(lead) and is_domain(name.removeprefix(lead)):
        return name
    if not text.isascii():
        advice = "write it in ASCII, in its xn-- form if it has other letters"
    elif addresses.literal(name):
        advice = "that is an address"
    elif "*" in name and not lead:
        advice = "only wildcard_domain takes a *"
    elif "/" in name or ":" in name:
        advice = "leave out the scheme, port and path"
    else:
        advice = "it needs two or more labels of letters, digits and hyphens"
    raise _wrong(field, f"must be a name such as {lead}example.org; got {excerpt(text)}: {advice}")


def _range(value: object, field: str, kind: Kind) -> str:
    text = read_text(value, field).strip()
    try:
        if not re.fullmatch(r"[^/]+/[0-9]+" if kind is Kind.CIDR else r"[^/]+", text):
            raise ValueError
        network = addresses.network(text)
    except ValueError:
        wanted = (
            "a range such as 198.51.100.0/24" if kind is Kind.CIDR else "one address such as 198.51.100.9"
        )
        raise _wrong(field, f"must be {wanted}; got {excerpt(text)}") from None
    return str(network if kind is Kind.CIDR else network.network_address)


def read_destination(value: object, field: str, extras: Collection[str] = ("ports",)) -> Destination:
    entry = read_object(value, field, (*Kind, *extras))
    kinds = [kind for kind in Kind if kind in entry]
    if len(kinds) != 1:
        raise _wrong(field, f"must have exactly one of {', '.join(Kind)}")
    kind = kinds[0]
    if kind in (Kind.IP, Kind.CIDR):
        text = _range(entry[kind], f"{field}.{kind}", kind)
    else:
        text = read_domain(entry[kind], f"{field}.{kind}", "*." if kind is Kind.WILDCARD else "")
    ports = read_list(entry.get("ports", []), f"{field}.ports", _port, limits.ENTRY_PORTS)
    if "ports" in entry and not ports:
        raise _wrong(f"{field}.ports", "is empty; leave it out to mean every port")
    if "port" in entry:
        ports += (_port(entry["port"], f"{field}.port"),)
    if "protocol" in entry:
        _choice(entry["protocol"], f"{field}.protocol", "tcp")
    return Destination(kind, text, tuple(sorted(set(ports))), "protocol" in entry)


def read_allowed(value: object, field: str) -> Destination:
    return read_destination(value, field, ("ports", "protocol"))


def read_exemption(value: object, field: str) -> Destination:
    return read_destination(value, field, ("ports", "port"))


def read_header_name(text: str, field: str) -> str:
    header = text.lower()
    if not _TOKEN.fullmatch(text):
        raise _wrong(field, f"is not a header's name: {excerpt(header)}")
    if header in _RESERVED_HEADERS or header.startswith("x-space-"):
        raise _wrong(field, f"cannot be {header}")
    return header


def _binding(value: object, field: str) -> HeaderBinding:
    required = ("header_name", "credential_reference_id")
    entry = read_object(value, field, (*required, "scheme", "username", "placeholder_variable"), *required)
    texts = {key: read_text(each, f"{field}.{key}") for key, each in entry.items()}
    header = read_header_name(texts["header_name"], f"{field}.header_name")
    try:
        reference_id = ids.parse(ids.Prefix.NONE, texts["credential_reference_id"])
    except SpaceError:
        raise _wrong(f"{field}.credential_reference_id", "must be the id of a credential reference") from None
    scheme = Scheme(_choice(texts["scheme"], f"{field}.scheme", *Scheme)) if "scheme" in texts else None
    if (scheme is Scheme.BASIC) != ("username" in texts):
        raise _wrong(f"{field}.username", 'must be there with the scheme "basic", and with no other')
    if "username" in texts:
        limits.check_label(texts["username"], limits.NAME_BYTES, f"{field}.username")
    if ":" in texts.get("username", ""):
        raise _wrong(f"{field}.username", "cannot contain a colon")
    if not _VARIABLE.fullmatch(texts.get("placeholder_variable", "_")):
        raise _wrong(f"{field}.placeholder_variable", f"must match {_VARIABLE.pattern}")
    return HeaderBinding(
        header, reference_id, scheme, texts.get("username"), texts.get("placeholder_variable")
    )


def _method(value: object, field: str) -> str:
    method = read_text(value, field)
    if not _TOKEN.fullmatch(method) or method != method.upper() or method in ("TRACE", "TRACK", "CONNECT"):
        raise _wrong(field, "must be a method in capitals, other than TRACE, TRACK and CONNECT")
    return method


def read_ask(value: object, field: str) -> Ask:
    destination = read_destination(value, field, ("ports", "protocol", "methods", "path"))
    entry = read_object(value, field, None)
    methods = read_list(entry.get("methods", []), f"{field}.methods", _method, limits.RULE_METHODS)
    if "methods" in entry and not methods:
        raise _wrong(f"{field}.methods", "is empty; leave it out to mean every method")
    path = read_text(entry["path"], f"{field}.path") if "path" in entry else None
    if path is not None and not is_plain_path(re.sub(r"^\*", "/x", path)):
        problem = "must start with / or * and be ASCII, with no space, \\, ?, #, %, //, . or .. in it"
        raise _wrong(f"{field}.path", problem)
    return Ask(destination, tuple(dict.fromkeys(methods)), path)


def _decision(value: object, field: str) -> Decision:
    required = ("host", "port", "decision")
    entry = read_object(value, field, (*required, "method", "path"), *required)
    if ("method" in entry) != ("path" in entry):
        raise _wrong(field, "must have both method and path, or neither")
    host = read_text(entry["host"], f"{field}.host").strip()
    request = (read_text(entry[key], f"{field}.{key}") for key in ("method", "path") if key in entry)
    subject = Subject(host_name(host) or host, _port(entry["port"], f"{field}.port"), *request)
    return Decision(subject, _choice(entry["decision"], f"{field}.decision", "allow", "deny") == "allow")


def _ask_seconds(egress: Json, field: str) -> int:
    text = read_text(egress.get("ask_timeout", f"{limits.ASK_SECONDS}s"), field)
    return times.whole_seconds(text, field, limits.MOST_ASK_SECONDS)


def _rule(value: object, field: str) -> CredentialRule:
    required = ("rule_id", "destination", "credential_header_bindings")
    entry = read_object(value, field, (*required, "supported_http_methods"), *required)
    limits.check_label(read_text(entry["rule_id"], f"{field}.rule_id"), limits.NAME_BYTES, f"{field}.rule_id")
    at = f"{field}.destination"
    target = read_object(entry["destination"], at, ("exact_host", "port", "path_prefix"), "exact_host")
    prefix = read_text(target["path_prefix"], f"{at}.path_prefix") if "path_prefix" in target else None
    if prefix is not None and not is_plain_path(prefix):
        problem = "must start with / and be ASCII, with no space, \\, ?, #, %, //, . or .. in it"
        raise _wrong(f"{at}.path_prefix", problem)
    host = read_domain(target["exact_host"], f"{at}.exact_host")
    port = _port(target.get("port", 443), f"{at}.port")
    at = f"{field}.credential_header_bindings"
    bindings = read_list(entry["credential_header_bindings"], at, _binding, limits.RULE_BINDINGS)
    if not bindings or len({binding.header for binding in bindings}) < len(bindings):
        raise _wrong(at, "must have at least one binding, and each header once")
    at = f"{field}.supported_http_methods"
    methods = read_list(entry.get("supported_http_methods", []), at, _method, limits.RULE_METHODS)
    if "supported_http_methods" in entry and not methods:
        raise _wrong(at, "is empty; leave it out to mean every method but TRACE")
    return CredentialRule(entry["rule_id"], host, port, prefix, bindings, tuple(dict.fromkeys(methods)))


def read_policy(value: object, field: str = "network_policy") -> Policy:
    """As in SPACE, an unknown key is ignored at the top level alone."""
    top = read_object(value, field, None, "egress")
    _choice(top.get("version", "v1"), f"{field}.version", "v1")
    at = f"{field}.egress"
    keys = ("default_action", "allow", "deny", "allow_packages", "ask", "ask_timeout", "decided")
    egress = read_object(top["egress"], at, keys, "default_action")
    for key in INNER_KEYS:
        if key in top:  # a deny that was ignored would let out what its writer believes is held in
            raise _wrong(f"{field}.{key}", "belongs inside egress")
    packages = read_switch(top.get("allow_packages", False), f"{field}.allow_packages")
    inner = read_switch(egress.get("allow_packages", packages), f"{at}.allow_packages")
    if "allow_packages" in top and inner != packages:
        raise _wrong(f"{field}.allow_packages", "contradicts egress.allow_packages")
    interception = _choice(top.get("tls_interception", "off"), f"{field}.tls_interception", "on", "off")
    exemptions, rules = "tls_interception_exemptions", "network_credential_rules"
    policy = Policy(
        _choice(egress["default_action"], f"{at}.default_action", "allow", "deny") == "allow",
        read_list(egress.get("allow", []), f"{at}.allow", read_allowed),
        read_list(egress.get("deny", []), f"{at}.deny", read_destination),
        inner,
        interception == "on",
        read_list(top.get(exemptions, []), f"{field}.{exemptions}", read_exemption),
        read_list(top.get(rules, []), f"{field}.{rules}", _rule, limits.CREDENTIAL_RULES),
        ask=read_list(egress.get("ask", []), f"{at}.ask", read_ask),
        ask_seconds=_ask_seconds(egress, f"{at}.ask_timeout"),
        decided=read_list(egress.get("decided", []), f"{at}.decided", _decision),
    )
    if any(each.per_request for each in policy.ask) and not policy.intercept:
        raise _wrong(f"{at}.ask", 'needs "tls_interception": "on" for an entry with methods or a path')
    if policy.credential_rules and not policy.intercept:
        raise _wrong(f"{field}.{rules}", 'need "tls_interception": "on"')
    forms = {
        (r.host, b.reference_id, b.scheme, b.username) for r in policy.credential_rules for b in r.bindings
    }
    for host, count in Counter(form[0] for form in forms).items():
        if count > limits.SECRETS_PER_HOST:  # each is searched for in every reply
            problem = f"give {host} {count} different credentials; the limit is {limits.SECRETS_PER_HOST}"
            raise _wrong(f"{field}.{rules}", problem)
    if len({rule.id for rule in policy.credential_rules}) < len(policy.credential_rules):
        raise _wrong(f"{field}.{rules}", "must each have a rule_id of their own")
    return policy


def _present(**fields: object) -> Json:
    return {key: value for key, value in fields.items() if value}


def show_destination(entry: Destination) -> Json:
    return {str(entry.kind): entry.value} | _present(
        ports=list(entry.ports), protocol=entry.any_tcp and "tcp"
    )


def _show_exemption(entry: Destination) -> Json:
    """SPACE knows `port` here."""
    if len(entry.ports) == 1:
        return {str(entry.kind): entry.value, "port": entry.ports[0]}
    return show_destination(entry)


def _show_rule(rule: CredentialRule) -> Json:
    return _present(
        rule_id=rule.id,
        destination=_present(exact_host=rule.host, port=rule.port, path_prefix=rule.path_prefix),
        credential_header_bindings=[
            _present(
                header_name=each.header,
                credential_reference_id=None if each.sealed else each.reference_id,
                fixed_value=each.sealed is not None,
                prefix=each.prefix,
                suffix=each.suffix,
                scheme=each.scheme and str(each.scheme),
                username=each.username,
                placeholder_variable=each.placeholder_variable,
            )
            for each in rule.bindings
        ],
        supported_http_methods=list(rule.methods),
    )


def show_policy(policy: Policy) -> Json:
    egress: Json = {
        "default_action": "allow" if policy.allow_by_default else "deny",
        "allow": list(map(show_destination, policy.allow)),
        "deny": list(map(show_destination, policy.deny)),
    }
    egress |= _present(
        ask=[
            show_destination(each.destination) | _present(methods=[*each.methods], path=each.path)
            for each in policy.ask
        ],
        ask_timeout=policy.ask_seconds != limits.ASK_SECONDS and f"{policy.ask_seconds}s",
        decided=[
            _present(**vars(each.subject), decision="allow" if each.allows else "deny")
            for each in policy.decided
        ],
    )
    return _present(
        version="v1",
        egress=egress | _present(allow_packages=policy.allow_packages),
        tls_interception=policy.intercept and ("on" if policy.intercepts_all else "rules"),
        tls_interception_exemptions=list(map(_show_exemption, policy.exemptions)),
        network_credential_rules=list(map(_show_rule, policy.credential_rules)),
    )
