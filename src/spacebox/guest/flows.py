"""The bytes of a transfer, in DATA frames."""

import os

from spacebox.guest.link import Link
from spacebox.guest.refusal import Refusal
from spacebox.wire import frames

# Longer than the host waits for its client, so that the host is the one to explain.
_STALL_SECONDS = 120
_BUFFER_BYTES = 1024 * 1024
_MOST_AT_ONCE = 16 * 1024 * 1024


class Inflow:
    """From the host, up to its END. A connection that breaks before that raises OSError."""

    def __init__(self, link: Link) -> None:
        link.socket.settimeout(_STALL_SECONDS)
        self._socket = link.socket
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._unread = memoryview(link.take_unread())
        self._left_in_frame = self._place = 0
        self._ended = False
        self.last_read = b""

    def _raw(self, most: int) -> memoryview:
        if not self._unread:
            if not (count := self._socket.recv_into(self._buffer)):
                raise ConnectionResetError("the transfer broke off")
            self._unread = self._buffer[:count]
        piece, self._unread = self._unread[:most], self._unread[most:]
        return piece

    def read1(self, most: int = _BUFFER_BYTES) -> memoryview:
        """Empty at the end, and good until the next call."""
        while not self._left_in_frame:
            if self._ended:
                return self._buffer[:0]
            header = b""
            while len(header) < frames.HEADER.size:
                header += self._raw(frames.HEADER.size - len(header))
            kind, self._left_in_frame = frames.HEADER.unpack(header)
            self._ended = kind == frames.END
        piece = self._raw(min(most, self._left_in_frame))
        self._left_in_frame -= len(piece)
        self._place += len(piece)
        return piece

    def read(self, size: int) -> bytes:
        if size > _MOST_AT_ONCE:
            raise Refusal("invalid_request", f"the archive has a header of more than {_MOST_AT_ONCE} bytes")
        data = bytearray()
        while len(data) < size and (piece := self.read1(size - len(data))):
            data += piece
        self.last_read = bytes(data)
        return self.last_read

    def tell(self) -> int:
        return self._place

    def seek(self, place: int) -> None:
        """Forward only."""
        while self._place < place and self.read1(place - self._place):
            pass

    def drain(self) -> None:
        while self.read1():
            pass


class Outflow:
    def __init__(self, link: Link) -> None:
        link.socket.settimeout(None)  # a slow reader is the host's to judge
        self._socket = link.socket
        self._waiting = bytearray()

    def write(self, data: bytes) -> None:
        if len(self._waiting) + len(data) > frames.DATA_BYTES:
            self.flush()
        if len(data) < frames.DATA_BYTES:
            self._waiting += data
            return
        for start in range(0, len(data), frames.DATA_BYTES):
            self._socket.sendall(frames.pack(frames.DATA, data[start : start + frames.DATA_BYTES]))

    def copy(self, fd: int, most: int) -> None:
        """From the file's place on, through one buffer: fresh memory is slow to come by in gVisor."""
        self.flush()
        frame = memoryview(bytearray(frames.HEADER.size + min(most, frames.DATA_BYTES)))
        while most and (count := os.readv(fd, [frame[frames.HEADER.size :][:most]])):
            frames.HEADER.pack_into(frame, 0, frames.DATA, count)
            self._socket.sendall(frame[: frames.HEADER.size + count])
            most -= count

    def flush(self) -> None:
        if self._waiting:
            self._socket.sendall(frames.pack(frames.DATA, bytes(self._waiting)))
            self._waiting.clear()
