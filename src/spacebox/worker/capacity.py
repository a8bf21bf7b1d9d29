"""What this host has room for."""

import asyncio
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from spacebox.host.settings import Settings
from spacebox.model.errors import Code, SpaceError
from spacebox.model.limits import MIB


def _meminfo(name: str) -> int:
    words = Path("/proc/meminfo").read_text().split()
    return int(words[words.index(f"{name}:") + 1]) * 1024


class Shortage(SpaceError):
    """Of something that the pools hold too."""

    def __init__(self, message: str, *, of_disk: bool = False) -> None:
        super().__init__(Code.CAPACITY_UNAVAILABLE, message)
        self.of_disk = of_disk


def _require(what: str, free: int, needed: int, floor_mib: int) -> None:
    if free - needed < floor_mib * MIB:
        raise Shortage(
            f"the host is short of {what}: {free // MIB} MiB are free, this needs {needed // MIB}, "
            f"and SPACE_MIN_FREE_{what.upper()}_MIB keeps {floor_mib}",
            of_disk=what == "disk",
        )


class Capacity:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.total_memory = _meminfo("MemTotal")
        # For work that is under way and does not show in the free figures yet.
        self._reserved_memory = self._reserved_disk = 0

    @property
    def shared_ceiling(self) -> int:
        """The limit of the cgroup that holds all instances."""
        return max(self.total_memory // 2, self.total_memory - self._settings.min_free_memory_mib * MIB)

    @property
    def shared_tasks(self) -> int:
        """The same for tasks: the host keeps a quarter of its pids, whatever the sandboxes do."""
        return (
            3
            * min(int(Path("/proc/sys/kernel", name).read_text()) for name in ("pid_max", "threads-max"))
            // 4
        )

    def free_memory(self) -> int:
        return _meminfo("MemAvailable")

    def free_disk(self) -> int:
        disk = os.statvfs(self._settings.home)
        return disk.f_bavail * disk.f_frsize

    def disk_is_critical(self) -> bool:
        return self.free_disk() < self._settings.min_free_disk_mib * MIB // 2

    def _spare_memory(self) -> int:
        """Pools are given up well before a start would be refused."""
        kept = self._settings.min_free_memory_mib * MIB + self.total_memory // 10
        return _meminfo("MemAvailable") - self._reserved_memory - kept

    def is_tight(self) -> bool:
        return self._spare_memory() < 0 or self.disk_is_critical()

    def can_spare(self, size: int) -> bool:
        """With a margin, or a pool would be filled and given up by turns."""
        disk = self.free_disk() - 2 * self._settings.min_free_disk_mib * MIB
        return min(self._spare_memory() - self.total_memory // 20, disk) > size

    async def find_disk_fillers(self, disk_use: Callable[[], dict[str, int]]) -> list[str]:
        """Waits until the host's disk is nearly full, and returns the sandboxes whose disks still grow."""
        before: dict[str, int] = {}
        while True:
            await asyncio.sleep(0.02 if before else 0.25)
            use = disk_use() if self.disk_is_critical() else {}
            if growing := [name for name, size in use.items() if size > before.get(name, size) + MIB]:
                return growing
            before = {name: before.get(name, size) for name, size in use.items()}

    @property
    def most_promised_mib(self) -> int:
        return int(self._settings.memory_overcommit * self.total_memory) // MIB

    def admit(self, promised_mib: int, wanted_mib: int) -> None:
        if promised_mib + wanted_mib > (most := self.most_promised_mib):
            raise SpaceError(
                Code.CAPACITY_UNAVAILABLE,
                f"the host is full: its sandboxes have {promised_mib} MiB of memory between them, and "
                f"{wanted_mib} more would pass the {most} that SPACE_MEMORY_OVERCOMMIT allows. "
                "Suspend or delete one",
            )

    def require_memory(self, size: int) -> None:
        _require("memory", _meminfo("MemAvailable"), size, self._settings.min_free_memory_mib)

    def require_disk(self, size: int) -> None:
        _require("disk", self.free_disk(), size, self._settings.min_free_disk_mib)

    @contextmanager
    def reserve_disk(self, size: int) -> Iterator[None]:
        self.require_disk(self._reserved_disk + size)
        self._reserved_disk += size
        try:
            yield
        finally:
            self._reserved_disk -= size

    @contextmanager
    def reserve(self, memory_bytes: int, disk_bytes: int) -> Iterator[None]:
        self.require_memory(self._reserved_memory + memory_bytes)
        self._reserved_memory += memory_bytes
        try:
            with self.reserve_disk(disk_bytes):
                yield
        finally:
            self._reserved_memory -= memory_bytes
