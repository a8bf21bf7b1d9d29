"""A killed role, a greedy guest, and a host with strict network settings."""

import os
import signal
import subprocess
from pathlib import Path

import pytest
from harness.api import read_until
from harness.egress import (
    PATIENT,
    add_secret,
    any_tcp,
    curl,
    intercepting,
    policy,
    recorded,
    rule,
    statuses,
    talk,
)
from harness.facts import on_every_runtime
from harness.server import processes
from harness.waiting import until
from harness.world import ECHO_PORT, RECORDS

pytestmark = pytest.mark.slow

ORIGIN = RECORDS["origin.test"]

HOARD = f"""{PATIENT}
import signal
held = []
for _ in range(30):
    try:
        sock = socket.create_connection(("{ORIGIN}", {ECHO_PORT}))
        sock.sendall(b"?\\n")
        sock.recv(2)
        held.append(sock)
    except ConnectionError:
        pass
print("holding", len(held), "!", flush=True)
signal.pause()
"""
ASK_MANY = f"""{PATIENT}
with socket.socket(type=socket.SOCK_DGRAM) as sock:
    for number in range(100):
        question = b"\\3n%02d\\4slow\\4test\\0\\0\\1\\0\\1" % number
        sock.sendto(bytes(5) + b"\\1" + bytes(6) + question, ("192.0.2.53", 53))
    print(sock.recv(512)[3] & 15)
"""
NEVER_READ = f"""{PATIENT}
import signal
held = [socket.create_connection(("origin.test", 80)) for _ in range(100)]
for sock in held:
    sock.sendall(b"GET /big?mib=1024 HTTP/1.1\\r\\nHost: origin.test\\r\\n\\r\\n")
for sock in held:
    sock.recv(1)
print("holding", flush=True)
signal.pause()
"""
STRICT = """
table inet strict {
    chain forward { type filter hook forward priority filter; policy drop; }
}
"""


def status_of(pid, field):
    return Path(f"/proc/{pid}/status").read_text().partition(f"\n{field}:")[2].split("\n")[0].split()


@on_every_runtime
def test_with_the_gateway_dead_nothing_gets_out_and_it_comes_back_by_itself(server, api, under, world):
    secret = add_secret(api, "kept-through-a-crash")
    box = under(intercepting(ORIGIN, "origin.test", rules=[rule(secret, "origin.test")]))
    gateway, supervisor = server.pid("gateway"), server.pid("supervisor")
    os.kill(supervisor, signal.SIGSTOP)
    try:
        os.kill(gateway, signal.SIGKILL)
        until(lambda: gateway not in processes())
        assert talk(box, (ORIGIN, ECHO_PORT, "?\n"), ("origin.test", 80, "?\n")) == ["refused", "unknown"]
        assert (world.connections, world.resolver.queries) == ([], [])
    finally:
        os.kill(supervisor, signal.SIGCONT)
    until(lambda: curl(box, "https://origin.test/").status == 200)
    assert world.requests[-1].headers["authorization"] == "kept-through-a-crash"
    assert statuses(box, f"http://{RECORDS['other.test']}/") == [403]


@pytest.mark.parametrize("role", ["control", "worker"])
def test_a_flow_outlives_another_roles_crash_and_policies_can_be_changed_after_it(server, under, world, role):
    box = under(policy("origin.test"))
    command = box.start(["curl", "-sSN", "http://origin.test/held"])
    until(lambda: world.requests)
    server.crash(role)
    world.released.set()
    assert box.collect(command).stdout == "first\nlast\n"
    box.set_policy(policy("other.test"))
    assert statuses(box, "http://origin.test/", "http://other.test/") == [0, 200]
    assert len(recorded(box, kind="connection", host="origin.test")) == 1


def test_after_a_restart_of_everything_the_guest_still_trusts_the_same_ca(server, under):
    box = under(intercepting("origin.test"))
    server.crash("supervisor")
    assert curl(box, "https://origin.test/").status == 200


def test_the_gateway_has_a_uid_of_its_own_and_sees_no_store_key_or_worker(server):
    gateway, home = server.pid("gateway"), server.home
    uid = status_of(gateway, "Uid")[0]
    assert uid not in ("0", status_of(server.pid("control"), "Uid")[0])
    assert (status_of(gateway, "CapEff"), status_of(gateway, "NoNewPrivs")) == (["0" * 16], ["1"])
    become = ["nsenter", f"--target={gateway}", "--mount", "--root", f"--setuid={uid}", f"--setgid={uid}"]

    def can_reach(path):
        return subprocess.run([*become, "test", "-r", path, "-o", "-w", path]).returncode == 0

    closed = [*home.control.iterdir(), home.worker_socket, home.tenant_key, home.operator_key, home.instances]
    assert (can_reach("/etc/hosts"), [path for path in closed if can_reach(path)]) == (True, [])


def test_a_guest_at_its_cap_of_connections_is_refused_and_another_is_not(company):
    greedy, modest = (company.api.create(network_policy=policy(ORIGIN)) for _ in range(2))
    with greedy.attach(hoard := greedy.command(["python3", "-c", HOARD])) as frames:
        read_until(frames, b"holding 20 !")
    assert len(recorded(greedy, reason="too_many_connections")) == 10
    assert statuses(modest, f"http://{ORIGIN}/") == [200]
    greedy.kill(hoard)
    until(lambda: statuses(greedy, f"http://{ORIGIN}/") == [200])


def test_a_guest_at_its_cap_of_look_ups_is_refused_and_another_is_not(under, world):
    world.resolver.records |= {f"n{number:02}.slow.test": None for number in range(100)}
    greedy, modest = under(policy("*.slow.test")), under(policy("origin.test"))
    refused = "5"
    assert greedy.sh(["python3", "-c", ASK_MANY]) == refused
    assert statuses(modest, "http://origin.test/") == [200]
    assert recorded(greedy, reason="too_many_lookups")


def test_a_guest_that_reads_nothing_holds_its_origins_back_and_a_delete_closes_them(under, world):
    greedy, modest = under(policy("origin.test")), under(policy("origin.test"))
    with greedy.attach(greedy.command(["python3", "-c", NEVER_READ])) as frames:
        read_until(frames, b"holding")
    assert statuses(modest, "http://origin.test/big?mib=8") == [200]
    greedy.act("delete")
    until(lambda: all(each.ended for each in world.connections))
    # Of 100 GiB that were asked for.
    assert sum(each["bytes_received"] for each in greedy.egress_events(limit=100)) < 1 << 30


@on_every_runtime
def test_it_works_under_src_valid_mark_strict_reverse_paths_and_a_forward_chain_that_drops(
    new_server, world, runtime
):
    with world.another_host():
        for name in ("all/src_valid_mark", "all/rp_filter", "default/src_valid_mark", "default/rp_filter"):
            Path("/proc/sys/net/ipv4/conf", name).write_text("1")
        subprocess.run(["nft", "-f", "-"], input=STRICT, text=True, check=True)
        before = subprocess.check_output(["nft", "list", "ruleset"])
        server = new_server(**world.settings).start()
        box = server.api.create(runtime=runtime, network_policy=intercepting(any_tcp("origin.test")))
        assert curl(box, "https://origin.test/").status == 200
        assert talk(box, ("origin.test", ECHO_PORT, "?\n")) == ["?\n"]
        assert subprocess.check_output(["nft", "list", "ruleset"]) == before
        server.delete_all()
        server.stop()
