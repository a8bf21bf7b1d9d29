"""Webhooks: signed, retried, and bound by the gateway's rules on addresses."""

import json

import pytest
from harness.contract import refused
from harness.egress import asking, decide, pending, policy
from harness.receivers import receiver
from harness.waiting import until
from standardwebhooks import Webhook, WebhookVerificationError


@pytest.fixture
def hook(api):
    """Makes one, and gives its path and secret."""

    def make(url, **more):
        made = api.post("/v1/webhooks", json={"url": url, **more}).raise_for_status().json()
        return f"/v1/webhooks/{made['id']}", made["secret"]

    yield make
    for each in api.get("/v1/webhooks").json()["data"]:
        assert api.delete(f"/v1/webhooks/{each['id']}").status_code == 204


def attempted(api, path):
    name = api.post(f"{path}:test").json()["id"]
    return until(
        lambda: [d for d in api.get(f"{path}/deliveries").json()["data"] if d["id"] == name and d["attempts"]]
    )[0]


def test_approvals_exits_and_states_are_announced_and_signed(api, hook, tenant):
    with receiver() as inbox:
        _, secret = hook(f"{inbox.url}/in?team=1")
        tenant.api.create()

        def heard(kind):
            return [body["data"] for each in inbox.posted if (body := json.loads(each.body))["type"] == kind]

        box = api.create(name="watched", network_policy=asking(policy(), "origin.test"))
        followed, left = box.command("exit 3"), box.start("curl -s http://origin.test/; exit 7")
        for _ in range(2):
            box.collect(followed)
        decide(api, *pending(box), "allow").raise_for_status()
        until(lambda: len(heard("command.exited")) == 2)
        box.act("suspend", "delete")
        until(lambda: len(heard("sandbox.changed")) == 3)

    exits = {each["process_id"]: each["exit_code"] for each in heard("command.exited")}
    assert (exits, len(inbox.posted)) == ({followed["process_id"]: 3, left["process_id"]: 7}, 7)
    assert {(e["name"], e["state"]) for e in heard("sandbox.changed")} == {
        ("watched", s) for s in ("running", "suspended", "deleted")
    }
    assert [each["state"] for each in heard("approval.requested") + heard("approval.ended")] == [
        "pending",
        "allowed",
    ]
    for each in inbox.posted:
        assert (each.path, Webhook(secret).verify(each.body, each.headers)) == (
            "/in?team=1",
            json.loads(each.body),
        )
        with pytest.raises(WebhookVerificationError):
            Webhook(secret).verify(each.body + b" ", each.headers)
    assert secret not in api.get("/v1/webhooks").text + api.get("/v1/audit-events").text


def test_a_message_is_sent_again_under_its_id_and_follows_no_redirect(server, api, hook):
    with receiver() as inbox:
        inbox.statuses += [307, 307]  # after one alone, it would wait too briefly to be seen
        path, _ = hook(inbox.url, events=["command.exited"])
        assert {"state": "waiting", "status": 307}.items() <= attempted(api, path).items()
        until(lambda: api.get(f"{path}/deliveries").json()["data"][0]["state"] == "delivered")
    first, _, second = inbox.posted
    assert (first.headers["webhook-id"], first.body, "/") == (
        second.headers["webhook-id"],
        second.body,
        second.path,
    )
    assert "delivered" in server.cli("webhook", "log", inbox.url).stdout
    assert "has not arrived: the connection failed" in server.cli("webhook", "test", inbox.url).stderr
    with receiver() as other:
        assert server.cli("webhook", "test", hook(other.url)[0].rpartition("/")[2]).returncode == 0


def test_a_webhook_reaches_public_hosts_over_verified_tls_and_nothing_inside(api, hook, world):
    assert attempted(api, hook("https://origin.test/in")[0])["state"] == "delivered"
    assert "certificate is not valid" in attempted(api, hook("https://untrusted.bad.test/")[0])["error"]
    world.connections.clear()
    for url, why in (
        ("http://inside.corp.test/", "private_address"),
        ("http://127.0.0.2:8080/", "platform_guardrail"),
        ("http://198.51.100.1/", "platform_guardrail"),
        ("http://x.probe.spacebox.internal/", "does not resolve"),
    ):
        assert why in attempted(api, hook(url)[0])["error"]
    assert [each for each in world.connections if each.address.startswith("10.")] == []


def test_a_bad_webhook_is_refused_and_another_organization_sees_none(api, hook, tenant):
    for url in (
        "ftp://a.test",
        "https://user:word@a.test",
        "https://a.test/a b",
        "https://a.test:0",
        "a.test",
        "https://0x7f.1",
    ):
        refused(api.post("/v1/webhooks", json={"url": url}), 400)
    refused(api.post("/v1/webhooks", json={"url": "https://a.test", "events": ["all"]}), 400)
    for _ in range(16):
        path, _ = hook("https://origin.test", events=["approval.ended"])
    refused(api.post("/v1/webhooks", json={"url": "https://a.test"}), 412, "failed_precondition")
    assert tenant.api.get("/v1/webhooks").json()["data"] == []
    for response in (
        tenant.api.delete(path),
        tenant.api.post(f"{path}:test"),
        tenant.api.get(f"{path}/deliveries"),
    ):
        refused(response, 404, "not_found")
