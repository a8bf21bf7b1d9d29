"""Keys, the CA and the key of the secrets are replaced while sandboxes run."""

import json
import sqlite3
from contextlib import closing

import pytest
from harness.contract import refused
from harness.egress import add_secret, curl, intercepting, rule
from harness.waiting import until

from spacebox.control import sealing

RING = "/admin/api/v1/keyring"
BUNDLE = "cat /etc/ssl/certs/ca-certificates.crt"
ANCHORS = "cat /usr/local/share/ca-certificates/spacebox.crt"
HELD = """
import os, ssl, time, urllib.request
context = ssl.create_default_context()
open("loaded", "w")
while not os.path.exists("go"): time.sleep(0.05)
urllib.request.urlopen("https://origin.test/", context=context)
"""


@pytest.fixture
def server(new_server, world):
    return new_server(**world.settings).start()


def rotate(server, *arguments):
    result = server.cli("rotate", *arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def end_overlaps(server):
    server.stop()
    ring = json.loads(server.home.keyring.read_text())
    ended = {
        name: "2020-01-01T00:00:00Z" for name, value in ring.items() if name.endswith("_until") and value
    }
    server.home.keyring.write_text(json.dumps(ring | ended))
    server.start()
    until(lambda: not any(each["overlaps_until"] for each in server.operator.get(RING).json().values()))


def test_guests_trust_both_cas_for_the_overlap_and_then_only_the_new_one(server, api):
    box, asleep = (api.create(network_policy=intercepting("origin.test")) for _ in range(2))
    old, held = box.sh(ANCHORS), box.start(["python3", "-c", HELD])
    box.sh("until test -e loaded; do sleep 0.05; done")
    asleep.act("suspend")
    rotate(server, "ca")
    new = box.sh(ANCHORS).replace(old, "").strip()
    assert new and old in box.sh(BUNDLE) and new in box.sh(BUNDLE)
    box.sh("touch go")
    assert box.collect(held).code == 0

    end_overlaps(server)
    until(lambda: box.sh(ANCHORS) == new)
    asleep.act("wake")
    for each in (box, asleep):
        assert (old in each.sh(BUNDLE), curl(each, "https://origin.test/").status) == (False, 200)
    rotate(server, "ca", "--overlap=0")
    assert (new in box.sh(BUNDLE), curl(box, "https://origin.test/").status) == (False, 200)


def test_every_sealed_value_moves_to_the_new_key_and_the_old_ones_open_none(server, api, world):
    box = api.create(
        network_policy=intercepting("origin.test", rules=[rule(add_secret(api, "hush"), "origin.test")])
    )
    api.put(
        "/v1/registry-logins/registry.test", json={"username": "me", "password": "hush"}
    ).raise_for_status()
    api.post(
        "/v1/webhooks", json={"url": "https://origin.test/", "events": ["approval.ended"]}
    ).raise_for_status()
    rotate(server, "secrets")
    first = json.loads(server.home.keyring.read_text())["sealing"][:1]
    rotate(server, "secrets")
    end_overlaps(server)
    (last,) = json.loads(server.home.keyring.read_text())["sealing"]
    with closing(sqlite3.connect(f"file:{server.home.database}?mode=ro", uri=True)) as db:
        tables = ("credential_references", "registry_logins", "webhooks")
        values = [db.execute(f"SELECT sealed FROM {each}").fetchone()[0] for each in tables]
    assert [(sealing.unwrap(each, first), sealing.unwrap(each, [last])[:3]) for each in values] == [
        (None, "v1.")
    ] * 3
    box.act("suspend", "wake")
    curl(box, "https://origin.test/")
    assert world.requests[-1].headers["authorization"] == "hush"


def test_the_homes_keys_overlap_with_their_successors_which_outlast_a_restart(server, api):
    files = (server.home.tenant_key, server.home.operator_key)
    assert list(rotate(server)) == ["ca", "secrets", "api.key", "operator.key"]
    second = [server.client(each.read_text().strip()) for each in files]
    assert [each.get(RING).status_code for each in (api, server.operator, *second)] == [403, 200] * 2
    own = second[1].get("/admin/api/v1/api-key").json()
    path = f"/admin/api/v1/orgs/{own['org_id']}/api-keys/{own['id']}:rotate"
    refused(server.operator.post(path, json={}), 403, "forbidden")
    rotate(server, "keys", "--overlap=0")
    server.stop()
    server.start()
    third = [server.client(each.read_text().strip()) for each in files]
    statuses = [each.get(RING).status_code for each in (api, server.operator, *second, *third)]
    assert statuses == [401, 401, 401, 401, 403, 200]
    server.api, server.operator = third
    for each in (api, *second):
        each.close()


def test_a_tenant_rotates_its_own_keys_once_and_nothing_of_the_operators(server, api):
    own, operators = (each.get("/admin/api/v1/api-key").json() for each in (api, server.operator))
    path = f"/admin/api/v1/orgs/{own['org_id']}/api-keys"
    refused(api.post(f"{path}/{operators['id']}:rotate", json={}), 403, "forbidden")
    refused(api.post(f"{RING}:rotate", json={"secrets": True}), 403, "forbidden")
    assert api.post(f"{path}/{own['id']}:rotate", json={"overlap": "31d"}).status_code == 400
    assert server.cli("key", "create", "brief", "--expires=1h").returncode == 0
    for _ in range(2):
        made = json.loads(server.cli("key", "rotate", "brief", "--overlap=2h", "--json").stdout)
    assert made["predecessor_expires_at"] < made["api_key"]["expires_at"]
    replaced = next(each for each in api.get(path).json() if each["successor_id"])
    refused(api.post(f"{path}/{replaced['id']}:rotate", json={}), 409, "conflict")


def test_a_tenants_key_that_was_revoked_first_does_not_keep_the_operators_from_rotation(server, api):
    assert "`spacebox rotate keys` replaces that one" in server.cli("key", "rotate", "api.key").stderr
    own = api.get("/admin/api/v1/api-key").json()
    server.operator.delete(f"/admin/api/v1/orgs/{own['org_id']}/api-keys/{own['id']}").raise_for_status()
    result = server.cli("rotate", "keys", "--json")
    server.stop()
    assert (result.returncode, list(json.loads(result.stdout))) == (0, ["operator.key"])
    assert "api.key has ended already" in result.stderr
