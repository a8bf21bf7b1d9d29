"""The audit log."""

import json
from datetime import UTC, datetime

import httpx
from harness.api import key
from harness.contract import failed_box, pages, refused
from harness.egress import add_secret, policy
from harness.server import PASSWORD
from harness.waiting import until


def entries(api, **query):
    return api.get("/v1/audit-events", params=query).raise_for_status().json()["data"][::-1]


def test_a_sandboxs_life_is_on_record_after_its_end(server, api):
    box = api.create(name="audited", env={"TOKEN": "from-a-variable"})
    token = api.post(f"{box.path}/tokens", json={"abilities": ["commands"]}).json()
    with server.client(token["token"]) as scoped:
        scoped.post(f"{box.path}/commands", json={"command": ["echo", token["token"]]}, headers=key())
        scoped.post(f"{box.path}/ports/80/links")
        scoped.get("/v1/sandboxes")
    idle = {
        "condition_sets": {"command_idle": {"kind": "inactivity", "activity_source": "command"}},
        "stages": [{"condition_set": "command_idle", "at": "1s", "action": "suspend"}],
    }
    changes = {"network_policy": policy("origin.test"), "auto_lifecycle": idle}
    api.finish(box.patch(**{name: {"mode": "set", "policy": each} for name, each in changes.items()}))
    until(lambda: box.state == "suspended")
    box.act("delete")
    found = entries(api, sandbox_id=box.id)
    assert [(each["action"], each["actor"]["kind"], each["status"]) for each in found] == [
        ("createSandbox", "key", None),
        ("createScopedToken", "key", None),
        ("createCommand", "token", None),
        ("createPreviewLink", "token", 403),
        ("useTokenElsewhere", "token", 403),
        ("updateSandbox", "key", None),
        ("suspendSandbox", "system", None),
        ("deleteSandbox", "key", None),
    ]
    assert (found[0]["details"]["name"], found[0]["address"]) == ("audited", "127.0.0.1")
    assert (found[2]["details"]["command"], found[2]["actor"]["credential_id"]) == (
        '["echo", "[hidden]"]',
        token["id"],
    )
    assert "origin.test" in found[5]["details"]["network_policy"]
    assert "from-a-variable" not in json.dumps(found)
    assert server.cli("audit", "--sandbox", box.id).stdout.count("root@local") == 7


def test_logins_keys_and_secrets_are_on_record_without_what_they_hide(server, api):
    since = datetime.now(UTC).isoformat()

    def log_in(email, password):
        return httpx.post(f"{server.api_url}/auth/v1/sessions", json={"email": email, "password": password})

    httpx.post(f"{server.api_url}/auth/v1/sessions", json={"name": "a-visitors-text"})
    log_in("a-password-typed-here", "x")
    log_in("root@local", "a-wrong-password")
    login = log_in("root@local", PASSWORD).json()
    keys = f"/admin/api/v1/orgs/{login['org']['id']}/api-keys"
    with server.client(login["token"]) as person:
        made = person.post(keys, json={"name": "ci", "allowed_surfaces": ["native"]}).json()
        person.delete(f"{keys}/{made['api_key']['id']}")
        path = f"/v1/credential-references/{add_secret(person, 'the-first-value')}"
        person.put(path, json={"value": "the-second-value"})
        person.delete(path)
        person.delete(path)  # which changes nothing
        person.delete("/auth/v1/session")
    found = [each for each in entries(server.operator, since=since) if each["status"] != 400]
    assert [(each["action"], each["actor"]["email"], each["status"]) for each in found] == [
        ("logIn", None, 401),
        ("logIn", "root@local", 401),
        *((action, "root@local", None) for action in ("logIn", "createApiKey", "revokeApiKey")),
        *((f"{verb}CredentialReference", "root@local", None) for verb in ("create", "rotate", "delete")),
        ("logOut", "root@local", None),
    ]
    assert found[4]["details"].items() >= {"name": "ci", "api_key_id": made["api_key"]["id"]}.items()
    exported = server.cli("audit", "--operator", "--export").stdout
    assert list(map(json.loads, exported.splitlines()))[-len(found) :] == found
    hidden = (
        "a-visitors",
        "a-password",
        "a-wrong-password",
        PASSWORD,
        "-value",
        made["secret"],
        login["token"],
    )
    assert [each for each in hidden if each in exported + server.log.read_text()] == []


def test_each_sees_no_more_than_is_theirs(server, api, tenant):
    box, theirs = api.create(), tenant.api.create()
    assert [each["action"] for each in entries(tenant.api)] == ["createUser", "createApiKey", "createSandbox"]
    assert entries(tenant.api, sandbox_id=box.id) == entries(api, sandbox_id=theirs.id) == []
    assert [len(page) for page in pages(tenant.api, "/v1/audit-events", limit=2)] == [2, 1]
    other = {"org_id": tenant.admin["org_id"]}
    assert entries(server.operator, **other) == entries(tenant.api)
    for route in ("/v1/audit-events", "/v1/audit-events:export"):
        refused(api.get(route, params=other), 403, "forbidden")
    server.operator.patch(
        f"{tenant.path}/users/{tenant.admin['id']}", json={"role": "member"}
    ).raise_for_status()
    refused(tenant.api.get("/v1/audit-events"), 403, "forbidden")
    refused(tenant.api.get("/v1/webhooks"), 403, "forbidden")
    assert len(entries(tenant.api, sandbox_id=theirs.id)) == 1


def test_an_operation_that_fails_after_it_was_accepted_says_so(server, api):
    asked, failed = entries(api, sandbox_id=failed_box(api).id)
    assert (asked["action"], failed["action"]) == ("createSandbox", "failOperation")
    assert (failed["details"]["operation"], failed["request_id"]) == ("create", asked["request_id"])
    assert "did you mean createSandbox?" in server.cli("audit", "--action=createsandbox").stderr
