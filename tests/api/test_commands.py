"""Creating a command, and its event stream."""

import re
from datetime import timedelta

import pytest
from harness.api import SSE, Box, Result, bearer, events, key, output, read_until
from harness.contract import (
    expire,
    failed_box,
    is_id,
    moment,
    post_sandbox,
    refused,
    session_refused,
    unknown,
)
from harness.waiting import until

GATE = "until [ -e /tmp/go ]; do sleep 0.02; done"


def kinds(frames):
    return [frame["type"] for frame in frames]


def ids(frames):
    return [frame["_id"] for frame in frames if "_id" in frame]


def test_a_command_is_a_pending_session_that_runs_nothing(box):
    command = box.command("touch /tmp/ran")
    session = command["session_id"]
    assert is_id("proc_", session)
    assert (command["process_id"], command["sandbox_id"], command["state"]) == (session, box.id, "pending")
    attach, created = dict(command["attach"]), moment(command["created_at"])
    assert re.fullmatch("dpt_[0-9a-f]{64}", attach.pop("token"))
    assert moment(attach.pop("expires_at")) - created == timedelta(minutes=5)
    assert moment(command["expires_at"]) - moment(command["updated_at"]) == timedelta(hours=24)
    assert attach == {
        "url": f"/v1/sessions/{session}/attach",
        "events_url": f"/v1/sessions/{session}/events",
        "token_transport": ["first_frame", "sec_websocket_protocol", "authorization_header"],
    }
    head = box.api.head(attach["events_url"], headers=bearer(command["attach"]["token"]))
    assert head.status_code == 200
    assert box.run("test -e /tmp/ran").code == 1


def test_a_command_beyond_a_limit_is_400(box):
    for argv in ([], ["a"] * 4097, ["a", "b" * 262143], ["a\0"]):
        refused(box.post_command(argv), 400)
    for field, values in {
        "cwd": ["", "/" + "a" * 4096, "/a\nb", "C:\\work", "\\\\host\\share"],
        "env": [{"1A": ""}, {"A-B": ""}, {"A": "v" * 8193}],
        "timeout": ["0s", "30", "5ms", "1h30m", "0.0000000001s", "1000000000s", "1." + "0" * 22 + "s"],
        "pty": [{"cols": 0, "rows": 1}, {"cols": 1, "rows": 65536}],
    }.items():
        for value in values:
            assert refused(box.post_command("true", **{field: value}), 400) == {"field": field}
    for body in ({}, {"command": "ls"}, {"command": [1]}, {"command": ["ls"], "stdin": "yes"}):
        refused(box.api.post(f"{box.path}/commands", json=body, headers=key()), 422)
    assert box.run(["true", *["a" * 62] * 4095], timeout="999999999d", cwd=None, stdin=None).code == 0


def test_the_stream_has_exactly_these_bytes(box):
    command = box.command(["printf", r"\373\377\n"])
    with box.attach_raw(command) as response:
        text = response.read().decode()
    assert response.headers["content-type"] == "text/event-stream"
    assert response.headers["cache-control"] == "no-cache"
    session = command["session_id"]
    assert re.fullmatch(
        f'event: attached\ndata: {{"type":"attached","session_id":"{session}",'
        '"route_generation":[0-9]+,"current_node_id":"[^"]+"}\n\n'
        f'event: process_started\ndata: {{"type":"process_started","process_id":"{session}",'
        '"pid":[0-9]+}\n\n'
        'event: stdout\ndata: {"type":"stdout","seq":1,"data_base64":"[+]/8K"}\nid: [0-9]+\n\n'
        f'event: process_exited\ndata: {{"type":"process_exited","process_id":"{session}",'
        '"exit_code":0,"status":"exited","output_truncated":false}\n\n'
        'event: closed\ndata: {"type":"closed","reason":"backend_closed"}\n\n',
        text,
    ), text


def test_a_reconnect_resumes_right_after_the_last_event(box):
    command = box.command(f"echo one; {GATE}; echo two >&2")
    with box.attach(command) as frames:
        before = read_until(frames, b"one\n")
    with box.attach(command, ids(before)[-1]) as frames:
        box.sh("touch /tmp/go")
        after = list(frames)
    assert kinds(after) == ["attached", "process_started", "stderr", "process_exited", "closed"]
    assert after[1] == before[1]
    assert (before[2]["seq"], after[2]["seq"]) == (1, 2)
    assert before[2]["_id"] < after[2]["_id"] < 2**53
    assert box.collect(command).frames == before + after[2:]
    assert box.collect(command, ids(after)[-1]).frames == after[:2] + after[3:]


def test_an_id_that_cannot_be_placed_replays_from_the_start(box):
    command = box.command("echo one")
    (last,) = ids(box.collect(command).frames)
    for given in (0, 7, last + 1000, 2**52 + 2**18, 2**63 - 1):
        result = box.collect(command, given)
        assert kinds(result.frames)[2:4] == ["resync_required", "stdout"]
        assert (result.frames[2]["reason"], result.stdout) == ("cursor_replay_unavailable", "one\n")
        resync, chunk = ids(result.frames)
        assert resync < chunk < 2**53
        assert given < resync or given >= 2**53
        assert kinds(box.collect(command, resync).frames)[2] == "stdout"
        assert kinds(box.collect(command, chunk).frames)[2] == "process_exited"


def test_dropped_output_is_announced_before_the_oldest_that_is_held(box):
    command = box.command(f"echo one; {GATE}; head -c 17M /dev/zero")
    with box.attach(command) as frames:
        (last,) = ids(read_until(frames, b"one\n"))
    box.sh("touch /tmp/go")
    until(lambda: "state" in box.process(command))
    result = box.collect(command, last)
    assert result.frames[2]["reason"] == "cursor_out_of_window"
    assert result.exit["output_truncated"] is True
    assert [last, *ids(result.frames)] == sorted({last, *ids(result.frames)})


def test_one_round_trip_leads_the_stream_with_the_command(box):
    headers = key() | SSE
    response = box.post_command("echo $RANDOM$RANDOM", headers)
    assert (response.status_code, response.headers["content-type"]) == (201, "text/event-stream")
    lead, *rest = events(response)
    assert set(lead) == {"type", "command"}
    assert kinds(rest) == ["attached", "process_started", "stdout", "process_exited", "closed"]
    assert box.collect(lead["command"]).frames == rest
    assert list(events(box.post_command("echo $RANDOM$RANDOM", headers)))[1:] == rest


def test_one_round_trip_answers_plain_json_when_there_is_no_stream(box):
    for argv, accept in ((["no-such-program"], SSE), (["true"], {"Accept": "text/event-stream; q=0"})):
        response = box.post_command(argv, key() | accept)
        assert (response.status_code, response.json()["sandbox_id"]) == (201, box.id)
    assert refused(box.post_command("sh", key() | SSE, pty={"cols": 1, "rows": 1}), 400) == {"field": "pty"}


def test_a_sandbox_that_is_coming_up_accepts_a_command(api):
    box = Box(api, post_sandbox(api).json()["sandbox_id"])
    command = box.command("echo up")

    def attached():
        with box.attach_raw(command) as response:
            if response.is_success:
                return output(events(response))
            session_refused(response, 503, "not_ready", retryable=True)
            assert response.headers["retry-after"] == "2"
            return None

    assert until(attached) == b"up\n"


def test_a_sandbox_at_rest_refuses_and_says_how_to_wake_it(box):
    waiting = box.command("true")
    for action, state in (("pause", "paused"), ("suspend", "suspended")):
        box.act(action)
        details = [("reason", "sandbox_not_running"), ("state", state), ("wake", f"POST {box.path}:wake")]
        assert list(refused(box.post_command("true"), 409, "conflict").items()) == details
        assert list(refused(box.api.get(f"{box.path}/processes"), 409, "conflict").items()) == details
        with box.attach_raw(waiting) as response:
            assert list(session_refused(response, 409, "conflict").items()) == details
    details = refused(failed_box(box.api).post_command("true"), 409, "conflict")
    assert details == {"reason": "sandbox_not_running", "state": "failed"}


def test_a_command_that_cannot_start_is_an_error_of_every_attach(box):
    for argv, fields, status, code in (
        (["no-such-program"], {}, 404, "not_found"),
        (["true"], {"cwd": "/no/such/folder"}, 404, "not_found"),
        (["/etc/passwd"], {}, 403, "forbidden"),
        (["true"], {"user": "nobody-at-all"}, 400, "invalid_request"),
        (["sh"], {"pty": {"cols": 80, "rows": 24}}, 400, "invalid_request"),
    ):
        command = box.command(argv, **fields)
        for _ in range(2):
            with box.attach_raw(command) as response:
                session_refused(response, status, code)


def test_sse_gives_stdin_end_of_file_even_if_it_was_asked_for(box):
    assert box.sh("cat; echo done", stdin=True) == "done"


def test_an_attachment_token_opens_its_own_session_and_nothing_else(server, box, anonymous):
    command, other = box.command("true"), box.command("true")
    token, url = command["attach"]["token"], server.data_plane_url + command["attach"]["events_url"]
    for headers in ({}, bearer("dpt_" + "0" * 64), bearer(other["attach"]["token"])):
        session_refused(anonymous.get(url, headers=headers), 401, "unauthorized")
    session_refused(box.api.get(url), 400)
    refused(anonymous.get(box.path, headers=bearer(token)), 401, "unauthorized")
    for name in ("token", "access_token", "data_plane_token"):
        session_refused(anonymous.get(url, params={name: token}, headers=bearer(token)), 400)
    for origin in (server.api_url, server.data_plane_url):
        for headers in (bearer(token), {"Sec-WebSocket-Protocol": f"space, {token}"}):
            response = anonymous.get(origin + command["attach"]["events_url"], headers=headers)
            assert Result(list(events(response))).code == 0


def test_a_bad_session_or_last_event_id_is_refused(box):
    command = box.command("true")
    headers = bearer(command["attach"]["token"])
    for bad in ("x", unknown("sbx_")):
        session_refused(box.api.get(f"/v1/sessions/{bad}/events", headers=headers), 400)
    response = box.api.get(f"/v1/sessions/{unknown('proc_')}/events", headers=headers)
    session_refused(response, 404, "not_found")
    for bad in ("-1", "1.0", "x", 2**63):
        with box.attach_raw(command, bad) as response:
            session_refused(response, 400)


def test_an_expired_token_opens_nothing_but_its_open_stream_goes_on(server, box):
    command = box.command(f"{GATE}; echo late")
    with box.attach(command) as frames:
        expire(server, "sessions", "token_expires_at")
        with box.attach_raw(command) as response:
            session_refused(response, 401, "unauthorized")
        box.sh("touch /tmp/go")
        assert output(frames) == b"late\n"


def test_a_session_takes_one_attach_but_its_owner_can_read_beside_it(box):
    command = box.command(f"echo one; {GATE}")
    path = f"{box.path}/processes/{command['process_id']}/events"
    refused(box.api.get(path), 404, "not_found")
    with box.attach(command) as frames, box.api.stream("GET", path) as beside:
        with box.attach_raw(command) as response:
            session_refused(response, 409, "conflict", retryable=True)
        box.sh("touch /tmp/go")
        assert list(events(beside)) == list(frames)


def test_deleting_the_sandbox_ends_its_streams_with_an_error(box):
    command = box.command("sleep 600")
    with box.attach(command) as frames:
        box.act("delete")
        last = list(frames)[-1]
    assert (last["type"], last["code"], last["retryable"]) == ("error", "backend_stream_error", False)
    with box.attach_raw(command) as response:
        session_refused(response, 404, "not_found")


@pytest.mark.slow
def test_a_silent_stream_gets_a_comment_as_its_heartbeat(box):
    with box.attach_raw(box.command("sleep 600")) as response:
        lines = response.iter_lines()
        assert [next(lines) for _ in range(8)][6:] == [":", ""]
