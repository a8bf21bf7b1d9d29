"""A sandbox's ports."""

import json
import time
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING

from spacebox.client.durations import Duration, spell
from spacebox.client.link import Json, Link, new_key
from spacebox.client.refusals import Unreachable, error_from
from spacebox.model.errors import forbidden

if TYPE_CHECKING:
    from spacebox.client.sockets import Socket

_FRAME_BYTES = 256 * 1024
# Well inside a token's five minutes.
_SESSION_SECONDS = 120


class AsyncTunnel:
    """A TCP connection to the port. One task may send while another receives."""

    def __init__(self, socket: "Socket", stack: AsyncExitStack) -> None:
        self._socket = socket
        self._stack = stack
        self._ended = False

    async def send(self, data: bytes) -> None:
        for start in range(0, len(data), _FRAME_BYTES):
            await self._socket.send(data[start : start + _FRAME_BYTES])

    async def send_end(self) -> None:
        await self._socket.send('{"type":"close_stdin"}')

    async def receive(self) -> bytes:
        """Empty at the end."""
        while not self._ended:
            if isinstance(message := await self._socket.receive(), bytes):
                return message
            if (frame := json.loads(message))["type"] == "error":
                raise error_from(frame)
            self._ended = frame["type"] == "closed"
        return b""

    async def close(self) -> None:
        await self._stack.aclose()

    async def __aenter__(self) -> "AsyncTunnel":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncPorts:
    def __init__(self, link: Link, sandbox_id: str) -> None:
        self._link = link
        self._base = f"/v1/sandboxes/{sandbox_id}"
        self._sessions: dict[int, tuple[float, Json]] = {}

    async def link(self, port: int, *, expires_in: Duration = "1h") -> str:
        """A signed address that opens the port in a browser."""
        body = {"expires_in": spell(expires_in, whole=True)}
        return str(
            (await self._link.call("POST", f"{self._base}/ports/{port}/links", body, repeatable=True))["url"]
        )

    async def open(self, port: int, *, public: bool = False) -> str | None:
        """Returns the port's own address, if the server has a preview domain."""
        body = {"visibility": "public" if public else "private"}
        reply = await self._link.call("POST", f"{self._base}/ports/{port}/open", body, headers=new_key())
        url: str | None = reply["exposure"]["url"]
        return url

    async def close(self, port: int) -> None:
        """To everyone, and its links end for good."""
        await self._link.call("POST", f"{self._base}/ports/{port}/close", headers=new_key())

    async def _attach(self, port: int) -> Json:
        until, attach = self._sessions.get(port, (0.0, {}))
        if until < time.time():
            # A new session opens its port, which must not undo a close that came after the first.
            exposures = (await self._link.call("GET", f"{self._base}/ports"))["exposures"] if attach else []
            if any(each["port"] == port and each["desired_state"] == "closed" for each in exposures):
                raise forbidden(f"port {port} has been closed")
            body = {"port": port, "protocol": "tcp"}
            session = await self._link.call("POST", f"{self._base}/port-sessions", body, headers=new_key())
            self._sessions[port] = time.time() + _SESSION_SECONDS, (attach := session["attach"])
        return attach

    async def connect(self, port: int) -> AsyncTunnel:
        attach = await self._attach(port)
        async with AsyncExitStack() as stack:
            try:
                socket = await stack.enter_async_context(self._link.socket(attach, {}))
                if (frame := json.loads(await socket.receive()))["type"] == "error":
                    raise error_from(frame)
            except ConnectionError as fault:
                raise Unreachable(self._link.server.api_url, fault) from None
            return AsyncTunnel(socket, stack.pop_all())
