"""Snapshots through power cuts, full disks, damage and crashes."""

import asyncio
import fcntl
import os
import signal
import struct
import subprocess
import time

import pytest
from harness.api import key
from harness.facts import PATIENCE, only_on
from harness.server import processes
from harness.waiting import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600 * PATIENCE)]

# It stops the filesystem without writing its journal or any data: what was not synced is lost.
SHUT_DOWN, NO_FLUSH = 0x8004587D, 2


def run(*argv):
    subprocess.run(argv, check=True)


@pytest.fixture
def mortal_disk(tmp_path):
    image, folder = tmp_path / "disk.img", tmp_path / "mounted"
    folder.mkdir()
    run("truncate", "-s", "8G", image)
    run("mkfs.ext4", "-q", "-E", "lazy_itable_init=1,lazy_journal_init=1", image)
    run("mount", "-o", "loop,noinit_itable,commit=600", image, folder)
    yield image, folder
    run("umount", "-l", folder)
    image.unlink()


def test_a_suspend_and_a_checkpoint_that_have_succeeded_survive_a_power_cut(mortal_disk, new_server, runtime):
    image, folder = mortal_disk
    server = new_server(folder, runtimes=runtime)
    server.log = image.with_name("serve.log")
    server.start()
    run("sync", "-f", folder)
    server.api.post("/v1/volumes", json={"name": "data", "size_mib": 16}, headers=key()).raise_for_status()
    suspended, running = server.api.create(volume_mounts=[{"volume": "data"}]), server.api.create()
    sleeper = suspended.start(["sleep", "1000"])
    suspended.sh("head -c 5M /dev/urandom | tee file > /volumes/data/file")
    running.sh("echo saved > file")
    snapshot = running.checkpoint()
    suspended.act("suspend")
    cgroup, pids = (
        server.instance(running).cgroup,
        [server.pid(role) for role in ("supervisor", "control", "worker", "gateway")],
    )
    (witness := folder / "witness").write_bytes(os.urandom(4096))

    fd = os.open(folder, os.O_RDONLY)
    fcntl.ioctl(fd, SHUT_DOWN, struct.pack("I", NO_FLUSH))
    os.close(fd)
    for pid in pids:
        os.kill(pid, signal.SIGKILL)
    server.process.wait()
    until(lambda: not set(pids) & set(processes()))
    asyncio.run(cgroup.destroy())
    run("umount", "-l", folder)
    until(lambda: not subprocess.check_output(["losetup", "-j", image]))
    run("mount", "-o", "loop,noinit_itable", image, folder)
    server.log.write_text("")
    server.start()

    assert not witness.exists() or not witness.stat().st_size  # the cut has been a real one
    suspended.act("wake")
    suspended.sh("cmp file /volumes/data/file")
    assert "state" not in suspended.process(sleeper)
    assert running.state == "failed"
    running.result("rollback", snapshot_name=snapshot, auto_restart=True)
    assert running.sh("cat file") == "saved"


def test_a_checkpoint_on_a_full_disk_and_a_damaged_one_cost_nothing(own, snapshot_disk):
    box = own.api.create()
    sleeper = box.start(["sleep", "1000"])
    box.sh("echo first > file")
    first = box.checkpoint()
    box.sh("echo second > file")
    snapshot_disk.leave_free(1)
    for action in ("checkpoint", "fork"):
        assert "no space left" in box.attempt(action)["terminal_error"]["message"].lower()
    assert [each["id"] for each in box.snapshots()] == os.listdir(own.home.snapshots) == [first]
    assert (box.sh("cat file"), "state" in box.process(sleeper)) == ("second", False)

    largest = max((own.home.snapshots / first).iterdir(), key=lambda file: file.stat().st_blocks)

    def flip():
        with largest.open("r+b") as file:
            os.pwrite(file.fileno(), bytes([os.pread(file.fileno(), 1, 5000)[0] ^ 1]), 5000)

    flip()
    assert "checksum" in box.attempt("rollback", snapshot_name=first)["terminal_error"]["message"]
    assert "checksum" in own.api.try_create(template=first)["terminal_error"]["message"]
    assert box.sh("cat file") == "second"
    flip()
    box.result("rollback", snapshot_name=first, auto_restart=True)
    assert box.sh("cat file") == "first"


@pytest.mark.parametrize("role", ["control", "worker"])
def test_a_fork_takes_one_checkpoint_and_makes_each_child_once_despite_a_crash(new_server, role):
    server = new_server().start()
    box = server.api.create()
    box.sh("echo kept > file")
    accepted, seen = box.submit("fork", count=6), set()

    def children():
        seen.update(name.removesuffix(".partial") for name in os.listdir(server.home.snapshots))
        return [
            each["state"] for each in server.api.get("/v1/sandboxes").json()["data"] if each["forked_from"]
        ]

    until(lambda: "running" in children())
    server.crash(role)
    until(lambda: children() == ["running"] * 6)
    results = server.api.finish(accepted)["result"]["results"]
    assert (len({each["sandbox_id"] for each in results}), len(seen), box.sh("cat file")) == (6, 1, "kept")
    until(lambda: not os.listdir(server.home.snapshots))


def test_periodic_checkpoints_bound_what_a_crash_loses_and_break_off_no_work(server, api):
    box = api.create()

    def slowly():
        for number in range(100):  # for longer than a checkpoint that has begun would wait
            yield b"x" * 1000
            if number == 10:
                api.finish(box.patch(checkpoint_every="1s"))
            time.sleep(0.1)
        yield b"end"

    assert api.put(f"{box.path}/files/content?path=file", content=slowly()).status_code == 200
    assert box.sh("for n in $(seq 50); do echo $n; sleep 0.1; done").split() == list(map(str, range(1, 51)))
    known = {each["id"] for each in box.snapshots()}
    until(lambda: any(each["state"] == "ready" and each["id"] not in known for each in box.snapshots()))
    box.act("disable_snapshots")
    assert [each["retention_tier"] for each in box.snapshots()] == ["periodic"] * 2
    asyncio.run(server.instance(box).cgroup.destroy())
    until(lambda: box.state == "failed")
    box.result("rollback", snapshot_name=box.snapshots()[0]["id"], auto_restart=True)
    assert box.sh("tail -c 3 file") == "end"


def test_on_gvisor_only_a_kill_stops_a_sandbox_whose_agent_does_not_answer(server, api):
    box = api.create()
    box.sh("echo lost > file")
    box.start("sleep 1; while :; do kill -STOP 1; done", user="root")
    until(lambda: api.get(f"{box.path}/stats").status_code == 503, 120)
    assert box.attempt("stop")["terminal_error"]["reason"] == "disk_not_kept"
    assert box.result("kill")["controller_response"]["disk_kept"] is False
    box.act("start")
    box.sh("! test -e file")


@only_on("gvisor")
def test_a_suspended_sandbox_that_cannot_be_stopped_is_suspended_still(own, snapshot_disk):
    box = own.api.create()
    sleeper = box.start(["sleep", "1000"])
    box.sh("head -c 20M /dev/urandom > file; sha256sum file > sum")
    box.act("suspend")
    snapshot_disk.leave_free(1)
    assert (box.attempt("stop")["state"], box.state) == ("failed", "suspended")
    box.act("wake")
    box.sh("sha256sum -c sum")
    assert "state" not in box.process(sleeper)
