"""Secrets that reach their origin, and never the guest."""

import base64
import json
import secrets
import subprocess

import pytest
from harness.egress import add_secret, curl, intercepting, recorded, rule, statuses, try_secret
from harness.facts import on_every_runtime
from harness.waiting import until

from spacebox.model.egress.credentials import PLACEHOLDER

REFERENCES = "/v1/credential-references"


@pytest.fixture
def value():
    return f"tok_{secrets.token_hex(16)}"


@pytest.fixture
def secret(api, value):
    return add_secret(api, value)


def logins(world):
    return [each.headers.get("authorization") for each in world.requests]


def holders(text, *paths):
    found = subprocess.run(["grep", "-rlF", "-D", "skip", "-e", text, *paths], capture_output=True, text=True)
    return found.stdout.split()


def test_a_secret_replaces_the_guests_header_for_every_method_but_trace(under, world, secret, value):
    binding = {"scheme": "bearer", "placeholder_variable": "TOKEN"}
    box = under(intercepting("origin.test", rules=[rule(secret, "origin.test", **binding)]))
    methods = "GET POST PUT PATCH DELETE OPTIONS PROPFIND TRACE"
    box.sh(f'for m in {methods}; do curl -sSf -X $m -H "Authorization: $TOKEN" https://origin.test/; done')
    assert logins(world) == [f"Bearer {value}"] * 7 + [PLACEHOLDER]


def test_a_rule_is_matched_per_request_so_no_redirect_or_reused_connection_carries_it(
    under, world, secret, value
):
    rules = [rule(secret, "origin.test", prefix="/redirect"), rule(secret, "other.test", methods=["POST"])]
    box = under(intercepting("origin.test", "neighbour.test", "other.test", rules=rules))
    targets = ("/", "https://neighbour.test/", "https://other.test/", "http://origin.test/redirected")
    for target in targets:
        assert curl(box, "--location-trusted", f"https://origin.test/redirect?to={target}").status == 200
    assert logins(world) == [value, None] * len(targets)
    assert world.requests[0].connection is world.requests[1].connection


def test_a_prefix_ends_at_a_segment_and_only_a_rule_with_none_matches_an_odd_path(
    under, world, secret, value
):
    rules = [rule(secret, "origin.test", prefix="/orders"), rule(secret, "other.test")]
    box = under(intercepting("origin.test", "other.test", rules=rules))
    paths = ("/orders", "/orders/7?a=%2f", "/orders7", "/orders/../admin", "/orders/%2e%2e/admin")
    statuses(box, *(f"https://origin.test{path}" for path in paths), "https://other.test/@corp%2fname")
    assert logins(world) == [value, value, None, None, None, value]


def test_a_secret_goes_only_over_tls_that_the_gateway_has_verified(under, world, secret):
    places = (("origin.test", 80), ("other.test", 443), ("untrusted.bad.test", 443), ("cdn.test", 443))
    rules = [rule(secret, host, port=port) for host, port in places]
    box = under(intercepting("origin.test", "other.test", "*.bad.test", exempt=["other.test"], rules=rules))
    urls = [f"http{'s' * (port == 443)}://{host}/" for host, port in places]
    assert statuses(box, *urls, "https://origin.test/") == [200, 200, 502, 0, 200]
    assert logins(world) == [None] * 3


def test_the_right_name_at_another_address_gets_no_secret(under, world, secret):
    """The world signs for any name, as a CA that an attacker has misled would."""
    box = under(intercepting(default="allow", rules=[rule(secret, "origin.test")]))
    curl(box, "--resolve", "origin.test:443:203.0.113.99", "https://origin.test/")
    box.set_policy(intercepting("203.0.113.99", rules=[rule(secret, "origin.test")]))
    reply = curl(box, "--resolve", "origin.test:443:203.0.113.99", "https://origin.test/")
    assert reply.reason == "credential_host_not_resolved"
    assert [each.connection.address for each in world.requests] == ["203.0.113.10"]


def test_an_echo_is_masked_in_status_headers_and_body_and_across_chunks(under, world, secret, value):
    box = under(
        intercepting("origin.test", rules=[rule(secret, "origin.test", scheme="basic", username="ada")])
    )
    basic = base64.b64encode(f"ada:{value}".encode()).decode()
    reflected = curl(box, "-i", "--compressed", "-r", "5-", "https://origin.test/reflect")
    assert (reflected.exit, value in reflected.body, basic in reflected.body) == (0, False, False)
    assert reflected.body.count("*" * len(basic)) == 3
    assert reflected.body.count(f"ada:{'*' * len(value)}") == 2
    assert (
        curl(box, "https://origin.test/split").json()["headers"]["authorization"]
        == f"Basic {'*' * len(basic)}"
    )
    asked = world.requests[0].headers
    assert (asked["authorization"], asked["accept-encoding"], "range" in asked) == (
        f"Basic {basic}",
        "identity",
        False,
    )


def test_what_cannot_be_masked_is_refused(under, world, secret):
    box = under(intercepting("origin.test", "other.test", rules=[rule(secret, "origin.test")]))
    for path in ("gzip", "partial"):
        reply = curl(box, f"https://origin.test/{path}")
        assert (reply.status, reply.reason) == (502, "unmaskable_reply")
    upgrade = curl(
        box, "-H", "Connection: Upgrade", "-H", "Upgrade: websocket", "https://origin.test/websocket"
    )
    assert (upgrade.status, upgrade.reason, len(world.requests)) == (403, "credential_upgrade_unsupported", 2)
    assert curl(box, "--compressed", "https://other.test/gzip").json()["method"] == "GET"


@on_every_runtime
def test_a_secret_is_in_no_guest_snapshot_store_log_or_record(server, under, world, secret, value):
    box, marker = (
        under(intercepting("origin.test", rules=[rule(secret, "origin.test")])),
        secrets.token_hex(16),
    )
    box.sh(f"curl -sSi https://origin.test/reflect > /tmp/reply; echo {marker} >> /tmp/reply")
    assert logins(world) == [value]
    assert recorded(box, kind="request")[0]["credential_rules"] == ["origin.test:443"]
    shown = [box.sh("env; cat /tmp/reply"), box.read(), box.egress_events(), box.api.get(REFERENCES).text]
    assert value not in json.dumps([*shown, box.api.get(f"{box.path}/network-policy").text])
    box.act("suspend")
    home = server.home
    assert holders(marker, home.snapshots), "the search would find nothing in any case"
    assert holders(value, home.snapshots, home.instances, home.control, home.run, server.log) == []
    authority_key = (home.control / "authority.pem").read_text().splitlines()[2]
    assert holders(authority_key, home.snapshots, home.instances) == []


def test_a_rotation_reaches_running_paused_and_suspended_sandboxes(api, under, world, secret):
    boxes = [under(intercepting("origin.test", rules=[rule(secret, "origin.test")])) for _ in range(3)]
    boxes[1].act("pause")
    boxes[2].act("suspend")
    assert api.put(f"{REFERENCES}/{secret}", json={"value": "the-second-value"}).status_code == 200
    assert [box.state for box in boxes] == ["running", "paused", "suspended"]
    for box in boxes[1:]:
        box.act("wake")
    assert ["the-second-value" in curl(box, "https://origin.test/").body for box in boxes] == [False] * 3
    assert logins(world) == ["the-second-value"] * 3


def test_a_secret_cannot_be_read_back_nor_deleted_while_a_policy_uses_it(api, under, value):
    first, again = (try_secret(api, value, "SHOP", "the same request") for _ in range(2))
    assert (first.status_code, again.json()) == (201, first.json())
    assert try_secret(api, "another", "SHOP", "the same request").status_code == 409
    assert try_secret(api, value, "SHOP").status_code == 409
    path = f"{REFERENCES}/{(secret := first.json()['credential_reference_id'])}"
    bad = api.put(path, json={"value": f"{value}\nX-Other: 1"})
    wrong_type = api.put(path, json={"value": [value]})
    assert (bad.status_code, wrong_type.status_code) == (400, 422)
    assert value not in first.text + api.get(path).text + bad.text + wrong_type.text
    box = under(intercepting(rules=[rule(secret, "origin.test")]))
    assert (api.delete(path).status_code, box.id in api.delete(path).text) == (412, True)
    box.set_policy(None)
    assert (api.delete(path).status_code, api.get(path).status_code) == (204, 404)


def test_another_organization_can_neither_see_change_nor_use_it(tenant, secret):
    path, other = f"{REFERENCES}/{secret}", tenant.api
    replies = other.get(path), other.put(path, json={"value": "mine"}), other.delete(path)
    assert ([each.status_code for each in replies], other.get(REFERENCES).json()["data"]) == ([404] * 3, [])
    assert other.create().try_policy(intercepting(rules=[rule(secret, "origin.test")])).status_code == 400
    add_secret(other, "one that must not keep the organization from being deleted")


@pytest.mark.slow
def test_a_declared_secret_follows_its_file_and_goes_only_where_the_operator_says(
    new_server, world, tmp_path
):
    (file := tmp_path / "token").write_text("from-the-file\n")
    config = f"""
    [secrets]
    FILED = {{ file = "{file}", organization = "default", hosts = ["origin.test"] }}
    SET = {{ variable = "THE_TOKEN", organization = "default", hosts = ["other.test"] }}
    FOREIGN = {{ file = "{file}", organization = "another", hosts = ["origin.test"] }}
    """
    server = new_server(config=config, variables={"THE_TOKEN": "from-the-variable"}, **world.settings).start()
    ids = {
        each["name"]: each["credential_reference_id"] for each in server.api.get(REFERENCES).json()["data"]
    }
    assert set(ids) == {"FILED", "SET"}
    assert "the secret FOREIGN is for the organization" in server.log.read_text()
    rules = [rule(ids["FILED"], "origin.test"), rule(ids["SET"], "other.test")]
    box = server.api.create(network_policy=intercepting(default="allow", rules=rules))
    assert statuses(box, "https://origin.test/", "https://other.test/") == [200, 200]
    assert logins(world) == ["from-the-file", "from-the-variable"]
    assert box.try_policy(intercepting(rules=[rule(ids["FILED"], "other.test")])).status_code == 403
    guess = rule(add_secret(server.api, "r from-the-f"), "origin.test", prefix="/guess")
    assert box.try_policy(intercepting(rules=[*rules, guess])).status_code == 403
    assert server.api.put(f"{REFERENCES}/{ids['FILED']}", json={"value": "x"}).status_code == 412
    by_api = {"request_id": "r", "provider": "host", "name": "N", "file": str(file)}
    assert server.api.post(REFERENCES, json=by_api).status_code == 400

    file.write_text("rotated-in-the-file")
    until(lambda: statuses(box, "https://origin.test/") and logins(world)[-1] == "rotated-in-the-file")
    file.unlink()
    until(lambda: curl(box, "https://origin.test/").reason == "credential_material_missing")
    assert holders("from-the-variable", server.home.control, server.home.instances, server.log) == []
