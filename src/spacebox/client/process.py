"""A command or a terminal, followed to its exit across dropped connections and server restarts."""

import base64
import itertools
import json
import secrets
import sys
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from typing import TYPE_CHECKING

from spacebox.client.link import SSE, Json, Link, Patience, new_key
from spacebox.client.refusals import Unreachable, error_from
from spacebox.client.values import Output, Result
from spacebox.model.errors import SpaceError, invalid

if TYPE_CHECKING:
    from spacebox.client.sockets import Socket

KEPT_BYTES = 64 * 1024 * 1024

_ENTRY_BYTES = 128
_WINDOW = 8
_INPUT_BYTES = 64 * 1024
_POLL_SECONDS = 0.002


class _Input:
    """Keeps frames until they are acknowledged, and sends them again on the next connection."""

    def __init__(self) -> None:
        self.unacknowledged: dict[int, str] = {}
        self.refused = False
        self.socket: Socket | None = None
        self._writer = secrets.token_hex(8)
        self._numbers = itertools.count(1)
        self._offset = 0
        self._sending = threading.Lock()
        self._sent: tuple[Socket | None, int] = None, 0

    def add(self, data: bytes | None) -> None:
        """None closes stdin."""
        frame: Json = {"type": "close_stdin", "seq": next(self._numbers)}
        if data is not None:
            frame |= {"type": "input", "data_base64": base64.b64encode(data).decode()}
            frame |= {"offset": self._offset, "writer": self._writer}
            self._offset += len(data)
        self.unacknowledged[frame["seq"]] = json.dumps(frame)

    def _unsent(self) -> "tuple[Socket, int, str] | None":
        socket, (used, last) = self.socket, self._sent
        waiting = (each for each in list(self.unacknowledged.items()) if socket is not used or each[0] > last)
        return (socket, *first) if socket and (first := next(waiting, None)) else None

    async def flush(self) -> None:
        """The reader and a writer may both call it, from two threads or tasks. One sends for both."""
        while self._unsent() and self._sending.acquire(blocking=False):
            try:
                while unsent := self._unsent():
                    self._sent = unsent[:2]
                    with suppress(ConnectionError):  # the reader finds that too
                        await unsent[0].send(unsent[2])
            finally:
                self._sending.release()


class AsyncProcess:
    """Iterate over it for its output, or `wait` for its result. One task may write while another reads."""

    def __init__(
        self,
        link: Link,
        sandbox_id: str,
        request: Json | None,
        process_id: str = "",
        *,
        follow: bool = True,
        read_only: bool = False,
    ) -> None:
        """With no `request` it joins one that has started. Only a terminal then takes input."""
        self._link = link
        self._base = f"/v1/sandboxes/{sandbox_id}"
        self._request = request
        self._follow = follow
        self._key = new_key()
        self._resume: dict[str, str] = {}
        self._is_terminal = (
            "size" in request if request else process_id.startswith("term_") and follow and not read_only
        )
        self._input = _Input() if self._is_terminal or (request and request.get("stdin")) else None
        self._size: str | None = None
        self._frames: AsyncGenerator[Json, None] | None = None
        self._reading = threading.Lock()
        self._readers = 0
        self._unread: deque[Output] = deque()
        self._unread_bytes = 0
        self._started = self._ended = False
        self._exit: Json | None = None
        self.id = process_id
        self.lost_output = False
        """Whether some was dropped while nothing was there to take it."""

    async def _over_socket(self, feed: _Input) -> AsyncGenerator[Json, None]:
        link, route = self._link, "terminal-sessions" if self._is_terminal else "process-sessions"
        if self.id:
            session = await link.call("POST", f"{self._base}/sessions/{self.id}:renew", repeatable=True)
        else:
            session = await link.call("POST", f"{self._base}/{route}", self._request, headers=self._key)
        self.id = session["id"]
        try:
            async with link.socket(session["attach"], self._resume) as socket:
                while True:
                    frame = json.loads(await socket.receive())
                    if frame["type"] == "process_started":
                        feed.socket = socket
                        await feed.flush()
                        if self._size:
                            await socket.send(self._size)
                    if frame["type"] in ("input_accepted", "control_accepted", "error") and "seq" in frame:
                        feed.refused |= frame["type"] == "error"  # the command has closed its stdin
                        feed.unacknowledged.pop(frame["seq"], None)
                        frame = {"type": "acknowledged"}
                    yield frame
        except ConnectionError as fault:
            raise Unreachable(link.server.api_url, fault) from None
        finally:
            feed.socket = None

    async def _over_events(self) -> AsyncGenerator[Json, None]:
        """Every connection repeats the creating request, which gives a new token and never a second run."""
        link, headers = self._link, {"Accept": SSE, **self._resume}
        if self._request is None:
            path = f"{self._base}/processes/{self.id}/events?follow={self._follow}"
            opening = link.stream("GET", path, headers=headers)
        else:
            # The key alone expires, and a long command may not.
            replay = self._key | ({"X-Space-Resume-Session": self.id} if self.id else {})
            opening = link.stream("POST", f"{self._base}/commands", self._request, headers=headers | replay)
        async with opening as first:
            if first.headers["content-type"].startswith(SSE):
                async for frame in link.events(first):
                    yield frame
                return
            attach = json.loads(await link.read(first))["attach"]
        # The stream could not be opened; the data plane says why.
        async with link.stream("GET", attach["events_url"], headers=headers, token=attach["token"]) as second:
            async for frame in link.events(second):
                yield frame

    async def _connected(self) -> AsyncGenerator[Json, None]:
        """The last frame is `process_exited` or `closed`. An `error` frame is raised."""
        patience = Patience(self._link)
        while True:
            error: SpaceError = Unreachable(
                self._link.server.api_url, "the stream ended before the command did"
            )
            last = None
            try:
                async with aclosing(
                    self._over_socket(self._input) if self._input else self._over_events()
                ) as stream:
                    async for frame in stream:
                        if frame["type"] == "error":
                            error = error_from(frame)
                            error.retryable &= frame["code"] != "backend_stream_error"  # the server has tried
                            raise error
                        if "id" in frame:
                            self._resume = {"Last-Event-ID": str(frame["id"])}
                        if frame["type"] == "process_exited" or (
                            frame["type"] == "closed" and not self._follow
                        ):
                            last = last or frame  # reading on to the end lets the connection be used again
                        elif not last:
                            patience.regained()
                            yield frame
            except SpaceError as refused:
                error = refused
            if last:
                yield last
                return
            await patience.after(error)

    def _keep(self, output: Output) -> None:
        """A command can print without end while a write to it waits."""
        self._unread.append(output)
        self._unread_bytes += len(output.data) + _ENTRY_BYTES
        while self._unread_bytes > 2 * KEPT_BYTES:
            self._take()
            self.lost_output = True

    def _take(self) -> Output:
        output = self._unread.popleft()
        self._unread_bytes -= len(output.data) + _ENTRY_BYTES
        return output

    async def _step(self) -> None:
        """Takes one frame, unless another thread or task is at it."""
        if not self._reading.acquire(blocking=False):
            await self._link.transport.sleep(_POLL_SECONDS)
            return
        frames, self._frames = self._frames or self._connected(), None
        try:
            frame = {"type": "closed"} if self._ended else await anext(frames)
            self._frames = frames
            if (kind := frame["type"]) in ("stdout", "stderr"):
                self._keep(
                    Output("stdout" if kind == "stdout" else "stderr", base64.b64decode(frame["data_base64"]))
                )
            elif kind == "attached":
                self.id = frame["session_id"]
            elif kind == "process_exited":
                self._exit = frame
            self._started |= kind == "process_started"
            self.lost_output |= kind == "resync_required"
            self._ended |= kind == "process_exited" or (kind == "closed" and not self._follow)
        finally:
            self._reading.release()

    async def begin(self) -> None:
        """Returns once it has started, and stays connected."""
        while not (self._started or self._ended):
            await self._step()

    async def detach(self) -> None:
        """Leaves it running, with no reader to slow it down. Reading or writing connects again."""
        frames, self._frames = self._frames, None
        if frames:
            await frames.aclose()

    async def __aiter__(self) -> AsyncGenerator[Output, None]:
        self._readers += 1
        try:
            while self._unread or not self._ended:
                if self._unread:
                    yield self._take()
                else:
                    await self._step()
        finally:
            self._readers -= 1
            await self.detach()

    async def wait(
        self, on_output: Callable[[Output], object] | None = None, max_output: int | None = None
    ) -> Result:
        """The result has the last 64 MiB of each stream that no iteration has taken.

        Past `max_output` bytes of both it is killed, with the cause `output_limit`, and the rest is dropped.
        """
        kept, cut = {"stdout": bytearray(), "stderr": bytearray()}, False
        room = sys.maxsize if max_output is None else max(0, max_output)
        async with aclosing(self.__aiter__()) as outputs:
            async for output in outputs:
                if room < 0:
                    continue
                if (room := room - len(output.data)) < 0:
                    output = Output(output.stream, output.data[:room])
                    await self.kill()
                if on_output:
                    on_output(output)
                (buffer := kept[output.stream]).extend(output.data)
                cut |= len(buffer) > KEPT_BYTES
                del buffer[:-KEPT_BYTES]
        if (exit := self._exit) is None:
            raise invalid("this view of the process ends before its exit")
        truncated = cut or self.lost_output or exit["output_truncated"]
        cause = "output_limit" if room < 0 else exit.get("cause")
        return Result(exit["exit_code"], exit["status"], cause, truncated, *map(bytes, kept.values()))

    async def _send(self, data: bytes | None, most_waiting: int) -> bool:
        if (feed := self._input) is None:
            raise invalid("this process takes no input from here; start it with stdin=True")
        feed.add(data)
        await feed.flush()
        while len(feed.unacknowledged) > most_waiting and not (self._ended or feed.refused):
            # A reader sets the pace, or output would pile up here.
            await (self._link.transport.sleep(_POLL_SECONDS) if self._readers else self._step())
        return not (self._ended or feed.refused)

    async def write(self, data: bytes | str) -> bool:
        """Each byte arrives exactly once. False if the command has ended, or has closed its stdin."""
        data = data.encode() if isinstance(data, str) else data
        for start in range(0, len(data), _INPUT_BYTES):
            alone = not self._readers and start + _INPUT_BYTES >= len(data)  # so nobody would send it later
            if not await self._send(data[start : start + _INPUT_BYTES], 0 if alone else _WINDOW):
                return False
        return True

    async def close_stdin(self) -> None:
        await self._send(None, _WINDOW if self._readers else 0)

    async def resize(self, cols: int, rows: int) -> None:
        if not (self._is_terminal and self._input and 0 < cols < 2**16 and 0 < rows < 2**16):
            raise invalid("only a terminal can be resized, to between 1 and 65535 columns and rows")
        self._size = json.dumps({"type": "resize", "cols": cols, "rows": rows})
        with suppress(ConnectionError):  # else the next connection tells it
            if socket := self._input.socket:
                await socket.send(self._size)

    async def signal(self, number: int) -> None:
        await self._link.call("POST", f"{self._base}/processes/{self.id}:signal", {"signal": int(number)})

    async def kill(self) -> None:
        """Ends all that it has started."""
        await self._link.call("POST", f"{self._base}/processes/{self.id}:kill", repeatable=True)
