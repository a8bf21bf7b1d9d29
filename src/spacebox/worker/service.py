"""The worker's answers to control: sandboxes and generations, on top of instances and snapshots."""

import asyncio
import logging
import os
import secrets
import socket
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager, suppress

from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model.errors import Code, SpaceError, unmet
from spacebox.model.shapes import RuntimeName
from spacebox.wire import worker as wire
from spacebox.wire.worker import Phase
from spacebox.worker import agent
from spacebox.worker.egress import Egress
from spacebox.worker.equipment import Equipment
from spacebox.worker.installed import Installed
from spacebox.worker.instances import Instances
from spacebox.worker.records import DISK, Binding, Instance
from spacebox.worker.snapshots import Snapshots
from spacebox.worker.watch import Watch

log = logging.getLogger(__name__)


def _generation(instance: Instance) -> int:
    return instance.record.binding.generation if instance.record.binding else 0


def _age(instance: Instance) -> tuple[int, bool]:
    return _generation(instance), instance.record.phase is not Phase.ENDED


async def _persist(guard: Callable[[], Awaitable[None]]) -> None:
    """A passing fault of the host, such as a lack of descriptors, must not end a guard for good."""
    while True:
        try:
            await guard()
            break
        except* OSError as faults:
            log.error("a guard will try again after %r", faults)
        await asyncio.sleep(1)


class Service:
    def __init__(self, task: Task, tasks: asyncio.TaskGroup) -> None:
        settings = task.settings
        home = Home(settings.home)
        self._tasks = tasks
        self._installed = Installed.load(home)
        self._allowed = settings.runtimes
        self._lacking = self._installed.lacking(settings.runtimes)
        self._instances = Instances(settings, home.instances, self._installed)
        self._snapshots = Snapshots(home.snapshots)
        self._egress = Egress(task, self._installed, self._announce)
        self._on_resume: dict[str, Equipment] = {}
        self._bound: dict[str, Instance] = {}
        self._watchers: dict[str, tuple[Watch, asyncio.Task[None]]] = {}
        self._locks: dict[str, asyncio.Lock] = {}
        self._lock_users: Counter[str] = Counter()
        self._saves = asyncio.Semaphore(os.cpu_count() or 1)
        self._version = secrets.token_hex(8)
        self._changed = asyncio.Event()

    @asynccontextmanager
    async def _turn(self, sandbox_id: str) -> AsyncIterator[None]:
        """One change to a sandbox at a time. Nothing watches it meanwhile; afterwards that is set right."""
        self._lock_users[sandbox_id] += 1
        try:
            async with self._locks.setdefault(sandbox_id, asyncio.Lock()):
                if watcher := self._watchers.pop(sandbox_id, None):
                    watcher[0].rouse()
                    watcher[1].cancel()
                try:
                    yield
                finally:
                    instance = self._bound.get(sandbox_id)
                    if instance and instance.record.phase is not Phase.ENDED:
                        watch = self._instances.runtime(instance).watch(instance)
                        self._watchers[sandbox_id] = watch, self._spawn(self._watch(sandbox_id, watch))
        finally:
            self._lock_users[sandbox_id] -= 1
            if not self._lock_users[sandbox_id]:
                del self._lock_users[sandbox_id], self._locks[sandbox_id]

    def _spawn(self, work: Coroutine[None, None, None]) -> "asyncio.Task[None]":
        async def guarded() -> None:
            try:
                await work
            except Exception:
                log.exception("a background task failed")

        task = self._tasks.create_task(guarded())
        task.add_done_callback(lambda _: work.close())  # it may be cancelled before it has begun
        return task

    def _announce(self) -> None:
        """For changes that control did not ask for."""
        self._version = secrets.token_hex(8)
        self._changed.set()
        self._changed = asyncio.Event()

    async def adopt(self) -> None:
        """Take over what an earlier worker left."""
        # A boot from an ended instance's disk has both for a moment. The newer one counts.
        for instance in sorted(await self._instances.find_all(), key=_age, reverse=True):
            record = instance.record
            if record.binding is None or record.binding.sandbox_id in self._bound:
                self._spawn(self._instances.destroy(instance))
            else:
                self._bound[record.binding.sandbox_id] = instance
                self._egress.adopt(instance)
                self._spawn(self._recover(record.binding.sandbox_id))
        for runtime, cause in self._lacking.items():
            level = logging.WARNING if runtime in self._allowed else logging.INFO
            log.log(level, "new sandboxes cannot have %s: %s", runtime, cause)
        egress = self._egress
        for guard in (self._guard_disk, egress.follow_gateway, egress.follow_secrets, egress.indexes.follow):
            self._spawn(_persist(guard))
        await asyncio.sleep(0)  # each recovery now holds its sandbox's turn, ahead of any call

    def digests_in_use(self) -> set[str] | None:
        """Of programs and drives; None if an unreadable snapshot might need any of them."""
        builds = [instance.build for instance in self._bound.values()]
        builds += [snapshot.build for snapshot in self._snapshots.known.values()]
        digests = {digest for build in builds for digest in (build.programs | build.drives).values()}
        digests |= {part.digest for part in self._installed.parts.values()}
        return None if self._snapshots.unreadable else digests

    async def _recover(self, sandbox_id: str) -> None:
        async with self._turn(sandbox_id):
            instance = self._bound[sandbox_id]
            if instance.record.saving in self._snapshots.known:  # it must not run past its snapshot
                await self._destroy(sandbox_id)
            elif instance.record.phase is Phase.ENDED:
                await self._egress.release(instance)
                await self._instances.free(instance)
            else:
                if instance.build.shape.runtime not in self._allowed:
                    log.warning("pausing %s, whose runtime SPACE_RUNTIMES forbids", sandbox_id)
                    instance.update(phase=Phase.PAUSED)
                await self._carry_on(instance)

    async def _carry_on(self, instance: Instance) -> None:
        """Only an instance that is really gone is ended. A fault here must not cost a living one."""
        instances = self._instances
        if not (instances.is_from_this_boot(instance) and instances.runtime(instance).main_pid(instance)):
            await self._end(instance)
            return
        try:
            await instances.carry_on(instance)
        except OSError as error:
            log.error("%s could not be put back as it was: %r", instance.record.binding, error)

    async def _end(self, instance: Instance) -> None:
        """The record stays, with the cause, until control has seen it."""
        failure = self._instances.cause_of_death(instance)
        words = self._instances.runtime(instance).last_words(instance)
        log.warning("%s has ended: %s %s", instance.record.binding, failure.message, words and repr(words))
        await instance.cgroup.destroy()
        await self._egress.release(instance)
        try:
            instance.end(failure)
        except OSError:  # its own files may be what has filled the host's disk
            await self._instances.free(instance)
            instance.end(failure)
        finally:
            self._announce()
        await self._instances.free(instance)

    async def _watch(self, sandbox_id: str, watch: Watch) -> None:
        instance = watch.instance
        await _persist(watch.until_dead)
        del self._watchers[sandbox_id]  # or taking the turn would cancel this very task
        async with self._turn(sandbox_id):
            if self._bound.get(sandbox_id) is instance and instance.record.phase is not Phase.ENDED:
                await self._end(instance)

    async def _guard_disk(self) -> None:
        """Sandboxes' disks are sparse and may add up to more than the host has. A pause loses nothing."""

        def disk_use() -> dict[str, int]:
            watched = {name: self._bound[name] for name in self._watchers}
            return {name: self._instances.runtime(each).disk_bytes(each) for name, each in watched.items()}

        while True:
            for sandbox_id in await self._instances.capacity.find_disk_fillers(disk_use):
                log.warning("pausing %s, which writes to a nearly full host disk", sandbox_id)
                with suppress(SpaceError, OSError, KeyError):
                    await self.pause(wire.Pause(sandbox_id, _generation(self._bound[sandbox_id])))
            self._announce()

    def _live(self, sandbox_id: str, generation: int) -> Instance:
        instance = self._bound.get(sandbox_id)
        if instance is None or _generation(instance) != generation:
            raise SpaceError(Code.CONFLICT, "the sandbox has no such instance on this host")
        if failure := instance.record.failure:
            raise SpaceError(Code.CONFLICT, f"the sandbox has failed: {failure.message}")
        return instance

    def _holdings(self, sandbox_id: str) -> wire.Holdings:
        instance = self._bound.get(sandbox_id)
        return wire.Holdings(
            wire.InstanceReport(
                _generation(instance),
                instance.record.phase,
                instance.record.failure,
                instance.left_a_disk,
                self._egress.version(instance),
            )
            if instance
            else None,
            tuple(
                wire.SnapshotReport(each.id, each.binding.generation)
                for each in self._snapshots.of(sandbox_id)
            ),
        )

    async def _destroy(self, sandbox_id: str) -> None:
        self._on_resume.pop(sandbox_id, None)
        await self._egress.release(self._bound[sandbox_id])
        await self._instances.destroy(self._bound[sandbox_id])
        del self._bound[sandbox_id]

    async def describe(self, _: wire.Describe) -> wire.Description:
        templates = tuple(self._installed.templates.values())
        offered = tuple(name for name in self._instances.runtimes if name not in self._lacking)
        return wire.Description(socket.gethostname(), offered, templates, self._lacking)

    async def watch(self, call: wire.Watch) -> wire.Inventory:
        if call.version == self._version:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), wire.WATCH_SECONDS)
        suspended = {snapshot.binding.sandbox_id for snapshot in list(self._snapshots.known.values())}
        return wire.Inventory(
            self._version, {name: self._holdings(name) for name in {*self._bound, *suspended}}
        )

    async def inspect(self, call: wire.Inspect) -> wire.Holdings:
        async with self._turn(call.sandbox_id):
            return self._holdings(call.sandbox_id)

    def _require(self, runtime: RuntimeName, *, anew: bool) -> None:
        """What has run before brings its own programs, and needs only to be allowed."""
        if runtime in self._lacking and (anew or runtime not in self._allowed):
            raise unmet(f"this host cannot run {runtime}: {self._lacking[runtime]}", "runtime_unavailable")

    async def _bring_up(self, call: wire.Start, ended: Instance | None) -> Instance:
        self._require(call.shape.runtime, anew=call.from_disk or not call.snapshot_id)
        folder = ended.folder if ended else None
        if call.snapshot_id:
            if not (snapshot := self._snapshots.known.get(call.snapshot_id)):
                raise unmet("the sandbox's snapshot is not on this host", "snapshot_lost")
            folder = self._snapshots.folder(snapshot.id)
            if not call.from_disk:
                return await self._instances.restore(snapshot, folder)
        disk = folder / DISK if folder and call.from_disk else None
        if call.from_disk and not (disk and disk.exists()):
            raise unmet("the sandbox has left no disk on this host", "no_disk")
        return await self._instances.boot(await self._instances.new_build(call.shape, call.image), disk)

    async def start(self, call: wire.Start) -> None:
        async with self._turn(call.sandbox_id):
            if present := self._bound.get(call.sandbox_id):
                if _generation(present) > call.generation:
                    raise SpaceError(Code.CONFLICT, "the sandbox has a later instance on this host")
                if _generation(present) == call.generation and present.record.phase is not Phase.ENDED:
                    await self._govern(present, call.sandbox_id, call.grant)
                    return
                if not present.left_a_disk:  # which stays until there is a running copy of it
                    await self._destroy(call.sandbox_id)
            if any(
                each.binding.generation >= call.generation for each in self._snapshots.of(call.sandbox_id)
            ):
                raise SpaceError(Code.CONFLICT, "that instance of the sandbox has been suspended already")
            ended = self._bound.get(call.sandbox_id)
            await self._egress.packages_for(call.grant)  # a restored guest would run meanwhile, cut off
            instance = await self._bring_up(call, ended)
            try:
                equipment = await self._egress.govern(instance, call.sandbox_id, call.grant)
                await self._instances.bind(
                    instance, Binding(call.sandbox_id, call.generation), call.env, equipment
                )
            except BaseException:
                await self._egress.release(instance)
                await self._instances.destroy(instance)
                raise
            self._bound[call.sandbox_id] = instance
            if ended:
                await self._instances.destroy(ended)

    async def _govern(self, instance: Instance, sandbox_id: str, grant: wire.Grant) -> None:
        equipment = await self._egress.govern(instance, sandbox_id, grant)
        if instance.record.phase is Phase.PAUSED:
            self._on_resume[sandbox_id] = equipment
        else:
            await agent.equip(instance, equipment)

    async def govern(self, call: wire.Govern) -> None:
        async with self._turn(call.sandbox_id):
            await self._govern(self._live(call.sandbox_id, call.generation), call.sandbox_id, call.grant)

    async def ask_gateway(self, call: wire.AskGateway) -> socket.socket:
        return self._egress.link.ask(call.question)

    async def pause(self, call: wire.Pause) -> None:
        async with self._turn(call.sandbox_id):
            instance = self._live(call.sandbox_id, call.generation)
            await self._instances.runtime(instance).pause(instance)
            try:
                instance.update(phase=Phase.PAUSED)
            except OSError:
                await self._instances.carry_on(instance)
                raise

    async def resume(self, call: wire.Resume) -> None:
        async with self._turn(call.sandbox_id):
            instance = self._live(call.sandbox_id, call.generation)
            self._require(instance.build.shape.runtime, anew=False)
            if self._instances.capacity.disk_is_critical():
                raise SpaceError(Code.CAPACITY_UNAVAILABLE, "the host's disk is nearly full; free some first")
            instance.update(phase=Phase.RUNNING)
            await self._instances.runtime(instance).resume(instance)
            if equipment := self._on_resume.pop(call.sandbox_id, None):
                await agent.equip(instance, equipment)

    async def suspend(self, call: wire.Suspend) -> None:
        # The queue comes first: a sandbox that waits in it is still running, and must still be watched.
        async with self._saves, self._turn(call.sandbox_id):
            if call.snapshot_id not in self._snapshots.known:
                instance = self._live(call.sandbox_id, call.generation)
                try:
                    await self._instances.save(instance, self._snapshots, call.snapshot_id)
                except (OSError, SpaceError):
                    await self._carry_on(instance)
                    raise
            if (saved := self._bound.get(call.sandbox_id)) and _generation(saved) == call.generation:
                await self._destroy(call.sandbox_id)

    async def prune(self, call: wire.Prune) -> None:
        async with self._turn(call.sandbox_id):
            instance = self._bound.get(call.sandbox_id)
            if instance and not call.keep_instance and _generation(instance) <= call.generation:
                await self._destroy(call.sandbox_id)
            for snapshot in self._snapshots.of(call.sandbox_id):
                if snapshot.id != call.keep_snapshot and snapshot.binding.generation <= call.generation:
                    await asyncio.to_thread(self._snapshots.remove, snapshot.id)
            if call.drop_snapshot:
                await asyncio.to_thread(self._snapshots.remove, call.drop_snapshot)

    async def connect(self, call: wire.Connect) -> socket.socket:
        instance = self._live(call.sandbox_id, call.generation)
        if instance.record.phase is Phase.PAUSED:
            raise SpaceError(Code.CONFLICT, "the sandbox is paused")
        if watcher := self._watchers.get(call.sandbox_id):
            watcher[0].rouse()
        try:
            return await agent.connect(instance)
        except OSError as error:
            raise SpaceError(
                Code.SERVICE_UNAVAILABLE, f"the sandbox's agent does not answer ({error!r})"
            ) from None
