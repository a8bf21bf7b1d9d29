"""What the worker needs from a runtime. It makes the instance's folder, cgroup and namespace itself."""

from pathlib import Path
from typing import Protocol

from spacebox.model.shapes import Shape
from spacebox.model.states import Failure
from spacebox.model.templates import Image
from spacebox.worker.installed import Installed
from spacebox.worker.records import Build, Instance
from spacebox.worker.snapshots import Snapshot
from spacebox.worker.watch import Watch


class Runtime(Protocol):
    async def new_build(self, shape: Shape, image: Image, installed: Installed) -> Build: ...

    def memory_ceiling(self, build: Build) -> int:
        """The cgroup's limit: the guest's memory, and room for the runtime itself."""

    def task_ceiling(self, build: Build) -> int: ...

    def working_room(self, kernel_bytes: int) -> int:
        """The memory that a save or a restore needs on top of the ceiling."""

    def disk_bytes(self, instance: Instance) -> int: ...

    def disk_to_save(self, instance: Instance) -> int: ...

    def disk_to_restore(self, snapshot: Snapshot, folder: Path) -> int: ...

    def obstacle(self, snapshot: Snapshot) -> str | None:
        """Why its memory cannot be restored on this host."""

    def add_link(self, instance: Instance) -> None:
        """Called inside the instance's new network namespace."""

    async def boot(self, instance: Instance, disk: Path | None) -> None:
        """On a copy of `disk` if there is one: a snapshot's `disk`, or an ended instance's."""

    async def restore(self, instance: Instance, snapshot: Path) -> None: ...

    async def pause(self, instance: Instance) -> None: ...

    async def resume(self, instance: Instance) -> None: ...

    async def save(self, instance: Instance, snapshot: Path, *, last: bool) -> None:
        """The instance lives on. After its `last` save it stands still, so as not to get ahead of it."""

    def disk_to_stop(self, instance: Instance) -> int: ...

    async def keep_disk(self, instance: Instance, snapshot: Path) -> None:
        """Its processes have been ended. Raises GuestFailed."""

    async def release(self, instance: Instance) -> None:
        """Comes after each save. Also after one that failed, or that an earlier worker began."""

    def main_pid(self, instance: Instance) -> int | None:
        """The process whose end is the instance's end."""

    def watch(self, instance: Instance) -> Watch: ...

    def cause_of_death(self, instance: Instance) -> Failure: ...

    def last_words(self, instance: Instance) -> str: ...
