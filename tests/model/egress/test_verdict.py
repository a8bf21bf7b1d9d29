"""The verdict on a flow, a look-up and an answer. Addresses are only values here: no socket is opened."""

from dataclasses import replace
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spacebox.model.egress import documents
from spacebox.model.egress.policy import Destination, Kind, Policy
from spacebox.model.egress.verdict import (
    Flow,
    Handling,
    Rules,
    Spoken,
    handling,
    judge,
    judge_answer,
    judge_name,
)

bounded = settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))

API, PUBLIC, INNER = "api.shop.test", "198.51.100.9", "10.1.2.3"
BY_NAME, BY_ADDRESS = {"domain": API}, {"ip": PUBLIC}
EVERYWHERE = [{"cidr": "0.0.0.0/0"}, {"cidr": "::/0"}, BY_NAME | {"protocol": "tcp"}]
CLOSED_V4 = [
    "127.0.0.0/8",
    "169.254.0.0/16",
    "169.254.169.254",
    "100.100.100.200",
    "168.63.129.16",
    "0.0.0.0",
]
CLOSED_V6 = ["::1", "::", "fe80::1", "febf::1", "fe80::1%eth0", "fd00:ec2::254"]
PRIVATE_V4 = ["10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10"]


def entries(written):
    return tuple(documents.read_allowed(each, "entry") for each in written)


def rules(default="deny", *, allow=(), deny=(), opened=(), refused=(), packages=(), **others):
    policy = Policy(default == "allow", entries(allow), entries(deny), **others)
    return Rules(policy, entries(opened), entries(refused), entries(packages))


def flow(address=PUBLIC, port=443, name=None, answers=()):
    return Flow(ip_address(address), port, name, tuple(answers))


def proved(name=API, address=PUBLIC, port=443):
    return flow(address, port, name, [name])


def spellings(address):
    """Plain, IPv4-mapped, IPv4-translated, NAT64 and 6to4."""
    endings = (IPv6Address(f"{prefix}{address}") for prefix in ("::ffff:", "::ffff:0:", "64:ff9b::"))
    return [address, *endings, IPv6Address(0x2002 << 112 | int(address) << 80 | 1)]


WIDEST = rules("allow", allow=EVERYWHERE, opened=EVERYWHERE[:2], packages=EVERYWHERE)

# Few values, so that entries and flows often meet.
names = st.sampled_from([API, "shop.test", "a.b.shop.test", "other.test"])
ports = st.sampled_from([22, 80, 443])
targets = [
    *({"domain": name} for name in (API, "shop.test", "other.test")),
    *({"wildcard_domain": "*.shop.test"}, BY_ADDRESS, {"ip": INNER}),
    *({"cidr": cidr} for cidr in ("198.51.100.0/24", "10.0.0.0/8", "0.0.0.0/0")),
]
extras = [{}, {"ports": [443]}, {"ports": [22, 80]}, {"protocol": "tcp"}]
some_entries = st.lists(
    st.sampled_from(entries(target | extra for target in targets for extra in extras)), max_size=3
).map(tuple)
policies = st.builds(Policy, st.booleans(), some_entries, some_entries)
any_rules = st.builds(Rules, policies, opened=some_entries, packages=some_entries)
flows = st.builds(
    flow,
    st.sampled_from([PUBLIC, "203.0.113.5", INNER]),
    ports,
    st.none() | names,
    st.lists(names, max_size=2),
)


def with_policy(base, **changes):
    return replace(base, policy=replace(base.policy, **changes))


@bounded
@given(flows, names)
def test_with_no_policy_nothing_is_reached_or_looked_up(attempt, name):
    assert not judge(Rules(Policy()), attempt).allowed
    assert judge_name(Rules(Policy()), name).reason == "default_deny"


@pytest.mark.parametrize(("default", "reason"), [("deny", "default_deny"), ("allow", "default_allow")])
def test_the_default_decides_what_no_entry_matches(default, reason):
    given_rules = rules(default, allow=[{"domain": "a.test"}], deny=[{"ip": "203.0.113.5"}])
    assert judge(given_rules, proved()).reason == judge_name(given_rules, API).reason == reason


@bounded
@given(any_rules, flows)
def test_a_denied_address_or_name_wins_over_every_allow(base, attempt):
    denies = [
        Destination(Kind.IP, str(attempt.address)),
        Destination(Kind.CIDR, "0.0.0.0/0", (attempt.port,)),
    ]
    denies += [Destination(Kind.DOMAIN, attempt.name)] if attempt.name else []
    for entry in denies:
        assert judge(with_policy(base, deny=(*base.policy.deny, entry)), attempt).reason == "explicit_deny"


@bounded
@given(any_rules, flows, some_entries)
def test_more_denies_never_let_more_out(base, attempt, more):
    stricter = with_policy(base, deny=more + base.policy.deny)
    assert judge(stricter, attempt).allowed <= judge(base, attempt).allowed


@bounded
@given(any_rules, flows)
def test_the_order_of_entries_changes_no_reason(base, attempt):
    turned = with_policy(base, allow=base.policy.allow[::-1], deny=base.policy.deny[::-1])
    assert judge(turned, attempt).reason == judge(base, attempt).reason


def test_a_wide_deny_wins_over_a_narrow_allow_and_is_named():
    verdict = judge(rules(allow=[BY_ADDRESS, BY_NAME], deny=[{"cidr": "198.51.0.0/16"}]), proved())
    assert not verdict.allowed
    assert "explicit_deny" in str(verdict) and "198.51.0.0/16" in str(verdict)


def test_a_denied_name_is_not_reached_by_keeping_quiet_about_it():
    for name in (None, "other.test"):
        attempt = flow(name=name, answers=[API])
        assert judge(rules("allow", deny=[BY_NAME]), attempt).reason == "explicit_deny"


def test_a_denied_name_does_not_close_its_neighbour_on_a_shared_address():
    attempt = flow(name=API, answers=["other.test", API])
    assert judge(rules(allow=[BY_NAME], deny=[{"domain": "other.test"}]), attempt).allowed


@bounded
@given(any_rules, flows, ports)
def test_ports_only_narrow_what_an_entry_allows(base, attempt, port):
    wide, narrow = (
        with_policy(base, allow=tuple(replace(each, ports=listed) for each in base.policy.allow))
        for listed in ((), (port,))
    )
    same_as = wide if attempt.port == port else with_policy(base, allow=())
    assert judge(narrow, attempt).allowed == judge(same_as, attempt).allowed <= judge(wide, attempt).allowed


def test_a_deny_with_ports_leaves_the_other_ports_and_the_look_up():
    given_rules = rules(allow=[BY_NAME], deny=[BY_NAME | {"ports": [22]}, BY_ADDRESS | {"ports": [25]}])
    assert [judge(given_rules, proved(port=port)).allowed for port in (22, 25, 443)] == [False, False, True]
    assert judge_name(given_rules, API).allowed
    assert judge_answer(given_rules, API, ip_address(PUBLIC), own=False) is None


@pytest.mark.parametrize(
    ("name", "by_domain", "by_wildcard"),
    [
        ("shop.test", True, False),
        ("api.shop.test", False, True),
        ("a.b.c.shop.test", False, True),
        ("myshop.test", False, False),
        ("a.myshop.test", False, False),
        ("a.shop.test.other.test", False, False),
    ],
)
def test_a_domain_is_exact_and_a_wildcard_has_every_depth_but_the_apex(name, by_domain, by_wildcard):
    for entry, matches in (
        ({"domain": "shop.test"}, by_domain),
        ({"wildcard_domain": "*.shop.test"}, by_wildcard),
    ):
        allowing, denying = rules(allow=[entry]), rules("allow", deny=[entry])
        assert judge(allowing, proved(name)).allowed == judge_name(allowing, name).allowed == matches
        assert judge(denying, proved(name)).allowed == judge_name(denying, name).allowed != matches


def test_an_allowed_address_needs_no_name_on_any_port():
    assert all(judge(rules(allow=[BY_ADDRESS]), flow(port=port)).allowed for port in (1, 22, 65535))
    assert not judge(rules(allow=[BY_ADDRESS]), flow("198.51.100.10")).allowed


@pytest.mark.parametrize(
    ("name", "answers", "plain", "any_tcp"),
    [
        pytest.param(API, [API], True, True, id="named and resolved"),
        pytest.param(None, [API], False, True, id="resolved alone"),
        pytest.param("other.test", [API], False, True, id="a neighbour on a shared address"),
        pytest.param(API, [], False, False, id="the guest's own hosts file"),
        pytest.param(API, ["other.test"], False, False, id="another name's address"),
    ],
)
def test_a_name_admits_what_proves_it_and_with_protocol_tcp_the_answer_alone(name, answers, plain, any_tcp):
    attempt = flow(name=name, answers=answers)
    assert judge(rules(allow=[BY_NAME]), attempt).allowed == plain
    assert judge(rules(allow=[BY_NAME | {"protocol": "tcp"}]), attempt).allowed == any_tcp


def test_a_protocol_that_names_no_host_is_told_what_its_entry_lacks():
    assert '"protocol": "tcp"' in str(judge(rules(allow=[BY_NAME]), flow(port=22, answers=[API])))


@pytest.mark.parametrize("text", CLOSED_V4)
def test_loopback_link_local_and_metadata_are_closed_in_every_spelling(text):
    closed = ip_network(text)
    for address in (*spellings(closed[0]), *spellings(closed[-1]), IPv6Address(int(closed[-1]))):
        assert judge(WIDEST, proved(address=address)).reason == "platform_guardrail"
        assert judge_answer(WIDEST, API, address, own=False).reason == "platform_guardrail"


@pytest.mark.parametrize("text", [*CLOSED_V6, "64:ff9b:1::a9fe:a9fe"])
def test_their_ipv6_counterparts_are_closed_too(text):
    assert judge(WIDEST, proved(address=text)).reason == "platform_guardrail"


@bounded
@given(any_rules, flows, st.one_of(st.ip_addresses(network=text) for text in CLOSED_V4))
def test_no_policy_or_operator_opens_a_closed_address(base, attempt, address):
    exact = (Destination(Kind.IP, str(address)),)
    opening = replace(with_policy(base, allow=base.policy.allow + exact), opened=exact, packages=exact)
    for spelled in spellings(address):
        assert judge(opening, replace(attempt, address=spelled)).reason == "platform_guardrail"


def test_the_hosts_own_addresses_are_closed():
    assert judge(WIDEST, replace(proved(), own=True)).reason == "platform_guardrail"
    assert judge_answer(WIDEST, API, ip_address(PUBLIC), own=True).reason == "platform_guardrail"
    behind_nat = replace(WIDEST, refused=entries([BY_ADDRESS]))
    for address in spellings(IPv4Address(PUBLIC)):
        assert judge(behind_nat, proved(address=address)).reason == "platform_guardrail"
        assert judge_answer(behind_nat, API, address, own=False).reason == "platform_guardrail"


def test_an_entry_holds_for_every_spelling_of_its_address():
    for written in spellings(IPv4Address(PUBLIC)):
        denying = rules("allow", deny=[{"ip": str(written)}])
        reasons = {judge(denying, flow(address)).reason for address in spellings(IPv4Address(PUBLIC))}
        assert reasons == {"explicit_deny"}


@pytest.mark.parametrize("text", [*PRIVATE_V4, "fc00::/7"])
def test_a_private_range_takes_both_the_operator_and_the_policy(text):
    private, listed = ip_network(text), [{"cidr": text}]
    for edge in private[0], private[-1]:
        for address in spellings(edge) if edge.version == 4 else [edge]:
            attempt = proved(address=address)
            assert judge(rules("allow", allow=EVERYWHERE + listed), attempt).reason == "private_address"
            assert judge(rules(opened=listed), attempt).reason == "default_deny"
            assert judge(rules(allow=[BY_NAME], opened=listed), attempt).allowed


@pytest.mark.parametrize("text", [*PRIVATE_V4, "127.0.0.0/8", "169.254.0.0/16"])
def test_the_addresses_next_to_a_refused_range_are_public(text):
    refused = ip_network(text)
    assert all(judge(rules("allow"), flow(each)).allowed for each in (refused[0] - 1, refused[-1] + 1))


def test_an_opened_range_opens_only_its_own_addresses_and_ports():
    given_rules = rules("allow", opened=[{"cidr": "10.1.0.0/16", "ports": [443]}])
    attempts = flow(INNER), flow(INNER, 22), flow("10.2.0.1")
    assert [judge(given_rules, each).allowed for each in attempts] == [True, False, False]


def test_an_allowed_name_cannot_be_pointed_inward():
    given_rules = rules(allow=[BY_NAME | {"protocol": "tcp"}])
    assert judge(given_rules, proved(address=INNER)).reason == "private_address"
    assert judge_answer(given_rules, API, ip_address(INNER), own=False).reason == "private_address"


def test_a_private_package_index_is_reached_by_its_name_and_port_alone():
    given_rules = rules("allow", allow=[{"domain": "other.test"}], packages=[BY_NAME | {"ports": [443]}])
    assert judge(given_rules, proved(address=INNER)).allowed
    for attempt in (
        proved(address=INNER, port=22),
        flow(INNER, name=API),
        flow(INNER, answers=[API]),
        flow(INNER, name="other.test", answers=[API, "other.test"]),
    ):
        assert judge(given_rules, attempt).reason == "private_address"


def test_a_package_index_needs_no_entry_and_yields_to_a_deny():
    assert judge_name(rules(packages=[BY_NAME]), API).allowed
    assert judge(rules(packages=[BY_NAME]), proved()).allowed
    assert judge_name(rules(packages=[BY_NAME], deny=[BY_NAME]), API).reason == "explicit_deny"


def test_allowed_addresses_let_no_name_be_looked_up():
    assert not judge_name(rules(allow=EVERYWHERE[:2]), API).allowed


def test_a_single_label_is_not_looked_up_under_default_allow():
    assert not judge_name(rules("allow"), "intranet").allowed


@bounded
@given(any_rules, flows, names)
def test_an_answer_is_withheld_only_if_it_could_not_be_reached(base, attempt, name):
    withheld = judge_answer(base, name, attempt.address, own=False)
    assert not (withheld and judge(base, proved(name, attempt.address, attempt.port)).allowed)


def test_a_denied_address_is_withheld_from_an_answer():
    verdict = judge_answer(rules(allow=[BY_NAME], deny=[BY_ADDRESS]), API, ip_address(PUBLIC), own=False)
    assert verdict.reason == "explicit_deny"


@pytest.mark.parametrize(
    ("exemption", "attempt", "expected"),
    [
        ({"domain": "other.test"}, proved(), Handling.INTERCEPT),
        (BY_NAME, proved(), Handling.RELAY),
        (BY_NAME, flow(name=API), Handling.INTERCEPT),
        (BY_NAME, flow(answers=[API]), Handling.INTERCEPT),
        (BY_NAME | {"ports": [8443]}, proved(), Handling.INTERCEPT),
        (BY_ADDRESS, flow(), Handling.RELAY),
    ],
)
def test_tls_is_intercepted_unless_its_address_or_proved_name_is_exempt(exemption, attempt, expected):
    given_rules = rules("allow", intercept=True, exemptions=entries([exemption]))
    assert handling(given_rules, attempt, Spoken.TLS) is expected
    assert handling(with_policy(given_rules, intercept=False), attempt, Spoken.TLS) is Handling.RELAY


@bounded
@given(any_rules, flows, some_entries)
def test_an_exemption_grants_nothing(base, attempt, exemptions):
    assert judge(with_policy(base, intercept=True, exemptions=exemptions), attempt) == judge(base, attempt)


def test_plain_http_is_checked_on_each_request_where_only_its_name_admits_it():
    assert handling(rules(allow=[BY_NAME]), proved(port=80), Spoken.HTTP) is Handling.INSPECT
    assert handling(rules(allow=[BY_ADDRESS]), proved(port=80), Spoken.HTTP) is Handling.RELAY
