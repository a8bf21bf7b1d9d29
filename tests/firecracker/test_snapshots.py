"""What a microVM's snapshot holds, and what happens where it cannot be restored."""

import json
import platform
import time
from pathlib import Path

from harness.api import key
from harness.facts import NEEDS_FIRECRACKER, PATIENCE
from harness.waiting import until

from spacebox.model.limits import MIB
from spacebox.worker import disks

pytestmark = NEEDS_FIRECRACKER

# It checks, each time that it is asked, memory that it has changed since the last time.
HOLDER = """
import hashlib, os, signal
pages = [os.urandom(4096) for _ in range(2000)]
digest = hashlib.sha256(b"".join(pages)).digest()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
while True:
    with open("answer", "a") as file:
        print(hashlib.sha256(b"".join(pages)).digest() == digest, file=file)
    pages[::3] = [os.urandom(4096) for _ in pages[::3]]
    digest = hashlib.sha256(b"".join(pages)).digest()
    signal.sigwait([signal.SIGUSR1])
"""


def test_diffs_write_only_what_was_used_and_a_chain_of_them_is_whole(server, box):
    pid = box.process(box.start(["python3", "-c", HOLDER]))["pid"]
    answers = 1

    def cycle():
        nonlocal answers
        box.sh(f"until [ $(cat answer | wc -l) = {answers} ]; do sleep 0.1; done")
        box.act("suspend")
        (memory,) = server.home.snapshots.glob("*/memory")
        share = disks.used_bytes(memory) / memory.stat().st_size
        box.act("wake")
        box.sh(f"kill -USR1 {pid}")
        answers += 1
        return share

    assert [cycle() < 0.5 for _ in range(3)] == [True] * 3
    (server.instance(box).folder / "base").unlink()  # as after a save that broke off
    assert cycle() >= 1
    cycle()
    assert box.sh("until [ $(wc -l < answer) = 6 ]; do sleep 0.1; done; cat answer").split() == ["True"] * 6


def test_a_wake_sets_a_clock_that_is_wrong(box):
    box.sh("date -s 2001-01-01", user="root")
    assert box.sh("date +%Y") == "2001"
    box.act("suspend", "wake")
    before = time.time()
    assert before - 0.1 * PATIENCE <= float(box.sh("date +%s.%N")) <= time.time()


def test_a_snapshot_from_another_cpu_is_refused_and_kept_and_its_disk_can_be_booted(server, box):
    kernel = box.sh("uname -r")
    sleeper = box.start(["sleep", "1000"])
    box.sh("head -c 3M /dev/urandom > data; sha256sum data > sum")  # and not synced
    box.act("pause", "suspend")
    (path,) = server.home.snapshots.glob("*/manifest.json")
    manifest = json.loads(path.read_text())
    build, machine = manifest["build"], manifest["machine"]
    installed = json.loads(server.home.installed.read_text())["parts"]
    assert (build["shape"]["runtime"], build["version"]) == (
        "firecracker",
        installed["firecracker"]["version"],
    )
    assert (build["guest_kernel"], machine["kernel"]) == (kernel, platform.release())
    assert f": {machine['cpu_name']}\n" in Path("/proc/cpuinfo").read_text()

    machine["cpu"] = "Another family 1 model 2"
    path.write_text(json.dumps(manifest))
    server.crash("worker")
    error = box.attempt("wake")["terminal_error"]
    assert error["reason"] == "snapshot_not_restorable"
    assert ("Another family 1 model 2" in error["message"], ":boot" in error["message"]) == (True, True)
    assert (box.state, path.exists()) == ("suspended", True)
    box.act("boot")
    assert box.sh("sha256sum -c sum; pgrep sleep; true") == "data: OK"
    assert box.collect(sleeper).exit["status"] == "unknown"


def test_a_snapshot_without_all_its_memory_is_refused_and_boots_on_a_full_disk(server, api):
    box = api.create(resources={"disk_mib": 16})
    box.sh("echo kept > note")
    assert box.run("cat /dev/zero > fill").exit["cause"] == "disk_full"
    box.act("suspend")
    (memory,) = server.home.snapshots.glob("*/memory")
    with memory.open("r+b") as file:
        file.truncate(MIB)
    assert "its file memory is damaged" in box.attempt("wake")["terminal_error"]["message"]
    memory.unlink()
    assert "its file memory is gone" in box.attempt("wake")["terminal_error"]["message"]
    box.act("boot")
    assert box.sh("cat note; rm fill; echo more > more; cat more").split() == ["kept", "more"]


def test_a_writer_whose_wake_broke_off_is_not_restored_over_its_changed_volume(server):
    server.api.post("/v1/volumes", json={"name": "data", "size_mib": 16}, headers=key()).raise_for_status()
    box = server.api.create(volume_mounts=[{"volume": "data"}], restore_hook=["sleep", "20"])
    box.sh("echo kept > /volumes/data/file; sync")
    box.act("suspend")
    accepted = box.submit("wake")
    until(lambda: list(server.home.snapshots.glob("*/spent")))
    server.crash("worker")
    assert server.api.finish(accepted)["terminal_error"]["reason"] == "snapshot_not_restorable"
    box.act("boot")
    assert box.sh("cat /volumes/data/file") == "kept"
