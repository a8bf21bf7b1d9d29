"""Idle policies, also across restarts."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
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
        db.execute("UPDATE sandboxes SET idle_deadline = idle_deadline - 21600e6 WHERE id = ?", [box.id])
    server.start()
    until(lambda: box.state == "suspended")
    assert (box.post_command("true").status_code, box.read()["expires_at"], fresh.state) == (
        409,
        None,
        "running",
    )


def test_idle_timeout_suspends_and_a_command_wakes(api):
    box = api.create(idle_timeout="1s")
    sleeper = box.start(["sleep", "1000"])
    for _ in range(2):
        until(lambda: box.state == "suspended")
        assert box.sh("echo awake") == "awake"
    until(lambda: box.state == "suspended")
    assert "state" not in box.process(sleeper)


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


def test_an_open_stream_keeps_a_sandbox_from_idling(api):
    box = api.create(idle_timeout="2s", idle_action="delete")
    assert box.sh("sleep 6; echo survived") == "survived"
    until(lambda: api.get(box.path).status_code == 404)
