"""DNS from a guest."""

import json

import dns.message
import dns.rcode
import pytest
from harness.egress import PATIENT, policy, put, recorded, statuses
from harness.facts import on_every_runtime
from harness.world import RECORDS, RESOLVER, covered

ASK = f"""{PATIENT}
import json, sys
def ask(server, over_tcp, query):
    with socket.socket(type=socket.SOCK_STREAM if over_tcp else socket.SOCK_DGRAM) as sock:
        sock.connect((server, 53))
        sock.send(len(query).to_bytes(2) * over_tcp + query)
        return sock.recv(4096)[2 * over_tcp :].hex()
print(json.dumps([ask(a, b, bytes.fromhex(c)) for a, b, c in json.loads(sys.argv[1])]))
"""


def ask(box, *questions, server=RESOLVER, over_tcp=False):
    calls = [(server, over_tcp, dns.message.make_query(*each.split()).to_wire().hex()) for each in questions]
    replies = json.loads(box.sh(["python3", "-c", ASK, json.dumps(calls)]))
    messages = [dns.message.from_wire(bytes.fromhex(each)) for each in replies]
    return [
        " ".join([dns.rcode.to_text(each.rcode()), *(str(item) for found in each.answer for item in found)])
        for each in messages
    ]


@on_every_runtime
def test_the_gateway_answers_whichever_resolver_is_addressed(under, world):
    box = under(policy("origin.test"))
    for over_tcp in (False, True):
        answers = ask(box, "Origin.Test A", "stolen.other.test A", server="192.0.2.53", over_tcp=over_tcp)
        assert answers == [f"NOERROR {RECORDS['origin.test']}", "REFUSED"]
    assert set(world.resolver.queries) == {"origin.test"}


def test_only_addresses_are_looked_up_and_each_outcome_has_its_code(under, world):
    world.resolver.records["www.cdn.test"] = "other.test"
    box = under(policy("*.cdn.test"))
    assert ask(box, "a.cdn.test AAAA", "a.cdn.test TXT", "missing.cdn.test A", "www.cdn.test A") == [
        "NOERROR",
        "NOTIMP",
        "NXDOMAIN",
        f"NOERROR {RECORDS['other.test']}",
    ]
    assert world.resolver.queries == ["missing.cdn.test", "www.cdn.test"]
    assert statuses(box, "https://www.cdn.test/", "https://other.test/") == [200, 0]


def test_an_address_that_could_not_be_reached_is_left_out_of_an_answer(under, world):
    world.resolver.records["mixed.test"] = f"10.77.0.10 {RECORDS['origin.test']} {RECORDS['other.test']}"
    box = under(policy("mixed.test", deny=[RECORDS["other.test"]]))
    assert ask(box, "mixed.test A") == [f"NOERROR {RECORDS['origin.test']}"]


@pytest.mark.slow
def test_a_resolver_that_is_silent_gives_a_failure_with_its_cause(under, world):
    world.resolver.records["origin.test"] = None
    box = under(policy("origin.test"))
    assert ask(box, "origin.test A") == ["SERVFAIL"]
    assert "resolver failed" in recorded(box, host="origin.test")[0]["error"]


@pytest.mark.slow
def test_with_no_servers_set_the_hosts_own_resolver_and_hosts_file_are_used(new_server, world, tmp_path):
    (resolv := tmp_path / "resolv.conf").write_text(f"nameserver {RESOLVER}\n")
    (hosts := tmp_path / "hosts").write_text(f"127.0.0.1 localhost\n{RECORDS['other.test']} listed.test\n")
    for file in (resolv, hosts):
        file.chmod(0o644)
    with covered("/etc/resolv.conf", resolv), covered("/etc/hosts", hosts):
        box = new_server().start().api.create(network_policy=policy(default="allow"))
        put(box, "/etc/resolv.conf", "nameserver 192.0.2.53\n")
        assert statuses(box, "http://origin.test/", "http://listed.test/") == [200, 200]
    assert world.resolver.queries == ["origin.test"]
