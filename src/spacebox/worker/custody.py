"""The instances that are bound to sandboxes: adopted after a restart, watched, and changed one at a time."""

import asyncio
import logging
import secrets
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model.errors import Code, SpaceError, unmet
from spacebox.model.shapes import RuntimeName
from spacebox.model.templates import Image
from spacebox.wire import worker as wire
from spacebox.wire.worker import Phase
from spacebox.worker.built_ins import BuiltIns
from spacebox.worker.egress import Egress
from spacebox.worker.equipment import Equipment
from spacebox.worker.history import History
from spacebox.worker.installed import Installed, layer_folders
from spacebox.worker.instances import Instances
from spacebox.worker.pools import Pools
from spacebox.worker.records import Instance
from spacebox.worker.snapshots import Snapshot, Snapshots
from spacebox.worker.volumes import Volumes
from spacebox.worker.watch import Watch

log = logging.getLogger(__name__)


def generation_of(instance: Instance) -> int:
    return instance.record.binding.generation if instance.record.binding else 0


def _age(instance: Instance) -> tuple[int, bool]:
    return generation_of(instance), instance.record.phase is not Phase.ENDED


async def _persist(guard: Callable[[], Awaitable[None]]) -> None:
    """A passing fault of the host, such as a lack of descriptors, must not end a guard for good."""
    while True:
        try:
            await guard()
            break
        except* OSError as faults:
            log.error("a guard will try again after %r", faults)
        await asyncio.sleep(1)


class Custody:
    def __init__(self, task: Task, tasks: asyncio.TaskGroup) -> None:
        settings = task.settings
        home = Home(settings.home)
        self._tasks = tasks
        self._layers = home.layers
        self.installed = Installed.load(home)
        self.built_ins = BuiltIns(task)
        self.allowed = settings.runtimes
        self.lacking = self.installed.lacking(settings.runtimes)
        self.instances = Instances(settings, home.instances, self.installed)
        self.snapshots = Snapshots(home.snapshots)
        self.volumes = Volumes(home.volumes)
        self.pools = Pools(settings, self.instances, self.installed, task.arguments["keeps_warm"])
        self.egress = Egress(task, self.installed, self._announce)
        self.on_resume: dict[str, Equipment] = {}
        self.bound: dict[str, Instance] = {}
        self.history = History(self.instances, self.bound)
        self._starting: list[tuple[str, ...]] = []
        self._watchers: dict[str, tuple[Watch, asyncio.Task[None]]] = {}
        self._locks: dict[str, asyncio.Lock] = {}
        self._lock_users: Counter[str] = Counter()
        self.version = secrets.token_hex(8)
        self.changed = asyncio.Event()

    @asynccontextmanager
    async def turn(self, sandbox_id: str) -> AsyncIterator[None]:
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
                    instance = self.bound.get(sandbox_id)
                    if instance and instance.record.phase is not Phase.ENDED:
                        watch = self.instances.runtime(instance).watch(instance)
                        self._watchers[sandbox_id] = watch, self.spawn(self._watch(sandbox_id, watch))
        finally:
            self._lock_users[sandbox_id] -= 1
            if not self._lock_users[sandbox_id]:
                del self._lock_users[sandbox_id], self._locks[sandbox_id]

    def spawn(self, work: Coroutine[None, None, None]) -> "asyncio.Task[None]":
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
        self.version = secrets.token_hex(8)
        self.changed.set()
        self.changed = asyncio.Event()

    async def adopt(self) -> None:
        """Take over what an earlier worker left."""
        # A boot from an ended instance's disk has both for a moment. The newer one counts.
        for instance in sorted(await self.instances.find_all(), key=_age, reverse=True):
            record = instance.record
            if record.binding is None or record.binding.sandbox_id in self.bound:
                self.spawn(self.instances.destroy(instance))
            else:
                self.bound[record.binding.sandbox_id] = instance
                self.egress.adopt(instance)
                self.spawn(self._recover(record.binding.sandbox_id))
        for runtime, cause in self.lacking.items():
            level = logging.WARNING if runtime in self.allowed else logging.INFO
            log.log(level, "new sandboxes cannot have %s: %s", runtime, cause)
        egress = self.egress
        for guard in (self._guard_disk, egress.follow_gateway, egress.follow_secrets, egress.indexes.follow):
            self.spawn(_persist(guard))
        self.spawn(_persist(self.pools.run))
        self.spawn(self.history.run(self.snapshots.sandboxes_at_rest))
        await asyncio.sleep(0)  # each recovery now holds its sandbox's turn, ahead of any call

    @contextmanager
    def starting_on(self, image: Image) -> Iterator[None]:
        self._starting.append(image.layers)
        try:
            yield
        finally:
            self._starting.remove(image.layers)

    def stacks_under_way(self) -> list[tuple[str, ...]]:
        """The layers of each instance that is still starting."""
        return self._starting + self.pools.stacks_under_way()

    def require(self, runtime: RuntimeName, *, anew: bool) -> None:
        """What has run before brings its own programs, and needs only to be allowed."""
        if runtime in self.lacking and (anew or runtime not in self.allowed):
            raise unmet(f"this host cannot run {runtime}: {self.lacking[runtime]}", "runtime_unavailable")

    def require_layers(self, image: Image) -> None:
        layer_folders(self._layers, image.layers)

    async def verify(self, snapshot: Snapshot) -> None:
        self.require(snapshot.build.shape.runtime, anew=not snapshot.has_memory)
        if snapshot.has_memory:
            self.instances.require_restorable(snapshot)
        await asyncio.to_thread(self.snapshots.verify, snapshot)

    def digests_in_use(self) -> set[str] | None:
        """Of programs, drives and layers; None if an unreadable snapshot might need any of them."""
        builds = [instance.build for instance in self.bound.values()]
        builds += [snapshot.build for snapshot in self.snapshots.known.values()] + self.pools.builds()
        digests = {digest for build in builds for digest in (build.programs | build.drives).values()}
        digests = digests.union(*self.stacks_under_way(), *(build.image.layers for build in builds))
        digests |= {part.digest for part in self.installed.parts.values()}
        return None if self.snapshots.unreadable else digests

    async def _recover(self, sandbox_id: str) -> None:
        async with self.turn(sandbox_id):
            instance = self.bound[sandbox_id]
            saved = self.snapshots.known.get(instance.record.saving or "")
            if saved and not saved.shared:  # it must not run past its snapshot
                await self.destroy(sandbox_id)
            elif instance.record.phase is Phase.ENDED:
                await self.egress.release(instance)
                await self.instances.free(instance)
            else:
                if instance.build.shape.runtime not in self.allowed:
                    log.warning("pausing %s, whose runtime SPACE_RUNTIMES forbids", sandbox_id)
                    instance.update(phase=Phase.PAUSED)
                await self.carry_on(instance)

    async def carry_on(self, instance: Instance) -> None:
        """Only an instance that is really gone is ended. A fault here must not cost a living one."""
        instances = self.instances
        if not (instances.is_from_this_boot(instance) and instances.runtime(instance).main_pid(instance)):
            await self._end(instance)
            return
        try:
            await instances.carry_on(instance)
        except OSError as error:
            log.error("%s could not be put back as it was: %r", instance.record.binding, error)

    async def _end(self, instance: Instance) -> None:
        """The record stays, with the cause, until control has seen it."""
        failure = self.instances.cause_of_death(instance)
        words = self.instances.runtime(instance).last_words(instance)
        log.warning("%s has ended: %s %s", instance.record.binding, failure.message, words and repr(words))
        await instance.cgroup.destroy()
        await self.egress.release(instance)
        try:
            instance.end(failure)
        except OSError:  # its own files may be what has filled the host's disk
            await self.instances.free(instance)
            instance.end(failure)
        finally:
            self._announce()
        await self.instances.free(instance)

    async def _watch(self, sandbox_id: str, watch: Watch) -> None:
        instance = watch.instance
        await _persist(watch.until_dead)
        del self._watchers[sandbox_id]  # or taking the turn would cancel this very task
        async with self.turn(sandbox_id):
            if self.bound.get(sandbox_id) is instance and instance.record.phase is not Phase.ENDED:
                await self._end(instance)

    async def _guard_disk(self) -> None:
        """Sandboxes' disks are sparse and may add up to more than the host has. A pause loses nothing."""

        def disk_use() -> dict[str, int]:
            watched = {name: self.bound[name] for name in self._watchers}
            return {
                name: self.instances.runtime(each).disk_bytes(each)
                + self.volumes.written_bytes(each.build.mounts)
                for name, each in watched.items()
            }

        while True:
            for sandbox_id in await self.instances.capacity.find_disk_fillers(disk_use):
                log.warning("pausing %s, which writes to a nearly full host disk", sandbox_id)
                with suppress(SpaceError, OSError, KeyError):
                    await self.pause(sandbox_id, generation_of(self.bound[sandbox_id]))
            self._announce()

    def live(self, sandbox_id: str, generation: int) -> Instance:
        instance = self.bound.get(sandbox_id)
        if instance is None or generation_of(instance) != generation:
            raise SpaceError(Code.CONFLICT, "the sandbox has no such instance on this host")
        if failure := instance.record.failure:
            raise SpaceError(Code.CONFLICT, f"the sandbox has failed: {failure.message}")
        return instance

    def holdings(self, sandbox_id: str, shared_id: str | None = None) -> wire.Holdings:
        instance, shared = self.bound.get(sandbox_id), self.snapshots.known.get(shared_id or "")
        snapshots = self.snapshots.of(sandbox_id) + ([shared] if shared and shared.shared else [])
        return wire.Holdings(
            wire.InstanceReport(
                generation_of(instance),
                instance.record.phase,
                instance.record.failure,
                instance.left_a_disk,
                self.egress.version(instance),
            )
            if instance
            else None,
            tuple(each.report() for each in snapshots),
        )

    async def destroy(self, sandbox_id: str) -> None:
        self.on_resume.pop(sandbox_id, None)
        await self.egress.release(self.bound[sandbox_id])
        await self.instances.destroy(self.bound[sandbox_id])
        del self.bound[sandbox_id]

    async def pause(self, sandbox_id: str, generation: int) -> None:
        async with self.turn(sandbox_id):
            instance = self.live(sandbox_id, generation)
            await self.instances.runtime(instance).pause(instance)
            try:
                instance.update(phase=Phase.PAUSED)
            except OSError:
                await self.instances.carry_on(instance)
                raise

    def rouse(self, sandbox_id: str) -> None:
        if watcher := self._watchers.get(sandbox_id):
            watcher[0].rouse()
