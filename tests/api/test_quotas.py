"""Quotas, and the queue of creates."""

import asyncio

import pytest
from harness.api import Box, key
from harness.files import problem
from harness.scarcity import overcommit_for
from harness.waiting import until


def limit(server, tenant, **quotas):
    server.operator.put(f"{tenant.path}/quotas", json=quotas).raise_for_status()


def post(api, **fields):
    return api.post("/v1/sandboxes", json={"template": "seed", **fields}, headers=key())


def queue(api, count, timeout="10m", **fields):
    accepted = [post(api, queue_timeout=timeout, **fields) for _ in range(count)]
    return [(Box(api, each.json()["sandbox_id"]), each) for each in accepted]


def over(quota):
    return 429, "quota_exceeded", {"quota": quota}


def test_quotas_hold_sandboxes_memory_snapshots_and_volumes(server, tenant):
    api = tenant.api
    assert api.put(f"{tenant.path}/quotas", json={}).status_code == 403
    limit(server, tenant, sandboxes=2, memory_mib=600, snapshot_mib=1, volume_mib=20)
    first = api.create()
    assert (
        problem(post(api))
        == problem(post(api, queue_timeout="1h", resources={"memory_mib": 601}))
        == over("memory_mib")
    )
    snapshot = first.checkpoint()
    assert problem(first.submit("checkpoint")) == over("snapshot_mib")
    first.act("suspend")  # which is never refused
    assert [first.submit("fork", count=count).status_code for count in (0, 101)] == [400, 400]
    results = first.result("fork", count=2)["results"]
    assert (list(results[0]), results[1]["error"]["code"]) == (["sandbox_id"], "quota_exceeded")
    assert (first.attempt("wake")["terminal_error_code"], first.state) == ("quota_exceeded", "suspended")
    assert problem(post(api, resources={"memory_mib": 128})) == over("sandboxes")
    assert problem(api.post("/v1/volumes", json={"name": "a", "size_mib": 21}, headers=key())) == over(
        "volume_mib"
    )
    used = api.get("/v1/quotas").json()["usage"]
    assert (used["sandboxes"], used["memory_mib"], used["snapshot_mib"] > 2) == (2, 512, True)
    for path in (
        f"/v1/snapshots/{snapshot}",
        f"{first.path}/snapshots",
        f"{first.path}/diff",
        f"{first.path}/ports",
    ):
        assert server.api.get(path).status_code == 404
    assert (
        post(server.api, template=snapshot).status_code,
        server.api.get("/v1/snapshots").json()["data"],
    ) == (404, [])


@pytest.mark.slow
def test_periodic_checkpoints_go_on_past_the_quota(server, tenant):
    limit(server, tenant, snapshot_mib=1)
    box, seen = tenant.api.create(checkpoint_every="1s"), set()
    until(lambda: seen.update(each["id"] for each in box.snapshots()) or len(seen) > 2)
    assert problem(box.submit("checkpoint")) == over("snapshot_mib")


def test_queued_creates_start_in_their_order_as_room_comes_free(server, tenant):
    api = tenant.api
    limit(server, tenant, sandboxes=1)
    line = queue(api, 12)
    ((_, impatient),) = queue(api, 1, "1s")
    error = api.finish(impatient)["terminal_error"]
    assert (error["reason"], "queue_timeout" in error["message"]) == ("queue_timeout", True)
    for box, accepted in line[3:]:
        box.act("delete")
        assert api.finish(accepted)["terminal_error"]["reason"] == "canceled"
    for number, (box, accepted) in enumerate(line[:3]):
        assert api.finish(accepted)["state"] == "succeeded"
        assert [other.state for other, _ in line[number + 1 : 3]] == ["creating"] * (2 - number)
        box.act("delete")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_batch_of_5000_waits_on_a_full_host_and_through_a_restart(new_server):
    server = new_server(memory_overcommit=overcommit_for(1100)).start()
    line = [box for box, _ in queue(server.api, 5000, "1h")]

    def running():
        return [each["id"] for each in server.api.get("/v1/sandboxes?state=running").json()["data"]]

    server.crash("control")
    for _ in range(3):
        found = until(lambda: len(ids := running()) == 2 and ids)
        assert set(found) <= {box.id for box in line[:20]}
        for sandbox_id in found:
            Box(server.api, sandbox_id).act("delete")
    assert server.api.get("/v1/sandboxes?state=failed").json()["data"] == []


@pytest.mark.slow
def test_a_lifetime_starts_only_once_there_is_room(new_server):
    server = new_server(memory_overcommit=overcommit_for(600)).start()
    first = server.api.create(max_lifetime="8s")
    ((second, accepted),) = queue(server.api, 1, max_lifetime="3s")
    assert server.api.finish(accepted)["state"] == "succeeded"
    assert server.api.get(first.path).status_code == 404
    until(lambda: server.api.get(second.path).status_code == 404)


@pytest.mark.slow
def test_a_rollback_of_a_failed_sandbox_needs_room_in_the_quota(server, tenant):
    limit(server, tenant, sandboxes=1)
    snapshot = (box := tenant.api.create()).checkpoint()
    asyncio.run(server.instance(box).cgroup.destroy())
    until(lambda: box.state == "failed")
    tenant.api.create()
    assert box.attempt("rollback", snapshot_name=snapshot)["terminal_error_code"] == "quota_exceeded"
