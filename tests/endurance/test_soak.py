"""Many sandboxes leave the server as they found it. `--sandboxes` says how many."""

import os
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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


def task(server, number):
    began, box = time.monotonic(), server.api.create(network_policy=policy("origin.test"))
    assert box.sh(f"echo {number}") == str(number)
    length = time.monotonic() - began
    if number % 10 == 0:
        box.act("suspend", "wake")
        assert curl(box, "http://origin.test/").status == 200
    box.act("delete")
    return length


def run(server, count):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(partial(task, server), range(count)))
    server.check_clean()


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_memory_descriptors_and_disk_end_where_they_began(new_server, world, pytestconfig):
    def warm_server():
        server = new_server(base_snapshots_mib=4096, **world.settings).start()
        run(server, 60)  # caches, threads and the base snapshot
        return server

    count, server = pytestconfig.getoption("sandboxes"), warm_server()
    before = measure(server)
    run(server, count)
    print(before, measure(server), sep="\n")
    # A new server stands for the beginning. They take turns, since the host's own speed drifts.
    new = warm_server()
    turns = [(task(new, number), task(server, number)) for number in range(min(100, count // 10))]
    medians = [round(statistics.median(lengths), 3) for lengths in zip(*turns, strict=True)]
    print("median seconds to the first output, on a new server and on this one:", *medians)
    # The database keeps operations, egress events and the audit log for days, by design.
    slack = {"memory": 12 * MIB, "descriptors": 2, "disk": MIB}
    allowed = {name: value + slack[name[1]] for name, value in before.items()}
    allowed["control", "disk"] += 4 * MIB + 8192 * count
    until(lambda: not [name for name, value in measure(server).items() if value > allowed[name]], 15)
