"""TLS that the gateway opens."""

import hashlib

import pytest
from harness.api import read_until
from harness.egress import PATIENT, curl, intercepting, policy, recorded
from harness.facts import on_every_runtime
from harness.waiting import until
from harness.world import RECORDS, TLS_ECHO_PORT
from harness.world_names import ISSUER
from harness.world_origin import MIB_BLOCK

SECURE = f"""{PATIENT}
import ssl, sys
def secure(port, *protocols, verify=True):
    context = ssl.create_default_context() if verify else ssl._create_unverified_context()
    context.set_alpn_protocols(protocols)
    return context.wrap_socket(socket.create_connection((sys.argv[1], port)), server_hostname=sys.argv[1])
"""
WEBSOCKET = f"""{SECURE}
sock = secure(443)
sock.sendall(b"GET /websocket HTTP/1.1\\r\\nHost: origin.test\\r\\nConnection: Upgrade\\r\\n"
    b"Upgrade: websocket\\r\\nSec-WebSocket-Version: 13\\r\\nSec-WebSocket-Key: a2V5\\r\\n\\r\\n")
print(sock.recv(4096).split()[1].decode())
sock.sendall(b"\\x81\\x82\\0\\0\\0\\0hi")
print(sock.recv(4096)[2:].decode())
"""
NOT_HTTP = f"""{SECURE}
sock = secure({TLS_ECHO_PORT}, "echo", verify=False)
sock.sendall(b"not http\\r\\n\\r\\n")
print(sock.selected_alpn_protocol(), sock.recv(12).decode().strip())
"""
UPLOAD = f"""{SECURE}
sock = secure(443)
sock.sendall(b"POST / HTTP/1.1\\r\\nHost: origin.test\\r\\nTransfer-Encoding: chunked\\r\\n\\r\\n")
sock.sendall(b"5\\r\\nfirst\\r\\n")
sock.recv(1)
"""


def issuer(box, url):
    return box.sh(["curl", "-sk", "-o", "/dev/null", "-w", "%{certs}", url]).partition("Issuer:")[2]


@on_every_runtime
def test_curl_and_python_trust_the_gateway_with_no_set_up_and_are_offered_http_1_1(under):
    box = under(intercepting("origin.test"))
    assert box.sh("curl -sS --http2 -o /dev/null -w '%{http_version}' https://origin.test/") == "1.1"
    fetch = "import urllib.request as r; print(r.urlopen('https://origin.test/').status)"
    assert box.sh(["python3", "-c", fetch]) == "200"
    assert box.sh(["env", "-i", "/usr/bin/curl", "-sSfo", "/dev/null", "https://origin.test/"]) == ""


def test_tls_is_opened_only_where_the_policy_says_and_an_exemption_grants_nothing(under, world):
    assert ISSUER in issuer(under(policy("origin.test")), "https://origin.test/")
    exempt = ["other.test", {"domain": "origin.test", "port": 8443}, RECORDS["cdn.test"]]
    box = under(intercepting("origin.test", "203.0.113.12/31", exempt=exempt))
    for url, opened in (
        ("https://origin.test/", True),
        ("https://origin.test:8443/", False),
        (f"https://{RECORDS['cdn.test']}/", False),
        (f"https://{RECORDS['a.cdn.test']}/", True),
    ):
        assert ("spacebox gateway CA" if opened else ISSUER) in issuer(box, url), url
    assert curl(box, "-k", "--resolve", f"other.test:443:{RECORDS['other.test']}", "https://other.test/").exit
    assert RECORDS["other.test"] not in {each.address for each in world.connections}


def test_an_exempt_name_does_not_exempt_an_address_that_is_not_its_own(under):
    box = under(intercepting("203.0.113.0/24", "origin.test", exempt=["origin.test"]))
    reply = curl(box, "--resolve", f"origin.test:443:{RECORDS['other.test']}", "https://origin.test/")
    assert reply.json()["address"] == RECORDS["other.test"]  # with a certificate that the guest trusts


def test_an_origin_with_a_bad_certificate_gets_no_request_even_if_the_guest_would_take_it(under, world):
    box = under(intercepting("*.bad.test"))
    for name, cause in (("expired", "expired"), ("misnamed", "mismatch"), ("untrusted", "issuer")):
        reply = curl(box, "-k", f"https://{name}.bad.test/")
        assert (reply.status, reply.reason, cause in reply.body) == (502, "origin_failed", True), reply
    assert world.requests == []


def test_host_must_match_sni_on_every_request(under, world):
    box = under(intercepting("origin.test", "neighbour.test"))
    first = ("-o", "/dev/null", "https://origin.test/", "--next", "-w", "\n%{http_code} %{num_connects}")
    for host in ("neighbour.test", "origin.test:8443"):
        reply = curl(box, *first, "-H", f"Host: {host}", "https://origin.test/")
        assert (reply.status, reply.reason, "authority_mismatch" in reply.body) == (403, "0", True)
    assert [each.host for each in world.requests] == ["origin.test"] * 2


def test_a_websocket_passes_and_another_protocol_needs_an_exemption(under):
    box = under(intercepting("origin.test", "other.test", exempt=["other.test"]))
    assert box.sh(["python3", "-c", WEBSOCKET, "origin.test"]).split() == ["101", "hi"]
    assert box.sh(["python3", "-c", NOT_HTTP, "origin.test"]) == "None HTTP/1.1 400"
    assert box.sh(["python3", "-c", NOT_HTTP, "other.test"]) == "echo not http"


def test_bodies_stream_both_ways(under, world):
    box = under(intercepting("origin.test"))
    with box.attach(box.command(["curl", "-sSN", "https://origin.test/held"])) as frames:
        read_until(frames, b"first")
        world.released.set()
        read_until(frames, b"last")
    box.start(["python3", "-c", UPLOAD, "origin.test"])
    until(lambda: world.requests[-1].body == b"first")


@pytest.mark.parametrize("written", [policy, intercepting])
def test_large_bodies_arrive_whole_and_are_counted(under, written):
    box, digest = under(written("origin.test")), hashlib.sha256(MIB_BLOCK * 8).hexdigest()
    assert box.sh("curl -sSk 'https://origin.test/big?mib=8' | tee /tmp/big | sha256sum").startswith(digest)
    assert curl(box, "-k", "-T", "/tmp/big", "https://origin.test/up").json()["sha256"] == digest

    def counted(field):
        return sum(each[field] for each in recorded(box) if each["kind"] != "request")

    until(lambda: all(8 << 20 < counted(field) < 9 << 20 for field in ("bytes_sent", "bytes_received")))
