"""Frames over a blocking socket."""

import json
import socket

from spacebox.guest.refusal import Refusal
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

    def take_unread(self) -> bytes:
        return self._take(len(self._buffer))

    def receive_json(self, kind: int) -> "Json":
        content: Json = json.loads(self.receive(kind))
        return content

    def send(self, kind: int, content: "Json") -> None:
        self.socket.sendall(message(kind, content))

    def send_parts(self, items: "list[Json]") -> None:
        """A long listing, ahead of the reply, in DATA frames that each hold a JSON list."""
        part: list[bytes] = []
        size = 0
        for text in (json.dumps(item).encode() for item in items):
            if size + len(text) > frames.DATA_BYTES - 2:
                self.socket.sendall(frames.pack(frames.DATA, b"[%s]" % b",".join(part)))
                part, size = [], 0
            part.append(text)
            size += len(text) + 1
        self.socket.sendall(frames.pack(frames.DATA, b"[%s]" % b",".join(part)))

    def refuse(self, refusal: Refusal) -> None:
        self.send(frames.ERROR, {"code": refusal.code, "message": refusal.message})
