"""Who is asked about what. Addresses are only values here: no socket is opened."""

from ipaddress import ip_address

import pytest
from harness.egress import any_tcp, asking, intercepting, policy

from spacebox.client import targets
from spacebox.model.egress.asking import judge_connection, judge_request, subject_of
from spacebox.model.egress.documents import read_policy, show_policy
from spacebox.model.egress.policy import Subject, ranges
from spacebox.model.egress.verdict import Flow, Rules, Spoken, judge_name, judge_post
from spacebox.model.errors import SpaceError

GIT, PUBLIC = "git.shop.test", "198.51.100.9"
PUSH = {"domain": GIT, "methods": ["POST"], "path": "*/git-receive-pack"}


def flow(name=GIT, address=PUBLIC, answers=(GIT,), port=443):
    return Flow(ip_address(address), port, name, answers)


def reason(document, its=None, spoken=Spoken.TLS, approved=()):
    return judge_connection(Rules(read_policy(document)), its or flow(), spoken, approved).reason


def of_request(document, path, *methods):
    found = judge_request(Rules(read_policy(document)), flow(), methods or ["POST"], path)
    return found and found[0].reason


@pytest.mark.parametrize(
    "base", [policy(), policy(GIT), policy("*.shop.test"), policy(PUBLIC), policy(default="allow")]
)
def test_an_ask_comes_before_every_allow(base):
    assert reason(document := asking(base, GIT)) == "needs_approval"
    assert reason(document, approved=[Subject(GIT, 443)]) == "approved"
    assert reason(document, approved=[Subject(GIT, 80), Subject("other.shop.test", 443)]) == "needs_approval"
    assert judge_name(Rules(read_policy(document)), GIT).allowed


@pytest.mark.parametrize(
    ("base", "address", "wanted"),
    [
        (policy(deny=[GIT]), PUBLIC, "explicit_deny"),
        (policy(deny=[PUBLIC]), PUBLIC, "explicit_deny"),
        (policy(), "10.1.2.3", "private_address"),
        (policy(), "169.254.169.254", "platform_guardrail"),
    ],
)
def test_no_approval_gets_past_a_deny(base, address, wanted):
    document = asking(base, GIT, decided=[{"host": GIT, "port": 443, "decision": "allow"}])
    assert reason(document, flow(address=address), approved=[Subject(GIT, 443)]) == wanted


def test_what_is_allowed_otherwise_is_caught_without_proof_and_all_else_needs_it():
    claimed, silent = flow(answers=()), flow(name=None)
    for its in (claimed, silent):
        assert reason(asking(policy(default="allow"), GIT), its) == "needs_approval"
        assert reason(asking(policy(), GIT), its) == "default_deny"
    assert reason(asking(policy(), any_tcp(GIT)), silent, Spoken.OTHER) == "needs_approval"
    its_policy = read_policy(asking(policy(), GIT))
    assert (subject_of(its_policy, claimed).host, subject_of(its_policy, silent).host) == (PUBLIC, GIT)


def test_a_connection_whose_requests_cannot_be_seen_is_held_whole():
    document = asking(intercepting(GIT, default="allow"), PUSH)
    assert [reason(document, spoken=each) for each in Spoken] == [
        "allowed_name",
        "allowed_name",
        "needs_approval",
    ]
    assert reason(asking(intercepting(GIT, exempt=[GIT]), PUSH)) == "needs_approval"


@pytest.mark.parametrize(
    "path",
    [
        *("/a/b.git/git-receive-pack", "/git-receive-pack", "/a/GIT-Receive-Pack", "/a/git-receive-pack/"),
        *(
            "/a/git-receive-pac%6b",
            "/a/git-receive-pack/.",
            "/a/git-receive-pack;x",
            "/a/git-receive-pack#",
            "*",
        ),
    ],
)
def test_no_spelling_of_a_path_gets_around_an_ask(path):
    assert of_request(asking(intercepting(GIT), PUSH), path) == "needs_approval"


def test_other_requests_get_what_the_rest_of_the_policy_gives_them():
    beside_an_allow, alone = asking(intercepting(GIT), PUSH), asking(intercepting(), PUSH)
    for path, method in (("/a/git-upload-pack", "POST"), ("/a/git-receive-pack", "GET")):
        assert (of_request(beside_an_allow, path, method), of_request(alone, path, method)) == (
            None,
            "default_deny",
        )
    assert reason(alone) == "asked_per_request"
    for methods in (["post"], ["GET", "POST"]):
        assert of_request(beside_an_allow, "/git-receive-pack", *methods) == "needs_approval"


def test_a_decision_for_good_answers_for_its_very_subject_alone():
    subject = {"host": GIT, "port": 443, "method": "POST", "path": "/a/git-receive-pack"}
    for decision, wanted in (("allow", "approved"), ("deny", "approval_denied")):
        document = asking(
            intercepting(GIT), PUSH, decided=[subject | {"decision": decision}], ask_timeout="1m"
        )
        assert [of_request(document, f"/{repo}/git-receive-pack") for repo in "ab"] == [
            wanted,
            "needs_approval",
        ]
        assert read_policy(show_policy(read_policy(document))) == read_policy(document)


@pytest.mark.parametrize(
    ("document", "field"),
    [
        (asking(policy(), PUSH), "egress.ask"),
        (asking(intercepting(), PUSH | {"path": "a"}), "egress.ask[0].path"),
        (asking(intercepting(), PUSH | {"methods": ["post"]}), "egress.ask[0].methods[0]"),
        (asking(intercepting(), PUSH | {"methods": []}), "egress.ask[0].methods"),
        (asking(policy(), GIT, ask_timeout="2h"), "egress.ask_timeout"),
        (
            asking(policy(), decided=[{"host": GIT, "port": 1, "decision": "allow", "path": "/"}]),
            "egress.decided[0]",
        ),
        (policy() | {"ask": []}, "ask"),
    ],
)
def test_a_mistake_is_named(document, field):
    with pytest.raises(SpaceError) as raised:
        read_policy(document)
    assert raised.value.details["field"] == f"network_policy.{field}"


def test_an_ask_is_read_as_it_is_typed():
    typed = targets.read_ask(f"post, PUT https://{GIT}/*/git-receive-pack")
    assert str(typed) == f"domain {GIT} port 443 POST,PUT /*/git-receive-pack"
    with pytest.raises(SpaceError, match="more than one host"):
        targets.read_ask(f"{GIT},other.test")


@pytest.mark.parametrize(
    ("address", "opens"),
    [("127.0.0.1", True), ("10.1.2.3", True), ("169.254.169.254", False), ("0.0.0.0", False)],
)
def test_the_operator_can_open_loopback_to_webhooks_and_no_metadata_address(address, opens):
    rules, its = Rules(read_policy(policy(default="allow"))), flow(address=address)
    assert not judge_post(rules, its, ()).allowed
    assert judge_post(rules, its, ranges(["0.0.0.0/0"])).allowed == opens


@pytest.mark.parametrize(("name", "allowed"), [("intranet", False), ("hooks.shop.test", True)])
def test_a_proxy_is_given_no_single_label_for_a_webhook(name, allowed):
    rules = Rules(read_policy(policy(default="allow")))
    assert judge_post(rules, Flow(None, 80, name, (name,)), ()).allowed == allowed
