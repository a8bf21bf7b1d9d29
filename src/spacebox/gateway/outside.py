"""The gateway's own connections: straight to an origin, through the operator's proxy, or to a self-test."""

import asyncio
import base64
import os
import re
import socket
import ssl
import struct
from functools import cached_property
from ipaddress import IPv4Address

from spacebox.gateway.resolver import Resolver
from spacebox.gateway.streams import Share, Stream, TlsStream
from spacebox.host.files import short_path
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model import limits
from spacebox.model.egress import addresses
from spacebox.model.egress.policy import PROBE_DOMAIN
from spacebox.model.egress.verdict import Flow
from spacebox.wire.channel import ready
from spacebox.wire.racing import within

_GET_ROUTE, _NEW_ROUTE, _DESTINATION, _UNICAST = 26, 24, 1, 1
_ROUTE_QUERY = struct.Struct("=IHHII8BIHH4s")
_ROUTE_TYPE_AT = 16 + 7


class Unreachable(OSError):
    """Its text is the gateway's own, and may be shown to a guest."""


def is_probe(name: str | None) -> bool:
    return f".{name}".endswith(f".{PROBE_DOMAIN}")


def _name_of(flow: Flow) -> str | None:
    return flow.proved or (flow.answers[-1] if flow.answers else None)


async def _connect(sock: socket.socket, address: str | tuple[str, int]) -> None:
    try:
        sock.connect(address)
    except BlockingIOError:
        await ready(sock.fileno(), writing=True)
        if number := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(number, os.strerror(number)) from None


class Outside:
    def __init__(self, settings: Settings, certificates: str) -> None:
        self.resolver = Resolver(settings.dns_servers)
        self._proxy = settings.upstream_proxy
        self.proxy_resolves = bool(self._proxy and settings.upstream_proxy_by_name)
        self._probe = Home(settings.home).probe_socket
        self._probe_certificate = Home(settings.home).probe_certificate
        self._certificates = certificates
        self._routes = socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, socket.NETLINK_ROUTE)
        self._routes.setblocking(False)

    @cached_property
    def tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.verify_flags &= (
            ~ssl.VERIFY_X509_STRICT
        )  # which many a company's CA fails, and curl does not ask
        context.set_alpn_protocols(["http/1.1"])
        if self._certificates:
            context.load_verify_locations(cadata=self._certificates)
        return context

    def is_own(self, address: IPv4Address) -> bool:
        """The kernel is asked each time, since addresses come and go. It answers before `send` returns."""
        head = (_ROUTE_QUERY.size, _GET_ROUTE, 1, 0, 0)
        route = (socket.AF_INET, 32, 0, 0, 0, 0, 0, 0, 0)
        self._routes.send(_ROUTE_QUERY.pack(*head, *route, 8, _DESTINATION, address.packed))
        reply = self._routes.recv(4096)
        return struct.unpack_from("=H", reply, 4)[0] == _NEW_ROUTE and reply[_ROUTE_TYPE_AT] != _UNICAST

    def _is_proxied(self, flow: Flow) -> bool:
        if flow.address is None:
            return self.proxy_resolves and not is_probe(_name_of(flow))
        return self._proxy is not None and not (flow.own or addresses.private_range(flow.address))

    def forwards_http(self, flow: Flow) -> bool:
        """Whether plain HTTP goes to the proxy as requests. Many refuse a tunnel to port 80."""
        return self.proxy_resolves and self._is_proxied(flow)

    @property
    def proxy_headers(self) -> list[tuple[bytes, bytes]]:
        login = self._proxy and self._proxy.login
        return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login.encode()))] if login else []

    def target(self, flow: Flow) -> str | None:
        """The host that a connection for this flow is made to."""
        by_name = flow.address is None or self.forwards_http(flow)
        return (by_name and _name_of(flow)) or (str(flow.address) if flow.address else None)

    async def _tunnel(self, stream: Stream, host: str, port: int) -> None:
        lines = [f"CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}".encode()]
        await stream.send(b"\r\n".join([*lines, *map(b": ".join, self.proxy_headers), b"", b""]))
        data = b""
        while not (end := re.search(rb"\n\r?\n", data)):
            if len(data) > limits.HEADER_BYTES or not (more := await stream.receive()):
                raise Unreachable("the upstream proxy gave no answer")
            data += more
        status = re.match(rb"HTTP/1\.[01] ([0-9]{3})", data)
        if not status or not status[1].startswith(b"2"):
            raise Unreachable(f"the upstream proxy answered {status[1].decode() if status else 'oddly'}")
        stream.unread = data[end.end() :]

    async def _open(self, family: int, address: str | tuple[str, int], like: Share) -> Stream:
        stream = Stream(socket.socket(family), like.turns, roomy=like.roomy)
        try:
            if family != socket.AF_UNIX:
                stream.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                stream.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 120)
            await _connect(stream.socket, address)
        except BaseException:
            stream.close()
            raise
        return stream

    async def _to_proxy(self, like: Share) -> Stream:
        assert self._proxy
        host, port = self._proxy.address.host, self._proxy.address.port
        if not addresses.literal(host):
            if not (found := (await self.resolver.resolve(host.lower(), search=True)).addresses):
                raise Unreachable("the upstream proxy's name does not resolve")
            host = str(found[0])
        try:
            return await self._open(socket.AF_INET6 if ":" in host else socket.AF_INET, (host, port), like)
        except OSError as error:
            raise Unreachable(f"the upstream proxy cannot be reached: {error.strerror}") from None

    async def _dial(self, flow: Flow, like: Share, tunnel: bool) -> Stream:
        host = self.target(flow)
        if host and self._is_proxied(flow):
            stream = await self._to_proxy(like)
            try:
                if tunnel:
                    await self._tunnel(stream, host, flow.port)
            except BaseException:
                stream.close()
                raise
            return stream
        if flow.address:
            return await self._open(socket.AF_INET, (str(flow.address), flow.port), like)
        if not is_probe(host):
            raise Unreachable("the name does not resolve")
        with short_path(self._probe) as path:
            return await self._open(socket.AF_UNIX, path, like)

    def _probe_tls(self) -> ssl.SSLContext:
        """Only root can put a certificate beside the socket, and it counts for those names alone."""
        try:
            return ssl.create_default_context(cafile=self._probe_certificate)
        except OSError:
            raise Unreachable("the probe has no certificate") from None

    async def secure(self, raw: Stream, host: str, seconds: float) -> TlsStream:
        """Raises Unreachable."""
        stream = TlsStream(raw, self._probe_tls() if is_probe(host) else self.tls, host)
        try:
            await within(seconds, stream.shake_hands())
        except ssl.SSLCertVerificationError as error:
            raise Unreachable(f"the origin's certificate is not valid: {error.verify_message}") from None
        except OSError:
            raise Unreachable("the TLS handshake with the origin failed") from None
        return stream

    async def dial(self, flow: Flow, like: Share, seconds: float, *, tunnel: bool = True) -> Stream:
        """Raises Unreachable. The new stream has the turns and the room of `like`."""
        try:
            async with asyncio.timeout(seconds):
                return await self._dial(flow, like, tunnel)
        except Unreachable:
            raise
        except OSError as error:
            raise Unreachable(f"the connection failed: {error.strerror or 'no answer in time'}") from None
