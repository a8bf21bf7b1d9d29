"""What the worker needs from a runtime. It has made the instance's folder, cgroup and network already."""

from pathlib import Path
from typing import Protocol

from spacebox.worker.cgroups import Memory
from spacebox.worker.records import Build, Instance


class Runtime(Protocol):
    def memory_ceiling(self, build: Build) -> int:
        """The cgroup's limit: the guest's memory, and room for the runtime itself."""

    def task_ceiling(self, build: Build) -> int: ...

    def guest_memory(self, memory: Memory) -> int:
        """The part of a cgroup's memory that counts against the guest's limit."""

    def working_room(self, kernel_bytes: int) -> int:
        """What a save or a restore needs on top of the ceiling."""

    def disk_bytes(self, instance: Instance) -> int: ...

    async def boot(self, instance: Instance) -> None: ...

    async def restore(self, instance: Instance, snapshot: Path) -> None: ...

    async def pause(self, instance: Instance) -> None: ...

    async def resume(self, instance: Instance) -> None: ...

    async def save(self, instance: Instance, snapshot: Path) -> None:
        """The instance lives on, but stands still until `release`: it must not get ahead of its snapshot."""

    async def release(self, instance: Instance) -> None:
        """Also after a save that failed, or that an earlier worker began."""

    def main_pid(self, instance: Instance) -> int | None:
        """The process whose end is the instance's end."""

    def last_words(self, instance: Instance) -> str: ...
