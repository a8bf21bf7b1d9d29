"""HTTP connections, with the two limits that uvicorn lacks. Neither needs a token to run into."""

import asyncio
import resource
import socket
import ssl
from collections.abc import Callable, Sized

from uvicorn.protocols.http.h11_impl import H11Protocol

from spacebox.model import limits
from spacebox.wire.channel import ready
from spacebox.wire.racing import within

_HANDSHAKE = b"\x16"


def _most_connections() -> int:
    """The other half is for the store, the worker and the guests."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2


class LimitedProtocol(H11Protocol):
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if len(self.connections) > _most_connections():
            transport.abort()
        self._expect_head()

    def _expect_head(self) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(limits.HEAD_SECONDS, self.transport.abort)

    def _got_head(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        upgraded = self.transport.get_protocol() is not self
        if upgraded or (self.cycle is not None and not self.cycle.response_complete):
            self._got_head()
        else:
            self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._got_head()
        super().connection_lost(exc)


class TlsDoor:
    """Holds handshakes to the same two limits. A protocol hears of a connection only after its handshake."""

    def __init__(
        self,
        tls: ssl.SSLContext,
        protocol: Callable[[], asyncio.Protocol],
        connections: Sized,
        *,
        optional: bool,
    ) -> None:
        """Where TLS is `optional`, a client's first byte tells."""
        self._optional = optional
        self._tls = tls
        self._protocol = protocol
        self._connections = connections
        self._handshakes: set[asyncio.Task[None]] = set()

    async def _shake_hands(self, client: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        try:
            if self._optional:
                await within(limits.HEAD_SECONDS, ready(client.fileno()))
            if self._optional and client.recv(1, socket.MSG_PEEK) != _HANDSHAKE:
                await loop.connect_accepted_socket(self._protocol, client)
            else:
                await loop.connect_accepted_socket(
                    self._protocol, client, ssl=self._tls, ssl_handshake_timeout=limits.HEAD_SECONDS
                )
        except OSError:
            client.close()

    async def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # as when descriptors have run out
                await asyncio.sleep(0.1)
                continue
            if len(self._connections) + len(self._handshakes) >= _most_connections():
                client.close()
            else:
                self._handshakes.add(task := asyncio.create_task(self._shake_hands(client)))
                task.add_done_callback(self._handshakes.discard)
