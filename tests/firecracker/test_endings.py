"""A microVM that ends by itself fails its sandbox with the cause, and its disk can be booted."""

import os
import shutil
import signal

import pytest
from harness.facts import NEEDS_FIRECRACKER
from harness.microvms import vmm_of
from harness.waiting import eventually, until

from spacebox.worker.runtimes.firecracker.jail import CONSOLE_BYTES

pytestmark = NEEDS_FIRECRACKER


@pytest.fixture
def watchful(shared_server):
    return shared_server(runtimes="firecracker", firecracker_console="true", firecracker_silence_seconds=60)


def failure_of(box):
    eventually(lambda: box.state == "failed")
    assert box.read()["failure_code"] == "runtime_failure"
    return box.read()["failure"]


def panic(box, before="true"):
    command = box.command(f"{before}; echo c > /proc/sysrq-trigger", user="root")
    with box.attach_raw(command) as response:
        response.read()


def test_a_panic_fails_the_sandbox_and_what_was_synced_can_be_booted(server, box):
    box.sh("echo kept > note; sync")
    panic(box)
    assert failure_of(box)["reason"] == "guest_panicked"
    assert "Kernel panic" not in server.log.read_text()
    folder = server.instance(box).folder
    until(lambda: sorted(os.listdir(folder)) == ["disk.ext4", "record.json"])
    assert server.leftovers() == [str(folder)]
    assert box.attempt("wake")["terminal_error_code"] == "conflict"
    server.crash("worker")
    box.act("boot")
    assert (box.sh("cat note"), box.read()["failure"], folder.exists()) == ("kept", None, False)


def test_a_crashed_firecracker_is_named_as_the_cause(server, box):
    os.kill(vmm_of(server.instance(box)), signal.SIGSEGV)
    assert failure_of(box) == {"reason": "runtime_exited", "message": "Firecracker crashed with SIGSEGV"}
    box.act("boot", "pause")
    os.kill(vmm_of(server.instance(box)), signal.SIGKILL)
    assert failure_of(box)["message"] == "Firecracker was killed by SIGKILL"


def test_the_debug_setting_logs_the_consoles_last_lines_and_no_more(watchful):
    box = watchful.api.create()
    panic(box, f"(echo first-words; yes flood | head -c {CONSOLE_BYTES + 4096}; sleep 5) > /dev/ttyS0")
    assert failure_of(box)["reason"] == "guest_panicked"
    log = watchful.log.read_text()
    assert ("Kernel panic" in log, "flood" in log, "first-words" in log) == (True, True, False)
    assert len(log.splitlines()) < 20


def test_a_microvm_that_stops_answering_is_killed(watchful):
    box = watchful.api.create()
    os.kill(vmm_of(watchful.instance(box)), signal.SIGSTOP)
    assert failure_of(box)["reason"] == "runtime_unresponsive"


def test_a_disk_is_kept_whose_record_cannot_be_read(server, box):
    instance = server.instance(box)
    (instance.folder / "record.json").write_text("{")
    server.crash("worker")
    assert failure_of(box)["reason"] == "instance_lost"
    assert (instance.cgroup.exists(), (instance.folder / "disk.ext4").exists()) == (False, True)
    shutil.rmtree(instance.folder)
