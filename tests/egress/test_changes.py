"""A policy over a sandbox's life: replaced, inherited, and carried through pause and suspend."""

import pytest
from harness.api import key, read_until
from harness.egress import PATIENT, any_tcp, curl, intercepting, policy, recorded, statuses
from harness.facts import on_every_runtime
from harness.waiting import until
from harness.world import ECHO_PORT, RECORDS

BOTH = ("http://origin.test/", "http://other.test/")
TEMPLATE = "/v1/templates/seed/network-policy"

HOLD_TWO = f"""{PATIENT}
first, second = (socket.create_connection((host, {ECHO_PORT})) for host in ("origin.test", "other.test"))
def echo(sock):
    sock.sendall(b"?\\n")
    return sock.recv(2)
assert echo(first) == echo(second) == b"?\\n"
print("open", flush=True)
try:
    first.recv(1)
except ConnectionResetError:
    print("reset", echo(second))
"""


def test_a_new_policy_closes_the_flows_that_no_longer_qualify_and_no_other(under, world):
    box = under(policy(any_tcp("origin.test"), any_tcp("other.test")))
    with box.attach(box.command(["python3", "-c", HOLD_TWO])) as frames:
        read_until(frames, b"open")
        box.set_policy(policy(any_tcp("other.test")))
        read_until(frames, b"reset b'?\\n'")
    until(lambda: all(each.ended for each in world.connections))
    assert [each["host"] for each in recorded(box, reason="policy_changed")] == ["origin.test"]
    assert curl(box, "--resolve", f"origin.test:80:{RECORDS['origin.test']}", BOTH[0]).status == 403


def test_taking_an_exemption_away_closes_its_flows_and_interception_can_begin_in_a_live_guest(under):
    box = under(policy("origin.test"))
    box.set_policy(intercepting("origin.test", exempt=["origin.test"]))
    with box.attach(box.command(["curl", "-skN", "https://origin.test/held"])) as frames:
        read_until(frames, b"first")
        box.set_policy(intercepting("origin.test"))
        assert [each["exit_code"] for each in frames if each["type"] == "process_exited"] == [56]
    assert curl(box, "https://origin.test/").status == 200


@on_every_runtime
def test_a_policy_holds_after_a_wake_and_one_that_was_set_meanwhile_takes_its_place(under):
    box = under(intercepting("origin.test"))
    box.act("suspend", "wake")
    assert curl(box, "https://origin.test/").status == 200
    for action, name, expected in (("pause", "other.test", [0, 200]), ("suspend", "origin.test", [200, 0])):
        box.act(action)
        state = box.state
        box.set_policy(policy(name))
        assert box.state == state
        box.act("wake")
        assert statuses(box, *BOTH) == expected


def test_a_templates_policy_is_inherited_replaced_whole_and_restored(server, api):
    assert api.put(TEMPLATE, json=policy("origin.test")).status_code == 403
    earlier = api.create()
    assert server.operator.put(TEMPLATE, json=policy("origin.test")).status_code == 200
    try:
        assert api.get(TEMPLATE).json()["egress"]["allow"] == [{"domain": "origin.test"}]
        box = api.create()
        assert (statuses(earlier, *BOTH), statuses(box, *BOTH)) == ([0, 0], [200, 0])
        box.set_policy(policy("other.test"))
        assert statuses(box, *BOTH) == [0, 200]
        box.set_policy(None)
        assert statuses(box, *BOTH) == [200, 0]
    finally:
        assert server.operator.delete(TEMPLATE).status_code == 204
    assert api.get(TEMPLATE).json()["egress"] == {"default_action": "deny", "allow": [], "deny": []}


def test_a_bad_policy_names_its_field_and_changes_nothing(api, under):
    box, bad = under(policy("origin.test")), policy("other.test", "https://other.test")
    created = api.post("/v1/sandboxes", json={"template": "seed", "network_policy": bad}, headers=key())
    for response in (created, box.try_policy(bad)):
        assert (response.status_code, "egress.allow[1].domain" in response.text) == (400, True)
    for body in ({}, {"network_policy": {"mode": "set"}}, {"template": "seed"}):
        assert api.patch(box.path, json=body, headers=key()).status_code == 400
    assert statuses(box, *BOTH) == [200, 0]


@pytest.mark.parametrize("change", [policy("other.test"), None])
def test_a_key_that_is_used_again_with_another_policy_is_a_conflict(api, change):
    headers, body = key(), {"template": "seed", "network_policy": policy("origin.test")}
    first, again = (api.post("/v1/sandboxes", json=body, headers=headers).json() for _ in range(2))
    assert first["sandbox_id"] == again["sandbox_id"]
    assert (
        api.post("/v1/sandboxes", json=body | {"network_policy": change}, headers=headers).status_code == 409
    )
