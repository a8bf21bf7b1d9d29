"""Each command's output as a log of numbered chunks, with a cap per command and per sandbox."""

import threading
import time
from collections import deque

from spacebox.wire import frames

COMMAND_BYTES = 16 * 1024 * 1024  # Limit on commands and ports: A command's output that is kept
HOLD_SECONDS = 15.0

_ASLEEP_SECONDS = 5.0
_LAG_BYTES = 1024 * 1024
_BATCH_BYTES = 256 * 1024
# What Python spends on a chunk beside its bytes. Tiny chunks would otherwise escape the sandbox's cap.
_CHUNK_OVERHEAD = 160


class Budget:
    """The cap on all logs together. Its lock guards every one of them."""

    def __init__(self, most: int) -> None:
        self.lock = threading.RLock()
        self.most = most
        self.used = 0
        self.logs: dict[Log, None] = {}

    def enforce(self) -> None:
        """Take from the oldest finished command first, then from the largest running one."""
        if self.used <= self.most:
            return
        finished = [log for log in self.logs if log.closed]
        running = sorted((log for log in self.logs if not log.closed), key=lambda log: -log.size)
        for log in finished + running:
            while self.used > self.most and log.drop_oldest():
                pass
            if self.used <= self.most:
                return


class Reader:
    def __init__(self, seq: int, offset: int) -> None:
        self.seq = seq
        self.offset = offset
        self.held_until: float | None = None


class Log:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._changed = threading.Condition(budget.lock)
        self._chunks: deque[tuple[int, bytes]] = deque()
        self._readers: dict[str, Reader] = {}
        self._written = 0
        self._seen = 0
        self._hurried = False
        self.last_seq = 0
        self.size = 0
        self.closed = False

    @property
    def _dropped(self) -> int:
        return self.last_seq - len(self._chunks)

    def append(self, kind: int, data: bytes) -> None:
        with self._changed:
            tail = self._chunks[-1] if self._chunks and self._seen < self.last_seq else None
            if tail and tail[0] == kind and len(tail[1]) + len(data) <= frames.CHUNK_BYTES // 8:
                # Nobody has been sent the last chunk, so it can still grow.
                self._chunks[-1] = (kind, tail[1] + data)
            else:
                self._chunks.append((kind, data))
                self.last_seq += 1
                self._budget.used += _CHUNK_OVERHEAD
            self._written += len(data)
            self.size += len(data)
            self._budget.used += len(data)
            self._budget.logs[self] = None
            while self.size - len(self._chunks[0][1]) >= COMMAND_BYTES and self.drop_oldest():
                pass
            self._budget.enforce()
            self._changed.notify_all()

    def drop_oldest(self) -> bool:
        """Never drops what a reader has yet to get."""
        if not self._chunks or any(reader.seq <= self._dropped for reader in self._present()):
            return False
        size = len(self._chunks.popleft()[1])
        self.size -= size
        self._budget.used -= size + _CHUNK_OVERHEAD
        if not self._chunks:
            del self._budget.logs[self]
        return True

    def _present(self) -> list[Reader]:
        for name, reader in list(self._readers.items()):
            if reader.held_until is not None and reader.held_until <= time.monotonic():
                del self._readers[name]
        return list(self._readers.values())

    def wait_for_room(self) -> None:
        """This is where a slow reader slows the writer."""
        with self._changed:
            while not self._hurried and any(self._written - r.offset > _LAG_BYTES for r in self._present()):
                before = time.monotonic()
                self._changed.wait(1)
                if time.monotonic() - before > _ASLEEP_SECONDS:  # time at rest must not use up a hold
                    self.renew_holds()

    def hurry(self) -> None:
        """The command has ended; the little that is left in its pipes need not wait."""
        with self._changed:
            self._hurried = True
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self.closed = True
            if self in self._budget.logs:  # they are dropped in the order of their ends
                self._budget.logs[self] = self._budget.logs.pop(self)
            self._changed.notify_all()

    def discard(self) -> bool:
        with self._changed:
            while self.drop_oldest():
                pass
            return not self._present()

    def attach(self, name: str, after: int) -> Reader:
        """Takes the place of any reader of that name."""
        with self._changed:
            seq = max(after, self._dropped)
            unread = sum(len(data) for _, data in list(self._chunks)[seq - self._dropped :])
            self._seen = max(self._seen, seq)
            reader = self._readers[name] = Reader(seq, self._written - unread)
            self._changed.notify_all()
            return reader

    def detach(self, name: str, reader: Reader | None = None) -> None:
        with self._changed:
            if reader is None or self._readers.get(name) is reader:
                self._readers.pop(name, None)
                self._changed.notify_all()

    def hold(self, reader: Reader) -> None:
        """A connection broke without a goodbye, as in a restart or a wake: keep its place for a while."""
        with self._changed:
            reader.held_until = time.monotonic() + HOLD_SECONDS

    def renew_holds(self, only: str | None = None) -> None:
        with self._changed:
            for name, reader in self._readers.items():
                if reader.held_until is not None and only in (None, name):
                    self.hold(reader)

    def read(self, name: str, reader: Reader, timeout: float) -> tuple[bytes, bool]:
        """The next frames, and whether the log ends with them."""
        with self._changed:
            self._changed.wait_for(
                lambda: reader.seq < self.last_seq or self.closed or self._readers.get(name) is not reader,
                timeout,
            )
            if self._readers.get(name) is not reader:
                raise ConnectionAbortedError("the reader was detached")
            batch = bytearray()
            while reader.seq < self.last_seq and len(batch) < _BATCH_BYTES:
                kind, data = self._chunks[reader.seq - self._dropped]
                reader.seq += 1
                reader.offset += len(data)
                batch += frames.pack(kind, frames.SEQ.pack(reader.seq) + data)
            self._seen = max(self._seen, reader.seq)
            self._changed.notify_all()
            return bytes(batch), self.closed and reader.seq == self.last_seq
