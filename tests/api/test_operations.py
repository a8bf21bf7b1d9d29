"""Operations and their events."""

from harness.api import SSE, Box, events, key
from harness.contract import failed_box, moment, pages, post_sandbox, refused


def test_every_action_has_its_kind_and_result(api):
    created = api.try_create()
    box = Box(api, created["target_id"])
    done = [(created, "create", "running")]
    for action, state in (("pause", "paused"), ("wake", "running"), ("suspend", "suspended")):
        done.append((box.attempt(action), action, state))
    for operation, action, state in [*done, (box.attempt("delete"), "delete", "deleted")]:
        assert api.get(f"/v1/operations/{operation['id']}").json() == operation
        times = [moment(operation.pop(f"{n}_at")) for n in ("created", "started", "completed", "updated")]
        assert times == sorted(times)
        assert isinstance(operation.pop("progress_message"), str)
        assert bool(operation["result"].pop("start")) == (action == "create")
        assert operation == {
            "id": operation["id"],
            "kind": f"{action}_sandbox",
            "state": "succeeded",
            "target_type": "sandbox",
            "target_id": box.id,
            "terminal_error_code": None,
            "terminal_error": None,
            "result": {
                "type": "sandbox",
                "sandbox_id": box.id,
                "state": state,
                "action": None if action == "create" else action,
                "controller_response": None if action == "create" else {"ok": True},
            },
        }


def test_a_state_problem_fails_the_operation_and_not_the_request(box):
    box.act("suspend")
    operation = box.attempt("pause")
    assert (operation["state"], operation["terminal_error_code"]) == ("failed", "conflict")
    assert operation["result"] is None
    assert operation["terminal_error"].pop("message")
    assert operation["terminal_error"] == {
        "operation_id": operation["id"],
        "kind": "pause_sandbox",
        "reason": "sandbox_not_running",
        "state": "suspended",
        "wake": f"POST /v1/sandboxes/{box.id}:wake",
    }
    broken = failed_box(box.api)
    for action in ("pause", "suspend", "wake"):
        assert broken.attempt(action)["terminal_error_code"] == "conflict"


def test_operations_run_in_order_and_one_whose_goal_holds_succeeds(api):
    accepted = [post_sandbox(api)]
    box = Box(api, accepted[0].json()["sandbox_id"])
    accepted += map(box.submit, ("wake", "pause", "pause", "suspend", "suspend", "wake", "delete"))
    operations = [api.finish(each) for each in accepted]
    assert {operation["state"] for operation in operations} == {"succeeded"}
    times = [moment(each[name]) for each in operations for name in ("started_at", "completed_at")]
    assert times == sorted(times)


def test_an_action_ignores_its_body(api):
    response = api.post(f"{failed_box(api).path}:wake", content=b"not json", headers=key())
    assert response.status_code == 202


def test_events_come_as_pages_or_as_a_stream_that_ends_with_the_operation(api):
    operation_id = post_sandbox(api).json()["operation_id"]
    path = f"/v1/operations/{operation_id}/events"
    response = api.get(path, headers=SSE)
    assert response.headers["content-type"] == "text/event-stream"
    streamed = list(events(response))
    assert [event.pop("_id") for event in streamed] == [event["sequence"] for event in streamed] == [1, 2, 3]
    types = [event["event_type"] for event in streamed]
    assert types == ["operation.created", "operation.claimed", "operation.completed"]
    for event in streamed:
        assert set(event) == {"operation_id", "sequence", "event_type", "event", "created_at"}
        assert event["operation_id"] == operation_id
    assert pages(api, path, limit=2) == [streamed[:2], streamed[2:]]
    assert api.get(path, headers={"Accept": "text/event-stream;q=0"}).json()["data"] == streamed


def test_an_event_stream_resumes_after_last_event_id(api):
    path = f"/v1/operations/{failed_box(api).attempt('pause')['id']}/events"

    def after(last):
        return api.get(path, headers=SSE | {"Last-Event-ID": str(last)})

    assert [event["event_type"] for event in events(after(2))] == ["operation.failed"]
    assert list(events(after(3))) == list(events(after(2**63 - 1))) == []
    for bad in (-1, "x", 2**63):
        refused(after(bad), 400)
