"""Two replicas and two workers are one installation."""

import json
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import builds, files
from harness.api import key
from harness.waiting import until

from spacebox import Sandbox
from spacebox.model.errors import SpaceError

pytestmark = pytest.mark.cluster
slow = pytest.mark.slow

COUNT_BYTES = """
import socket
client = socket.create_server(("", 7000)).accept()[0]
client.sendall(b"%d" % len(client.makefile("rb").read()))
"""
COUNT_UP = """
import itertools, os, time
for number in itertools.takewhile(lambda _: not os.path.exists("stop"), itertools.count(1)):
    print(number, flush=True)
    time.sleep(0.002)
"""


def sdk(fleet, number, box):
    control = fleet.controls[number]
    return Sandbox.connect(box.id, api_url=control.api_url, token=control.home.tenant_key.read_text().strip())


def alive(box, process):
    return box.sh(f"cat /proc/{box.process(process)['pid']}/comm")


def test_a_sandbox_is_served_by_any_replica_and_wakes_on_another_worker(fleet):
    box = fleet.create_on("one")
    other = fleet.through(1, box)
    other.sh("echo kept > note")
    sleeper = other.start(["sleep", "1000"])
    other.act("suspend")
    until(lambda: box.read()["snapshot_stored"])
    fleet.set_mode("one", "cordon")
    box.act("wake")
    assert (box.read()["worker"], other.sh("cat note"), alive(box, sleeper)) == ("two", "kept", "sleep")
    assert [box.id in each.running() for each in fleet.workers.values()] == [False, True]


@slow
def test_one_key_sent_to_both_replicas_at_once_makes_one_sandbox(fleet):
    def create(number):
        return fleet.controls[number % 2].api.post("/v1/sandboxes", json={"template": "seed"}, headers=same)

    same = key()
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(create, range(8)))
    assert len({each.json()["sandbox_id"] for each in replies}) == 1
    assert fleet.controls[1].api.finish(replies[0])["state"] == "succeeded"
    assert sum(len(each.running()) for each in fleet.workers.values()) == 1


@slow
def test_a_quota_holds_against_creates_on_both_replicas_and_they_spread(fleet):
    (organization,) = fleet.query("SELECT id FROM organizations")[0]
    path = f"/admin/api/v1/orgs/{organization}/quotas"
    fleet.operator.put(path, json={"sandboxes": 6}).raise_for_status()

    def create(number):
        api, body = fleet.controls[number % 2].api, {"template": "seed", "resources": {"memory_mib": 8192}}
        reply = api.post("/v1/sandboxes", json=body, headers=key())
        return api.finish(reply)["state"] if reply.status_code == 202 else reply.json()["code"]

    try:
        with ThreadPoolExecutor(12) as threads:
            assert sorted(threads.map(create, range(12))) == ["quota_exceeded"] * 6 + ["succeeded"] * 6
    finally:
        fleet.operator.put(path, json={}).raise_for_status()
    assert all(each.running() for each in fleet.workers.values())


@slow
def test_files_and_a_half_closed_port_pass_the_relay_whole(fleet):
    box, content = sdk(fleet, 1, fleet.api.create()), os.urandom(24 << 20)
    box.files.write("big", content)
    assert box.files.read("big") == content
    box.spawn(["python3", "-c", COUNT_BYTES]).detach()
    until(lambda: box.run("grep -q :1B58 /proc/net/tcp").exit_code == 0)
    with fleet.controls[0].spawn("forward", box.id, "0:7000", text=True) as forward:
        try:
            with socket.create_connection(
                ("127.0.0.1", int(forward.stdout.readline().split()[0].partition(":")[2]))
            ) as sock:
                sock.sendall(content)
                sock.shutdown(socket.SHUT_WR)
                assert sock.recv(64) == b"%d" % len(content)
        finally:
            forward.terminate()


@slow
def test_a_drain_moves_processes_and_their_streams_lose_no_byte(fleet):
    box, paused = fleet.create_on("one"), fleet.create_on("one")
    paused.act("pause")
    terminal, seen = sdk(fleet, 0, box).terminal(), threading.Event()
    terminal.write("kept=forty-two\n")
    with ThreadPoolExecutor(1) as thread:
        counted = thread.submit(
            sdk(fleet, 1, box).run, ["python3", "-c", COUNT_UP], on_output=lambda _: seen.set()
        )
        assert seen.wait(60)
        drained = fleet.controls[0].cli("fleet", "drain", "one", "--json")
        assert json.loads(drained.stdout)[0]["sandboxes"] == 0, drained.stderr
        until(lambda: box.state == "running")  # the drain has ended once the worker is free
        box.sh("touch stop")
        numbers = counted.result().stdout.split()
    assert numbers == [str(number + 1) for number in range(len(numbers))]
    terminal.write("echo is-$kept; exit\n")
    assert "is-forty-two" in terminal.wait().stdout
    until(lambda: paused.state == "paused")
    assert (fleet.workers["one"].running(), fleet.workers["two"].running()) == (set(), {box.id, paused.id})


@slow
def test_a_drain_suspends_nothing_that_has_nowhere_to_go_and_a_volume_pins_its_sandbox(fleet):
    fleet.set_mode("two", "cordon")
    fleet.api.post("/v1/volumes", json={"name": "data", "size_mib": 32}, headers=key()).raise_for_status()
    plain = fleet.api.create()
    pinned = fleet.api.create(volume_mounts=[{"volume": "data", "permissions": "read_write"}])
    fleet.set_mode("one", "drain")
    until(lambda: pinned.state == "suspended")
    assert plain.state == "running"
    assert "each one is cordoned, or is draining" in fleet.api.try_create()["terminal_error"]["message"]
    fleet.set_mode("two", "uncordon")
    until(lambda: plain.id in fleet.workers["two"].running())
    assert "has its disk or volumes is draining" in pinned.attempt("wake")["terminal_error"]["message"]
    fleet.set_mode("one", "cordon")
    pinned.act("wake")
    assert pinned.read()["worker"] == "one"


@slow
def test_forks_checkpoints_and_stopped_disks_go_to_another_worker(fleet):
    box, stopped = fleet.create_on("one"), fleet.create_on("one")
    for each in (box, stopped):
        each.sh("echo first > note")
    snapshot = box.checkpoint(label="first")
    stopped.act("stop")
    fleet.set_mode("one", "cordon")
    box.sh("echo second > note")
    copies = [*fleet.through(1, box).fork(2), fleet.api.create(template=snapshot)]
    stopped.act("start")
    box.result("rollback", snapshot_name="first", auto_restart=True)
    found = [(each.read()["worker"], each.sh("cat note")) for each in (*copies, stopped, box)]
    assert found == [("two", "second")] * 2 + [("two", "first")] * 3


@slow
def test_a_template_that_is_built_on_one_worker_runs_on_the_other_and_moves_back(fleet):
    fleet.set_mode("two", "cordon")
    text = "FROM seed\nUSER root\nCOPY a /a\nRUN rm -r /etc/apt /usr/bin/git && mkdir /etc/apt && ln /a /b"
    made = builds.build(fleet.controls[1].api, text, {"a": "alone"}).reference
    fleet.set_mode("two", "uncordon")
    box = fleet.create_on("two", template=made)
    assert box.sh("cat /b; ls /etc/apt /usr/bin/git 2>/dev/null; true").split() == ["alone/etc/apt:"]
    holder = box.start(["sh", "-c", "exec sleep 1000 < /a"])
    fleet.set_mode("two", "drain")
    until(lambda: box.id in fleet.workers["one"].running())
    assert (alive(box, holder), files.read(box, "/a")) == ("sleep", b"alone")


@slow
def test_a_create_goes_where_its_pool_is_warm(fleet):
    fleet.set_mode("one", "cordon")
    fleet.controls[1].size_pool("seed", 1).raise_for_status()
    try:
        fleet.controls[0].await_pool(1, worker="two")
        until(lambda: fleet.query("SELECT 1 FROM workers WHERE load LIKE '%\"ready\":1%'"))
        fleet.set_mode("one", "uncordon")
        box = fleet.api.create()
        assert (box.start_path, box.read()["worker"]) == ("pool", "two")
    finally:
        fleet.controls[1].size_pool("seed", None).raise_for_status()


@slow
def test_a_stream_on_one_replica_ends_with_a_delete_on_the_other(fleet):
    box, seen = fleet.api.create(), threading.Event()
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(sdk(fleet, 1, box).run, "echo; sleep 1000", on_output=lambda _: seen.set())
        assert seen.wait(60)
        box.act("delete")
        with pytest.raises(SpaceError, match="the sandbox is delet"):
            running.result(10)


@slow
def test_a_denial_is_read_at_once_through_either_replica(fleet):
    box = fleet.api.create()
    for number in range(2):
        box.run(["curl", "-sm5", f"http://host{number}.test/"])
        events = fleet.controls[number].api.get(f"{box.path}/egress-events").raise_for_status().json()["data"]
        assert f"host{number}.test" in {each["host"] for each in events}
