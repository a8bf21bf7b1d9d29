"""One cgroup for each command, which neither setsid nor a double fork can leave."""

import itertools
import os
import signal
import threading
import time

from spacebox.guest import linux
from spacebox.guest.boot import RUN

_ROOT = f"{RUN}/commands"
_KILL_SECONDS = 20
_PAGE_BYTES = 4096
_SAMPLE = 16

_numbers = itertools.count(1)
# gVisor keeps a removed cgroup's memory, so emptied ones are used again.
_spare: list["Group"] = []


def mount(options: str) -> None:
    os.mkdir(_ROOT)
    linux.mount("cgroup", _ROOT, "cgroup", options=options)


def _read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(fd, 65536), b""))
    finally:
        os.close(fd)


def _move_thread(folder: str) -> None:
    fd = os.open(f"{folder}/tasks", os.O_WRONLY)
    try:
        os.write(fd, b"%d" % threading.get_native_id())
    finally:
        os.close(fd)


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


class Group:
    def __init__(self) -> None:
        self._folder = f"{_ROOT}/{next(_numbers)}"
        os.mkdir(self._folder)

    @classmethod
    def take(cls) -> "Group":
        try:
            return _spare.pop()
        except IndexError:
            return cls()

    def give_back(self) -> None:
        _spare.append(self)

    def __enter__(self) -> None:
        """What this thread starts from now on belongs to the group."""
        _move_thread(self._folder)

    def __exit__(self, *_: object) -> None:
        _move_thread(_ROOT)

    def pids(self) -> set[int]:
        return {int(word) for word in _read(f"{self._folder}/cgroup.procs").split()} - {1}

    def task_count(self) -> int:
        return len(_read(f"{self._folder}/tasks").split())

    def resident_bytes(self) -> int:
        total = 0
        for pid in self.pids():
            try:
                total += int(_read(f"/proc/{pid}/statm").split()[1]) * _PAGE_BYTES
            except (OSError, IndexError):
                continue
        return total

    def _stop(self) -> None:
        """Stopped processes keep their slots, so a fork bomb cannot refill those that a kill would free."""
        deadline = time.monotonic() + _KILL_SECONDS
        stopped: set[int] = set()
        while (fresh := self.pids() - stopped) and time.monotonic() < deadline:
            _signal(fresh, signal.SIGSTOP)
            stopped |= fresh

    def kill(self, leader: int) -> None:
        # Against hundreds of busy processes the agent gets few turns, so its first call ends most of them.
        if (pids := self.pids()) and (leader in pids or _process_group(max(pids)) == leader):
            _signal({-leader}, signal.SIGKILL)
        self._stop()
        deadline = time.monotonic() + _KILL_SECONDS
        while (pids := self.pids()) and time.monotonic() < deadline:
            _signal(pids, signal.SIGKILL)
            time.sleep(0.002)


def parent_of_zombies(candidates: list[Group]) -> Group | None:
    """Judged by a sample."""
    members = {group: group.pids() for group in candidates}
    listed = {int(name) for name in os.listdir("/proc") if name.isdigit()}
    zombies = sorted(listed.difference({1}, *members.values()))
    votes = []
    for pid in zombies[:: len(zombies) // _SAMPLE + 1]:
        try:
            parent = int(_read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        votes += [group for group, pids in members.items() if parent in pids]
    return max(votes, key=votes.count, default=None)
