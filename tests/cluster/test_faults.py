"""Each part of a fleet is killed and cut off in turn."""

import itertools
import threading
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest
from harness.api import SSE, Box, events, key
from harness.fleet import WORKERS
from harness.waiting import until

pytestmark = [pytest.mark.cluster, pytest.mark.slow]


class Load:
    """Clients that repeat each request, with its key and on the other replica, until it is answered."""

    def __init__(self, fleet):
        self._apis = itertools.cycle([each.api for each in fleet.controls])
        self.stop = threading.Event()
        self.accepted, self.ran = [], Counter()
        self.rounds = 0

    def _insist(self, work):
        def answered():
            with suppress(httpx.TransportError):
                return work(next(self._apis))

        return until(answered, 150)[0]

    def _call(self, method, path, body=None):
        def work(api):
            reply = api.request(method, path, json=body, headers=same, timeout=3)
            assert reply.status_code != 500, reply.text
            assert reply.status_code != 503 or reply.json()["retryable"], reply.text
            # A worker that is cut off stays so for longer than a client need wait.
            return (reply.status_code != 503 or "unreachable" in reply.text) and [reply]

        same = key()
        return self._insist(work)

    def perform(self, method, path, body=None):
        if (reply := self._call(method, path, body)).status_code != 202:
            return None
        self.accepted.append(path := f"/v1/operations/{reply.json()['operation_id']}")
        until(lambda: self._call("GET", path).json()["state"] in ("succeeded", "failed"), 150)
        return reply.json()["sandbox_id"]

    def command(self, path):
        def work(api):
            with api.stream("POST", f"{path}/commands", json=body, headers=same | SSE, timeout=3) as reply:
                if reply.status_code in (404, 409) or (
                    reply.status_code == 503 and b"unreachable" in reply.read()
                ):
                    return [None]
                frames = events(reply) if "event-stream" in reply.headers["content-type"] else ()
                return [frame["exit_code"] for frame in frames if frame["type"] == "process_exited"]

        name, same = uuid.uuid4().hex, key()
        body = {"command": ["sh", "-c", f"echo {name} >> ran"]}
        self.ran[name] = int(self._insist(work) == 0)

    def keep_one_busy(self, box):
        while not self.stop.is_set():
            self.command(box.path)
            self.perform("POST", f"{box.path}:suspend")
            self.perform("POST", f"{box.path}:wake")
            self.rounds += 1

    def come_and_go(self):
        while not self.stop.is_set():
            if made := self.perform("POST", "/v1/sandboxes", {"template": "seed"}):
                self.perform("DELETE", f"/v1/sandboxes/{made}")

    def await_progress(self):
        before = self.rounds
        until(lambda: self.rounds >= before + 3, 120)


def leases(fleet):
    return len(fleet.query("SELECT 1 FROM replicas"))


def faults(fleet):
    """Each as what begins it, what shows that it has been noticed, and what ends it."""
    first, control, worker = *fleet.controls, fleet.workers["two"]

    def is_away():
        return not fleet.worker("two")["reachable"]

    def refuses():
        return not first.is_ready()

    def waits_to_store():
        return "is not stored yet" in first.log.read_text() + control.log.read_text()

    def forget():
        for each in fleet.controls:
            each.log.write_text("")

    database, s3 = fleet.postgresql, fleet.s3
    return {
        "replica killed": (control.kill, lambda: leases(fleet) == 1, control.start),
        "replica cut off": (control.host.cut_off, lambda: leases(fleet) == 1, control.host.reconnect),
        "worker killed": (worker.kill, lambda: True, worker.start),
        "worker cut off": (worker.host.cut_off, is_away, worker.host.reconnect),
        "database killed": (database.kill, refuses, database.start),
        "database cut off": (database.machine.cut_off, refuses, database.machine.reconnect),
        "s3 killed": (lambda: [forget(), s3.kill()], waits_to_store, s3.start),
        "s3 cut off": (lambda: [forget(), s3.machine.cut_off()], waits_to_store, s3.machine.reconnect),
    }


@pytest.mark.timeout(400)
@pytest.mark.parametrize("part", ["replica", "worker", "database", "s3"])
def test_under_load_every_operation_ends_and_no_command_runs_twice(fleet, part):
    boxes = [fleet.create_on(name) for name in fleet.workers]
    bystander = fleet.create_on("two")
    sleeper, load = bystander.start(["sleep", "1000"]), Load(fleet)
    with ThreadPoolExecutor() as threads:
        clients = [
            threads.submit(load.come_and_go),
            *(threads.submit(load.keep_one_busy, each) for each in boxes),
        ]
        try:
            for how in ("killed", "cut off"):
                begin, is_noticed, end = faults(fleet)[f"{part} {how}"]
                load.await_progress()
                begin()
                try:
                    until(is_noticed, 90)
                finally:
                    end()
                until(lambda: all(each.is_ready() for each in fleet.controls))
                fleet.await_worker("two", reachable=True)
            load.await_progress()
        finally:
            load.stop.set()
        for each in clients:
            each.result()
    assert {fleet.api.get(path).json()["state"] for path in load.accepted} <= {"succeeded", "failed"}
    assert bystander.sh(f"cat /proc/{bystander.process(sleeper)['pid']}/comm") == "sleep"
    lines = Counter()
    for box in boxes:
        box.act("wake")
        lines.update(box.sh("cat ran").split())
        assert sum(box.id in each.running() for each in fleet.workers.values()) == 1
    assert max(lines.values()) == 1
    assert all(lines[name] == 1 for name, succeeded in load.ran.items() if succeeded)


def test_a_sandbox_that_is_cut_off_runs_on_and_comes_back_elsewhere_only_when_asked(fleet):
    lost, left, deleted, resting = (fleet.create_on("two") for _ in range(4))
    lost.sh("echo stored > note")
    for each in (lost, resting):
        each.act("suspend")
        until(lambda: each.read()["snapshot_stored"])  # noqa: B023
    fleet.set_mode("one", "cordon")
    lost.act("wake")
    fleet.set_mode("one", "uncordon")
    lost.sh("echo later > note")
    assert lost.attempt("recover")["terminal_error"]["message"].endswith("nothing to recover")

    (worker := fleet.workers["two"]).host.cut_off()
    until(lambda: lost.read()["unreachable"])
    assert (lost.state, worker.running()) == ("running", {lost.id, left.id, deleted.id})
    refusal = fleet.api.post(f"{left.path}/commands", json={"command": ["true"]}, headers=key()).json()
    assert refusal["retryable"] and refusal["message"].startswith("the sandbox's worker is unreachable")
    assert "unreachable" in fleet.controls[0].cli("top").stdout
    listed = {row.split()[0]: row.split()[-1] for row in fleet.controls[0].cli("ls").stdout.splitlines()}
    assert (listed["ID"], listed[left.id]) == ("WORKER", "two")
    assert "unreachable" in left.attempt("suspend")["terminal_error"]["message"]
    assert "has reached the blob store" in left.attempt("recover")["terminal_error"]["message"]
    assert fleet.operator.delete(f"{WORKERS}/two").status_code == 409
    deleted.act("delete")
    resting.act("wake")
    fleet.set_mode("one", "cordon")
    assert "no worker can take" in lost.attempt("recover")["terminal_error"]["message"]
    assert (lost.state, lost.read()["worker"]) == ("running", "two")
    fleet.set_mode("one", "uncordon")
    until(lambda: fleet.through(1, lost).attempt("recover")["state"] == "succeeded")
    assert (lost.read()["worker"], lost.sh("cat note"), resting.read()["worker"]) == ("one", "stored", "one")

    worker.host.reconnect()
    fleet.await_worker("two", reachable=True)
    assert worker.running() == {left.id}
    assert (left.read()["unreachable"], left.sh("echo there")) == (False, "there")


def test_with_s3_away_a_wake_elsewhere_can_be_retried_and_a_drain_waits(fleet):
    resting, running = fleet.create_on("one"), fleet.create_on("one")
    resting.act("suspend")
    until(lambda: resting.read()["snapshot_stored"])
    fleet.s3.kill()
    try:
        fleet.set_mode("one", "drain")
        assert "blob store is unavailable" in resting.attempt("wake")["terminal_error"]["message"]
        until(
            lambda: "the drain of one has to wait" in "".join(each.log.read_text() for each in fleet.controls)
        )
        assert (resting.state, running.sh("echo here"), running.read()["worker"]) == (
            "suspended",
            "here",
            "one",
        )
    finally:
        fleet.s3.start()
    until(lambda: resting.attempt("wake")["state"] == "succeeded")
    until(lambda: running.id in fleet.workers["two"].running())


def test_a_damaged_blob_is_refused_and_the_sandbox_wakes_from_its_workers_copy(fleet):
    box = fleet.create_on("one")
    box.act("suspend")
    until(lambda: box.read()["snapshot_stored"])
    fleet.query("UPDATE blobs SET checksum = 'sha256:0' WHERE parcel LIKE 'snapshot/%'")
    fleet.set_mode("one", "cordon")
    assert "does not match its checksum" in box.attempt("wake")["terminal_error"]["message"]
    assert (box.state, list(fleet.workers["two"].home.snapshots.iterdir())) == ("suspended", [])
    fleet.set_mode("one", "uncordon")
    fleet.set_mode("two", "cordon")
    box.act("wake")


@pytest.mark.parametrize("name", ["the largest", "manifest.json"])
def test_a_workers_damaged_copy_gives_way_to_the_stored_one(fleet, name):
    box, worker = fleet.create_on("one"), fleet.workers["one"]
    sleeper = box.start(["sleep", "1000"])
    box.act("suspend")
    until(lambda: box.read()["snapshot_stored"])
    fleet.set_mode("two", "cordon")
    (folder,) = worker.home.snapshots.iterdir()
    largest = max(folder.iterdir(), key=lambda file: file.stat().st_blocks)
    with (largest if name == "the largest" else folder / name).open("r+b") as file:
        file.write(b"damage")
    if name == "manifest.json":  # which is read at a start
        worker.stop()
        fleet.bring_back("one")
    box.act("wake")
    assert (box.read()["worker"], "state" in box.process(sleeper)) == ("one", False)


def test_down_on_a_worker_suspends_its_own_sandboxes_alone(fleet):
    here, there = fleet.create_on("one"), fleet.create_on("two")
    sleeper, worker = here.start(["sleep", "1000"]), fleet.workers["one"]
    assert "sandboxes suspended: 1" in worker.cli("down").stderr
    assert (worker.process.wait(60), worker.running(), there.state) == (0, set(), "running")
    fleet.bring_back("one")
    until(lambda: here.state == "suspended")
    here.act("wake")
    assert Box(fleet.api, here.id).process(sleeper)["command"] == ["sleep", "1000"]
