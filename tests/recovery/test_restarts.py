"""Any role can be killed at any moment, and the host can reboot."""

import asyncio
import os
import random
import shutil
import signal
import sqlite3
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
from harness.api import Box, Result, key, output, read_until
from harness.facts import IN_RIG, NEEDS_FIRECRACKER, PATIENCE, only_on
from harness.server import CHECKOUT, processes
from harness.waiting import until

from spacebox.guest.output import HOLD_SECONDS
from spacebox.wire import frames
from spacebox.worker import linux, network

# Only the worker knows of runtimes, and under emulation each restart takes most of a minute.
CRASHES = pytest.mark.parametrize(
    ("runtime", "role"),
    [
        *(("gvisor", role) for role in ("control", "worker", "supervisor")),
        pytest.param("firecracker", "worker", marks=NEEDS_FIRECRACKER),
    ],
)
GOALS = {"pause": "paused", "suspend": "suspended", "wake": "running"}


def keeper(box):
    """A process, and a check that this very process still runs."""
    command = box.start(["sleep", "1000"])
    pid = box.process(command)["pid"]
    return lambda: box.sh(f"cat /proc/{pid}/comm") == "sleep" and "state" not in box.process(command)


@CRASHES
def test_a_restart_adopts_sandboxes_in_every_state(own, runtime, role):
    running, paused, suspended, idle = boxes = [own.api.create(runtime=runtime) for _ in range(4)]
    alive = [keeper(box) for box in boxes[:3]]
    done = running.start("echo kept; exit 6")
    paused.act("pause")
    suspended.act("suspend")
    until(lambda: runtime != "gvisor" or is_dozing(own, idle))
    own.crash(role)
    assert [box.state for box in boxes] == ["running", "paused", "suspended", "running"]
    for box in boxes:
        box.act("wake")
    assert all(check() for check in alive)
    assert idle.sh("echo roused") == "roused"
    assert (running.collect(done).stdout, running.collect(done).code) == ("kept\n", 6)
    assert running.python("x = b'x' * 4_000_000_000").exit["cause"] == "out_of_memory"


def is_dozing(server, box):
    with suppress(FileNotFoundError):
        return any(
            "T (stopped)" in Path(f"/proc/{pid}/status").read_text()
            for pid in server.instance(box).cgroup.pids()
        )


@only_on("gvisor")
def test_an_empty_sandbox_uses_no_cpu_and_one_with_a_process_is_left_to_run(own):
    busy, empty = own.api.create(), own.api.create()
    busy.sh("(sleep 3; date +%s > woke) > /dev/null &")
    began = time.time()
    until(lambda: is_dozing(own, empty))
    used = own.instance(empty).cgroup.cpu_seconds()
    until(lambda: is_dozing(own, busy))
    assert own.instance(empty).cgroup.cpu_seconds() - used < 0.01
    assert began + 1 < int(busy.sh("cat woke")) < time.time()
    empty.act("pause", "wake", "suspend", "wake")
    assert abs(float(empty.sh("date +%s.%N")) - time.time()) < 60


def test_stopping_the_server_leaves_sandboxes_running(own, runtime):
    box = own.api.create(runtime=runtime)
    alive = keeper(box)
    pids = own.instance(box).cgroup.pids()
    own.stop()
    assert pids & set(processes())
    assert not any(
        "spacebox.roles" in argv for parent, argv in processes().values() if parent == own.process.pid
    )
    own.start()
    assert alive()


@CRASHES
@pytest.mark.slow
def test_a_reader_loses_nothing_across_a_crash_however_fast_the_command_writes(own, runtime, role):
    box = own.api.create(runtime=runtime)
    command = box.command("echo ran >> runs; head -c 60M /dev/zero; echo end")
    seen = []
    with suppress(httpx.TransportError), box.attach(command) as frames:
        seen += [next(frames) for _ in range(10)]
        began = time.monotonic()
        own.crash(role)
        for frame in frames:
            seen.append(frame)
    promised = True
    if seen[-1]["type"] != "closed":
        with box.attach(command, max(frame.get("_id", 0) for frame in seen)) as frames:
            promised = time.monotonic() - began < HOLD_SECONDS  # a busy host may restart more slowly
            seen += frames
    result = Result(seen)
    assert len(output(seen)) == 60 * 1024 * 1024 + 4 or (result.exit["output_truncated"] and not promised)
    assert (result.code, box.sh("cat runs")) == (0, "ran")


@only_on("gvisor")
def test_a_command_whose_start_was_recorded_but_never_sent_ends_as_unknown(own, runtime):
    box = own.api.create(runtime=runtime)
    command = box.command("touch ran")
    own.stop()
    with closing(sqlite3.connect(own.home.database)) as db, db:
        db.execute("UPDATE sessions SET started_at = 1")
    own.start()
    result = box.collect(command)
    assert (result.exit["status"], result.code) == ("unknown", 1)
    assert box.run("test -e ran").code == 1


@CRASHES
@pytest.mark.timeout(900 * PATIENCE)
@pytest.mark.slow
def test_every_operation_survives_a_crash_at_any_point(own, runtime, role):
    chance = random.Random(role)

    def interrupted(method, path, within, body=None):
        headers = key()
        own.api.request(method, path, json=body, headers=headers)
        time.sleep(chance.uniform(0, within * PATIENCE))  # the moment of the crash
        own.crash(role)
        operation = own.api.finish(own.api.request(method, path, json=body, headers=headers))
        assert operation["state"] == "succeeded", operation
        return Box(own.api, operation["target_id"])

    def await_instances(count):
        """A half-made one is removed in the background, while the operation goes on."""
        until(lambda: len(list(own.home.instances.iterdir())) == count)

    for _ in range(1 if IN_RIG else 2):
        box = interrupted("POST", "/v1/sandboxes", 0.3, {"template": "seed", "runtime": runtime})
        alive = keeper(box)
        box.sh("head -c 30M /dev/urandom > data; sha256sum data > sum")
        for action in ("suspend", "wake", "pause", "suspend", "wake"):
            assert interrupted("POST", f"{box.path}:{action}", 0.3).state == GOALS[action]
            await_instances(int(action != "suspend"))
        assert alive()
        box.sh("sha256sum -c sum")
        interrupted("DELETE", box.path, 0.03)
        assert own.leftovers() == []


def is_being_saved(server):
    on_gvisor = any("checkpoint" in argv for _, argv in processes().values())
    with suppress(FileNotFoundError):
        return on_gvisor or any(f.stat().st_size for f in server.home.instances.glob("*/*/*/root/state.new"))


@pytest.mark.slow
def test_a_worker_that_dies_in_the_middle_of_a_long_save_is_followed_up(own, runtime):
    box = own.api.create(runtime=runtime)
    alive = keeper(box)
    box.python("for n in range(8000): open(str(n), 'w')")
    accepted = box.submit("suspend")
    until(lambda: is_being_saved(own))
    own.crash("worker")
    assert own.api.finish(accepted)["state"] == "succeeded"
    box.act("wake")
    assert alive()


def test_instances_and_snapshots_that_the_store_does_not_know_are_removed(own, runtime):
    own.api.create(runtime=runtime)
    own.api.create(runtime=runtime).act("suspend")
    own.stop()
    with closing(sqlite3.connect(own.home.database)) as db, db:
        db.execute("DELETE FROM sandboxes")
    (own.home.instances / "half-made").mkdir()
    (own.home.snapshots / "snap_half.partial").mkdir()
    own.start()
    until(lambda: own.leftovers() == [])


def kill_instance(instance):
    for pid in instance.cgroup.pids():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def test_a_sandbox_whose_runtime_is_killed_fails_also_while_no_server_runs(own, runtime):
    first, second = own.api.create(runtime=runtime), own.api.create(runtime=runtime)
    until(lambda: runtime != "gvisor" or is_dozing(own, first))
    kill_instance(own.instance(first))
    until(lambda: first.state == "failed")
    own.stop()
    kill_instance(own.instance(second))
    own.start()
    assert [box.read()["failure"]["reason"] for box in (first, second)] == ["runtime_exited"] * 2


@pytest.mark.slow
def test_after_a_reboot_each_sandbox_is_suspended_or_failed_with_the_cause(new_server, runtime, tmp_path):
    own = new_server(runtimes=runtime).start()
    running, paused, suspended, woken = boxes = [own.api.create(runtime=runtime) for _ in range(4)]
    alive = keeper(suspended)
    paused.act("pause")
    suspended.act("suspend")
    woken.act("suspend", "wake")
    instances = [own.instance(box) for box in (running, paused, woken)]

    # What a reboot takes: every process, cgroup and mount, and the boot id.
    pids = [own.pid(role) for role in ("supervisor", "control", "worker")]
    own.process.kill()
    own.process.wait()
    until(lambda: not set(pids) & set(processes()))
    for instance in instances:
        asyncio.run(instance.cgroup.destroy())
        instance.cgroup.parent.remove_if_empty()
        linux.unmount(instance.netns)
    (tmp_path / "boot_id").write_text(f"{uuid.uuid4()}\n")
    rebooted = f'mount --bind {tmp_path}/boot_id /proc/sys/kernel/random/boot_id && exec "$@"'
    own.start(["unshare", "--mount", "sh", "-c", rebooted, "sh"])

    assert [box.state for box in boxes] == ["failed", "failed", "suspended", "failed"]
    assert {box.read()["failure"]["reason"] for box in (running, paused, woken)} == {"host_rebooted"}
    suspended.act("wake")
    assert alive()


@pytest.mark.slow
def test_a_suspended_sandbox_wakes_after_the_cache_is_gone_and_the_agent_has_changed(
    new_server, runtime, tmp_path
):
    own = new_server(runtimes=runtime).start()
    box = own.api.create(runtime=runtime)
    alive = keeper(box)
    box.act("suspend")
    own.stop()
    shutil.copytree(CHECKOUT / "src/spacebox", tmp_path / "spacebox")
    boot = tmp_path / "spacebox/guest/boot.py"
    boot.write_text(boot.read_text().replace('HOSTNAME = "spacebox"', 'HOSTNAME = "changed"'))
    own.variables["PYTHONPATH"] = str(tmp_path)
    own.settings["cache"] = tmp_path / "empty-cache"
    own.start()
    assert own.api.create(runtime=runtime).sh("hostname") == "changed"
    box.act("wake", "suspend", "wake")
    assert (alive(), box.sh("hostname; sudo id -u").split()) == (True, ["spacebox", "0"])

    programs, drives = (len(list(folder.iterdir())) for folder in (own.home.programs, own.home.drives))
    box.act("delete")
    own.stop()
    own.start()
    # On Firecracker a snapshot has its agent in a drive, and the program went at the last start.
    assert len(list(own.home.programs.iterdir())) == programs - (runtime == "gvisor")
    assert len(list(own.home.drives.iterdir())) == drives - (runtime == "firecracker")


def test_a_damaged_snapshot_fails_the_wake_and_is_kept(own, runtime):
    box = own.api.create(runtime=runtime)
    alive = keeper(box)
    box.act("suspend")
    (image,) = own.home.snapshots.glob("*/checkpoint.img" if runtime == "gvisor" else "*/state")
    whole = image.read_bytes()
    image.write_bytes(whole[: len(whole) // 2])
    assert (box.attempt("wake")["state"], box.state) == ("failed", "suspended")
    image.write_bytes(whole)
    box.act("wake")
    assert alive()


@only_on("gvisor")
@pytest.mark.slow
def test_an_open_stream_ends_cleanly_when_the_server_stops(own, runtime):
    box = own.api.create(runtime=runtime)
    command = box.command("echo one; until [ -e go ]; do sleep 0.05; done; echo two")
    with box.attach(command) as frames:
        last = read_until(frames, b"one")[-1]["_id"]
        own.stop()
        assert list(frames) == []
    own.start()
    box.sh("touch go")
    assert box.collect(command, last).stdout == "two\n"


@only_on("gvisor")
def test_a_command_that_has_outlived_its_key_is_resumed_and_not_run_again(own):
    box = own.api.create()
    script = "echo run >> runs; echo up; until [ -e go ]; do sleep 0.05; done; echo done"
    with own.spawn("exec", box.id, "sh", "-c", script) as run:
        assert run.stdout.readline() == b"up\n"
        with closing(sqlite3.connect(own.home.database, timeout=30)) as db, db:
            for table in ("sessions", "idempotency_keys"):
                db.execute(f"UPDATE {table} SET expires_at = expires_at - 2 * 86400e6")
        own.crash("control")
        box.sh("touch go")
        assert (run.stdout.read(), run.wait()) == (b"done\n", 0)
    assert box.sh("cat runs") == "run"


@only_on("gvisor")
def test_an_unreadable_snapshot_is_kept_until_it_is_mended_or_its_sandbox_deleted(own, runtime):
    mended, dropped = boxes = [own.api.create(runtime=runtime) for _ in range(2)]
    for box in boxes:
        box.act("suspend")
    manifests = {path: path.read_bytes() for path in own.home.snapshots.glob("*/manifest.json")}
    for path in manifests:
        path.write_bytes(b"{")
    own.crash("worker")
    until(lambda: [box.state for box in boxes] == ["failed"] * 2)
    dropped.act("delete")
    (left,) = own.home.snapshots.glob("*/manifest.json")
    left.write_bytes(manifests[left])
    own.crash("worker")
    until(lambda: mended.state == "suspended")
    mended.act("wake")


def test_a_sandbox_stays_awake_for_a_connection_that_its_agent_does_not_count(server):
    box = server.api.create(runtime="gvisor")
    sleeper = box.start("sleep 600")
    with network.new_socket(server.instance(box).netns) as sock:
        sock.setblocking(True)
        sock.connect((frames.GUEST_ADDRESS, frames.AGENT_PORT))
        sock.sendall(frames.pack(frames.KEY, bytes(frames.KEY_BYTES)))
        assert sock.recv(1) == b""  # to the guest it is now like one that it has yet to accept
        box.kill(sleeper)
        witness = server.api.create(runtime="gvisor")
        until(lambda: is_dozing(server, witness))
        time.sleep(3)  # in which it would doze off too
        assert not is_dozing(server, box)
    box.sh("true")
    until(lambda: is_dozing(server, box))
