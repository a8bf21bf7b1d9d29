"""The life of an instance, whichever runtime it is on: start, bind, save, destroy."""

import asyncio
import logging
import os
import secrets
import signal
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model.errors import Code, SpaceError, unmet
from spacebox.model.limits import MIB
from spacebox.model.shapes import RuntimeName, Shape
from spacebox.model.states import Failure
from spacebox.model.templates import Image
from spacebox.wire.worker import Phase
from spacebox.worker import agent, disks, linux, network
from spacebox.worker.capacity import Capacity
from spacebox.worker.cgroups import Cgroup
from spacebox.worker.equipment import Equipment
from spacebox.worker.installed import Installed, folder_of
from spacebox.worker.machine import Machine
from spacebox.worker.records import DISK, Binding, Build, Instance, Record
from spacebox.worker.runtimes.firecracker.runtime import Firecracker
from spacebox.worker.runtimes.gvisor.runtime import Gvisor
from spacebox.worker.runtimes.interface import Runtime
from spacebox.worker.snapshots import Snapshot, Snapshots, cannot_restore
from spacebox.worker.subprocesses import in_own_thread

log = logging.getLogger(__name__)

AGENT_SECONDS = 60
_BOOT_BYTES = 48 * MIB
_SLACK_BYTES = 256 * MIB


@dataclass(frozen=True)
class _Needs:
    """Of a start, in bytes."""

    ceiling: int
    memory: int
    disk: int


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
        self._reserved_memory = self._reserved_disk = 0
        # Starts beyond this only slow each other down, until all of them miss their deadlines.
        self._starts = asyncio.Semaphore(2 * (os.cpu_count() or 1))
        self.capacity = Capacity(settings)
        self.runtimes: dict[RuntimeName, Runtime] = {
            RuntimeName.FIRECRACKER: Firecracker(settings),
            RuntimeName.GVISOR: Gvisor(settings),
        }

    def runtime(self, instance: Instance) -> Runtime:
        return self.runtimes[instance.build.shape.runtime]

    async def new_build(self, shape: Shape, image: Image) -> Build:
        return await self.runtimes[shape.runtime].new_build(shape, image, self._installed)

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

    @contextmanager
    def _reserve(self, memory_bytes: int, disk_bytes: int) -> Iterator[None]:
        """Counts work that is under way and does not show in the free figures yet."""
        self.capacity.require(self._reserved_memory + memory_bytes, self._reserved_disk + disk_bytes)
        self._reserved_memory += memory_bytes
        self._reserved_disk += disk_bytes
        try:
            yield
        finally:
            self._reserved_memory -= memory_bytes
            self._reserved_disk -= disk_bytes

    async def boot(self, build: Build, disk: Path | None = None, seconds: float | None = None) -> Instance:
        """An anonymous instance, on a copy of `disk` or on an empty one."""
        runtime = self.runtimes[build.shape.runtime]
        needs = _Needs(runtime.memory_ceiling(build), _BOOT_BYTES, disks.cost_of_copy(disk) if disk else 0)
        async with self._starting(build, agent.new_key(), needs) as instance:
            await self._beside_rules(instance, runtime.boot(instance, disk))
            await self._await_agent(instance, seconds or self._agent_seconds)
        return instance

    async def restore(self, snapshot: Snapshot, folder: Path) -> Instance:
        build, memory = snapshot.build, snapshot.memory_bytes
        runtime = self.runtimes[build.shape.runtime]
        for name, digest in build.programs.items():
            if not folder_of(self._home.programs, digest).is_dir():
                raise cannot_restore(build, f"the {name} that it ran on is gone from this home")
        if obstacle := runtime.obstacle(snapshot):
            raise cannot_restore(build, obstacle)
        ceiling = max(runtime.memory_ceiling(build), memory + _SLACK_BYTES)
        ceiling += runtime.working_room(snapshot.kernel_bytes)
        needs = _Needs(ceiling, memory, runtime.disk_to_restore(snapshot, folder))
        async with self._starting(build, snapshot.key, needs) as instance:
            await self._beside_rules(instance, runtime.restore(instance, folder))
            self._lower_ceiling(instance)
        return instance

    @asynccontextmanager
    async def _starting(self, build: Build, key: str, needs: _Needs) -> AsyncIterator[Instance]:
        """If the start fails, nothing is left of the instance."""
        async with self._starts:
            self.capacity.admit(sum(self._promised.values()), build.shape.size.memory_mib)
            with self._reserve(needs.memory, needs.disk):
                name = secrets.token_hex(8)
                instance = Instance(
                    self._root / name, Record(self._boot_id, build, self._cgroup.child(name), key)
                )
                self._promised[instance.folder] = build.shape.size.memory_mib
                try:
                    await self._enclose(instance, needs.ceiling)
                    yield instance
                except BaseException:
                    await self.destroy(instance)
                    raise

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
        self, instance: Instance, binding: Binding, env: dict[str, str], equipment: Equipment | None = None
    ) -> None:
        key, equipment = agent.new_key(), equipment or Equipment()
        try:
            await agent.bind(instance, binding.sandbox_id, env, equipment, key, self._agent_seconds)
        except OSError as error:
            words = self.runtime(instance).last_words(instance)
            raise OSError(f"the agent did not take the sandbox ({error!r}): {words}") from None
        instance.update(binding=binding, key=key, equipment=equipment.digest)
        if instance.build.guest_kernel:
            await agent.set_clock(instance)

    def _lower_ceiling(self, instance: Instance) -> None:
        """Never below what is in use: v1 would refuse, and v2 would kill."""
        usual = self.runtime(instance).memory_ceiling(instance.build)
        with suppress(OSError):
            instance.cgroup.limit_memory(max(usual, instance.cgroup.memory().total + _SLACK_BYTES))

    async def save(self, instance: Instance, snapshots: Snapshots, snapshot_id: str) -> None:
        """The instance stands still afterwards, also after a failure: `carry_on` or `destroy` it."""
        if instance.record.saving:
            await self.carry_on(instance)
        runtime, record = self.runtime(instance), instance.record
        if record.binding is None:
            raise ValueError("an instance is bound before it is saved")
        memory = instance.cgroup.memory()
        room = runtime.working_room(memory.private)
        # A wake leaves some slack above what was saved, so without this each cycle would raise the ceiling.
        if memory.total > 2 * runtime.memory_ceiling(instance.build):
            raise unmet("the sandbox holds far more memory than its limit; delete files in it first")
        with self._reserve(room, runtime.disk_to_save(instance)):
            if instance.cgroup.parent.memory().total + room > self.capacity.shared_ceiling:
                raise SpaceError(Code.CAPACITY_UNAVAILABLE, "the host lacks the memory that saving needs")
            instance.update(saving=snapshot_id)
            instance.cgroup.limit_memory(instance.cgroup.memory_limit() + room)
            try:
                snapshots.partial(snapshot_id).mkdir(0o700)
                await runtime.save(instance, snapshots.partial(snapshot_id))
                held = memory.private + instance.cgroup.memory().shared  # it ran on until the save began
                made = Snapshot(
                    snapshot_id,
                    record.binding,
                    record.build,
                    Machine.this(),
                    record.key,
                    held,
                    memory.private,
                )
                await asyncio.to_thread(snapshots.commit, made)
            except BaseException:
                await asyncio.to_thread(snapshots.remove, snapshot_id)
                raise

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
