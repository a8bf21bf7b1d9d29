"""Commands' cgroups on a real kernel, which itself holds them to the sandbox's limits."""

import os
import time

from spacebox.guest import linux, spawning
from spacebox.guest.groups import KILL_SECONDS, Group, Groups, read, write

TYPE_CHECKING = False
if TYPE_CHECKING:
    from spacebox.guest.children import FileActions

_MOUNT = "/sys/fs/cgroup"
_ROOT = f"{_MOUNT}/commands"


class _Group(Group):
    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        write(f"{folder}/memory.oom.group", 1)

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        pass

    def spawn(
        self, path: str, argv: list[str], env: dict[str, str], files: "FileActions", reset: tuple[int, ...]
    ) -> int:
        # A thread cannot enter a cgroup apart from its process here, and only root may put a child into one.
        linux.act_as_root()
        cgroup = os.open(self._folder, os.O_PATH)
        try:
            return spawning.into_cgroup(cgroup, path, argv, env, files, reset)
        finally:
            os.close(cgroup)

    def task_count(self) -> int:
        try:
            return int(read(f"{self._folder}/pids.current"))
        except OSError:  # its command has just ended, and it has been removed
            return 0

    def pids(self) -> set[int]:
        try:
            return super().pids()
        except OSError:
            return set()

    def memory_kills(self) -> int:
        words = read(f"{self._folder}/memory.events").split()
        return int(words[words.index(b"oom_kill") + 1])

    def kill(self, leader: int) -> None:
        deadline = time.monotonic() + KILL_SECONDS
        self.reusable = False  # some kernels go on killing whatever is spawned into it
        write(f"{self._folder}/cgroup.kill", 1)
        while self.pids() and time.monotonic() < deadline:
            time.sleep(0.002)


class LinuxGroups(Groups):
    def __init__(self, memory_bytes: int, max_processes: int) -> None:
        super().__init__()
        linux.mount("cgroup2", _MOUNT, "cgroup2")
        os.mkdir(_ROOT)
        # With `cpu`, hundreds of busy processes starve neither the agent nor another command.
        for folder in (_MOUNT, _ROOT):
            write(f"{folder}/cgroup.subtree_control", "+cpu +memory +pids")
        write(f"{_ROOT}/memory.max", memory_bytes)
        write(f"{_ROOT}/pids.max", max_processes)

    def _make(self, number: int) -> Group:
        return _Group(f"{_ROOT}/{number}")

    def task_count(self) -> int:
        return int(read(f"{_ROOT}/pids.current"))

    def memory_bytes(self) -> int:
        return int(read(f"{_ROOT}/memory.current"))
