"""What the gateway costs. The ways to one origin take turns, from the same guest."""

import json
import os
import socket
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from spacebox.bench import far_side
from spacebox.bench.figures import compare
from spacebox.bench.ours import bound_instances
from spacebox.client.api import Client, Json
from spacebox.control import gateway_authority
from spacebox.gateway.certificates import Issuer
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.host.values import Address
from spacebox.model.limits import MIB
from spacebox.model.shapes import RuntimeName
from spacebox.wire.frames import HOST_ADDRESS
from spacebox.worker import linux, network, subprocesses

_NAME, _NEAR, _FAR = "origin.bench.test", "203.0.113.1", "203.0.113.2"
_HTTP, _TCP, _INTERCEPTED, _EXEMPT = 80, 7000, 443, 8443
# These lead past the gateway, to listeners at the far end of the guest's own link.
_BY_RELAY, _STRAIGHT, _STRAIGHT_TLS = 9001, 9002, 9003
_POLICY = {
    "egress": {
        "default_action": "deny",
        "allow": [{"domain": _NAME, "ports": [_TCP], "protocol": "tcp"}, {"domain": _NAME}],
    },
    "tls_interception": "on",
    "tls_interception_exemptions": [{"domain": _NAME, "port": _EXEMPT}],
}
_BYPASS = f"""
table ip bench {{
    chain bypass {{
        type nat hook prerouting priority dstnat - 1;
        iifname "{network.LINK}" tcp dport {_BY_RELAY}-{_STRAIGHT_TLS} dnat to {HOST_ADDRESS}
    }}
}}
"""
_SECURE = (_INTERCEPTED, _EXEMPT, _STRAIGHT_TLS)
# The port through the gateway, that of its baseline, and the target.
_DOWNLOADS: dict[str, tuple[int, int, float | None]] = {
    "relayed download": (_TCP, _BY_RELAY, 0.8),
    "intercepted download": (_INTERCEPTED, _STRAIGHT_TLS, 0.4),
}
_CONNECTIONS: dict[str, tuple[int, int, float | None]] = {
    "connection with one request, relayed": (_TCP, _STRAIGHT, 2.0),
    "the same in HTTP, admitted by Host": (_HTTP, _STRAIGHT, 2.0),
    "the same in TLS, admitted by SNI": (_EXEMPT, _STRAIGHT_TLS, 2.0),
    "the same in TLS, intercepted": (_INTERCEPTED, _STRAIGHT_TLS, None),
}
_CONNECTIONS_EACH = 20
_CONNECT = """
import json, socket, ssl, sys, time
name, ports, secure, count = json.loads(sys.argv[1])
address, times = socket.gethostbyname(name), {port: [] for port in ports}
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
for port in ports * count:
    time.sleep(0.005)
    began = time.perf_counter()
    sock = socket.socket()
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.connect((address, port))
    with context.wrap_socket(sock, server_hostname=name) if port in secure else sock as stream:
        stream.sendall(f"GET /0 HTTP/1.1\\r\\nHost: {name}:{port}\\r\\n\\r\\n".encode())
        reply = stream.recv(4096)
        times[port].append(1000 * (time.perf_counter() - began))
    assert reply.startswith(b"HTTP/1.1 200"), reply
print(json.dumps(times))
"""


class EgressBench:
    """Moves this process to a network namespace that leads to the origin's, and nowhere else.

    The server must be started afterwards, with `settings`.
    """

    def __init__(self, settings: Settings) -> None:
        self._home = Home(settings.home)
        self._authority = gateway_authority.new_authority()
        trusted = self._home.run / "origin.crt"
        trusted.write_text(gateway_authority.read_authority(self._authority).certificate)
        self.settings = replace(
            settings,
            dns_servers=(Address(_FAR, 53),),
            egress_ca_file=trusted,
            egress_refused_ranges=None,
            tls_interception_exemptions=None,
            upstream_proxy=None,
        )
        linux.unshare(linux.CLONE_NEWNET)
        self._far = Path(f"/proc/{os.getpid()}/fd/{os.open('/proc/thread-self/ns/net', os.O_RDONLY)}")
        linux.unshare(linux.CLONE_NEWNET)
        network.ip(f"link add near type veth peer name far netns {self._far}", "link set lo up")
        network.ip(f"addr add {_NEAR}/30 dev near", "link set near up")
        with network.inside(self._far):
            network.ip(f"addr add {_FAR}/30 dev far", "link set far up")

    @contextmanager
    def _far_side(self) -> Iterator[None]:
        """For the home's only sandbox."""
        (instance,) = bound_instances(self._home)
        with ExitStack() as stack:

            def listen(address: str, *ports: int) -> dict[int, socket.socket]:
                return {port: stack.enter_context(socket.create_server((address, port))) for port in ports}

            with network.inside(instance.netns):
                subprocesses.run(["nft", "-f", "-"], 60, script=_BYPASS)
                listeners = listen(HOST_ADDRESS, _BY_RELAY, _STRAIGHT, _STRAIGHT_TLS)
            with network.inside(self._far):
                listeners |= listen(_FAR, _HTTP, _TCP, _INTERCEPTED, _EXEMPT)
                queries = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
            queries.bind((_FAR, 53))
            relay = partial(far_side.relay, listeners.pop(_BY_RELAY), (_FAR, _TCP))
            secure = [listeners.pop(port) for port in _SECURE]
            context = Issuer(self._authority.decode()).context(_NAME)
            origin = partial(far_side.origin, list(listeners.values()), secure, context, queries, _FAR)
            with far_side.in_background(relay), far_side.in_background(origin):
                yield

    def run(self, client: Client, runtime: RuntimeName, rounds: int, mib: int) -> list[Json]:
        box = client.create({"template": "seed", "runtime": runtime, "network_policy": _POLICY})

        def download(port: int) -> float:
            url = f"http{'s' * (port in _SECURE)}://{_NAME}:{port}/{mib}"
            argv = ["curl", "-sSfk", "-o", "/dev/null", "-w", "%{size_download} %{time_total}", url]
            size, seconds = box.run(argv, check=True).stdout.split()
            if int(size) != mib * MIB:
                raise OSError(f"{url} gave {size} bytes")
            return mib / float(seconds)

        rates: dict[int, list[float]] = defaultdict(list)
        times: dict[int, list[float]] = defaultdict(list)
        ports = sorted({port for each in _CONNECTIONS.values() for port in each[:2]})
        connect = ["python3", "-c", _CONNECT, json.dumps([_NAME, ports, _SECURE, _CONNECTIONS_EACH])]
        with self._far_side():
            for _ in range(rounds):
                for port in (port for each in _DOWNLOADS.values() for port in each[:2]):
                    rates[port].append(download(port))
                for key, samples in json.loads(box.run(connect, check=True).stdout).items():
                    times[int(key)] += samples
        box.delete()
        return [
            compare(name, unit, samples[ours], samples[base], target, added=unit == "ms")
            for unit, samples, measures in (("MiB/s", rates, _DOWNLOADS), ("ms", times, _CONNECTIONS))
            for name, (ours, base, target) in measures.items()
        ]
