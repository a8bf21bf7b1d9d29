"""One cgroup for each command, which neither setsid nor a double fork can leave."""

import itertools
import os
from abc import ABC, abstractmethod

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.children import FileActions

KILL_SECONDS = 20

_PAGE_BYTES = 4096
_SAMPLE = 16


def read(path: str) -> bytes:
    fd = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(fd, 65536), b""))
    finally:
        os.close(fd)


def write(path: str, value: object) -> None:
    fd = os.open(path, os.O_WRONLY)
    try:
        os.write(fd, str(value).encode())
    finally:
        os.close(fd)


class Group(ABC):
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.reusable = True
        os.mkdir(folder)

    @abstractmethod
    def __enter__(self) -> None:
        """Comes before `spawn`, while the thread is still root's."""

    @abstractmethod
    def __exit__(self, *_: object) -> None: ...

    @abstractmethod
    def spawn(
        self, path: str, argv: list[str], env: dict[str, str], files: "FileActions", reset: tuple[int, ...]
    ) -> int:
        """As this thread's user, in a new session, with the signals in `reset` at their defaults."""

    @abstractmethod
    def task_count(self) -> int: ...

    @abstractmethod
    def memory_kills(self) -> int:
        """How many of its processes the kernel has ever ended for lack of memory."""

    @abstractmethod
    def kill(self, leader: int) -> None: ...

    def pids(self) -> set[int]:
        return {int(word) for word in read(f"{self._folder}/cgroup.procs").split()} - {1}

    def remove(self) -> None:
        try:
            os.rmdir(self._folder)
        except OSError:
            return  # root has made a cgroup in it

    def spare_the_rest(self) -> None:
        """From now on, where the kernel ends a process for lack of memory, it leaves the others."""
        if os.path.exists(switch := f"{self._folder}/memory.oom.group"):
            write(switch, 0)
            self.reusable = False

    def sizes(self) -> dict[int, int]:
        found = {}
        for pid in self.pids():
            try:
                found[pid] = int(read(f"/proc/{pid}/statm").split()[1]) * _PAGE_BYTES
            except (OSError, IndexError):
                continue
        return found

    def resident_bytes(self) -> int:
        return sum(self.sizes().values())


class Groups(ABC):
    """Either kernel keeps a removed cgroup's memory for long, so emptied ones are used again."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._spare: list[Group] = []

    @abstractmethod
    def _make(self, number: int) -> Group: ...

    @abstractmethod
    def task_count(self) -> int:
        """Of all commands, zombies included: they hold their slots."""

    def memory_bytes(self) -> int | None:
        """Of all commands, where only the guest can tell."""
        return None

    def take(self) -> Group:
        try:
            return self._spare.pop()
        except IndexError:
            return self._make(next(self._numbers))

    def give_back(self, group: Group) -> None:
        if group.reusable:
            self._spare.append(group)
        else:
            group.remove()


def parent_of_zombies(candidates: list[Group]) -> Group | None:
    """Judged by a sample."""
    members = {group: group.pids() for group in candidates}
    listed = {int(name) for name in os.listdir("/proc") if name.isdigit()}
    zombies = sorted(listed.difference({1}, *members.values()))
    votes = []
    for pid in zombies[:: len(zombies) // _SAMPLE + 1]:
        try:
            parent = int(read(f"/proc/{pid}/stat").rpartition(b")")[2].split()[1])
        except (OSError, IndexError):
            continue
        votes += [group for group, pids in members.items() if parent in pids]
    return max(votes, key=votes.count, default=None)
