"""The world: a network namespace with no uplink that stands in for the internet and for a company's network.

The gateway refuses loopback and its host's own addresses, so origins cannot live in the sealed namespace.
Every service listens on every address of the world, and runs on threads of this process.
"""

import os
import secrets
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness import world_services
from harness.world_names import Authority, Resolver
from harness.world_origin import Origin
from harness.world_packages import Shelves
from spacebox.worker import linux, network

LINK = "world0"
"""The sealed namespace's end of the link."""
HOST = "198.51.100.1"
"""The sealed namespace's own address, which would count as public if it were not that."""
PUBLIC, PRIVATE = "203.0.113.0/24", "10.77.0.0/16"
RESOLVER, PROXY = "10.77.0.53", "10.77.0.31"
PROXY_LOGIN = "clerk:proxy-password"

RECORDS = {
    "origin.test": "203.0.113.10",
    "neighbour.test": "203.0.113.10",
    "other.test": "203.0.113.11",
    "cdn.test": "203.0.113.12",
    "a.cdn.test": "203.0.113.13",
    "deep.b.cdn.test": "203.0.113.14",
    "git.test": "203.0.113.20",
    "npm.test": "203.0.113.21",
    "apt.test": "203.0.113.22",
    "files.test": "203.0.113.23",
    "images.test": "203.0.113.24",
    # Each has the certificate that its name says.
    "expired.bad.test": "203.0.113.30",
    "misnamed.bad.test": "203.0.113.30",
    "untrusted.bad.test": "203.0.113.30",
    "inside.corp.test": "10.77.0.10",
    "index.corp.test": "10.77.0.20",
    "registry.corp.test": "10.77.0.21",
    "images.corp.test": "10.77.0.22",
    "lab.corp.test": "10.77.1.10",
    "vault.corp.test": "10.77.2.10",
}

HTTP_PORTS, HTTPS_PORTS = (80, 8080), (443, 8443)
GREETING_PORT = 22
"""The server speaks first, and then echoes."""
ECHO_PORT, TLS_ECHO_PORT = 7, 993
PROXY_PORT = 3128


@dataclass
class Connection:
    address: str
    port: int
    peer: str
    ended: bool = False


class Namespace:
    """Held by a descriptor, so it leaves no mount behind."""

    def __init__(self):
        def make():
            linux.unshare(linux.CLONE_NEWNET)
            return os.open("/proc/thread-self/ns/net", os.O_RDONLY)

        with ThreadPoolExecutor(1) as thread:
            self._fd = thread.submit(make).result()
        self.path = Path(f"/proc/{os.getpid()}/fd/{self._fd}")

    def entered(self):
        return network.inside(self.path)

    def close(self):
        os.close(self._fd)


class World:
    """`connections`, `requests`, `proxied` and `resolver.queries` say what has reached it."""

    def __init__(self, folder):
        self.token = secrets.token_hex(20)
        """What the git server and the npm registry demand."""
        self.authority = Authority(folder)
        self.shelves = Shelves(folder, self.token)
        self.resolver = Resolver()
        self._stack = ExitStack()
        self._namespace = Namespace()
        self._stack.callback(self._namespace.close)
        self.reset()

    def reset(self):
        self.connections, self.requests, self.proxied = [], [], []
        self.released = threading.Event()
        """Lets the origin's /held finish its reply."""
        self.resolver.reset(RECORDS)

    @property
    def settings(self):
        """For a server whose sandboxes are to live in this world."""
        return {"dns_servers": RESOLVER, "egress_ca_file": self.authority.file}

    def _join(self, near, far, far_link):
        """Only the world's ranges are routed, so all else stays unreachable at once."""
        network.ip(
            f"link add {LINK} type veth peer name {far_link} netns {self._namespace.path}",
            f"addr add {near}/30 dev {LINK}",
            f"link set {LINK} up",
            *(f"route add {each} via {far}" for each in (PUBLIC, PRIVATE)),
        )
        with self._namespace.entered():
            network.ip(f"addr add {far}/30 dev {far_link}", f"link set {far_link} up")

    def start(self):
        self._join(HOST, "198.51.100.2", "host0")
        self._stack.callback(network.ip, f"link delete {LINK}")
        with self._namespace.entered():
            network.ip("link set lo up", *(f"route add local {each} dev lo" for each in (PUBLIC, PRIVATE)))
            # A thread starts in the namespace of the one that starts it.
            for port in (*HTTP_PORTS, *HTTPS_PORTS):
                self._listen(port, Origin, tls=port in HTTPS_PORTS)
            self._listen(GREETING_PORT, world_services.greet)
            self._listen(ECHO_PORT, world_services.echo)
            self._listen(TLS_ECHO_PORT, world_services.echo, tls=True)
            self._listen(PROXY_PORT, lambda *call: world_services.proxy(*call, PROXY_LOGIN))
            self._listen(53, lambda sock, *_: self.resolver.serve_stream(sock), logged=False)
            datagrams = socket.socket(type=socket.SOCK_DGRAM)
            datagrams.bind((RESOLVER, 53))
            self._serve(datagrams, self.resolver.serve_datagrams)
        return self

    def _serve(self, sock, loop):
        def stop():
            with suppress(OSError):  # which a datagram socket raises, though it wakes its reader
                sock.shutdown(socket.SHUT_RDWR)
            thread.join()
            sock.close()

        thread = threading.Thread(target=loop, args=[sock], daemon=True)
        thread.start()
        self._stack.callback(stop)

    def _listen(self, port, handle, tls=False, logged=True):
        def converse(sock, connection):
            with suppress(OSError, EOFError), sock:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with self.authority.accept(sock) if tls else sock as stream:
                    handle(stream, connection, self)
            connection.ended = True

        def accept(listener):
            with suppress(OSError):
                while True:
                    sock, (peer, _) = listener.accept()
                    connection = Connection(*sock.getsockname(), peer)
                    if logged:
                        self.connections.append(connection)
                    threading.Thread(target=converse, args=[sock, connection], daemon=True).start()

        self._serve(socket.create_server(("0.0.0.0", port), backlog=1024), accept)

    def entered(self):
        """A socket that this thread makes meanwhile is the world's."""
        return self._namespace.entered()

    @contextmanager
    def another_host(self):
        """Moves this thread, and so what it starts, to a new namespace that is joined to the world."""
        namespace = Namespace()
        try:
            with namespace.entered():
                network.ip("link set lo up")
                self._join("198.51.100.5", "198.51.100.6", "host1")
                try:
                    yield
                finally:
                    network.ip(f"link delete {LINK}")
        finally:
            namespace.close()

    def close(self):
        self._stack.close()


@contextmanager
def covered(path, replacement):
    """Shows another file in the place of one of the host's, within the seal's mount namespace."""
    subprocess.run(["mount", "--bind", replacement, path], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", path], check=True)
