"""A request that is repeated with its key has one effect."""

from concurrent.futures import ThreadPoolExecutor

from harness.api import key
from harness.contract import expire, failed_box, post_sandbox, refused, session_refused

ABSENT = "no-such-template"


def at_once(request):
    with ThreadPoolExecutor(12) as threads:
        return list(threads.map(lambda _: request().raise_for_status().json(), range(12)))


def test_a_mutation_needs_a_valid_key(api):
    path = failed_box(api).path
    routes = [("POST", path + tail) for tail in (":pause", ":suspend", ":wake", "/commands")]
    body = {"template": ABSENT, "command": ["true"]}
    for method, route in (*routes, ("POST", "/v1/sandboxes"), ("DELETE", path)):
        refused(api.request(method, route, json=body), 400)
        for bad in (b"", b"k" * 1025, "é".encode()):
            refused(api.request(method, route, json=body, headers={"Idempotency-Key": bad}), 400)
    longest = {"Idempotency-Key": f"{key()['Idempotency-Key']} \t~".ljust(1024, "k")}
    assert post_sandbox(api, longest, template=ABSENT).status_code == 202


def test_requests_are_compared_by_content_and_not_by_spelling(api):
    headers = key() | {"Content-Type": "application/json"}
    first, again, other = (
        api.post("/v1/sandboxes", content=content, headers=headers)
        for content in (
            '{"template":"none","metadata":{"a":1,"b":2}}',
            '{ "metadata": {"b": 2, "a": 1}, "name": null, "template": "none" }',
            '{"template":"none","metadata":{"a":true,"b":2}}',
        )
    )
    assert (again.status_code, again.json()) == (202, first.json())
    refused(other, 409, "idempotency_conflict")


def test_a_key_belongs_to_one_organization_and_route(api, tenant):
    same = key()
    ours, theirs = (post_sandbox(each, same, template=ABSENT).json() for each in (api, tenant.api))
    assert ours["sandbox_id"] != theirs["sandbox_id"]
    path = f"/v1/sandboxes/{ours['sandbox_id']}"
    made = [api.post(f"{path}:{verb}", headers=same).json()["operation_id"] for verb in ("pause", "wake")]
    assert len({ours["operation_id"], *made}) == 3
    assert api.post(f"/api{path}:pause", headers=same).json()["operation_id"] == made[0]
    refused(api.post(f"{failed_box(api).path}:pause", headers=same), 409, "idempotency_conflict")


def test_a_refused_request_does_not_use_up_its_key(api):
    same = key()
    refused(post_sandbox(api, same, resources={"vcpu": 0}), 400)
    assert post_sandbox(api, same, template=ABSENT).status_code == 202


def test_a_key_is_forgotten_when_its_time_is_over(server, api):
    same = key()
    first = post_sandbox(api, same, template=ABSENT).json()
    expire(server, "idempotency_keys", "expires_at")
    assert post_sandbox(api, same, template=ABSENT).json()["sandbox_id"] != first["sandbox_id"]


def test_concurrent_duplicates_converge_on_one_resource(api):
    same = key()
    replies = at_once(lambda: post_sandbox(api, same))
    assert replies == [replies[0]] * len(replies)
    (sandbox,) = api.get("/v1/sandboxes").json()["data"]
    path = f"/v1/sandboxes/{sandbox['id']}"
    commands = at_once(lambda: api.post(f"{path}/commands", json={"command": ["true"]}, headers=same))
    assert len({command["session_id"] for command in commands}) == 1
    assert len({reply["operation_id"] for reply in at_once(lambda: api.delete(path, headers=same))}) == 1


def test_a_delete_can_be_replayed_after_the_sandbox_is_gone(api):
    box, same = failed_box(api), key()
    first = api.delete(box.path, headers=same)
    api.finish(first)
    again = api.delete(box.path, headers=same)
    assert (again.status_code, again.json()) == (202, first.json())
    refused(box.submit("delete"), 404, "not_found")


def test_a_failed_operation_is_final(box):
    box.act("suspend")
    same = key()
    failed = box.api.finish(box.api.post(f"{box.path}:pause", headers=same))
    box.act("wake")
    assert box.api.finish(box.api.post(f"{box.path}:pause", headers=same)) == failed
    assert (failed["state"], box.state) == ("failed", "running")


def test_a_replayed_command_has_a_new_token_in_any_state_and_runs_once(box):
    same, line = key(), "echo x >> count; cat count"
    first = box.command(line, headers=same)
    assert box.collect(first).stdout == "x\n"
    box.act("pause")
    again = box.command(line, headers=same)
    box.act("wake")
    assert again["session_id"] == first["session_id"]
    with box.attach_raw(first) as response:
        session_refused(response, 401, "unauthorized")
    assert box.collect(again).stdout == "x\n"
    refused(box.post_command("true", same), 409, "idempotency_conflict")


def test_replaying_an_expired_session_says_that_it_has_ended(server, box):
    same = key()
    box.command("true", headers=same)
    expire(server, "sessions", "expires_at")
    assert refused(box.post_command("true", same), 409, "conflict") == {"reason": "session_ended"}
