"""Boots, saves and restores gVisor instances."""

import asyncio
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model.limits import MIB
from spacebox.model.shapes import Shape
from spacebox.model.states import Failure
from spacebox.model.templates import Image
from spacebox.wire.worker import Phase
from spacebox.worker import agent, disks, guest_root, linux, network, subprocesses
from spacebox.worker.installed import Installed, folder_of
from spacebox.worker.records import LAYER, Build, Instance
from spacebox.worker.runtimes.gvisor import spec
from spacebox.worker.runtimes.gvisor.memory import KERNEL_BYTES
from spacebox.worker.runtimes.gvisor.watch import GvisorWatch
from spacebox.worker.snapshots import Snapshot
from spacebox.worker.subprocesses import ProgramFailed, in_own_thread
from spacebox.worker.volumes import Volumes
from spacebox.worker.watch import Watch

# What a guest can take between two looks at its memory, and until the agent has acted.
_BURST_BYTES = 384 * MIB
_BURST_BYTES_PER_CPU = 128 * MIB
_HEADER_SLACK_BYTES = 64 * MIB
_SECONDS = 120
_SLOWEST_BYTES_PER_SECOND = 2 * MIB
_CONTAINER = "sandbox"


def _deadline(size_bytes: int) -> float:
    return _SECONDS + size_bytes / _SLOWEST_BYTES_PER_SECOND


class Gvisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._home = Home(settings.home)
        self._volumes = Volumes(self._home.volumes)
        self._unpaused: set[Path] = set()

    async def new_build(self, shape: Shape, image: Image, installed: Installed) -> Build:
        return Build(
            shape,
            image,
            installed.digests("runsc", "interpreter", "agent"),
            installed.parts["runsc"].version,
            self._settings.gvisor_platform,
            self._settings.max_processes,
            self._settings.max_open_files,
        )

    def memory_ceiling(self, build: Build) -> int:
        size = build.shape.size
        cpus = min(size.vcpu, os.cpu_count() or 1)
        return size.memory_mib * MIB + KERNEL_BYTES + _BURST_BYTES + (cpus - 1) * _BURST_BYTES_PER_CPU

    def task_ceiling(self, build: Build) -> int:
        # Reaching it kills the sandbox, so it is a backstop far above the guest's own limit.
        return (24 if build.platform == "ptrace" else 8) * build.max_processes + 256

    def working_room(self, kernel_bytes: int) -> int:
        # A file takes 3 KB at rest and 9.5 KB while it is being saved.
        return 3 * kernel_bytes

    def disk_bytes(self, instance: Instance) -> int:
        return sum(entry.stat().st_blocks * 512 for entry in os.scandir(instance.folder / "disk"))

    def disk_to_save(self, instance: Instance) -> int:
        return instance.cgroup.memory().total + self.disk_bytes(instance)

    def disk_to_restore(self, snapshot: Snapshot, folder: Path) -> int:
        return max(0, sum(file.stat().st_size for file in folder.iterdir()) - snapshot.memory_bytes)

    def obstacle(self, snapshot: Snapshot) -> str | None:
        return None  # runsc compares the CPU's features itself, and names those that are missing

    def add_link(self, instance: Instance) -> None:
        network.add_veth()

    def _runsc(self, instance: Instance, *arguments: str) -> list[str]:
        return [
            str(folder_of(self._home.programs, instance.build.programs["runsc"]) / "runsc"),
            # Its control socket goes under --root, and a longer path would not fit a socket's address.
            "--root=/proc/self/cwd/state",
            f"--platform={instance.build.platform}",
            "--overlay2=none",
            "--net-disconnect-ok",
            "--cpu-num-from-quota",
            *arguments,
            _CONTAINER,
        ]

    def _prepare(self, instance: Instance, layer: Path | None) -> None:
        build, folder = instance.build, instance.folder
        for name in ("state", "disk", "boot"):
            (folder / name).mkdir(0o700)
        memory = build.shape.size.memory_mib * MIB
        (folder / "boot" / "boot.json").write_bytes(guest_root.boot_file(instance, on_linux=False))
        if layer:
            disks.link(layer, folder / "boot" / LAYER)
        (folder / "guest-memory").write_text(f"{memory}\n")
        programs = (folder_of(self._home.programs, build.programs[name]) for name in ("interpreter", "agent"))
        (folder / "config.json").write_text(json.dumps(spec.config(instance, *programs)))

    def _launch(self, instance: Instance, seconds: float, *arguments: str, layer: Path | None = None) -> None:
        """On a thread of its own: the mounts exist for runsc alone, and go when it does."""
        self._prepare(instance, layer)
        folder = instance.folder
        files.make_folder(folder / "volumes", 0o755)
        linux.private_mounts()
        layers = [folder_of(self._home.layers, digest) for digest in instance.build.image.layers]
        guest_root.mount(layers, folder)
        # runsc's own "ro" holds only inside its kernel, and every sandbox shares the programs.
        for shared in (self._home.programs, folder / "boot"):
            linux.bind(shared, shared, linux.MS_RDONLY | linux.MS_NODEV)
        # The guest can write to the slot, and the host's disk must not be what it writes to.
        linux.mount(
            "volumes",
            folder / "volumes",
            "tmpfs",
            linux.MS_NODEV | linux.MS_NOSUID,
            "size=4k,nr_inodes=64,mode=755",
        )
        for mount in instance.build.mounts:
            self._volumes.mount(mount, folder / "volumes")
        # runsc reports the cgroup's limit as the guest's MemTotal; show it the guest's share.
        linux.mount(folder / "guest-memory", instance.cgroup.memory_limit_file, flags=linux.MS_BIND)
        # runsc starts in the cgroup, yet would join and leave it, and on v1 wait for a host-wide lock twice.
        for path in instance.cgroup.paths:
            if os.path.exists(f"{path}/tasks"):
                linux.mount("/dev/null", f"{path}/cgroup.procs", flags=linux.MS_BIND)
        with network.inside(instance.netns):
            # runsc takes a namespace in which it sees these sysctls for the host's, and refuses it.
            linux.mount("none", "/proc/sys/net/core", "tmpfs")
            runsc = self._runsc(instance, *arguments, "--detach", f"--bundle={folder}")
            argv = instance.cgroup.enter(runsc)
            subprocesses.run(argv, seconds, name="runsc", cwd=folder, log=folder / "runsc.log")

    async def boot(self, instance: Instance, disk: Path | None) -> None:
        await in_own_thread(lambda: self._launch(instance, _SECONDS, "run", layer=disk))

    async def restore(self, instance: Instance, snapshot: Path) -> None:
        seconds = _deadline(sum(file.stat().st_size for file in snapshot.iterdir()))
        await in_own_thread(lambda: self._launch(instance, seconds, "restore", f"--image-path={snapshot}"))

    async def pause(self, instance: Instance) -> None:
        # The freezer also stops the Sentry's own idling, which `runsc pause` does not.
        await instance.cgroup.freeze()

    async def resume(self, instance: Instance) -> None:
        instance.cgroup.thaw()

    def _call(self, instance: Instance, seconds: float, *arguments: str) -> None:
        # runsc inherits the lock, so a new worker waits for the call that a killed one left running.
        with files.lock_within(instance.folder / "calls.lock", seconds) as lock:
            subprocesses.run(
                self._runsc(instance, *arguments), seconds, cwd=instance.folder, keep_open=[lock]
            )

    def _save_seconds(self, instance: Instance) -> float:
        return _deadline(self.disk_to_save(instance))

    def _sync_volumes(self, instance: Instance) -> None:
        """They are mounted for the gofer alone."""
        for mount in filter(lambda mount: mount.writable, instance.build.mounts):
            (gofer,) = self._processes(instance, b"runsc-gofer")
            linux.sync_filesystem(Path(f"/proc/{gofer}/root/volumes/{mount.name}"))

    async def save(self, instance: Instance, snapshot: Path, *, last: bool) -> None:
        seconds = self._save_seconds(instance)
        # Without --leave-running, a checkpoint that fails kills the sandbox.
        checkpoint = ("checkpoint", "--leave-running", "--compression=none", f"--image-path={snapshot}")
        instance.cgroup.thaw()  # runsc hangs on a frozen cgroup
        if pausing := last or instance.record.phase is Phase.PAUSED:
            await in_own_thread(lambda: self._call(instance, _SECONDS, "pause"))
        await in_own_thread(lambda: self._call(instance, seconds, *checkpoint))
        await asyncio.to_thread(self._sync_volumes, instance)
        if not pausing:
            self._unpaused.add(instance.folder)

    def disk_to_stop(self, instance: Instance) -> int:
        """A file's headers take less than the memory that the file does."""
        return self.disk_to_save(instance) + _HEADER_SLACK_BYTES

    async def keep_disk(self, instance: Instance, snapshot: Path) -> None:
        most = self.disk_to_stop(instance)
        with (snapshot / LAYER).open("xb") as file:  # which only another guest will read
            seconds = _SECONDS + _deadline(most)
            await agent.export(
                instance, "export", lambda data: asyncio.to_thread(file.write, data), most, seconds
            )
        await asyncio.to_thread(self._sync_volumes, instance)

    async def release(self, instance: Instance) -> None:
        if instance.folder in self._unpaused:  # which spares a checkpoint two runs of runsc
            self._unpaused.remove(instance.folder)
            return
        instance.cgroup.thaw()
        try:
            await in_own_thread(lambda: self._call(instance, self._save_seconds(instance), "resume"))
        except ProgramFailed as error:
            if "in state running" not in str(error):  # the save did not get as far as pausing
                raise

    def _processes(self, instance: Instance, name: bytes) -> Iterator[int]:
        pids = instance.cgroup.pids()
        for pid in pids:
            with suppress(FileNotFoundError, ProcessLookupError):
                # The stubs, one for each guest address space, descend from the Sentry.
                parent = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
                if parent not in pids and Path(f"/proc/{pid}/cmdline").read_bytes().startswith(name):
                    yield pid

    def main_pid(self, instance: Instance) -> int | None:
        return next(self._processes(instance, b"runsc-sandbox"), None)

    def watch(self, instance: Instance) -> Watch:
        return GvisorWatch(instance, self.main_pid)

    def cause_of_death(self, instance: Instance) -> Failure:
        with suppress(FileNotFoundError):
            if instance.cgroup.oom_kills():
                limit = instance.build.shape.size.memory_mib
                return Failure(
                    "out_of_memory",
                    f"it ran out of memory (limit {limit} MiB) faster than a command could be ended",
                )
            if instance.cgroup.refused_forks():
                return Failure(
                    "process_limit", f"it went far past its limit of {instance.build.max_processes} processes"
                )
        return Failure("runtime_exited", "its kernel or its first process, the agent, crashed or was killed")

    def last_words(self, instance: Instance) -> str:
        with suppress(FileNotFoundError), open(instance.folder / "runsc.log", "rb") as log:
            return subprocesses.tail(log.fileno())
        return ""
