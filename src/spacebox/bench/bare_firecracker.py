"""The baseline: the same Firecracker, jailer, kernel, root drive and size, with no agent and no disk."""

import asyncio
import shlex
import time
from pathlib import Path

from spacebox.bench.baselines import Baselines
from spacebox.bench.subject import ECHO, EXPECTED
from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model.limits import MIB
from spacebox.model.shapes import RuntimeName, Shape
from spacebox.wire.frames import GUEST_ADDRESS
from spacebox.worker import disks, network
from spacebox.worker.cgroups import Cgroup
from spacebox.worker.installed import Installed, folder_of
from spacebox.worker.runtimes.firecracker import calls, initramfs, versions
from spacebox.worker.runtimes.firecracker.drives import Drives
from spacebox.worker.runtimes.firecracker.jail import Jail
from spacebox.worker.runtimes.firecracker.runtime import Firecracker, machine_mib
from spacebox.worker.subprocesses import in_own_thread

_PORT = 7
_SECONDS = 600


class BareFirecracker:
    """Firecracker cannot start a command, so the guest's first process is a netcat that runs one."""

    def __init__(self, settings: Settings) -> None:
        self._home = Home(settings.home)
        self._settings = settings
        self._all = Baselines(settings)
        installed, runtime = Installed.load(self._home), Firecracker(settings)
        shape = Shape(RuntimeName.FIRECRACKER, settings.default_size)
        self._build = build = asyncio.run(
            runtime.new_build(shape, installed.templates["seed"].release.image, installed)
        )
        self._ceiling = runtime.memory_ceiling(build)
        self._memory_mib = machine_mib(shape.size.memory_mib)
        self._version = versions.parse(build.version)
        self._save = calls.save(diff=versions.further_diffs_are_safe(self._version, self._memory_mib))
        self.facts = {"firecracker": build.version, "guest kernel": installed.parts["kernel"].version}

    def _program(self, name: str) -> Path:
        return folder_of(self._home.programs, self._build.programs[name])

    def _jail(self, name: str) -> Jail:
        return Jail(self._all.folder(name), self._all.cgroup(name))

    async def _start(self, name: str, shared: dict[str, Path], *requests: calls.Call) -> None:
        jail, first_uid = self._jail(name), self._settings.firecracker_first_uid

        def make_network() -> None:
            network.create(self._all.folder(name) / "netns")
            network.add_tap(jail.uid(first_uid))

        await in_own_thread(make_network)
        jail.make()
        drives = {drive: Drives(self._home).path(digest) for drive, digest in self._build.drives.items()}
        for inside, source in (drives | shared).items():
            jail.share(source, inside)
        await jail.start(self._program("firecracker"), jail.uid(first_uid), self._memory_mib * MIB)
        for file in (calls.DISK, calls.VOLUME, calls.NEW_STATE, calls.NEW_MEMORY):
            (jail.root / file).touch()
            jail.offer(file)
        await jail.send(*requests)

    def create(self) -> str:
        name, kernel, build = self._all.add(self._ceiling), self._program("kernel"), self._build
        variables = shlex.join(f"{key}={value}" for key, value in build.image.env.items())
        serve = f"exec /busybox nc -ll -p {_PORT} -e /busybox chroot /root {shlex.join(ECHO)}"
        own = initramfs.archive({"init": f"{initramfs.MOUNT_ROOT}export {variables}\n{serve}\n".encode()})
        first_files = self._all.folder(name) / calls.INITRAMFS
        first_files.write_bytes((kernel / "initramfs").read_bytes() + own)
        shared = {calls.KERNEL: kernel / "vmlinux", calls.INITRAMFS: first_files}
        configuration = calls.configure(
            self._version, build.shape.size.vcpu, self._memory_mib, self._settings
        )
        asyncio.run(self._start(name, shared, *configuration, calls.START))
        return name

    def echo(self, name: str) -> float:
        began = time.monotonic()
        while (waited := time.monotonic() - began) < _SECONDS:
            with network.new_socket(self._all.folder(name) / "netns") as sock:
                sock.settimeout(0.02 + waited / 20)
                try:
                    sock.connect((GUEST_ADDRESS, _PORT))
                except OSError:  # it is still booting
                    time.sleep(0.003)
                    continue
                sock.settimeout(_SECONDS)
                with sock.makefile("rb") as stream:
                    output, first = stream.readline(), time.perf_counter()
                    if (output := output + stream.read()) != EXPECTED:
                        raise OSError(f"the bare microVM wrote {output!r}")
                return first
        raise TimeoutError("the bare microVM did not answer")

    def fork(self, name: str) -> str:
        """Of a copy of the files, since a suspend writes its changes into the same ones."""
        jail, child = self._jail(name), self._all.add(self._ceiling)
        asyncio.run(jail.send(calls.PAUSE, self._save, calls.RESUME, seconds=_SECONDS))
        for new, kept in ((calls.NEW_STATE, calls.STATE), (calls.NEW_MEMORY, calls.MEMORY)):
            disks.copy(jail.root / new, self._all.folder(child) / kept, 0o444)
        self.wake(child)
        return child

    def suspend(self, name: str) -> None:
        jail, folder = self._jail(name), self._all.folder(name)
        asyncio.run(jail.send(calls.PAUSE, self._save, seconds=_SECONDS))
        for new, kept in ((calls.NEW_STATE, calls.STATE), (calls.NEW_MEMORY, calls.MEMORY)):
            files.sync((jail.root / new).rename(folder / kept))

    def tidy(self, name: str) -> None:
        jail = self._jail(name)
        self._all.stop(name)
        files.remove(jail.root)

    def _restore(self, source: str, name: str | None) -> str:
        name = self._all.add(self._ceiling, name)
        shared = {file: self._all.folder(source) / file for file in (calls.STATE, calls.MEMORY)}
        asyncio.run(self._start(name, shared, calls.load(self._version, self._memory_mib), calls.RESUME))
        return name

    def wake(self, name: str) -> None:
        self._restore(name, name)

    def copy(self, name: str) -> str:
        return self._restore(name, None)

    def delete(self, name: str) -> None:
        self._all.remove(name)

    def cgroups(self) -> list[Cgroup]:
        return self._all.cgroups()
