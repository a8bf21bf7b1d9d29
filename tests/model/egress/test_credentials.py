"""Which requests get a secret, and in what form."""

import posixpath
from urllib.parse import unquote

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spacebox.model import ids, limits
from spacebox.model.egress import credentials
from spacebox.model.egress.policy import CredentialRule, HeaderBinding, Policy, Scheme
from spacebox.model.errors import SpaceError

HOST = "api.shop.test"


def rule(prefix=None, methods=(), name="shop", headers=("authorization",), host=HOST, port=443):
    bindings = tuple(HeaderBinding(header, f"{name}-secret") for header in headers)
    return CredentialRule(name, host, port, prefix, bindings, methods)


def matches(given_rule, target, method="GET"):
    return bool(credentials.bindings_for([given_rule], method, target))


@pytest.mark.parametrize(
    "target", ["/orders", "/orders/", "/orders/7", "/orders/.git/a..b", "/orders?next=%2F..//x", "/orders/7?"]
)
def test_a_prefix_covers_its_path_and_those_below_with_any_query(target):
    assert matches(rule("/orders"), target)


@pytest.mark.parametrize(
    "target", ["/", "/order", "/orders7", "/orders.json", "/Orders", "/a/orders", "/?/orders"]
)
def test_a_prefix_ends_at_a_segments_border(target):
    assert not matches(rule("/orders"), target)


def test_a_prefix_may_end_in_a_slash():
    assert [matches(rule("/orders/"), path) for path in ("/orders/", "/orders/7", "/orders7")] == [
        True,
        True,
        False,
    ]
    assert matches(rule("/"), "/orders")


@pytest.mark.parametrize(
    "target",
    [
        *(
            "/orders/../admin",
            "/orders/..",
            "/orders/./7",
            "/orders/..;/admin",
            "/orders//7",
            "/orders/..\\admin",
        ),
        *(
            "/orders/%2e%2e/admin",
            "/orders/@scope%2fname",
            "/%6frders",
            "/orders/7#x",
            "/orders/\0",
            "/orders/é",
        ),
    ],
)
def test_an_encoded_or_ambiguous_path_matches_only_a_rule_with_no_prefix(target):
    assert not matches(rule("/orders"), target) and not matches(rule("/"), target)
    assert matches(rule(), target)


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    st.lists(st.sampled_from(["/", "/a", "/..", ".", "/%2e%2e", "%2f", "\\..", ";", "?", "#"]), max_size=5)
)
def test_a_path_that_matches_stays_under_the_prefix_however_an_origin_reads_it(pieces):
    target = "/orders" + "".join(pieces)
    segments = unquote(target.partition("?")[0]).replace("\\", "/").split("/")
    resolved = posixpath.normpath("/".join(segment.partition(";")[0] for segment in segments))
    assert f"{resolved}/".startswith("/orders/") or not matches(rule("/orders"), target)


@pytest.mark.parametrize("method", ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "PROPFIND"])
def test_a_rule_is_for_every_method_or_for_those_it_lists(method):
    assert matches(rule(), "/", method)
    assert matches(rule(methods=("GET", "PUT")), "/", method) == (method in ("GET", "PUT"))


@pytest.mark.parametrize("method", ["TRACE", "trace", "TRACK"])
def test_a_method_that_echoes_the_request_never_gets_a_secret(method):
    assert not matches(rule(), "/", method) and not matches(rule(methods=(method,)), "/", method)


def test_a_rule_is_for_exactly_its_host_and_port():
    others = rule(port=8443), rule(host="shop.test"), rule(host=f"a.{HOST}")
    assert credentials.rules_at(Policy(credential_rules=(*others, rule())), HOST, 443) == [rule()]


def test_the_earliest_rule_that_matches_sets_a_header():
    rules = [
        rule("/admin", name="a"),
        rule("/orders", name="b"),
        rule(name="c", headers=("authorization", "x-key")),
    ]
    chosen = credentials.bindings_for(rules, "GET", "/orders/7")
    assert [(name, each.header, each.reference_id) for name, each in chosen] == [
        ("b", "authorization", "b-secret"),
        ("c", "x-key", "c-secret"),
    ]


@pytest.mark.parametrize(
    ("scheme", "username", "value"),
    [
        (None, None, "open sesame"),
        (Scheme.BEARER, None, "Bearer open sesame"),
        (Scheme.BASIC, "Aladdin", "Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="),
    ],
)
def test_a_secret_is_the_whole_value_or_follows_its_scheme(scheme, username, value):
    assert (
        credentials.header_value(HeaderBinding("authorization", "id", scheme, username), "open sesame")
        == value
    )


@pytest.mark.parametrize(
    "value",
    [
        *("", " hunter2", "hunter2 ", "hunter2\n", "hunter2\r\nHost: a.test", "hunter2\0x", "hunter2é"),
        pytest.param("hunter2".ljust(limits.SECRET_BYTES + 1, "x"), id="long"),
    ],
)
def test_a_value_that_cannot_go_in_a_header_is_refused_and_not_quoted(value):
    credentials.check_value("Bearer ~".ljust(limits.SECRET_BYTES, "x"))
    with pytest.raises(SpaceError) as refusal:
        credentials.check_value(value)
    assert refusal.value.details == {"field": "value"} and "hunter2" not in refusal.value.message


@pytest.mark.parametrize("name", ["", "-x", "a@b", "a b", "a\n", pytest.param("a" * 129, id="long")])
def test_a_name_that_a_command_line_would_misread_is_refused(name):
    with pytest.raises(SpaceError, match="name must be"):
        credentials.check_name(name)


def test_a_declared_secret_keeps_its_id_and_has_another_in_each_organization():
    def reference(name, org_id, **source):
        return credentials.Declared(name, "acme", (HOST,), **source).reference(org_id)

    first = reference("token", "org", file="/run/token")
    assert first == reference("token", "org", variable="TOKEN")
    assert (ids.parse(ids.Prefix.NONE, first.id), first.hosts) == (first.id, (HOST,))
    assert len({first.id, reference("token", "other").id, reference("key", "org").id}) == 3
