"""Idle policies, also across restarts."""

import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
from harness.api import events
from harness.files import done
from harness.waiting import until


def deadline(box):
    return datetime.fromisoformat(box.read()["expires_at"])


@pytest.mark.slow
def test_by_default_six_idle_hours_suspend_and_nothing_wakes_by_itself(new_server):
    server = new_server().start()
    box, fresh = server.api.create(), server.api.create()
    assert abs(deadline(box) - datetime.now(UTC) - timedelta(hours=6)) < timedelta(minutes=1)
    server.stop()
    with closing(sqlite3.connect(server.home.database)) as db, db:  # as if the hours had passed
        (clocks,) = db.execute("SELECT clocks FROM sandboxes WHERE id = ?", [box.id]).fetchone()
        earlier = json.loads(clocks) | {"access": (datetime.now(UTC) - timedelta(hours=6)).isoformat()}
        db.execute("UPDATE sandboxes SET clocks = ?, due_at = 0 WHERE id = ?", [json.dumps(earlier), box.id])
    server.start()
    until(lambda: box.state == "suspended")
    assert (box.post_command("true").status_code, box.read()["expires_at"], fresh.state) == (
        409,
        None,
        "running",
    )


def test_idle_timeout_suspends_and_a_command_wakes(api):
    box = api.create(idle_timeout="1s")
    box.sh("sleep 1000 > /dev/null 2>&1 &")  # which is no running command
    until(lambda: box.state == "suspended")
    assert box.sh("pgrep -c sleep") == "1"
    until(lambda: box.state == "suspended")
    assert done(box, "stat", path="/")["entry"]["file_type"] == "directory"


@pytest.mark.slow
def test_idle_action_delete_deletes_also_a_suspended_sandbox_and_after_a_crash(new_server):
    server = new_server().start()
    boxes = [server.api.create(idle_timeout="4s", idle_action="delete") for _ in range(2)]
    boxes[1].act("suspend")
    server.crash("supervisor")
    until(lambda: [server.api.get(box.path).status_code for box in boxes] == [404, 404])


def test_use_moves_the_deadline_and_reading_does_not(api):
    box = api.create(idle_timeout="1h")
    first = deadline(box)
    assert deadline(box) == first
    box.sh("true")
    assert deadline(box) > first


@pytest.mark.slow
def test_an_open_stream_keeps_a_sandbox_from_idling(api):
    box = api.create(idle_timeout="2s", idle_action="delete")
    assert box.sh("sleep 6; echo survived") == "survived"
    until(lambda: api.get(box.path).status_code == 404)


def stages(name, *steps, **declared):
    kind = (
        {"kind": "guest_activity"}
        if name == "guest_activity"
        else {"kind": "inactivity", "activity_source": name[:-5]}
    )
    listed = [{"condition_set": name, "at": at, "action": action} for at, action in steps]
    return {"condition_sets": {name: kind | declared}, "stages": listed}


def actions_until_deleted(box):
    with box.api.stream("GET", f"{box.path}/lifecycle-events") as response:
        ended = [each for each in events(response) if each["event_type"] == "operation.completed"]
    return [box.api.get(f"/v1/operations/{each['operation_id']}").json()["kind"] for each in ended]


@pytest.mark.slow
def test_stages_follow_each_other_and_a_running_command_holds_them_off(api):
    steps = ("2s", "pause"), ("5s", "suspend"), ("8s", "stop")
    box = api.create(auto_lifecycle=stages("command_idle", *steps), suspended_retention="5s")
    began = datetime.now(UTC)
    box.start(["sleep", "6"])
    until(lambda: box.state != "running")
    assert datetime.now(UTC) - began > timedelta(seconds=8)
    assert actions_until_deleted(box)[-3:] == ["suspend_sandbox", "stop_sandbox", "delete_sandbox"]


@pytest.mark.slow
def test_what_is_abandoned_ends_however_busy_it_is(api):
    uncounted = stages("access_idle", ("2s", "delete")) | {"running_commands_count": False}
    extended = stages("guest_activity", ("2s", "delete"), max_guest_idle_extension="3s")
    boxes = []
    for fields in ({"max_lifetime": "5s"}, {"auto_lifecycle": uncounted}):
        boxes.append(api.create(**fields))
        boxes[-1].start(["sleep", "1000"])
    boxes.append(api.create(auto_lifecycle=extended))
    boxes[-1].sh("sleep 1000 > /dev/null 2>&1 &")
    kept = api.create(auto_lifecycle=stages("guest_activity", ("2s", "delete")))
    kept.sh("sleep 1000 > /dev/null 2>&1 &")
    until(lambda: [api.get(box.path).status_code for box in boxes] == [404] * 3)
    kept.sh("pkill sleep")
    until(lambda: api.get(kept.path).status_code == 404)
