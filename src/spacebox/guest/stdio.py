"""The agent's ends of a command's pipes or terminal."""

import fcntl
import os
import select
import struct
import threading
import time

from spacebox.guest.output import Log
from spacebox.guest.refusal import Refusal
from spacebox.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.children import FileActions

_FIONREAD = 0x541B
_TIOCSWINSZ = 0x5414
# After the exit, a helper such as `> >(tee log)` gets this long, and this much, to finish.
_LATE_SECONDS = 0.05
_LATE_BYTES = 1024 * 1024


def _read(fd: int) -> bytes | None:
    try:
        return os.read(fd, frames.CHUNK_BYTES)
    except BlockingIOError:
        return None
    except OSError:  # a terminal ends with EIO
        return b""


class Stdio:
    def __init__(self, stdin: bool, window: dict[str, int] | None) -> None:
        self._wants_stdin = stdin
        self._window = window
        self._input: int | None = None
        self._input_lock = threading.Lock()
        self._outputs: dict[int, int] = {}
        self._childs_ends: list[int] = []
        self._poller = select.poll()
        self._exit_signal = os.eventfd(0)
        self._exited = False

    def open(self) -> "FileActions":
        if self._window:
            master, slave = os.openpty()
            self._childs_ends.append(slave)
            self._outputs[master] = frames.STDOUT
            self._input = os.dup(master)
            self.resize(self._window["cols"], self._window["rows"])
            os.set_blocking(master, False)
            # Opened by path after setsid, it becomes the controlling terminal.
            return [
                (os.POSIX_SPAWN_OPEN, 0, os.readlink(f"/proc/self/fd/{slave}"), os.O_RDWR, 0),
                (os.POSIX_SPAWN_DUP2, 0, 1),
                (os.POSIX_SPAWN_DUP2, 0, 2),
            ]
        actions: FileActions = []
        if self._wants_stdin:
            theirs, self._input = os.pipe()
            self._childs_ends.append(theirs)
            os.set_blocking(self._input, False)
            actions.append((os.POSIX_SPAWN_DUP2, theirs, 0))
        else:
            actions.append((os.POSIX_SPAWN_OPEN, 0, "/dev/null", os.O_RDONLY, 0))
        for target, kind in ((1, frames.STDOUT), (2, frames.STDERR)):
            ours, theirs = os.pipe()
            self._childs_ends.append(theirs)
            self._outputs[ours] = kind
            actions.append((os.POSIX_SPAWN_DUP2, theirs, target))
        return actions

    def handed_over(self) -> None:
        while self._childs_ends:
            os.close(self._childs_ends.pop())

    def exited(self) -> None:
        os.eventfd_write(self._exit_signal, 1)

    def _pass_on(self, log: Log | None, timeout: float | None) -> int:
        moved = 0
        for fd, _ in self._poller.poll(None if timeout is None else max(0.0, timeout) * 1000):
            if fd == self._exit_signal:
                self._poller.unregister(fd)
                self._exited = True
            elif data := _read(fd):
                moved += len(data)
                if log:
                    log.append(self._outputs[fd], data)
            elif data is not None:
                self._poller.unregister(fd)
                del self._outputs[fd]
                os.close(fd)
        return moved

    def copy_until_exit(self, log: Log) -> None:
        """Returns with all that the command wrote in the log, even if a child keeps the pipes open."""
        for fd in (*self._outputs, self._exit_signal):
            self._poller.register(fd, select.POLLIN)
        while not self._exited:
            log.wait_for_room()
            self._pass_on(log, None)
        for fd, kind in self._outputs.items():
            (owed,) = struct.unpack("i", fcntl.ioctl(fd, _FIONREAD, bytes(4)))
            while owed > 0 and (data := _read(fd)):
                log.append(kind, data)
                owed -= len(data)
        deadline, late = time.monotonic() + _LATE_SECONDS, 0
        while self._outputs and late < _LATE_BYTES and time.monotonic() < deadline:
            late += self._pass_on(log, deadline - time.monotonic())

    def discard_the_rest(self) -> None:
        """Children that outlive the command can go on writing."""
        self.close_input()
        while self._outputs:
            self._pass_on(None, None)

    def close(self) -> None:
        self.handed_over()
        self.close_input()
        for fd in (*self._outputs, self._exit_signal):
            os.close(fd)
        self._outputs.clear()

    def write(self, data: bytes, timeout: float) -> int:
        """Write what fits within the timeout, and say how much that was."""
        with self._input_lock:
            if self._input is None:
                raise Refusal("conflict", "the command's stdin is closed")
            fd = os.dup(self._input)
        try:
            poller = select.poll()
            poller.register(fd, select.POLLOUT)
            return os.write(fd, data) if poller.poll(timeout * 1000) else 0
        except BlockingIOError:
            return 0
        except OSError:
            raise Refusal("conflict", "the command has closed its stdin") from None
        finally:
            os.close(fd)

    def close_input(self) -> None:
        with self._input_lock:
            if self._input is not None:
                os.close(self._input)
                self._input = None

    def resize(self, cols: int, rows: int) -> None:
        with self._input_lock:
            if self._window and self._input is not None:
                fcntl.ioctl(self._input, _TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))
