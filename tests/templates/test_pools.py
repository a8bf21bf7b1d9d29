"""Warm pools: their size, what a claim applies, and when they give way."""

import json
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness.builds import build
from harness.contract import refused
from harness.egress import policy, statuses
from harness.facts import FIRECRACKER, PATIENCE
from harness.scarcity import overcommit_for
from harness.waiting import until

AS_BY_DEFAULT = {"base_snapshots_mib": None, "pool_slots": None}


@pytest.fixture
def own(new_server):
    return new_server(base_snapshots_mib=None).start()


@pytest.mark.parametrize("runtime", ["gvisor", FIRECRACKER])
def test_a_slot_gets_all_that_is_the_sandboxs_at_the_claim_and_serves_once(new_server, world, runtime):
    own = new_server(base_snapshots_mib=None, **world.settings).start()
    own.size_pool("seed", 2, runtime=runtime).raise_for_status()
    own.await_pool(2)
    waiting = {slot.folder for slot in own.slots()}
    first = own.api.create(runtime=runtime, env={"WHO": "first"}, network_policy=policy("origin.test"))
    second = own.api.create(runtime=runtime)
    assert [box.start_path for box in (first, second)] == ["pool", "pool"]
    assert {own.instance(box).folder for box in (first, second)} == waiting
    assert own.instance(first).record.key != own.instance(second).record.key
    look = "echo -$WHO $SPACEBOX_SANDBOX_ID $(cat /.spacebox/run/sandbox-id) $(ls); touch used"
    assert [first.sh(look), second.sh(look)] == [
        f"-first {first.id} {first.id}",
        f"- {second.id} {second.id}",
    ]
    assert [statuses(box, "http://origin.test/") for box in (first, second)] == [[200], [0]]
    assert len({box.sh("head -c 16 /dev/urandom | base64") for box in (first, second)}) == 2
    assert abs(int(first.sh("date +%s")) - time.time()) < 5 * PATIENCE
    first.act("delete")
    second.act("suspend", "wake")
    assert (second.start_path, second.sh("ls; sudo id -u")) == ("snapshot", "used\n0")
    own.await_pool(2, hits=2)
    assert not waiting & {slot.folder for slot in own.slots()}


@pytest.mark.slow
def test_by_default_the_first_create_finds_a_slot_and_the_pool_grows_with_demand(new_server):
    own = new_server(**AS_BY_DEFAULT).start()
    assert own.await_pool(1, template="seed:latest")["slots"] is None
    with ThreadPoolExecutor() as threads:
        paths = [box.start_path for box in threads.map(lambda _: own.api.create(), range(3))]
    assert "pool" in paths and "cold" not in paths
    own.await_pool(3)
    assert own.cli("down").returncode == 0
    assert (own.process.wait(60), list(own.home.instances.iterdir())) == (0, [])
    own.start()


def test_only_the_operator_sees_and_sizes_pools(server, api):
    refused(api.get("/admin/api/v1/pools"), 403, "forbidden")
    refused(api.put("/admin/api/v1/pools", json={"template": "seed", "slots": 1}), 403, "forbidden")
    refused(server.size_pool("none", 1), 404, "not_found")
    refused(server.size_pool("seed:none", 1), 412, "failed_precondition")
    for wrong in ({"slots": -1}, {"slots": 1001}, {"slots": 1, "memory_mib": 1}, {"slots": 1, "size": 1}):
        assert server.size_pool("seed", **wrong).status_code in (400, 422)


@pytest.mark.slow
def test_the_command_sizes_a_pool_that_follows_its_tag_and_outlasts_the_server(own):
    def pool(*arguments):
        result = own.cli("pool", *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    assert build(own.api, "FROM seed\nENV V=1").reference
    pool("set", "app", "1", "--memory", "256")
    own.await_pool(1, template="app:latest")
    digest = build(own.api, "FROM seed\nENV V=2").reference.partition("@")[2]
    own.await_pool(1, template_digest=digest)
    until(lambda: len(own.slots()) == 1)
    own.stop()
    own.start().await_pool(1)
    assert pool().split("\n")[1].split()[:7] == [
        "app:latest",
        "gvisor",
        "1",
        "256M",
        "4096M",
        "1/1",
        "operator",
    ]
    box = own.api.create(template="app", resources={"memory_mib": 256})
    assert (box.start_path, box.sh("echo $V")) == ("pool", "2")
    assert [each["slots"] for each in json.loads(pool("set", "app", "auto", "-m", "256", "--json"))] == [None]
    until(lambda: not own.slots())


@pytest.mark.slow
def test_slots_do_not_fill_a_host_and_a_claim_is_admitted_like_any_create(new_server):
    own = new_server(base_snapshots_mib=None, memory_overcommit=overcommit_for(600)).start()
    own.size_pool("seed", 3).raise_for_status()
    own.await_pool(3)
    assert own.api.create().start_path == "pool"
    assert own.api.try_create()["terminal_error_code"] == "capacity_unavailable"


@pytest.mark.slow
def test_a_slot_that_has_died_or_lost_its_worker_costs_no_create(own):
    own.size_pool("seed", 1).raise_for_status()
    own.await_pool(1)
    (slot,) = own.slots()
    subprocess.run(["kill", "-9", *map(str, slot.cgroup.pids())])
    slot.cgroup.thaw()
    until(lambda: not slot.cgroup.pids())
    box = own.api.create()
    assert (box.start_path, box.sh("echo up")) == ("snapshot", "up")
    own.await_pool(1)
    until(lambda: not slot.folder.exists())
    (slot,) = own.slots()
    own.crash("worker")
    own.await_pool(1)
    until(lambda: not slot.folder.exists())
    assert own.api.create().start_path == "pool"


@pytest.mark.slow
def test_pools_are_given_up_while_the_host_is_short_of_memory(new_server, tmp_path):
    meminfo = tmp_path / "meminfo"

    def show_available(mib):
        """In place, and at one length, so that no reader finds it half written."""
        text = f"MemTotal: {16000 << 10} kB\nMemFree: 1000 kB\nMemAvailable: {mib << 10:10} kB\n"
        with meminfo.open("r+") as file:
            file.write(text)

    meminfo.touch()
    show_available(8000)
    cover = ["unshare", "--mount", "--propagation=unchanged", "sh", "-c"]
    cover += ['mount --make-private /proc && mount --bind "$0" /proc/meminfo && exec "$@"', meminfo]
    own = new_server(**AS_BY_DEFAULT).start(prefix=cover)
    own.await_pool(1)
    show_available(1000)
    until(lambda: not own.slots())
    assert "short of memory" in own.pools()[0]["problem"]
    assert own.api.create().start_path == "snapshot"
    show_available(8000)
    own.await_pool(1)
