"""Limits hold, a breach ends only its command, and the cause is named."""

import time
from pathlib import Path

import pytest
from harness.api import Result, events
from harness.facts import FIRECRACKER, IN_RIG, NEEDS_FIRECRACKER, only_on
from harness.waiting import until

HOG = "chunks = []\nwhile True: chunks.append(b'x' * 8_000_000)"


# The rig has cgroup v2, as most hosts do, whatever the host that runs it has.
ON_GVISOR = ["gvisor", pytest.param("gvisor", id="gvisor-beside-firecracker", marks=NEEDS_FIRECRACKER)]
on_cgroup_v2_too = pytest.mark.parametrize("runtime", [*ON_GVISOR, FIRECRACKER])


def sees_its_memory(box):
    """A microVM has more than its limit, for its kernel and the agent."""
    total = int(box.sh("awk '/MemTotal/ {print $2}' /proc/meminfo")) // 1024
    return total == 256 if box.read()["runtime"] == "gvisor" else 256 < total < 256 + 96


@pytest.fixture
def small(api, runtime):
    return api.create(runtime=runtime, resources={"memory_mib": 256, "disk_mib": 64})


@on_cgroup_v2_too
def test_the_guest_sees_its_own_memory_size_and_can_use_it(small):
    assert sees_its_memory(small)
    assert small.python("import time; x = b'x' * 200_000_000; time.sleep(1)").code == 0


@pytest.mark.parametrize(
    "hog",
    [
        ["python3", "-c", HOG],
        ["python3", "-c", "import time; x = b'x' * 400_000_000; time.sleep(100)"],
        ["python3", "-c", "x = b'x' * 4_000_000_000"],
        [
            "bash",
            "-c",
            "for i in $(seq 24); do python3 -c \"x = b'x' * 60_000_000\nwhile 1: pass\" & done; wait",
        ],
    ],
    ids=["growing", "holding", "one-allocation", "many-small"],
)
def test_running_out_of_memory_ends_only_that_command(small, hog):
    bystander = small.start(["sleep", "1000"])
    for _ in range(2):
        result = small.run(hog)
        assert (result.code, result.exit["cause"]) == (137, "out_of_memory")
    assert small.sh("echo next") == "next"
    assert "state" not in small.process(bystander)


@on_cgroup_v2_too
def test_the_memory_limit_holds_after_a_wake(small):
    small.act("suspend", "wake")
    assert small.python(HOG).exit["cause"] == "out_of_memory"
    assert sees_its_memory(small)


@on_cgroup_v2_too
def test_the_hosts_cgroup_limits_memory_and_tasks_and_a_command_meets_its_own_limit_first(server, box):
    cgroup = server.instance(box).cgroup
    assert cgroup.v2 or not IN_RIG
    assert 512 * 2**20 < cgroup.memory_limit() <= 1152 * 2**20
    assert int(Path(cgroup.paths[0], "pids.max").read_text()) < 16000
    assert box.python(HOG).exit["cause"] == "out_of_memory"
    assert (cgroup.oom_kills(), cgroup.refused_forks()) == (0, 0)


def test_shared_memory_has_a_size(small):
    result = small.run("head -c 1G /dev/zero > /dev/shm/fill")
    assert "No space left" in result.stderr
    assert small.sh("rm /dev/shm/fill; echo next") == "next"


@on_cgroup_v2_too
@pytest.mark.slow
def test_a_full_disk_fails_the_write_and_the_sandbox_carries_on(small):
    for _ in range(2):
        result = small.run("head -c 200M /dev/urandom > /tmp/fill")
        assert (result.code, result.exit["cause"]) == (1, "disk_full")
        assert "No space left on device" in result.stderr
        assert 60 <= int(small.sh("du -m /tmp/fill | cut -f1")) <= 64
        small.act("suspend", "wake")
        assert small.sh("rm /tmp/fill; echo next > /tmp/f; cat /tmp/f") == "next"


def test_the_volume_slot_gives_root_no_room_on_the_host(small):
    assert small.run("head -c 10M /dev/zero > /volumes/fill", user="root").code != 0


@pytest.mark.slow
def test_disk_is_not_memory(api, runtime):
    box = api.create(runtime=runtime, resources={"memory_mib": 128, "disk_mib": 1500})
    mib = 400 if IN_RIG else 1200
    script = f"head -c 1M /dev/urandom > one; cat $(yes one | head -{mib}) > big; stat -c %s big"
    assert box.sh(script) == str(mib * 1024 * 1024)


@on_cgroup_v2_too
def test_cpu_use_stays_within_the_quota(server, box):
    cgroup = server.instance(box).cgroup
    began, used = time.monotonic(), cgroup.cpu_seconds()
    box.run("for i in 1 2 3 4; do timeout 3 sh -c 'while :; do :; done' & done; wait")
    elapsed = time.monotonic() - began
    assert 0 < cgroup.cpu_seconds() - used <= elapsed * 1.05 + 0.2


@pytest.fixture
def narrow(shared_server, runtime):
    """With a low process limit, which a bomb reaches sooner."""
    return shared_server(max_processes=96).api.create(runtime=runtime)


@on_cgroup_v2_too
@pytest.mark.slow
def test_a_loop_that_starts_processes_is_ended_at_the_limit(narrow):
    assert narrow.run("while :; do sleep 1000 & done").exit["cause"] == "process_limit"
    until(lambda: int(narrow.sh("ps -u user | wc -l")) < 10)


@pytest.mark.parametrize(
    "bomb",
    [
        "f() { f | f & }; f; sleep 1000",
        "python3 -c 'import os, time\nwhile os.fork(): pass\ntime.sleep(1000)'",
        "python3 -c 'import os\ntry:\n  while os.fork(): pass\nexcept OSError: os.read(os.pipe()[0], 1)'",
    ],
    ids=["tree", "gives-up", "zombies"],
)
def test_a_fork_bomb_ends_only_that_command(narrow, bomb):
    box = narrow
    bystander = box.start(["sleep", "1000"])
    assert box.run(bomb).exit["cause"] == "process_limit"
    until(lambda: int(box.sh("ps -u user | wc -l")) < 10)
    assert "state" not in box.process(bystander)


@pytest.mark.slow
def test_a_fork_bomb_left_in_the_background_does_not_keep_the_next_command_out(narrow):
    def is_clear():
        with narrow.attach_raw(narrow.command("sleep 2; ps -u user | wc -l")) as response:
            result = Result(list(events(response))) if response.status_code == 200 else None
        return result and result.code == 0 and int(result.stdout) < 10

    narrow.run("f() { f | f & }; f")
    until(is_clear, 150)


@pytest.mark.slow
@pytest.mark.timeout(600)
# Under emulation, a bomb of this size takes longer than a quarter of an hour.
@pytest.mark.parametrize("runtime", ["gvisor"] if IN_RIG else ["gvisor", FIRECRACKER])
def test_the_default_shape_survives_a_fork_bomb_at_the_default_limit(box):
    assert box.run("f() { f | f & }; f; sleep 1000").exit["cause"] in ("process_limit", "out_of_memory")
    assert box.sh("echo next") == "next"


def test_descriptors_are_limited(box):
    result = box.python(
        "import os\nfds = []\ntry:\n  while True: fds.append(os.dup(1))\nfinally: print(len(fds))"
    )
    assert (result.stdout, result.code) == (f"{8192 - 3}\n", 1)
    assert "Too many open files" in result.stderr
    assert box.run("ulimit -n 9000").code != 0


@pytest.mark.parametrize("runtime", ON_GVISOR)
@pytest.mark.slow
def test_a_breach_that_the_kernel_cannot_survive_fails_that_sandbox_alone(api, small, box):
    neighbour = box.start(["sleep", "1000"])
    command = small.command(
        ["python3", "-c", "import mmap; mmap.mmap(-1, 4 << 30, mmap.MAP_PRIVATE | mmap.MAP_POPULATE)"]
    )
    last = small.collect(command).frames[-1]
    assert (last["type"], "ran out of memory" in last["message"]) == ("error", True)
    sandbox = small.read()
    assert (sandbox["state"], sandbox["failure_code"], sandbox["failure"]["reason"]) == (
        "failed",
        "runtime_failure",
        "out_of_memory",
    )
    assert "state" not in box.process(neighbour)


@pytest.mark.parametrize("runtime", ON_GVISOR)
def test_root_can_end_its_own_sandbox_and_the_host_gets_everything_back(server, box):
    with box.attach_raw(box.command("kill -9 1; sleep 1000", user="root")) as response:
        response.read()
    until(lambda: box.state == "failed")
    assert box.read()["failure"]["reason"] == "runtime_exited"
    until(lambda: server.leftovers() == [])
    refusal = box.post_command("true")
    assert (refusal.status_code, box.attempt("wake")["terminal_error_code"]) == (409, "conflict")


def test_deleting_a_sandbox_ends_its_streams(box):
    with box.attach(box.command(["sleep", "1000"])) as frames:
        box.act("delete")
        assert Result(list(frames)).frames[-1]["type"] == "error"


@pytest.mark.slow
@pytest.mark.timeout(600)
@only_on("gvisor")
def test_whatever_is_suspended_can_be_woken_and_cycles_do_not_raise_the_ceiling_for_ever(server, runtime):
    box = server.api.create(runtime=runtime, resources={"memory_mib": 128})
    box.sh("mkdir /m; mount -t tmpfs -o size=4g none /m", user="root")
    for _ in range(10):
        cgroup = server.instance(box).cgroup
        while cgroup.memory().total < cgroup.memory_limit() - 80 * 2**20:
            box.run("head -c 24M /dev/urandom > /m/$RANDOM$RANDOM", user="root")
        if (suspend := box.attempt("suspend"))["state"] == "failed":
            break
        box.act("wake")
    assert (suspend["terminal_error_code"], box.state) == ("failed_precondition", "running")
