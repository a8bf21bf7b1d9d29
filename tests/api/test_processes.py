"""Listing, reading and signalling processes."""

from harness.api import Box, Result, read_until
from harness.contract import moment, pages, post_sandbox, refused
from harness.facts import on_every_runtime


def test_the_list_waits_for_a_sandbox_that_is_coming_up(api):
    box = Box(api, post_sandbox(api).json()["sandbox_id"])
    assert pages(api, f"{box.path}/processes", limit=1) == [[]]


def test_the_list_has_running_processes_only_in_order_of_id(box):
    commands = [box.command(["sleep", "600"]) for _ in range(4)]
    for command in commands[:0:-1]:
        with box.attach(command):
            pass
    box.sh("true")
    running = [box.process(command) for command in sorted(commands[1:], key=lambda c: c["process_id"])]
    assert pages(box.api, f"{box.path}/processes", limit=2) == [running[:2], running[2:]]


def test_a_process_shows_its_exit_once_it_has_one_and_never_its_env(box):
    command = box.command(["sleep", "600"], cwd="/tmp", user="root", env={"KEY": "hunter2"})
    path = f"{box.path}/processes/{command['process_id']}"
    refused(box.api.get(path), 404, "not_found")
    with box.attach(command) as frames:
        _, started = next(frames), next(frames)
        running = {"process_id": command["process_id"], "pid": started["pid"], "command": ["sleep", "600"]}
        running |= {"cwd": "/tmp", "user": "root", "tag": None}
        assert box.process(command) == running
        assert box.api.post(f"{path}:kill").json() == {"ok": True}
        result = Result(list(frames))
    assert (result.code, result.exit["status"]) == (137, "signaled")
    exited = box.process(command)
    assert moment(exited.pop("ended_at")) >= moment(command["created_at"])
    assert exited == running | {"state": "exited", "exit_code": 137, "exit_status": "signaled", "signal": 9}


@on_every_runtime
def test_each_way_to_end_has_its_status_and_code(box):
    for line, timeout, status, code in (
        ("exit 3", None, "exited", 3),
        ("sleep 60", "0.1s", "timed_out", 124),
    ):
        command = box.command(line, timeout=timeout)
        streamed, read = box.collect(command).exit, box.process(command)
        assert (streamed["status"], streamed["exit_code"]) == (status, code)
        assert (read["exit_status"], read["exit_code"], read["cwd"], read["user"]) == (
            status,
            code,
            None,
            None,
        )
        assert ("signal" in read) == (status != "exited")


@on_every_runtime
def test_every_signal_is_delivered(box):
    command = box.command("trap 'echo got' USR1; echo armed; while :; do sleep 0.02; done")
    path = f"{box.path}/processes/{command['process_id']}:signal"
    with box.attach(command) as frames:
        read_until(frames, b"armed")
        for _ in range(2):
            assert box.api.post(path, json={"signal": 10}).json() == {"ok": True}
            read_until(frames, b"got")
        for body in ({}, [], {"signal": 0}, {"signal": 65}, {"signal": "10"}, {"signal": 1.5}):
            refused(box.api.post(path, json=body), 400)
        refused(box.api.post(path, content=b'{"signal":10}'), 415)


def test_a_process_id_is_opaque_and_belongs_to_its_sandbox(api, box):
    theirs = api.create().start("sleep 600")["process_id"]
    for name, status, code in (
        *((name, 404, "not_found") for name in ("1", "a:b", "p" * 128, theirs)),
        *((name, 400, "invalid_request") for name in ("p" * 129, "a%00")),
    ):
        path = f"{box.path}/processes/{name}"
        refused(api.get(path), status, code)
        refused(api.get(f"{path}/events"), status, code)
        refused(api.post(f"{path}:kill"), status, code)
        refused(api.post(f"{path}:signal", json={"signal": 15}), status, code)
