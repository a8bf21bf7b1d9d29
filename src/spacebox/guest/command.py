"""One command, from its start to its exit."""

import os
import signal
import threading
import time

from spacebox.guest import accounts, children, threads
from spacebox.guest.groups import Group, Groups
from spacebox.guest.output import Log
from spacebox.guest.refusal import Refusal
from spacebox.guest.stdio import Stdio
from spacebox.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Json = dict[str, Any]

TIMEOUT = "timeout"
_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_GIVING_UP_SECONDS = 2
_FULL_DISK_BYTES = 256 * 1024


class Command:
    def __init__(self, process_id: str, spec: "Json", log: Log, groups: Groups) -> None:
        self.id = process_id
        self.log = log
        self.pid = 0
        self.refusal: Refusal | None = None
        self.exit: Json | None = None
        self.deadline: float | None = None
        self.shown = {key: spec.get(key) for key in ("argv", "cwd", "user", "tag", "env")}
        words = (*spec["argv"], *(each for pair in spec.get("env", {}).items() for each in pair))
        self.weight = sum(len(word) + 64 for word in words)
        self.of_app = "when_ended" in spec
        self._when_ended: Callable[[], None] = spec.get("when_ended", bool)
        self.on_terminal = bool(spec.get("pty"))
        self.stdio = Stdio(spec.get("stdin", False), spec.get("pty"))
        self.group: Group | None = None
        """None once nothing of the command is left."""
        self._groups = groups
        self._earlier_memory_kills = 0
        self._group_lock = threading.RLock()
        self._ended_by: str | None = None
        self._status: int | None = None
        self._feed_lock = threading.Lock()
        self._fed = ("", 0)

    def start(self, spec: "Json", defaults: "Json", on_failure: "Callable[[], None]") -> None:
        """`on_failure` runs before a non-zero exit is reported, to find the limit that may have caused it."""
        try:
            account = accounts.find(spec.get("user") or defaults["user"])
            env = {"PATH": _DEFAULT_PATH, "HOME": account.home, "USER": account.name, "LOGNAME": account.name}
            if spec.get("pty"):
                env["TERM"] = "xterm-256color"
            env |= defaults["env"] | spec.get("env", {})
            base = account.start(defaults)
            cwd = os.path.join(base, account.expand(spec["cwd"])) if spec.get("cwd") else base
            self.group = self._groups.take()
            self._earlier_memory_kills = self.group.memory_kills()
            if self.of_app:
                self.group.spare_the_rest()
            if spec.get("timeout_seconds"):
                self.deadline = time.monotonic() + spec["timeout_seconds"]
            self.pid = children.start(
                spec["argv"], env, cwd, account, self.group, self.stdio.open, self._reaped
            )
        except BaseException:
            self.stdio.close()
            self.log.close()
            self.release()
            raise
        self.stdio.handed_over()
        threads.run(lambda: self._follow(on_failure))

    def _reaped(self, status: int) -> None:
        self._status = status
        self.deadline = None
        self.log.hurry()
        self.stdio.exited()

    def _follow(self, on_failure: "Callable[[], None]") -> None:
        self.stdio.copy_until_exit(self.log)
        code = os.waitstatus_to_exitcode(self._status or 0)
        try:
            if code and self.group and self.group.memory_kills() > self._earlier_memory_kills:
                self.kill("out_of_memory")
            elif code:
                on_failure()
            if self._ended_by:
                with self._group_lock:  # the kill is still at work on the children
                    pass
        finally:
            self.exit = self._describe_exit(code)
            self.log.close()
            self._when_ended()
        self.stdio.discard_the_rest()
        self.stdio.close()
        self.release()

    def _describe_exit(self, code: int) -> "Json":
        result: Json = {"status": "exited", "code": code, "ended_at": time.time()}
        if code < 0:
            result |= {"status": "signaled", "code": 128 - code, "signal": -code}
        if self._ended_by == TIMEOUT and code == -signal.SIGKILL:
            result |= {"status": "timed_out", "code": 124}
        elif self._ended_by not in (None, TIMEOUT, "kill"):
            result["cause"] = self._ended_by
        elif code > 0:
            disk = os.statvfs("/")
            if disk.f_bavail * disk.f_frsize < _FULL_DISK_BYTES:
                result["cause"] = "disk_full"
        return result

    def release(self) -> None:
        """Give the cgroup back, unless a child is still in it."""
        if self._group_lock.acquire(blocking=False):
            try:
                if self.group and self.log.closed and not self.group.pids():
                    group, self.group = self.group, None
                    self._groups.give_back(group)
            finally:
                self._group_lock.release()

    def kill(self, why: str = "kill") -> None:
        with self._group_lock:
            self._ended_by = self._ended_by or why
            if self.group:
                self.group.kill(self.pid)

    def give_up_memory(self) -> None:
        """An app may be a server whose workers come and go, so it loses its largest process alone."""
        sizes = self.group.sizes() if self.of_app and self.group else {}
        if not sizes or (largest := max(sizes, key=sizes.__getitem__)) == self.pid:
            self.kill("out_of_memory")
            return
        deadline = time.monotonic() + _GIVING_UP_SECONDS
        while self.group and largest in self.group.pids() and time.monotonic() < deadline:
            try:
                os.kill(largest, signal.SIGKILL)
            except ProcessLookupError:
                return
            time.sleep(0.002)

    def signal(self, number: int) -> None:
        """To the whole process group, as a terminal does it, so that `sh -c` does not swallow it."""
        if number == signal.SIGKILL:
            self.kill()
        elif self._status is None:
            try:
                os.killpg(self.pid, number)
            except ProcessLookupError:
                return

    def feed(self, writer: str, offset: int, data: bytes) -> bool:
        """Write `writer`'s bytes from `offset` on to stdin. False means: a few seconds passed, call again."""
        deadline = time.monotonic() + frames.HEARTBEAT_SECONDS
        with self._feed_lock:
            done = max(0, self._fed[1] - offset) if self._fed[0] == writer else 0
            while done < len(data) and (left := deadline - time.monotonic()) > 0:
                done += self.stdio.write(data[done:], left)
                self._fed = (writer, offset + done)
            return done >= len(data)

    def describe(self) -> "Json":
        return {
            "id": self.id,
            "pid": self.pid,
            "exit": self.exit,
            "on_terminal": self.on_terminal,
            **self.shown,
        }
