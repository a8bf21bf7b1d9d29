"""Commands' cgroups on gVisor, where they only tell whose a process is."""

import _thread
import os
import signal
import time

from spacebox.guest import linux
from spacebox.guest.boot import RUN
from spacebox.guest.groups import KILL_SECONDS, Group, Groups, read, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.children import FileActions

_ROOT = f"{RUN}/commands"


def _signal(pids: set[int], number: int) -> None:
    for pid in pids:
        try:
            os.kill(pid, number)
        except ProcessLookupError:
            continue


def _process_group(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return None


class _Group(Group):
    def __enter__(self) -> None:
        """What this thread starts from now on belongs to the group."""
        write(f"{self._folder}/tasks", _thread.get_native_id())

    def __exit__(self, *_: object) -> None:
        write(f"{_ROOT}/tasks", _thread.get_native_id())

    def spawn(
        self, path: str, argv: list[str], env: dict[str, str], files: "FileActions", reset: tuple[int, ...]
    ) -> int:
        return os.posix_spawn(path, argv, env, file_actions=files, setsid=True, setsigdef=reset)

    def task_count(self) -> int:
        return len(read(f"{self._folder}/tasks").split())

    def memory_kills(self) -> int:
        return 0  # it has no OOM killer; the host calls `free_memory`

    def _stop(self) -> None:
        """Stopped processes keep their slots, so a fork bomb cannot refill those that a kill would free."""
        deadline = time.monotonic() + KILL_SECONDS
        stopped: set[int] = set()
        while (fresh := self.pids() - stopped) and time.monotonic() < deadline:
            _signal(fresh, signal.SIGSTOP)
            stopped |= fresh

    def kill(self, leader: int) -> None:
        # Against hundreds of busy processes the agent gets few turns, so its first call ends most of them.
        if (pids := self.pids()) and (leader in pids or _process_group(max(pids)) == leader):
            _signal({-leader}, signal.SIGKILL)
        self._stop()
        deadline = time.monotonic() + KILL_SECONDS
        while (pids := self.pids()) and time.monotonic() < deadline:
            _signal(pids, signal.SIGKILL)
            time.sleep(0.002)


class GvisorGroups(Groups):
    def __init__(self) -> None:
        super().__init__()
        os.mkdir(_ROOT)
        linux.mount("cgroup", _ROOT, "cgroup", options="job")

    def _make(self, number: int) -> Group:
        return _Group(f"{_ROOT}/{number}")

    def task_count(self) -> int:
        return linux.task_count() - _thread._count() - 1
