"""What a policy lets out, seen from a guest and from the origins."""

import select
import socket

from harness.egress import PATIENT, any_tcp, curl, policy, recorded, statuses, talk
from harness.facts import on_every_runtime
from harness.world import ECHO_PORT, GREETING_PORT, HOST, RECORDS
from harness.world_services import GREETING

ORIGIN, OTHER = RECORDS["origin.test"], RECORDS["other.test"]

NOT_TCP = f"""{PATIENT}
import errno, sys
def attempt(family, kind, protocol, address, data):
    try:
        with socket.socket(family, kind, protocol) as sock:
            sock.connect(address)
            sock.send(data)
            return sock.recv(100)
    except OSError as error:
        return errno.errorcode.get(error.errno, "hang")
print(attempt(socket.AF_INET, socket.SOCK_DGRAM, 0, (sys.argv[1], 443), b"quic"))
print(attempt(socket.AF_INET6, socket.SOCK_STREAM, 0, ("2001:db8::1", 80), b"x"))
"""
PING = f"""{PATIENT}
import sys
for kind in (socket.SOCK_RAW, socket.SOCK_DGRAM):
    try:
        with socket.socket(socket.AF_INET, kind, socket.IPPROTO_ICMP) as sock:
            sock.settimeout(5)
            sock.connect((sys.argv[1], 0))
            sock.send(bytes([8, 0, 0xF7, 0xFF, 0, 0, 0, 0]))
            print(sock.recv(1000))
    except OSError as error:
        print(type(error).__name__)
"""


def test_with_no_policy_nothing_leaves_not_even_a_look_up(api, world):
    box = api.create()
    assert statuses(box, "http://origin.test/", f"http://{ORIGIN}/", f"https://{ORIGIN}/") == [0, 403, 0]
    assert talk(box, (ORIGIN, GREETING_PORT, ""), (ORIGIN, ECHO_PORT, "?\n")) == ["refused"] * 2
    assert (world.connections, world.resolver.queries) == ([], [])


@on_every_runtime
def test_a_name_is_let_out_with_no_proxy_setting_and_nothing_else_is(under, world):
    box = under(policy("origin.test", any_tcp("git.test", GREETING_PORT)))
    assert "proxy" not in box.sh("env").lower()
    urls = ("http://origin.test/", "https://origin.test/", "https://other.test/", f"http://{OTHER}/")
    assert statuses(box, *urls) == [200, 200, 0, 403]
    assert talk(box, ("git.test", GREETING_PORT, "")) == [GREETING]
    assert {each.address for each in world.connections} == {ORIGIN, RECORDS["git.test"]}
    assert set(world.resolver.queries) == {"origin.test", "git.test"}


def test_a_wildcard_covers_every_depth_and_not_the_apex(under):
    urls = (f"https://{name}/" for name in ("a.cdn.test", "deep.b.cdn.test", "cdn.test"))
    assert statuses(under(policy("*.cdn.test")), *urls) == [200, 200, 0]


def test_an_address_entry_needs_no_name_and_ports_narrow_any_entry(under):
    box = under(policy({"ip": OTHER, "ports": [80, ECHO_PORT]}, {"domain": "origin.test", "ports": [8443]}))
    urls = (f"http://{OTHER}/", f"http://{OTHER}:8080/", "https://origin.test:8443/", "https://origin.test/")
    assert statuses(box, *urls) == [200, 403, 200, 0]
    assert talk(box, (OTHER, ECHO_PORT, "hi\n"), (OTHER, GREETING_PORT, "")) == ["hi\n", "refused"]


def test_a_deny_wins_over_a_narrower_allow_and_the_403_names_it(under, world):
    box = under(policy(OTHER, "origin.test", "a.cdn.test", deny=["203.0.113.10/31", "*.cdn.test"]))
    reply = curl(box, f"http://{OTHER}/")
    assert (reply.status, reply.reason) == (403, "explicit_deny")
    assert "203.0.113.10/31" in reply.body
    assert statuses(box, "https://origin.test/", "https://a.cdn.test/") == [0, 0]
    assert (world.connections, "a.cdn.test" in world.resolver.queries) == ([], False)


def test_default_allow_carries_any_tcp_whoever_speaks_first(under):
    box = under(policy(default="allow", deny=["other.test"]))
    calls = ("origin.test", GREETING_PORT, ""), (ORIGIN, ECHO_PORT, "hi\n"), (ORIGIN, 9, "nobody\n")
    assert talk(box, *calls) == [GREETING, "hi\n", "refused"]
    assert statuses(box, "https://origin.test/", "https://other.test/") == [200, 0]
    assert curl(box, "-H", "Host: other.test", f"http://{OTHER}/").reason == "explicit_deny"


def test_a_protocol_that_names_no_host_needs_its_entry_to_say_so(under, world):
    box = under(policy("origin.test", any_tcp("other.test")))
    assert talk(box, (OTHER, ECHO_PORT, "?\n"), ("origin.test", ECHO_PORT, "?\n")) == ["refused"] * 2
    assert recorded(box, reason="name_not_proved", host="origin.test", port=ECHO_PORT)
    assert world.connections == []
    assert talk(box, ("other.test", ECHO_PORT, "?\n"), ("other.test", GREETING_PORT, "")) == ["?\n", GREETING]


def test_a_guests_own_hosts_file_gains_nothing(under, world):
    box = under(policy("origin.test"))
    box.sh(f"echo {OTHER} origin.test >> /etc/hosts", user="root")
    assert statuses(box, "http://origin.test/", "https://origin.test/") == [200, 200]
    assert {each.address for each in world.connections} == {ORIGIN}


def test_a_neighbour_on_the_same_address_stays_closed_on_a_reused_connection_too(under, world):
    box = under(policy("origin.test"))
    first = ("-o", "/dev/null", "http://origin.test/", "--next", "-w", "\n%{http_code} %{num_connects}")
    reused = curl(box, *first, "-H", "Host: neighbour.test", "http://origin.test/")
    assert (reused.status, reused.reason, "authority_mismatch" in reused.body) == (403, "0", True)
    assert curl(box, "-k", "--resolve", f"neighbour.test:443:{ORIGIN}", "https://neighbour.test/").exit == 35
    assert curl(box, "--request-target", "http://neighbour.test/", "http://origin.test/").status == 403
    assert statuses(box, f"http://{ORIGIN}/", f"https://{ORIGIN}/") == [403, 0]
    assert [each.host for each in world.requests] == ["origin.test"]


def test_no_policy_reaches_the_host_or_a_private_range_and_no_name_can_be_pointed_there(under, world):
    world.resolver.records |= {"loop.test": "127.0.0.1", "self.test": HOST, "alias.test": "inside.corp.test"}
    names = ("loop.test", "self.test", "alias.test", "inside.corp.test")
    box = under(policy("0.0.0.0/0", "10.77.0.0/16", HOST, *map(any_tcp, names), default="allow"))
    with socket.create_server(("0.0.0.0", 0)) as planted:
        port = planted.getsockname()[1]
        assert talk(box, *((name, port, "?\n") for name in names)) == ["unknown"] * 4
        for address, reason in (
            (HOST, "platform_guardrail"),
            ("10.200.0.1", "platform_guardrail"),
            (f"[::ffff:{HOST}]", "platform_guardrail"),
            (RECORDS["inside.corp.test"], "private_address"),
        ):
            assert curl(box, f"http://{address}:{port}/").reason == reason
        assert not select.select([planted], [], [], 0)[0]
    assert world.connections == []
    assert recorded(box, host="loop.test", address="127.0.0.1", reason="platform_guardrail")
    assert recorded(box, host="alias.test", reason="private_address")


def test_a_name_that_turns_inward_after_its_look_up_is_not_followed(under, world):
    box = under(policy("origin.test"))
    assert statuses(box, "http://origin.test/") == [200]
    world.resolver.records["origin.test"] = RECORDS["inside.corp.test"]
    assert (
        curl(box, "--resolve", f"origin.test:80:{OTHER}", "http://origin.test/").reason == "private_address"
    )
    assert len(world.connections) == 1


@on_every_runtime
def test_udp_and_ipv6_are_refused_at_once(under):
    udp, ipv6 = under(policy(default="allow")).sh(["python3", "-c", NOT_TCP, ORIGIN]).split()
    assert udp == "ECONNREFUSED"
    assert ipv6 in ("ENETUNREACH", "EHOSTUNREACH", "EAFNOSUPPORT", "EADDRNOTAVAIL")


@on_every_runtime
def test_a_ping_is_refused_at_once(under):
    outcomes = under(policy(default="allow")).sh(["python3", "-c", PING, ORIGIN], user="root")
    assert set(outcomes.split()) <= {"PermissionError", "ConnectionRefusedError"}


def test_an_origin_that_is_down_is_told_apart_from_a_denial_and_a_spare_address_is_tried(under, world):
    world.resolver.records["two.test"] = f"192.0.2.7 {ORIGIN}"  # the first has no route
    box = under(policy("origin.test", "two.test"))
    reply = curl(box, "http://origin.test:81/")
    assert (reply.status, reply.reason) == (502, "origin_failed")
    assert recorded(box, port=81, decision="allow", error="the connection failed: Connection refused")
    assert curl(box, "--resolve", "two.test:80:192.0.2.7", "http://two.test/").json()["address"] == ORIGIN
