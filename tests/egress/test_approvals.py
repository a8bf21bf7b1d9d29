"""The gateway holds a flow until a person has decided."""

import json

import pytest
from harness.api import Box, key
from harness.contract import refused
from harness.egress import (
    add_secret,
    any_tcp,
    asking,
    curl,
    decide,
    intercepting,
    pending,
    policy,
    recorded,
    rule,
)
from harness.waiting import until

PUSH = {"domain": "origin.test", "methods": ["POST"], "path": "*/git-receive-pack"}


def begin(box, *arguments):
    return box.start(
        ["curl", "-sS", "-o", "/dev/null", "-w", "%{http_code} %header{x-spacebox-reason}", *arguments]
    )


def end(box, command):
    return box.collect(command).stdout.strip()


def state_of(api, approval):
    return api.get(f"/v1/approvals/{approval['id']}").json()["state"]


def test_a_connection_waits_for_its_approval_and_the_next_asks_again(under, api, world):
    box = under(asking(policy(), "origin.test"))
    first = begin(box, "-k", "https://origin.test/")
    (approval,) = pending(box)
    assert {"host": "origin.test", "port": 443, "method": None}.items() <= approval.items()
    assert world.connections == []
    decided = decide(api, approval, "allow").json()
    assert (decided["state"], decided["decided_by"], end(box, first)) == ("allowed", "root@local", "200")
    assert decide(api, approval, "allow").json() == decided
    refused(decide(api, approval, "deny"), 409, "conflict")

    second = begin(box, "http://origin.test/")
    decide(api, *pending(box), "deny").raise_for_status()
    assert (end(box, second), len(world.connections)) == ("403 approval_denied", 1)
    assert recorded(box, kind="connection", reason="approved", port=443)
    entries = api.get("/v1/audit-events", params={"sandbox_id": box.id, "action": "allowApproval"}).json()[
        "data"
    ]
    assert (entries[-1]["details"]["host"], entries[-1]["actor"]["credential_name"]) == (
        "origin.test",
        "api.key",
    )


def test_a_fetch_is_free_and_a_push_waits_with_its_body_and_secret(under, api, world):
    secret = rule(add_secret(api, "hush-hush-hush"), "origin.test", scheme="bearer")
    box = under(asking(intercepting("origin.test", rules=[secret]), PUSH))
    assert curl(box, "-d", "want", "https://origin.test/r/git-upload-pack").status == 200
    box.sh("head -c 3M /dev/urandom > pack")
    pushes = [
        begin(box, "--data-binary", "@pack", "https://origin.test/r/git-receive-pack?force=1")
        for _ in range(2)
    ]
    one, other = pending(box, 2)
    assert (one["method"], one["path"], one["query"]) == ("POST", "/r/git-receive-pack", "force=1")
    assert len(world.requests) == 1
    decide(api, one, "allow").raise_for_status()
    decide(api, other, "deny").raise_for_status()
    assert sorted(end(box, each) for each in pushes) == ["200", "403 approval_denied"]
    (_, push) = world.requests
    assert (len(push.body), push.headers["authorization"]) == (3 << 20, "Bearer hush-hush-hush")

    disguised = begin(box, "-H", "X-HTTP-Method-Override: POST", "http://origin.test/r/git-receive-pack")
    (approval,) = pending(box)
    assert approval["method"] == "GET as POST"
    decide(api, approval, "deny").raise_for_status()
    assert end(box, disguised) == "403 approval_denied"


def test_a_decision_for_good_is_in_the_policy_and_outlasts_a_suspend(under, api):
    box = under(asking(policy(), "origin.test", "other.test"))
    for host, verb, wanted in (
        ("origin.test", "allow", "200"),
        ("other.test", "deny", "403 approval_denied"),
    ):
        command = begin(box, f"http://{host}/")
        assert decide(api, *pending(box), verb, always=True).json()["always"]
        assert end(box, command) == wanted
    box.act("suspend", "wake")
    assert (curl(box, "http://origin.test/").status, curl(box, "http://other.test/").reason) == (
        200,
        "approval_denied",
    )
    decided = api.get(f"{box.path}/network-policy").json()["egress"]["decided"]
    assert decided[0] == {"host": "origin.test", "port": 80, "decision": "allow"}
    assert [
        each["state"] for each in api.get("/v1/approvals", params={"sandbox_id": box.id}).json()["data"]
    ] == ["denied", "allowed"]


def test_the_deadline_denies_and_a_deny_asks_nobody(under, api, world):
    box = under(asking(policy(deny=["other.test"]), "origin.test", "other.test", ask_timeout="1s"))
    assert curl(box, "http://origin.test/").reason == "approval_expired"
    assert (
        curl(box, "--resolve", "other.test:80:203.0.113.11", "http://other.test/").reason == "explicit_deny"
    )
    query = {"sandbox_id": box.id, "state": "expired"}
    (approval,) = until(lambda: api.get("/v1/approvals", params=query).json()["data"])
    refused(decide(api, approval, "allow"), 409, "conflict")
    assert (world.connections, pending(box, 0)) == ([], [])


def test_neither_the_sandboxs_token_nor_another_organization_can_decide(under, server, api, tenant):
    box = under(asking(policy(), any_tcp("origin.test", 22)))
    command = box.start("head -1 < /dev/tcp/origin.test/22")
    (approval,) = pending(box)
    token = api.post(f"{box.path}/tokens", json={"abilities": ["commands", "files", "ports"]}).json()["token"]
    with server.client(token) as scoped:
        refused(decide(scoped, approval, "allow"), 403, "forbidden")
        widening = {"allow": [{"domain": "origin.test"}]}
        refused(
            scoped.post(f"{box.path}/network-policy:allow", json=widening, headers=key()), 403, "forbidden"
        )
    refused(decide(tenant.api, approval, "allow"), 404, "not_found")
    assert (tenant.api.get("/v1/approvals").json()["data"], state_of(api, approval)) == ([], "pending")

    assert "a connection to origin.test:22" in server.cli("approvals").stdout
    assert server.cli("approvals", "allow", approval["id"][:24]).stdout.startswith("allowed by root@local")
    assert box.collect(command).stdout


def test_a_new_policy_or_a_suspend_withdraws_the_question(under, api, world):
    box = under(document := asking(policy(), "origin.test"))
    for replacement, wanted in ((policy("origin.test"), "200"), (policy(), "403 default_deny")):
        command = begin(box, "http://origin.test/")
        (approval,) = pending(box)
        box.set_policy(replacement)
        assert (end(box, command), pending(box, 0), state_of(api, approval)) == (wanted, [], "withdrawn")
        box.set_policy(document)
    begin(box, "http://origin.test/")
    (approval,) = pending(box)
    box.act("suspend")
    assert (pending(box, 0), state_of(api, approval), len(world.requests)) == ([], "withdrawn", 1)


def test_connections_to_one_place_share_a_question_and_a_flood_is_cut_short(under, api):
    box = under(asking(policy(), "203.0.113.10"))
    box.start("for n in 1 2 3; do curl -s http://203.0.113.10/ & done; wait")
    pending(box)
    box.start("curl -sZ --parallel-immediate 'http://203.0.113.10:[1000-1019]/'")
    assert len({each["port"] for each in pending(box, 16)}) == 16
    assert (
        len(
            until(lambda: (found := recorded(box, reason="too_many_approvals")) and len(found) >= 5 and found)
        )
        == 5
    )


def test_one_call_allows_a_denied_host_and_keeps_the_rest(under, api):
    box = under(document := asking(intercepting("other.test"), PUSH | {"domain": "other.test"}))
    before = api.get(f"{box.path}/network-policy").json()
    assert curl(box, "https://origin.test/").exit
    allowing = api.post(
        f"{box.path}/network-policy:allow", json={"allow": [{"domain": "origin.test"}]}, headers=key()
    )
    assert (api.finish(allowing)["state"], curl(box, "https://origin.test/").status) == ("succeeded", 200)
    before["egress"]["allow"].append({"domain": "origin.test"})
    assert api.get(f"{box.path}/network-policy").json() == before
    build = {"template": "x", "dockerfile": "FROM seed", "network_policy": document}
    assert "cannot wait for an approval" in api.post("/v1/builds", json=build, headers=key()).text


@pytest.mark.slow
def test_a_question_outlasts_control_and_ends_with_a_dead_gateway(new_server, world):
    own = new_server(**world.settings).start()
    made = own.cli("create", "--ask", "origin.test", "--json")
    box = Box(own.api, json.loads(made.stdout)["id"])
    command = begin(box, "http://origin.test/")
    (approval,) = pending(box)
    own.crash("control")
    decide(own.api, approval, "allow").raise_for_status()
    assert end(box, command) == "200"
    box.set_policy(asking(policy(), "origin.test", ask_timeout="4s"))
    command = begin(box, "http://origin.test/")
    (approval,) = pending(box)
    own.crash("gateway")
    until(lambda: state_of(own.api, approval) == "expired")
    assert (end(box, command), len(world.requests)) == ("000", 1)
