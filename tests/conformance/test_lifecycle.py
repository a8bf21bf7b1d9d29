"""Pause, suspend, wake and delete."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from harness.api import Result, read_until
from harness.facts import IN_RIG, PATIENCE
from harness.server import processes
from harness.waiting import until

# Its count lives in memory alone, so it goes on only if the process itself does.
COUNTER = """
import itertools, time
for n in itertools.count(1):
    print(n, flush=True)
    time.sleep(0.01)
"""


def assert_clock_is_right(box):
    before = time.time()
    guest = float(box.sh("date +%s.%N"))
    assert before - 0.1 * PATIENCE <= guest <= time.time() + 0.1


def test_pause_freezes_and_wake_carries_on(server, box):
    spinner = box.start("while :; do :; done")
    box.act("pause")
    cgroup = server.instance(box).cgroup
    assert box.state == "paused"
    used = cgroup.cpu_seconds()
    time.sleep(0.5)  # not a wait for anything: the time in which it must not run
    assert cgroup.cpu_seconds() - used < 0.02 * PATIENCE
    box.act("wake")
    until(lambda: cgroup.cpu_seconds() - used > 0.2)
    assert "state" not in box.process(spinner)
    assert_clock_is_right(box)


def test_suspend_frees_everything_but_the_snapshot(server, box):
    box.act("suspend")
    (snapshot,) = server.home.snapshots.iterdir()
    assert (box.state, server.leftovers()) == ("suspended", [str(snapshot)])
    box.act("wake")
    until(lambda: not snapshot.exists())


def test_processes_files_and_the_clock_survive_any_number_of_cycles(box):
    box.sh("head -c 20M /dev/urandom > data; sha256sum data > sum; echo shared > /dev/shm/note")
    counter = box.start(["python3", "-c", COUNTER])
    pid = box.process(counter)["pid"]
    for actions in (["suspend"], ["pause"], ["pause", "suspend"]) * (2 if IN_RIG else 4):
        box.act(*actions, "wake")
        assert box.sh("sha256sum -c sum; cat /dev/shm/note").split() == ["data:", "OK", "shared"]
        assert box.process(counter)["pid"] == pid
        assert_clock_is_right(box)
    with box.attach(counter) as frames:
        seen = read_until(frames, b"\n300\n")
    assert Result(seen).stdout.split()[:300] == [str(n) for n in range(1, 301)]


def test_the_clock_is_right_after_a_long_rest(box):
    box.act("suspend")
    time.sleep(2)  # the rest
    box.act("wake")
    assert_clock_is_right(box)


@pytest.mark.timeout(600 * PATIENCE)
@pytest.mark.slow
def test_a_sandbox_with_many_files_suspends_and_wakes(box):
    folders = 6 if IN_RIG else 60
    maker = f"import os\nfor d in range({folders}):\n  os.mkdir(str(d))\n"
    maker += "  for f in range(1000): open(f'{d}/{f}', 'w').write('x')"
    assert box.python(maker).code == 0
    holder = box.command(
        ["python3", "-c", "import time; x = b'x' * 250_000_000; print('held', flush=True); time.sleep(1000)"]
    )
    with box.attach(holder) as frames:
        read_until(frames, b"held")
    for _ in range(1 if IN_RIG else 3):
        box.act("suspend", "wake")
        assert box.sh("find [0-9]* -type f | wc -l; cat 5/999").split() == [f"{folders}000", "x"]
        assert "state" not in box.process(holder)


@pytest.mark.parametrize("actions", [[], ["pause"], ["suspend"]], ids=["running", "paused", "suspended"])
def test_delete_leaves_no_process_mount_namespace_cgroup_or_file(server, box, actions):
    box.start("setsid sleep 1000 & head -c 5M /dev/urandom > data; wait")
    instance = server.instance(box)
    pids, namespace = instance.cgroup.pids(), instance.netns.stat().st_ino
    assert len(pids) >= 3
    assert len(server.leftovers()) > 3
    box.act(*actions, "delete")
    assert server.leftovers() == []
    assert not pids & set(processes())
    assert f"net:[{namespace}]" not in held_namespaces()
    assert box.api.get(box.path).status_code == 404


def held_namespaces():
    links = []
    for link in (*Path("/proc").glob("[0-9]*/task/*/ns/net"), *Path("/proc").glob("[0-9]*/fd/*")):
        with suppress(OSError):
            links.append(str(link.readlink()))
    return links


@pytest.mark.slow
def test_many_sandboxes_run_at_once(api, runtime):
    count = 4 if IN_RIG else 50
    with ThreadPoolExecutor(count) as threads:
        boxes = list(threads.map(lambda _: api.create(runtime=runtime), range(count)))
        assert list(threads.map(lambda box: box.sh("echo $SPACEBOX_SANDBOX_ID"), boxes)) == [
            box.id for box in boxes
        ]
