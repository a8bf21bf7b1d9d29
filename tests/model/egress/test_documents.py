"""A policy's JSON, read and written."""

import copy
import json
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spacebox.model import limits
from spacebox.model.egress.documents import read_policy, show_policy
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import SpaceError

bounded = settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))

REFERENCE = "5b0c7a52-3f1e-4c55-9d0a-6e2f8b1c4d77"
BINDING = {"header_name": "authorization", "credential_reference_id": REFERENCE}
RULE = {
    "rule_id": "shop-read",
    "destination": {"exact_host": "api.shop.test", "port": 8443, "path_prefix": "/orders"},
    "credential_header_bindings": [BINDING],
    "supported_http_methods": ["GET", "POST"],
}
SAMPLE = {
    "version": "v1",
    "egress": {
        "default_action": "deny",
        "allow": [
            {"domain": "api.shop.test"},
            {"wildcard_domain": "*.cdn.test"},
            {"ip": "203.0.113.8"},
            {"cidr": "198.51.100.0/24"},
        ],
        "deny": [{"ip": "198.51.100.9"}],
    },
    "tls_interception": "on",
    "tls_interception_exemptions": [{"domain": "pinned.cdn.test"}],
    "network_credential_rules": [RULE],
}
ENTRY, EXEMPTION, RULES = "egress.allow[0]", "tls_interception_exemptions[0]", "network_credential_rules"
TARGET, BINDINGS = f"{RULES}[0].destination", f"{RULES}[0].credential_header_bindings"
METHODS, BOUND = f"{RULES}[0].supported_http_methods", f"{BINDINGS}[0]"
LONGEST_NAME = ".".join(["a" * 63] * 3 + ["a" * 61])


def steps(field):
    return [int(step) if step.isdigit() else step for step in re.findall(r"\w+", field)]


def at(document, path):
    for step in path:
        document = document[step]
    return document


def changed(field, value):
    document = copy.deepcopy(SAMPLE)
    *path, last = steps(field)
    at(document, path)[last] = value
    return document


def normal(field, value):
    return at(show_policy(read_policy(changed(field, value))), steps(field))


def refused_field(document):
    with pytest.raises(SpaceError) as refusal:
        read_policy(document)
    error = refusal.value
    assert error.status == 400 and error.message.startswith(error.details["field"])
    assert error.message.isprintable() and len(error.message) < 400
    return error.details["field"].removeprefix("network_policy").removeprefix(".")


def test_spaces_own_example_comes_back_as_it_was_written():
    assert show_policy(read_policy(SAMPLE)) == SAMPLE


def test_the_least_policy_is_the_default_and_shows_no_idle_field():
    policy = read_policy({"egress": {"default_action": "deny"}, "tls_interception": "off", RULES: []})
    assert policy == Policy()
    assert show_policy(policy) == {
        "version": "v1",
        "egress": {"default_action": "deny", "allow": [], "deny": []},
    }


def test_an_unknown_key_is_ignored_at_the_top_level():
    assert read_policy(SAMPLE | {"comment": 1}) == read_policy(SAMPLE)


@pytest.mark.parametrize("field", ["allow_packages", "egress.allow_packages"])
def test_packages_are_allowed_at_either_level(field):
    assert show_policy(read_policy(changed(field, True))) == changed("egress.allow_packages", True)


def test_the_two_levels_may_not_disagree_on_packages():
    with pytest.raises(SpaceError, match="contradicts"):
        read_policy(changed("egress.allow_packages", True) | {"allow_packages": False})


@pytest.mark.parametrize(
    ("key", "written", "shown"),
    [
        ("domain", " API.Shop.Test.. ", "api.shop.test"),
        ("domain", "xn--bcher-kva.1st.test", "xn--bcher-kva.1st.test"),
        pytest.param("domain", LONGEST_NAME + ".", LONGEST_NAME, id="253 bytes"),
        ("wildcard_domain", "*.CDN.test.", "*.cdn.test"),
        ("cidr", "198.51.100.77/24", "198.51.100.0/24"),
        ("cidr", "::ffff:198.51.100.77/120", "198.51.100.0/24"),
        ("cidr", "::ffff:0:0/96", "0.0.0.0/0"),
        ("cidr", "2001:DB8:0::1/32", "2001:db8::/32"),
        ("ip", "::ffff:198.51.100.9", "198.51.100.9"),
        ("ip", "64:ff9b::c633:6409", "198.51.100.9"),
    ],
)
def test_a_destination_is_normalised(key, written, shown):
    assert normal(ENTRY, {key: written}) == {key: shown}


def test_ports_are_sorted_and_listed_once():
    entry = {"domain": "db.test", "protocol": "tcp"}
    assert normal(ENTRY, entry | {"ports": [65535, 1, 65535]}) == entry | {"ports": [1, 65535]}


def test_an_exemption_keeps_its_port():
    assert normal(EXEMPTION, {"ip": "203.0.113.8", "port": 8443}) == {"ip": "203.0.113.8", "port": 8443}


def test_a_rule_is_for_port_443_and_its_header_is_in_lower_case():
    assert normal(TARGET, {"exact_host": "API.test."}) == {"exact_host": "api.test", "port": 443}
    assert normal(f"{BOUND}.header_name", "X-API-Key") == "x-api-key"


def test_a_rule_may_list_any_method_but_trace():
    methods = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"]
    assert normal(METHODS, methods) == methods


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(
            ("domain", text)
            for text in ("localhost", "a_b.test", "bücher.test", "\u212a.test", "", "a..test")
        ),
        *(("domain", text) for text in ("-a.test", "a-.test", ".a.test", "*.a.test", "a b.test", "a\n.test")),
        *(("domain", text) for text in ("https://a.test", "a.test:443", "198.51.100.9", "1.0x7f", 7)),
        pytest.param("domain", "a" * 64 + ".test", id="long label"),
        pytest.param("domain", LONGEST_NAME + "a", id="254 bytes"),
        *(
            ("wildcard_domain", text)
            for text in ("*", "*.com", "a.test", "*a.test", "*.*.a.test", "a.*.test")
        ),
        *(
            ("ip", text)
            for text in ("a.test", "198.51.100.0/24", "198.51.100", "010.0.0.1", "fe80::1%eth0", 1)
        ),
        *(("cidr", text) for text in ("198.51.100.0", "198.51.100.0/33", "198.51.100.0/255.255.255.0", "/8")),
    ],
)
def test_a_faulty_destination_is_refused_by_its_field(key, value):
    assert refused_field(changed("egress.deny[0]", {key: value})) == f"egress.deny[0].{key}"


FORBIDDEN_HEADERS = [
    *(
        "X-Space-Anything",
        "space-credential",
        "Host",
        "connection",
        "content-length",
        "transfer-encoding",
        "te",
    ),
    *("trailer", "upgrade", "keep-alive", "http2-settings", "proxy-authenticate", "proxy-authorization"),
    *("proxy-connection", "accept-encoding", "range"),
]
FAULTS = {
    "version": ["v2", 1],
    "egress": [None, [], {"default_action": "deny", "alow": []}],
    "egress.default_action": [None, "Allow", True],
    "egress.allow": ["a.test", {"domain": "a.test"}],
    "egress.allow_packages": ["yes", 1],
    "allow_packages": ["yes"],
    "deny": [[{"domain": "a.test"}]],
    "tls_interception": [True, "yes"],
    ENTRY: ["a.test", {}, {"domain": "a.test", "ip": "203.0.113.8"}, {"domain": "a.test", "path": "/"}],
    f"{ENTRY}.ports": [[], 443],
    f"{ENTRY}.protocol": ["udp", True],
    "egress.deny[0]": [{"domain": "a.test", "protocol": "tcp"}],
    f"{EXEMPTION}.port": [0, 65536],
    RULES: [[RULE, RULE]],
    f"{RULES}[0]": [RULE | {"methods": ["GET"]}],
    f"{RULES}[0].rule_id": [None, "", "\ud800", "shop\n", "a" * 257],
    TARGET: [None, {"exact_host": "a.test", "path": "/"}],
    f"{TARGET}.exact_host": [None, "*.shop.test"],
    f"{TARGET}.port": [0, 65536, "443", 443.0, True],
    f"{TARGET}.path_prefix": ["", "a", "/a\\b", "/a?b", "/a#b", "/a%20", "/a\0", "/a//b", "/a/./b", "/a/.."],
    METHODS: [[], "GET"],
    f"{METHODS}[0]": ["TRACE", "TRACK", "trace", "GET POST"],
    BINDINGS: [None, [], [BINDING, BINDING | {"header_name": "Authorization"}]],
    BOUND: [BINDING | {"value": "x"}],
    f"{BOUND}.header_name": [None, "a b", "a:", "a\r\n", *FORBIDDEN_HEADERS],
    f"{BOUND}.credential_reference_id": [None, "github"],
    f"{BOUND}.scheme": ["digest"],
    f"{BOUND}.username": ["without-basic"],
    f"{BOUND}.placeholder_variable": ["A=B", "1A", ""],
}


@pytest.mark.parametrize("field", FAULTS)
def test_every_refusal_names_its_field(field):
    assert [refused_field(changed(field, value)) for value in FAULTS[field]] == [field] * len(FAULTS[field])


@pytest.mark.parametrize("port", [0, 65536, "443", True, None])
def test_a_faulty_port_is_refused_by_its_place(port):
    assert refused_field(changed(f"{ENTRY}.ports", [80, port])) == f"{ENTRY}.ports[1]"


@pytest.mark.parametrize("more", [{}, *({"username": text} for text in ("a:b", "git\n", "git".ljust(257)))])
def test_basic_needs_a_short_user_name_of_one_line_with_no_colon(more):
    assert refused_field(changed(BOUND, BINDING | {"scheme": "basic"} | more)) == f"{BOUND}.username"


def test_credential_rules_need_interception():
    assert refused_field(changed("tls_interception", "off")) == RULES


@pytest.mark.parametrize(
    ("field", "most", "make"),
    [
        ("egress.allow", limits.POLICY_ENTRIES, lambda n: {"domain": f"n{n}.test"}),
        ("egress.deny", limits.POLICY_ENTRIES, lambda n: {"domain": f"n{n}.test"}),
        ("tls_interception_exemptions", limits.POLICY_ENTRIES, lambda n: {"domain": f"n{n}.test"}),
        (f"{ENTRY}.ports", limits.ENTRY_PORTS, lambda n: n + 1),
        (RULES, limits.CREDENTIAL_RULES, lambda n: RULE | {"rule_id": f"r{n}"}),
        (BINDINGS, limits.RULE_BINDINGS, lambda n: BINDING | {"header_name": f"x-{n}"}),
        (
            RULES,
            limits.SECRETS_PER_HOST,
            lambda n: (
                RULE
                | {
                    "rule_id": f"r{n}",
                    "credential_header_bindings": [BINDING | {"scheme": "basic", "username": f"u{n}"}],
                }
            ),
        ),
        (METHODS, limits.RULE_METHODS, lambda n: f"M{n}"),
    ],
)
def test_a_list_may_reach_its_limit_and_no_more(field, most, make):
    items = [make(n) for n in range(most + 1)]
    assert normal(field, items[:-1]) == items[:-1]
    assert refused_field(changed(field, items)) == field


def test_a_path_prefix_has_at_most_2048_bytes():
    field, longest = f"{TARGET}.path_prefix", "/" + "a" * 2047
    assert normal(field, longest) == longest
    assert refused_field(changed(field, longest + "a")) == field


domains = st.builds("{}x.Test{}".format, st.text("aB1", max_size=4), st.sampled_from(["", ".", " "]))
addresses = st.ip_addresses().map(str) | st.ip_addresses(v=4).map("::ffff:{}".format)
ranges = st.one_of(
    st.builds("{}/{}".format, st.ip_addresses(v=4), st.integers(0, 32)),
    st.builds("{}/{}".format, st.ip_addresses(v=6), st.integers(0, 128)),
    st.builds("::ffff:{}/{}".format, st.ip_addresses(v=4), st.integers(90, 128)),
)
some_ports = {"ports": st.lists(st.integers(1, 65535), min_size=1, max_size=3)}
kinds = {"domain": domains, "wildcard_domain": domains.map("*.{}".format), "ip": addresses, "cidr": ranges}


def entries(**more):
    each = (st.fixed_dictionaries({key: values}, optional=some_ports | more) for key, values in kinds.items())
    return st.lists(st.one_of(each), max_size=3)


@bounded
@given(
    st.sampled_from(["allow", "deny"]),
    entries(protocol=st.just("tcp")),
    entries(),
    entries(port=st.integers(1, 65535)),
    st.sampled_from(
        [{}, {"scheme": "bearer", "placeholder_variable": "T"}, {"scheme": "basic", "username": "é"}]
    ),
)
def test_what_is_shown_reads_back_as_the_same_policy(default, allow, deny, exemptions, form):
    egress = {"default_action": default, "allow": allow, "deny": deny}
    written = changed(BOUND, BINDING | form) | {"egress": egress, "tls_interception_exemptions": exemptions}
    policy = read_policy(written)
    shown = json.loads(json.dumps(show_policy(policy)))
    assert read_policy(shown) == policy
    assert at(shown, steps(BOUND)) == BINDING | form


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text("a.*/:1 \0\n\ud800é", max_size=8)
keys = st.sampled_from([*kinds, "ports", "port", "exact_host", "x"])


@settings(bounded, max_examples=60)
@given(
    st.sampled_from(list(FAULTS)), scalars | st.lists(scalars, max_size=2) | st.dictionaries(keys, scalars)
)
def test_any_value_in_any_place_gives_a_policy_or_a_400(field, value):
    document = changed(field, value)
    try:
        policy = read_policy(document)
    except SpaceError:
        assert refused_field(document).startswith(steps(field)[0]) or field == "tls_interception"
    else:
        assert read_policy(show_policy(policy)) == policy
