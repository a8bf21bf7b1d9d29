"""Boots, saves and restores microVMs."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model.errors import unmet
from spacebox.model.limits import MIB
from spacebox.model.shapes import Shape
from spacebox.model.states import Failure
from spacebox.model.templates import Image
from spacebox.wire.worker import Phase
from spacebox.worker import agent, disks, guest_root, network
from spacebox.worker.capacity import Capacity
from spacebox.worker.installed import Installed, folder_of
from spacebox.worker.machine import Machine
from spacebox.worker.records import DISK, Build, Instance
from spacebox.worker.runtimes.firecracker import api, calls, endings, initramfs, versions
from spacebox.worker.runtimes.firecracker.drives import Drives
from spacebox.worker.runtimes.firecracker.jail import SECONDS, Jail
from spacebox.worker.runtimes.firecracker.watch import FirecrackerWatch
from spacebox.worker.snapshots import Snapshot, cannot_restore
from spacebox.worker.subprocesses import in_own_thread
from spacebox.worker.volumes import Volumes
from spacebox.worker.watch import Watch

MOST_CPUS = 32

# The guest's kernel and the agent. Page structures and tables grow with the memory that they describe.
_GUEST_KERNEL_MIB = 96
# Firecracker, KVM's tables, and the page cache that its drives are written through.
_HOST_SIDE_BYTES = 128 * MIB
_SLOWEST_BYTES_PER_SECOND = 2 * MIB
# The memory as it was when dirty pages were last counted from zero. While it is missing, no diff is made.
_BASE = "base"


def machine_mib(limit_mib: int) -> int:
    """The microVM's memory, of which commands get `limit_mib`."""
    return limit_mib + _GUEST_KERNEL_MIB + limit_mib // 50


def _memory_mib(build: Build) -> int:
    return machine_mib(build.shape.size.memory_mib)


def _jail(instance: Instance) -> Jail:
    return Jail(instance.folder, instance.cgroup)


class Firecracker:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._home = Home(settings.home)
        self._drives = Drives(self._home, Capacity(settings).require_disk)
        self._volumes = Volumes(self._home.volumes)

    async def new_build(self, shape: Shape, image: Image, installed: Installed) -> Build:
        if shape.size.vcpu > MOST_CPUS:
            raise unmet(f"a Firecracker sandbox has at most {MOST_CPUS} CPUs")
        return Build(
            shape,
            image,
            installed.digests("firecracker", "kernel"),
            installed.parts["firecracker"].version,
            "kvm",
            self._settings.max_processes,
            self._settings.max_open_files,
            await in_own_thread(lambda: self._drives.obtain(image.layers, installed)),
            installed.parts["kernel"].version,
        )

    def memory_ceiling(self, build: Build) -> int:
        memory = _memory_mib(build) * MIB
        return memory + memory // 100 + _HOST_SIDE_BYTES

    def task_ceiling(self, build: Build) -> int:
        return build.shape.size.vcpu + 32

    def working_room(self, kernel_bytes: int) -> int:
        return _HOST_SIDE_BYTES

    def disk_bytes(self, instance: Instance) -> int:
        return disks.used_bytes(instance.folder / DISK)

    def disk_to_save(self, instance: Instance) -> int:
        memory = _memory_mib(instance.build) * MIB
        if (base := instance.folder / _BASE).exists():
            memory = min(memory, disks.cost_of_copy(base) + instance.cgroup.memory().total)
        return memory + disks.cost_of_copy(instance.folder / DISK)

    def disk_to_restore(self, snapshot: Snapshot, folder: Path) -> int:
        return disks.cost_of_copy(folder / DISK)

    def obstacle(self, snapshot: Snapshot) -> str | None:
        for name, digest in snapshot.build.drives.items():
            if not self._drives.path(digest).exists():
                return f"its {name} drive is gone from this home"
        return Machine.this().differs_from(snapshot.machine)

    def add_link(self, instance: Instance) -> None:
        network.add_tap(_jail(instance).uid(self._settings.firecracker_first_uid))

    def _furnish(self, instance: Instance, disk: Path | None) -> Jail:
        jail, own = _jail(instance), instance.folder / DISK
        jail.make()
        if disk:
            disks.copy(disk, own)
            files.sync(own)  # the original is about to go, and the guest was told that its files are safe
        else:
            disks.make(own, instance.build.shape.size.disk_mib)
        os.link(own, jail.root / calls.DISK)
        for number, mount in enumerate(instance.build.mounts):
            self._volumes.lend(mount, jail.root / calls.volume_drive(number))
        # A guest cannot gain a drive, so every one has the slot that a volume takes the place of.
        if not instance.build.mounts:
            with (jail.root / calls.VOLUME).open("wb") as slot:
                slot.truncate(MIB)
        for name, digest in instance.build.drives.items():
            jail.share(self._drives.path(digest), name)
        return jail

    async def _start(self, instance: Instance, jail: Jail) -> None:
        programs = folder_of(self._home.programs, instance.build.programs["firecracker"])
        writable = [name for name, shared in calls.drives(instance.build.mounts).items() if not shared]
        largest = max(
            _memory_mib(instance.build) * MIB, *((jail.root / name).stat().st_size for name in writable)
        )
        await jail.start(programs, jail.uid(self._settings.firecracker_first_uid), largest)
        for name in writable:
            jail.offer(name)

    def _furnish_for_boot(self, instance: Instance, disk: Path | None) -> Jail:
        jail = self._furnish(instance, disk)
        kernel = folder_of(self._home.programs, instance.build.programs["kernel"])
        jail.share(kernel / "vmlinux", calls.KERNEL)
        boot = guest_root.boot_file(instance, on_linux=True)
        own = initramfs.archive({"init": initramfs.init(instance.build).encode(), "boot.json": boot})
        (jail.root / calls.INITRAMFS).write_bytes((kernel / "initramfs").read_bytes() + own)
        if versions.diffs_are_safe(versions.parse(instance.build.version), _memory_mib(instance.build)):
            (instance.folder / _BASE).touch()  # a booted guest's first diff is one against zeros
        return jail

    async def boot(self, instance: Instance, disk: Path | None) -> None:
        build = instance.build
        jail = await asyncio.to_thread(self._furnish_for_boot, instance, disk)
        await self._start(instance, jail)
        version = versions.parse(build.version)
        await jail.send(
            *calls.configure(version, build.shape.size.vcpu, _memory_mib(build), self._settings, build.mounts)
        )
        await jail.send(calls.START)
        jail.take_in_timer()

    def _furnish_for_restore(self, instance: Instance, snapshot: Path) -> Jail:
        jail, size = self._furnish(instance, snapshot / DISK), _memory_mib(instance.build)
        # Firecracker would map a short file all the same, and crash when the guest reads past its end.
        if (snapshot / calls.MEMORY).stat().st_size != size * MIB:
            raise cannot_restore(instance.build, "its memory file has the wrong size")
        for name in (calls.STATE, calls.MEMORY):
            jail.share(snapshot / name, name)
        if versions.diffs_are_safe(versions.parse(instance.build.version), size):
            os.link(jail.root / calls.MEMORY, instance.folder / _BASE)
        return jail

    async def restore(self, instance: Instance, snapshot: Path) -> None:
        build = instance.build
        try:
            jail = await asyncio.to_thread(self._furnish_for_restore, instance, snapshot)
        except FileNotFoundError as error:
            raise cannot_restore(build, f"its file {Path(error.filename).name} is gone") from None
        await self._start(instance, jail)
        try:
            await jail.send(calls.load(versions.parse(build.version), _memory_mib(build)))
        except (api.Refused, ConnectionError) as error:
            raise cannot_restore(build, str(error)) from None
        jail.take_in_timer()
        await jail.send(*calls.limit_rates(self._settings, build.mounts), calls.RESUME)

    async def pause(self, instance: Instance) -> None:
        await _jail(instance).send(calls.PAUSE)

    async def resume(self, instance: Instance) -> None:
        await _jail(instance).send(calls.RESUME)

    def _save_seconds(self, instance: Instance) -> float:
        return SECONDS + instance.cgroup.memory_limit() / _SLOWEST_BYTES_PER_SECOND

    def _prepare_files(self, instance: Instance) -> bool:
        """Returns whether a diff will do. Firecracker writes one into the file that it finds."""
        jail, base = _jail(instance), instance.folder / _BASE
        (jail.root / calls.NEW_STATE).touch(0o600)
        if diff := base.exists():
            disks.copy(base, jail.root / calls.NEW_MEMORY)
            base.unlink()
        else:
            (jail.root / calls.NEW_MEMORY).touch(0o600)
        for name in (calls.NEW_STATE, calls.NEW_MEMORY):
            jail.offer(name)
        return diff

    def _take_files(self, instance: Instance, snapshot: Path) -> None:
        root = _jail(instance).root
        for new, name in ((calls.NEW_STATE, calls.STATE), (calls.NEW_MEMORY, calls.MEMORY)):
            os.chown(root / new, 0, 0)
            (root / new).chmod(0o444)
            disks.link(root / new, snapshot / name)
        disks.copy(instance.folder / DISK, snapshot / DISK)
        if versions.further_diffs_are_safe(
            versions.parse(instance.build.version), _memory_mib(instance.build)
        ):
            (root / calls.NEW_MEMORY).rename(instance.folder / _BASE)

    async def _sync_and_pause(self, instance: Instance) -> None:
        jail = _jail(instance)
        if instance.record.phase is Phase.PAUSED:
            await jail.send(calls.RESUME)
        # So that the disk is whole without the memory too. A guest that refuses is saved all the same.
        with suppress(OSError):
            await agent.call(instance, "sync", SECONDS)
        await jail.send(calls.PAUSE)

    def disk_to_stop(self, instance: Instance) -> int:
        return 0

    async def keep_disk(self, instance: Instance, snapshot: Path) -> None:
        await self._sync_and_pause(instance)
        os.link(instance.folder / DISK, snapshot / DISK)
        for mount in instance.build.mounts:
            await asyncio.to_thread(files.sync, self._volumes.image(mount))

    async def save(self, instance: Instance, snapshot: Path, *, last: bool) -> None:
        await self._sync_and_pause(instance)
        diff = await asyncio.to_thread(self._prepare_files, instance)
        await _jail(instance).send(calls.save(diff=diff), seconds=self._save_seconds(instance))
        await asyncio.to_thread(self._take_files, instance, snapshot)

    async def release(self, instance: Instance) -> None:
        jail = _jail(instance)
        # Calls are served in turn, so this one waits for a save that an earlier worker asked for.
        await jail.send(calls.DESCRIBE, seconds=self._save_seconds(instance))
        for name in (calls.NEW_STATE, calls.NEW_MEMORY):
            await asyncio.to_thread(files.remove, jail.root / name)

    def main_pid(self, instance: Instance) -> int | None:
        return _jail(instance).last_pid()

    def watch(self, instance: Instance) -> Watch:
        return FirecrackerWatch(instance, _jail(instance), self._settings.firecracker_silence_seconds)

    def cause_of_death(self, instance: Instance) -> Failure:
        with suppress(FileNotFoundError):
            if instance.cgroup.oom_kills():
                return Failure("out_of_memory", "the host ran out of memory for it, and killed Firecracker")
        return endings.failure_of(_jail(instance).status())

    def last_words(self, instance: Instance) -> str:
        words = _jail(instance).console()
        return words if self._settings.firecracker_console else words[-2000:]
