"""Passes one HTTP request or one WebSocket on to a guest's port."""

import asyncio
from collections import Counter
from contextlib import suppress

import h11
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket, WebSocketDisconnect
from websockets.client import ClientProtocol
from websockets.exceptions import WebSocketException
from websockets.frames import Frame, Opcode
from websockets.http11 import Response
from websockets.typing import Subprotocol
from websockets.uri import WebSocketURI

from spacebox.control.agents import SLOW_SECONDS, AgentConnection
from spacebox.control.ports import Ports, Visit
from spacebox.dataplane import proxy_headers, sse
from spacebox.dataplane.proxy_headers import Front
from spacebox.model import limits
from spacebox.model.errors import Code, SpaceError
from spacebox.wire.racing import first_of

_EVENTS_PER_TURN = 16
_PARTING_SECONDS = 1
_MOST_INFORMATIONAL = 16
_GUEST_MESSAGE_BYTES = 16 * limits.MIB  # Limit on commands and ports: A WebSocket message from a port
_UNFINISHED_BYTES = 64 * limits.MIB  # Limit on commands and ports: A sandbox's such messages under way
_NORMAL, _BAD_GATEWAY = 1000, 1014

_unfinished: Counter[str] = Counter()
"""For each sandbox, the bytes of its WebSockets' messages that have not been passed on yet."""


def _upstream(problem: str) -> SpaceError:
    return SpaceError(Code.UPSTREAM_ERROR, f"the service in the sandbox {problem}")


class _Exchange:
    def __init__(self, tunnel: AgentConnection, front: Front) -> None:
        self._tunnel = tunnel
        self._front = front
        self._state = h11.Connection(h11.CLIENT, limits.HEADER_BYTES)
        self._events = 0
        self.answered = False

    async def _next(self) -> object:
        self._events += 1
        if not self._events % _EVENTS_PER_TURN:  # one read may hold thousands of tiny chunks
            await asyncio.sleep(0)
        while (event := self._state.next_event()) is h11.NEED_DATA:
            self._state.receive_data(await self._tunnel.read())
        return event

    async def _write(self, event: h11.Event) -> None:
        # A service may answer without reading all of the request.
        with suppress(SpaceError):
            await self._tunnel.write(self._state.send(event) or b"")

    async def upload(self, scope: Scope, target: bytes, receive: Receive) -> None:
        """Returns when the client has gone."""
        headers = [(b"host", self._front.inner_host.encode()), (b"connection", b"close")]
        headers += proxy_headers.to_guest(scope["headers"], self._front)
        if any(name == b"transfer-encoding" for name, _ in scope["headers"]):
            headers.append((b"transfer-encoding", b"chunked"))
        method = "HEAD" if scope.get(sse.HEAD_REQUEST) else scope["method"]
        # The server has lowered their names, and some services compare them as most clients spell them.
        headers = [(name.title(), value) for name, value in headers]
        await self._write(h11.Request(method=method, target=target, headers=headers))
        while (message := await receive())["type"] == "http.request":
            if message["body"]:
                await self._write(h11.Data(message["body"]))
            if not message["more_body"]:
                await self._write(h11.EndOfMessage())
                await sse.until_disconnected(receive)
                return

    async def download(self, send: Send) -> None:
        for _ in range(_MOST_INFORMATIONAL):
            if not isinstance(head := await self._next(), h11.InformationalResponse):
                break
        if not isinstance(head, h11.Response) or head.status_code > 599:
            raise _upstream("gave no answer")
        self.answered = True
        headers = proxy_headers.to_client(head.headers, self._front)
        await send({"type": "http.response.start", "status": head.status_code, "headers": headers})
        while isinstance(event := await self._next(), h11.Data):
            await send({"type": "http.response.body", "body": bytes(event.data), "more_body": True})
        await send({"type": "http.response.body"})


async def _http(
    scope: Scope, receive: Receive, send: Send, tunnel: AgentConnection, front: Front, target: bytes
) -> None:
    if scope["method"] == "CONNECT":
        raise SpaceError(Code.INVALID_REQUEST, "CONNECT is not passed on")
    exchange = _Exchange(tunnel, front)
    try:
        await first_of(exchange.upload(scope, target, receive), exchange.download(send))
    except (h11.ProtocolError, SpaceError):
        if not exchange.answered:  # else the connection is cut, which tells the client the same
            raise _upstream("closed the connection, or does not speak HTTP") from None


class _Socket:
    """The guest's side of a WebSocket."""

    def __init__(self, tunnel: AgentConnection, protocol: ClientProtocol, sandbox_id: str) -> None:
        self._tunnel = tunnel
        self._sandbox_id = sandbox_id
        self._held = 0
        self.protocol = protocol
        self._events: list[object] = []

    def _hold(self, size: int) -> None:
        self._held += size
        _unfinished[self._sandbox_id] += size
        if _unfinished[self._sandbox_id] > _UNFINISHED_BYTES:
            raise _upstream("has too many large WebSocket messages under way")

    def release(self) -> None:
        _unfinished[self._sandbox_id] -= self._held
        self._held = 0
        if not _unfinished[self._sandbox_id]:
            del _unfinished[self._sandbox_id]

    async def flush(self) -> None:
        if data := b"".join(self.protocol.data_to_send()):
            await self._tunnel.write(data)

    async def next(self) -> object:
        while not self._events:
            if (
                self.protocol.handshake_exc
                or self.protocol.parser_exc
                or not (data := await self._tunnel.read())
            ):
                raise _upstream("closed the connection, or does not speak WebSocket")
            self._hold(len(data))
            for start in range(0, len(data), 4 * limits.KIB):  # one read may hold thousands of tiny frames
                self.protocol.receive_data(data[start : start + 4 * limits.KIB])
                await asyncio.sleep(0)
            self._events = list(reversed(self.protocol.events_received()))
            await self.flush()
        if not len(self._events) % _EVENTS_PER_TURN:
            await asyncio.sleep(0)
        return self._events.pop()

    async def to_client(self, client: WebSocket) -> None:
        message, is_text = bytearray(), False
        while isinstance(frame := await self.next(), Frame) and frame.opcode is not Opcode.CLOSE:
            if frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                is_text = frame.opcode is Opcode.TEXT or (frame.opcode is Opcode.CONT and is_text)
                message += frame.data
                if frame.fin:
                    await (
                        client.send_text(message.decode()) if is_text else client.send_bytes(bytes(message))
                    )
                    message.clear()
                    self.release()
            elif not message:
                self.release()
        close = self.protocol.close_rcvd
        await client.close(
            close.code if close and close.code != 1005 else _NORMAL, close.reason if close else None
        )

    async def from_client(self, client: WebSocket) -> None:
        while (message := await client.receive())["type"] == "websocket.receive":
            if message.get("text") is None:
                self.protocol.send_binary(message["bytes"])
            else:
                self.protocol.send_text(message["text"].encode())
            await self.flush()
        code = message.get("code", _NORMAL)
        self.protocol.send_close(_NORMAL if code in (1005, 1006) else code, message.get("reason") or "")
        await self.flush()
        await asyncio.sleep(_PARTING_SECONDS)  # for its answer, which ends `to_client`


async def _websocket(
    client: WebSocket, tunnel: AgentConnection, sandbox_id: str, front: Front, target: bytes
) -> None:
    offered: list[str] = client.scope["subprotocols"]
    passed = [Subprotocol(each) for each in offered if not proxy_headers.is_ours(each)]
    path, _, query = target.decode("latin-1").partition("?")
    place = WebSocketURI(False, "localhost", front.port, path, query)
    protocol = ClientProtocol(place, subprotocols=passed or None, max_size=_GUEST_MESSAGE_BYTES)
    guest = _Socket(tunnel, protocol, sandbox_id)
    try:
        await _open(guest, client, front)
        # A browser that has offered protocols insists on one, and a token may have been the only offer.
        await client.accept(protocol.subprotocol or (offered[0] if offered and not passed else None))
        await _relay(guest, client)
    finally:
        guest.release()


async def _open(guest: _Socket, client: WebSocket, front: Front) -> None:
    try:
        request = guest.protocol.connect()
        del request.headers["Host"]
        request.headers["Host"] = front.inner_host
        for name, value in proxy_headers.to_guest(client.scope["headers"], front):
            request.headers[name.decode("latin-1")] = value.decode("ascii", "surrogateescape")
        guest.protocol.send_request(request)
        await guest.flush()
        async with asyncio.timeout(SLOW_SECONDS):
            response = await guest.next()
    except (TimeoutError, WebSocketException, ValueError):
        raise _upstream("did not open a WebSocket") from None
    if guest.protocol.handshake_exc or not isinstance(response, Response):
        raise _upstream(f"refused the WebSocket, with the status {getattr(response, 'status_code', None)}")


async def _relay(guest: _Socket, client: WebSocket) -> None:
    with suppress(WebSocketDisconnect, RuntimeError, OSError):
        try:
            await first_of(guest.to_client(client), guest.from_client(client))
        except (SpaceError, WebSocketException, UnicodeDecodeError):
            await client.close(_BAD_GATEWAY)


async def forward(
    ports: Ports, visit: Visit, front: Front, path: bytes, scope: Scope, receive: Receive, send: Send
) -> None:
    target = (path or b"/") + (b"?" + scope["query_string"] if scope["query_string"] else b"")
    async with ports.tunnel(visit) as tunnel:
        if scope["type"] == "websocket":
            await _websocket(WebSocket(scope, receive, send), tunnel, visit.place.sandbox_id, front, target)
        else:
            await _http(scope, receive, send, tunnel, front, target)
