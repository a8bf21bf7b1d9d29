"""Frames over a blocking socket."""

import json
import socket

from spacebox.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.command import Json


def message(kind: int, content: "Json") -> bytes:
    return frames.pack(kind, json.dumps(content).encode())


class Link:
    def __init__(self, sock: socket.socket) -> None:
        self.socket = sock
        self._buffer = bytearray()

    def _take(self, size: int) -> bytes:
        while len(self._buffer) < size:
            if not (data := self.socket.recv(frames.CHUNK_BYTES)):
                raise ConnectionResetError("the peer closed the connection")
            self._buffer += data
        taken = bytes(self._buffer[:size])
        del self._buffer[:size]
        return taken

    def receive(self, kind: int, most: int = frames.MESSAGE_BYTES) -> bytes:
        found, size = frames.HEADER.unpack(self._take(frames.HEADER.size))
        if found != kind or size > most:
            raise ConnectionAbortedError("unexpected frame")
        return self._take(size)

    def receive_json(self, kind: int) -> "Json":
        content: Json = json.loads(self.receive(kind))
        return content

    def send(self, kind: int, content: "Json") -> None:
        self.socket.sendall(message(kind, content))
