"""The life of an instance, whichever runtime it is on: start, bind, save, destroy."""

import asyncio
import errno
import logging
import os
import secrets
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model import limits
from spacebox.model.errors import unmet
from spacebox.model.limits import MIB
from spacebox.model.pools import StartPath
from spacebox.model.shapes import RuntimeName, Shape
from spacebox.model.states import Failure
from spacebox.model.templates import Image
from spacebox.model.volumes import Mount
from spacebox.wire.worker import Phase
from spacebox.worker import agent, disks, linux, network
from spacebox.worker.capacity import Capacity, Shortage
from spacebox.worker.cgroups import Cgroup
from spacebox.worker.equipment import Equipment
from spacebox.worker.installed import Installed, folder_of
from spacebox.worker.machine import Machine
from spacebox.worker.records import DISK, LAYER, Binding, Build, Instance, Record
from spacebox.worker.runtimes.firecracker.runtime import Firecracker
from spacebox.worker.runtimes.gvisor.runtime import Gvisor
from spacebox.worker.runtimes.interface import Runtime
from spacebox.worker.snapshots import SPENT, Snapshot, Snapshots, cannot_restore
from spacebox.worker.subprocesses import ProgramFailed, in_own_thread

log = logging.getLogger(__name__)

AGENT_SECONDS = 60
_WARM_UP_SECONDS = 2
_BOOT_BYTES = 48 * MIB
_SLACK_BYTES = 256 * MIB
_IMPORT_BYTES_PER_SECOND = MIB
# A fork bomb takes gVisor most of a minute to end.
_ENDING_SECONDS = 90
_NOBODY = Binding("", 0)


@dataclass(frozen=True)
class _Needs:
    """Of a start, in bytes."""

    ceiling: int
    memory: int
    disk: int


def _snapshot(instance: Instance, snapshot_id: str, memory_bytes: int, kernel_bytes: int) -> Snapshot:
    record = instance.record
    return Snapshot(
        snapshot_id,
        record.binding or _NOBODY,
        record.build,
        Machine.this(),
        record.key,
        memory_bytes,
        kernel_bytes,
    )


class Instances:
    """Those under one folder, which share one capped cgroup."""

    def __init__(self, settings: Settings, root: Path, installed: Installed) -> None:
        home = Home(settings.home)
        self._home = home
        self._agent_seconds = max(AGENT_SECONDS, settings.kvm_trial_seconds)
        self._root = root
        self._installed = installed
        self._boot_id = linux.boot_id()
        self._cgroup = Cgroup.base(settings.cgroup_parent).child(f"spacebox-{home.id}-{root.name}")
        self._promised: dict[Path, int] = {}
        # Starts beyond this only slow each other down, until all of them miss their deadlines.
        self._starts = asyncio.Semaphore(2 * (os.cpu_count() or 1))
        self.capacity = Capacity(settings)
        self.runtimes: dict[RuntimeName, Runtime] = {
            RuntimeName.FIRECRACKER: Firecracker(settings),
            RuntimeName.GVISOR: Gvisor(settings),
        }

    @property
    def promised_mib(self) -> int:
        return sum(self._promised.values())

    def runtime(self, instance: Instance) -> Runtime:
        return self.runtimes[instance.build.shape.runtime]

    async def new_build(self, shape: Shape, image: Image, mounts: tuple[Mount, ...] = ()) -> Build:
        return replace(
            await self.runtimes[shape.runtime].new_build(shape, image, self._installed), mounts=mounts
        )

    async def find_all(self) -> list[Instance]:
        """What an earlier worker left."""
        found, nameless = [], []
        for folder in self._root.iterdir():
            if instance := Instance.load(folder):
                found.append(instance)
                self._promised[folder] = instance.build.shape.size.memory_mib
                if self.is_from_this_boot(instance) and instance.cgroup.exists():
                    self._cgroup = instance.cgroup.parent  # this worker may have started in another
            else:
                nameless.append(folder)
        for folder in nameless:
            await self._cgroup.child(folder.name).destroy()
            self._cgroup.remove_if_empty()
            network.destroy(folder / "netns")
            if (folder / DISK).exists() and (folder / "record.json").exists():
                log.error("the record in %s cannot be read; its disk is left alone", folder)
            else:
                files.remove(folder)
        return found

    def is_from_this_boot(self, instance: Instance) -> bool:
        return instance.record.boot_id == self._boot_id

    async def boot(
        self, build: Build, disk: Path | None = None, seconds: float | None = None, *, spare: bool = False
    ) -> Instance:
        """An anonymous instance, on a copy of `disk` or on an empty one."""
        runtime = self.runtimes[build.shape.runtime]
        packed = disk.stat().st_size if disk and disk.name == LAYER else 0
        room = packed or (disks.cost_of_copy(disk) if disk else 0)
        needs = _Needs(runtime.memory_ceiling(build), _BOOT_BYTES, room)
        async with self._starting(build, agent.new_key(), needs, StartPath.COLD, spare) as instance:
            await self._beside_rules(instance, runtime.boot(instance, disk))
            await self._await_agent(instance, seconds or self._agent_seconds)
        if packed:
            await self._await_unpacking(instance, packed)
        return instance

    async def _await_unpacking(self, instance: Instance, size: int) -> None:
        """Not in the queue of starts, since the guest has chosen what there is to unpack."""
        seconds = self._agent_seconds + size / _IMPORT_BYTES_PER_SECOND
        try:
            with self.capacity.reserve_disk(size):
                if not await agent.agrees(instance, "ping", seconds):
                    words = self.runtime(instance).last_words(instance)
                    raise OSError(f"the kept disk could not be unpacked: {words}")
            (instance.folder / "boot" / LAYER).unlink()
        except BaseException:
            await self.destroy(instance)
            raise

    @asynccontextmanager
    async def _in_bounds(self, instance: Instance) -> AsyncIterator[None]:
        guard = asyncio.create_task(self.runtime(instance).watch(instance).keep_in_bounds())
        try:
            yield
        finally:
            guard.cancel()
            await asyncio.gather(guard, return_exceptions=True)

    def require_restorable(self, snapshot: Snapshot) -> None:
        build = snapshot.build
        for name, digest in build.programs.items():
            if not folder_of(self._home.programs, digest).is_dir():
                raise cannot_restore(build, f"the {name} that it ran on is gone from this home")
        if (self._home.snapshots / snapshot.id / SPENT).exists():
            raise cannot_restore(build, "a wake that broke off may have written to its volumes")
        if obstacle := self.runtimes[build.shape.runtime].obstacle(snapshot):
            raise cannot_restore(build, obstacle)

    async def restore(self, snapshot: Snapshot, folder: Path, *, spare: bool = False) -> Instance:
        build, memory = snapshot.build, snapshot.memory_bytes
        runtime = self.runtimes[build.shape.runtime]
        self.require_restorable(snapshot)
        ceiling = max(runtime.memory_ceiling(build), memory + _SLACK_BYTES)
        ceiling += runtime.working_room(snapshot.kernel_bytes)
        needs = _Needs(ceiling, memory, runtime.disk_to_restore(snapshot, folder))
        path = StartPath.POOL if spare else StartPath.SNAPSHOT
        async with self._starting(build, snapshot.key, needs, path, spare) as instance:
            if build.writes_volume_blocks:
                await asyncio.to_thread(files.replace, folder / SPENT, b"")
            await self._beside_rules(instance, runtime.restore(instance, folder))
            self._lower_ceiling(instance)
        return instance

    @asynccontextmanager
    async def _starting(
        self, build: Build, key: str, needs: _Needs, path: StartPath, spare: bool
    ) -> AsyncIterator[Instance]:
        """If the start fails, nothing is left of the instance. Nobody waits for a `spare` one."""
        async with nullcontext() if spare else self._starts:
            if not spare:
                self.capacity.admit(self.promised_mib, build.shape.size.memory_mib)
            with self.capacity.reserve(needs.memory, needs.disk):
                name = secrets.token_hex(8)
                instance = Instance(
                    self._root / name, Record(self._boot_id, build, self._cgroup.child(name), key, path=path)
                )
                self._promised[instance.folder] = 0 if spare else build.shape.size.memory_mib
                try:
                    await self._enclose(instance, needs.ceiling)
                    if spare:
                        instance.cgroup.set_priority(low=True)
                    yield instance
                except BaseException:
                    await self.destroy(instance)
                    raise

    async def warm_up(self, instance: Instance) -> None:
        """A restored guest's first bind and first program take far longer than the second."""
        await self.bind(instance, None, {})
        async with self._in_bounds(instance):
            await agent.run_hook(instance, "warm", ["true"], _WARM_UP_SECONDS)

    def admit(self, spare: Instance) -> None:
        """It is about to be a sandbox's."""
        memory = spare.build.shape.size.memory_mib
        self.capacity.admit(self.promised_mib, memory)
        with self.capacity.reserve(0, 0):
            spare.cgroup.set_priority(low=False)
        self._promised[spare.folder] = memory

    async def _enclose(self, instance: Instance, ceiling: int) -> None:
        runtime, build, cgroup = self.runtime(instance), instance.build, instance.cgroup
        instance.folder.mkdir(0o700)
        instance.update()
        cgroup.create()
        cgroup.parent.limit_memory(self.capacity.shared_ceiling)
        cgroup.parent.limit_tasks(self.capacity.shared_tasks)
        cgroup.limit_memory(ceiling)
        cgroup.limit_cpu(build.shape.size.vcpu)
        cgroup.limit_tasks(runtime.task_ceiling(build))

        def make_network() -> None:
            network.create(instance.netns)
            runtime.add_link(instance)

        await in_own_thread(make_network)

    async def _beside_rules(self, instance: Instance, launch: Awaitable[None]) -> None:
        # No user's code runs before bind on a boot, and a restored guest has no uplink to begin with.
        rules = in_own_thread(lambda: network.apply_rules(instance.netns))
        for outcome in await asyncio.gather(launch, rules, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _await_agent(self, instance: Instance, seconds: float) -> None:
        runtime, loop = self.runtime(instance), asyncio.get_running_loop()
        began, waited = loop.time(), 0.0
        while True:
            try:
                # A guest with no network yet does not refuse, and TCP would ask again only after a second.
                (await agent.connect(instance, 0.02 + waited / 20)).close()
                return
            except OSError as error:
                waited = loop.time() - began
                if waited > 0.5 and runtime.main_pid(instance) is None:
                    cause = runtime.cause_of_death(instance).message
                    raise OSError(f"it ended as it booted: {cause}. {runtime.last_words(instance)}") from None
                if waited > seconds:
                    words = runtime.last_words(instance)
                    raise TimeoutError(
                        f"it did not boot within {seconds:.0f} s{words and ': '}{words}"
                    ) from None
                if not isinstance(error, TimeoutError):
                    await asyncio.sleep(0.003 + waited / 20)

    async def bind(
        self,
        instance: Instance,
        binding: Binding | None,
        env: dict[str, str],
        equipment: Equipment | None = None,
        hook: Callable[[Instance], Awaitable[None]] | None = None,
    ) -> None:
        """`hook` runs before the binding is written down, so no later worker adopts a guest without it."""
        key, equipment = agent.new_key(), equipment or Equipment()
        try:
            await agent.bind(
                instance, (binding or _NOBODY).sandbox_id, env, equipment, key, self._agent_seconds
            )
        except OSError as error:
            words = self.runtime(instance).last_words(instance)
            if isinstance(error, agent.Refused) and instance.build.mounts:
                words += "a volume's place must be a directory in the template, or be absent"
            raise OSError(f"the agent did not take the sandbox ({error!r}): {words}") from None
        if hook:
            instance.update(key=key)
            async with self._in_bounds(instance):
                await hook(instance)
        instance.update(binding=binding, key=key, equipment=equipment.digest)
        if instance.build.guest_kernel:
            await agent.set_clock(instance)

    def limit_cpus(self, instance: Instance, cpus: int) -> None:
        build = instance.build
        if cpus == (instance.record.cpus or build.shape.size.vcpu):
            return
        if cpus > build.shape.size.vcpu and not build.shape.runtime.has_fixed_cpus:
            # More CPUs take memory faster, which the ceiling has to leave room for.
            build = replace(build, shape=replace(build.shape, size=replace(build.shape.size, vcpu=cpus)))
            ceiling = self.runtime(instance).memory_ceiling(build)
            instance.cgroup.limit_memory(max(ceiling, instance.cgroup.memory_limit()))
        instance.cgroup.limit_cpu(cpus)
        instance.update(build=build, cpus=cpus)

    def _lower_ceiling(self, instance: Instance) -> None:
        """Never below what is in use: v1 would refuse, and v2 would kill."""
        usual = self.runtime(instance).memory_ceiling(instance.build)
        with suppress(OSError):
            instance.cgroup.limit_memory(max(usual, instance.cgroup.memory().total + _SLACK_BYTES))

    async def save(
        self,
        instance: Instance,
        snapshots: Snapshots,
        snapshot_id: str,
        *,
        shared: bool = False,
        realm: str = "",
    ) -> None:
        """After a failure, and unless `shared`, the instance stands still: `carry_on` or `destroy` it."""
        if instance.record.saving:
            await self.carry_on(instance)
        runtime = self.runtime(instance)
        memory = instance.cgroup.memory()
        room = runtime.working_room(memory.private)
        # A wake leaves some slack above what was saved, so without this each cycle would raise the ceiling.
        if memory.total > 2 * runtime.memory_ceiling(instance.build):
            raise unmet("the sandbox holds far more memory than its limit; delete files in it first")
        with self.capacity.reserve(room, runtime.disk_to_save(instance)):
            if instance.cgroup.parent.memory().total + room > self.capacity.shared_ceiling:
                raise Shortage("the host lacks the memory that saving needs")
            instance.update(saving=snapshot_id)
            instance.cgroup.limit_memory(instance.cgroup.memory_limit() + room)
            async with self._snapshotting(snapshots, snapshot_id) as folder:
                await runtime.save(instance, folder, last=not shared)
                held = memory.private + instance.cgroup.memory().shared  # it ran on until the save began
                made = replace(
                    _snapshot(instance, snapshot_id, held, memory.private), shared=shared, realm=realm
                )
                if shared:
                    await self.carry_on(instance)
                runs = shared and instance.record.phase is Phase.RUNNING
                async with self._in_bounds(instance) if runs else nullcontext():
                    await asyncio.to_thread(snapshots.commit, made)

    @asynccontextmanager
    async def _snapshotting(self, snapshots: Snapshots, snapshot_id: str) -> AsyncIterator[Path]:
        try:
            snapshots.partial(snapshot_id).mkdir(0o700)
            yield snapshots.partial(snapshot_id)
        except BaseException as error:
            full = not os.statvfs(snapshots.partial(snapshot_id).parent).f_bavail
            await asyncio.to_thread(snapshots.remove, snapshot_id)
            if full and isinstance(error, ProgramFailed):  # runsc may report that as a nil pointer
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
            if isinstance(error, ProgramFailed) and "nil pointer" in str(error):  # room may have come since
                raise OSError(f"{error} That is also how it says: {os.strerror(errno.ENOSPC)}") from error
            raise

    async def end_processes(self, instance: Instance, grace: float) -> bool:
        """Whether the agent has done it. A paused guest is left running."""
        await self.runtime(instance).resume(instance)
        async with self._in_bounds(instance):
            return await agent.agrees(instance, "ping") and await agent.agrees(
                instance, "end_all", grace + _ENDING_SECONDS, grace=grace
            )

    async def stop(
        self, instance: Instance, snapshots: Snapshots, snapshot_id: str, *, graceful: bool
    ) -> None:
        """Afterwards `destroy` the instance, or after a failure `carry_on`."""
        runtime = self.runtime(instance)
        # A stop that needs no disk must work on a full host.
        with self.capacity.reserve_disk(room) if (room := runtime.disk_to_stop(instance)) else nullcontext():
            instance.update(saving=snapshot_id)
            answers = await self.end_processes(instance, limits.STOP_GRACE_SECONDS if graceful else 0)
            async with self._snapshotting(snapshots, snapshot_id) as folder:
                try:
                    if not (answers or instance.build.shape.runtime.has_own_disk):
                        raise agent.GuestFailed("its agent does not answer")
                    await runtime.keep_disk(instance, folder)
                except agent.GuestFailed as cause:
                    if graceful:
                        message = (
                            f"the sandbox's disk cannot be kept: {cause}. A kill stops it without the disk"
                        )
                        raise unmet(message, "disk_not_kept") from None
                    files.remove(folder / LAYER)
                made = replace(_snapshot(instance, snapshot_id, 0, 0), has_memory=False)
                await asyncio.to_thread(snapshots.commit, made)

    async def carry_on(self, instance: Instance) -> None:
        """Put the instance back as its record has it, after a save or under a new worker."""
        runtime = self.runtime(instance)
        if pid := runtime.main_pid(instance):
            os.kill(pid, signal.SIGCONT)  # an earlier worker may have left it dozing
        if instance.record.saving:
            await runtime.release(instance)
            self._lower_ceiling(instance)
        await (runtime.pause if instance.record.phase is Phase.PAUSED else runtime.resume)(instance)
        if instance.record.saving:
            instance.update(saving=None)

    def cause_of_death(self, instance: Instance) -> Failure:
        if not self.is_from_this_boot(instance):
            return Failure("host_rebooted", "the host was rebooted, and the sandbox had not been suspended")
        return self.runtime(instance).cause_of_death(instance)

    async def free(self, instance: Instance) -> None:
        """Everything but the record and the disk. Safe to repeat, and on a half-made instance."""
        await instance.cgroup.destroy()
        instance.cgroup.parent.remove_if_empty()
        network.destroy(instance.netns)
        self._promised.pop(instance.folder, None)
        if instance.folder.exists():
            rest = [path for path in instance.folder.iterdir() if path.name not in ("record.json", DISK)]
            await asyncio.to_thread(lambda: list(map(files.remove, rest)))

    async def destroy(self, instance: Instance) -> None:
        await self.free(instance)
        await asyncio.to_thread(files.remove, instance.folder)
