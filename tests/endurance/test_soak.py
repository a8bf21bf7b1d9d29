"""Many sandboxes leave the server as they found it. `--sandboxes` says how many."""

import os
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness.egress import curl, policy
from harness.waiting import until

ROLES = ("supervisor", "control", "worker", "gateway")
MIB = 2**20


def measure(server):
    found = {}
    for role in ROLES:
        process = Path(f"/proc/{server.pid(role)}")
        found[role, "memory"] = (
            int((process / "status").read_text().partition("RssAnon:")[2].split()[0]) * 1024
        )
        found[role, "descriptors"] = len(os.listdir(process / "fd"))
    for name in ("worker", "control"):
        found[name, "disk"] = int(subprocess.check_output(["du", "-sb", server.home.root / name]).split()[0])
    return found


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_memory_descriptors_and_disk_end_where_they_began(new_server, world, pytestconfig):
    server = new_server(base_snapshots_mib=4096, **world.settings).start()
    count = pytestconfig.getoption("sandboxes")

    def task(number):
        began, box = time.monotonic(), server.api.create(network_policy=policy("origin.test"))
        assert box.sh(f"echo {number}") == str(number)
        length = time.monotonic() - began
        if number % 10 == 0:
            box.act("suspend", "wake")
            assert curl(box, "http://origin.test/").status == 200
        box.act("delete")
        return length

    def run(count):
        with ThreadPoolExecutor(3) as pool:
            lengths = list(pool.map(task, range(count)))
        server.check_clean()
        return lengths

    run(60)  # caches, threads and the base snapshot
    before, lengths = measure(server), run(count)
    ends = (lengths[: count // 10], lengths[-count // 10 :])
    print(
        before,
        measure(server),
        "median seconds at the start and the end:",
        *map(statistics.median, ends),
        sep="\n",
    )
    # The database keeps operations, egress events and the audit log for days, by design.
    slack = {"memory": 12 * MIB, "descriptors": 2, "disk": MIB}
    allowed = {name: value + slack[name[1]] for name, value in before.items()}
    allowed["control", "disk"] += 4 * MIB + 8192 * count
    until(lambda: not [name for name, value in measure(server).items() if value > allowed[name]], 15)
