"""An instance's network namespace. It has no uplink, and the host's own network is never touched."""

import os
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from spacebox.wire.frames import GUEST_ADDRESS, HOST_ADDRESS
from spacebox.wire.gateway import DNS_PORT, TCP_PORT
from spacebox.worker import linux, subprocesses

_OWN = "/proc/thread-self/ns/net"
_SECONDS = 60
_BACKLOG = 1024

LINK = "gw0"
# The same in every namespace, since a restored guest remembers them.
GUEST_MAC, _HOST_MAC = "06:00:0a:c8:00:02", "06:00:0a:c8:00:01"

# Both ends of the link live here. runsc takes eth0, which has an address, and skips gw0, which has none.
_VETH = f"""
link add gw0 type veth peer name eth0
link set gw0 addrgenmode none
link set eth0 addrgenmode none
addr add {GUEST_ADDRESS}/30 dev eth0
link set lo up
link set gw0 up
link set eth0 up
route add default via {HOST_ADDRESS}
route add local {HOST_ADDRESS} dev lo
route add {GUEST_ADDRESS}/32 dev gw0 src {HOST_ADDRESS}
"""

# With the neighbour given, a first connection does not wait for ARP to ask a booting guest again.
_TAP = f"""
link set gw0 address {_HOST_MAC}
addr add {HOST_ADDRESS}/30 dev gw0
link set lo up
link set gw0 up
neigh add {GUEST_ADDRESS} lladdr {GUEST_MAC} dev gw0 nud permanent
"""

# TCP and DNS go to the gateway's listeners, and replies to the host's own connections pass. The rest is
# refused at once: a packet with nowhere to go would be dropped in silence, and the guest would wait.
_RULES = f"""
table ip spacebox {{
    chain capture {{
        type nat hook prerouting priority dstnat;
        iifname "gw0" ip saddr {GUEST_ADDRESS} meta l4proto tcp dnat to {HOST_ADDRESS}:{TCP_PORT}
        iifname "gw0" ip saddr {GUEST_ADDRESS} udp dport 53 dnat to {HOST_ADDRESS}:{DNS_PORT}
    }}
    chain from_guest {{
        type filter hook prerouting priority filter;
        iifname != "gw0" accept
        ip daddr {HOST_ADDRESS} ct state established accept
        ct status dnat accept
        meta l4proto tcp reject with tcp reset
        reject with icmp port-unreachable
    }}
}}
"""


@contextmanager
def inside(pin: Path) -> Iterator[None]:
    """Moves this thread alone. A socket that is made here stays here."""
    with open(_OWN, "rb", buffering=0) as outside, open(pin, "rb", buffering=0) as namespace:
        linux.setns(namespace.fileno(), linux.CLONE_NEWNET)
        try:
            yield
        finally:
            linux.setns(outside.fileno(), linux.CLONE_NEWNET)


def create(pin: Path) -> None:
    """Call it on a thread of its own, which is inside the namespace from then on."""
    pin.touch()
    linux.unshare(linux.CLONE_NEWNET)
    linux.mount(_OWN, pin, flags=linux.MS_BIND)
    _configure()


def _configure() -> None:
    # These belong to the new namespace. Refusals are not rationed, or a second look-up would hang.
    for name, value in (("ip_forward", "0"), ("icmp_ratemask", "0")):
        Path("/proc/sys/net/ipv4", name).write_text(value)


def path_of(namespace: IO[bytes]) -> Path:
    return Path(f"/proc/{os.getpid()}/fd/{namespace.fileno()}")


def create_pair() -> tuple[IO[bytes], IO[bytes]]:
    """One as an instance's, and one for a program in the guest's place. Call it on a thread of its own."""
    with ExitStack() as stack:
        linux.unshare(linux.CLONE_NEWNET)
        far = stack.enter_context(open(_OWN, "rb"))
        linux.unshare(linux.CLONE_NEWNET)
        near = stack.enter_context(open(_OWN, "rb"))
        _configure()
        _ignore_ipv6()
        link = f"link add gw0 type veth peer name eth0 netns {path_of(far)}"
        ip(link, f"addr add {HOST_ADDRESS}/30 dev gw0", "link set gw0 up")
        apply_rules(path_of(near))
        with inside(path_of(far)):
            ip(
                f"addr add {GUEST_ADDRESS}/30 dev eth0",
                "link set eth0 up",
                f"route add default via {HOST_ADDRESS}",
            )
        stack.pop_all()
    return near, far


def ip(*lines: str) -> None:
    subprocesses.run(["ip", "-batch", "-"], _SECONDS, script="\n".join(lines) + "\n")


def add_veth() -> None:
    ip(_VETH)


def _ignore_ipv6() -> None:
    """The rules are for IPv4 alone."""
    with suppress(FileNotFoundError):
        Path("/proc/sys/net/ipv6/conf/default/disable_ipv6").write_text("1")


def add_tap(owner: int) -> None:
    _ignore_ipv6()  # root in a microVM can send any frame
    # Or each sender that it forges in ARP would take an entry in a table that the whole host shares.
    Path("/proc/sys/net/ipv4/conf/all/rp_filter").write_text("1")
    ip(f"tuntap add gw0 mode tap user {owner}", _TAP)


def apply_rules(pin: Path) -> None:
    with inside(pin):
        subprocesses.run(["nft", "-f", "-"], _SECONDS, script=_RULES)
        # Or a late segment would count as invalid, and be answered with a reset.
        with suppress(FileNotFoundError):
            Path("/proc/sys/net/netfilter/nf_conntrack_tcp_be_liberal").write_text("1")


def listen(pin: Path) -> tuple[socket.socket, socket.socket]:
    """For the gateway: TCP and DNS."""
    with ExitStack() as stack:
        with inside(pin):
            tcp = stack.enter_context(socket.create_server((HOST_ADDRESS, TCP_PORT), backlog=_BACKLOG))
            udp = stack.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        udp.bind((HOST_ADDRESS, DNS_PORT))
        stack.pop_all()
    return tcp, udp


def new_socket(pin: Path) -> socket.socket:
    with inside(pin):
        sock = socket.socket()
    sock.setblocking(False)
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # A socket that lingers after its close, waiting for a guest that is gone, would keep the namespace alive.
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    return sock


def destroy(pin: Path) -> None:
    linux.unmount(pin)
    if os.path.lexists(pin):
        pin.unlink()


def traffic(pin: Path) -> tuple[int, int]:
    """The bytes that the guest has sent and received."""
    with inside(pin):
        words = Path("/proc/thread-self/net/dev").read_text().partition(f"{LINK}:")[2].split()
    return int(words[0]), int(words[8])


def connections(pin: Path) -> int:
    """Those that the host's side has made or taken, and has not closed."""
    with inside(pin):
        lines = Path("/proc/thread-self/net/snmp").read_text().splitlines()
    names, values = (line.split() for line in lines if line.startswith("Tcp:"))
    return int(values[names.index("CurrEstab")])
