"""Clients work while roles are killed and the disk fills. `--kills` and `--seed` choose the run.

The seed fixes each one's choices, and not how they interleave.
"""

import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Event

import pytest
from harness.chaos import Client
from harness.scarcity import SmallDisk
from harness.waiting import until

CLIENTS = 3


def work(client, over):
    try:
        while not over.is_set():
            client.step()
    finally:
        over.set()


@pytest.mark.timeout(0)
def test_nothing_acknowledged_is_lost_no_operation_hangs_and_nothing_leaks(new_server, pytestconfig):
    seed, kills, over = pytestconfig.getoption("seed"), pytestconfig.getoption("kills"), Event()
    server, chance = new_server(), random.Random(seed)
    with ExitStack() as stack:
        disks, folders = [], (server.home.control, server.home.snapshots)
        for folder in folders:
            folder.mkdir()
            disks.append(stack.enter_context(closing(SmallDisk(folder))))
        stack.callback(server.stop)
        server.start()
        token = server.home.tenant_key.read_text().strip()
        clients = [Client(stack.enter_context(server.client(token)), f"{seed} {n}") for n in range(CLIENTS)]
        with ThreadPoolExecutor(CLIENTS) as pool:
            working = [pool.submit(work, each, over) for each in clients]
            try:
                for number in range(kills):
                    if over.wait(chance.uniform(0.2, 2)):
                        break
                    if number % 3 == 1:
                        (full := chance.choice(disks)).leave_free(0)
                        time.sleep(chance.uniform(0.5, 2))
                        full.leave_free(1024)
                    server.crash(chance.choice(["control", "worker"] * 3 + ["gateway", "supervisor"]))
            finally:
                over.set()
        print(server.log.read_text()[-20000:])
        for each in working:
            each.result()
        for each in clients:
            each.finish()
        print(done := sum((each.done for each in clients), Counter()))
        assert done["command"] and done["write"]
        assert server.api.get("/v1/sandboxes").json()["data"] == []
        own = [f"mount {each}" for each in folders]
        until(lambda: server.leftovers() == own)
        assert [error for each in clients for error in each.surprises] == []
