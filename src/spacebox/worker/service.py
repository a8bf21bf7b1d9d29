"""The worker's answers to control: sandboxes and generations, on top of instances and snapshots."""

import asyncio
import logging
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from spacebox.model import limits
from spacebox.model.errors import Code, SpaceError, unmet
from spacebox.model.shapes import RuntimeName
from spacebox.wire import worker as wire
from spacebox.wire.grants import Grant
from spacebox.wire.racing import within
from spacebox.wire.worker import Phase
from spacebox.worker import agent, network
from spacebox.worker.custody import Custody, generation_of
from spacebox.worker.records import DISK, Binding, Instance

log = logging.getLogger(__name__)


class Service:
    def __init__(self, custody: Custody) -> None:
        self._custody = custody
        self._instances = custody.instances
        self._snapshots = custody.snapshots
        self._egress = custody.egress
        self._bound = custody.bound
        self._turn = custody.turn
        self._live = custody.live
        self._volumes = custody.volumes
        self._saves = asyncio.Semaphore(os.cpu_count() or 1)

    async def describe(self, _: wire.Describe) -> wire.Description:
        templates, lacking = tuple(self._custody.installed.templates.values()), self._custody.lacking
        offered = tuple(name for name in self._instances.runtimes if name not in lacking)
        return wire.Description(socket.gethostname(), offered, templates, lacking)

    async def watch(self, call: wire.Watch) -> wire.Inventory:
        custody = self._custody
        if call.version == custody.version:
            with suppress(TimeoutError):
                await within(wire.WATCH_SECONDS, custody.changed.wait())
        known = list(self._snapshots.known.values())
        at_rest = {each.binding.sandbox_id for each in known if not each.shared}
        holdings = {name: custody.holdings(name) for name in {*self._bound, *at_rest}}
        shared = tuple(each.report() for each in known if each.shared)
        return wire.Inventory(custody.version, holdings, shared, self._volumes.all())

    async def inspect(self, call: wire.Inspect) -> wire.Holdings:
        async with self._turn(call.sandbox_id):
            return self._custody.holdings(call.sandbox_id, call.snapshot_id)

    async def measure(self, call: wire.Measure) -> wire.Measures:
        instance = self._live(call.sandbox_id, call.generation)
        cpus, cgroup = instance.record.cpus or instance.build.shape.size.vcpu, instance.cgroup
        used = round(cgroup.cpu_seconds() * 1e6), cgroup.memory().shared
        return wire.Measures(cpus, *used, instance.build.max_processes, *network.traffic(instance.netns))

    def _require(self, runtime: RuntimeName, *, anew: bool) -> None:
        """What has run before brings its own programs, and needs only to be allowed."""
        lacking = self._custody.lacking
        if runtime in lacking and (anew or runtime not in self._custody.allowed):
            raise unmet(f"this host cannot run {runtime}: {lacking[runtime]}", "runtime_unavailable")

    async def verify(self, call: wire.Verify) -> None:
        snapshot = self._snapshots.get(call.snapshot_id)
        self._require(snapshot.build.shape.runtime, anew=not snapshot.has_memory)
        if snapshot.has_memory:
            self._instances.require_restorable(snapshot)
        await asyncio.to_thread(self._snapshots.verify, snapshot)

    async def _bring_up(self, call: wire.Start, ended: Instance | None) -> tuple[Instance, bool]:
        """With whether it has been restored."""
        snapshot = self._snapshots.get(call.snapshot_id) if call.snapshot_id else None
        if snapshot and snapshot.has_memory and not call.from_disk:
            await self.verify(wire.Verify(snapshot.id))
            return await self._instances.restore(snapshot, self._snapshots.folder(snapshot.id)), True
        self._require(call.shape.runtime, anew=True)
        disk = None
        if snapshot and snapshot.disk:
            await asyncio.to_thread(self._snapshots.verify, snapshot, [snapshot.disk])
            disk = self._snapshots.folder(snapshot.id) / snapshot.disk
        elif call.from_disk and not snapshot:
            disk = ended.folder / DISK if ended else None
            if not (disk and disk.exists()):
                raise unmet("the sandbox has left no disk on this host", "no_disk")
        build = await self._instances.new_build(call.shape, call.image, call.mounts)
        return await self._instances.boot(build, disk), False

    async def _run_hook(self, instance: Instance, call: wire.Start) -> None:
        """One that fails must not keep a sandbox from waking, but does keep a copy from being handed out."""
        hook = {"id": f"hook_{instance.folder.name}", "argv": call.hook, "timeout": limits.HOOK_SECONDS}
        if not await agent.agrees(instance, "run_hook", 2 * limits.HOOK_SECONDS, **hook):
            message = f"the restore hook could not be run, failed, or took over {limits.HOOK_SECONDS} s"
            if call.hook_must_succeed:
                raise unmet(message, "restore_hook_failed")
            log.warning("%s: %s", call.sandbox_id, message)

    async def _start_apps(self, instance: Instance, call: wire.Start) -> None:
        if not await agent.start_apps(instance):
            names = ", ".join(app.name for app in call.image.apps if app.required)
            message = f"an app that the template requires ({names}) has ended, or was not ready in time"
            if call.hook_must_succeed:
                raise unmet(message, "app_not_ready")
            log.warning("%s: %s", call.sandbox_id, message)

    async def start(self, call: wire.Start) -> None:
        with self._custody.starting_on(call.image):
            await self._start(call)

    async def _start(self, call: wire.Start) -> None:
        async with self._turn(call.sandbox_id):
            if present := self._bound.get(call.sandbox_id):
                if generation_of(present) > call.generation:
                    raise SpaceError(Code.CONFLICT, "the sandbox has a later instance on this host")
                if generation_of(present) == call.generation and present.record.phase is not Phase.ENDED:
                    await self._govern(present, call.sandbox_id, call.grant)
                    return
                if not present.left_a_disk:  # which stays until there is a running copy of it
                    await self._custody.destroy(call.sandbox_id)
            if any(
                each.binding.generation >= call.generation for each in self._snapshots.of(call.sandbox_id)
            ):
                raise SpaceError(Code.CONFLICT, "that instance of the sandbox has been suspended already")
            ended = self._bound.get(call.sandbox_id)
            await self._egress.packages_for(call.grant)  # a restored guest would run meanwhile, cut off
            instance, restored = await self._bring_up(call, ended)
            try:
                self._instances.limit_cpus(instance, call.cpus or call.shape.size.vcpu)
                equipment = await self._egress.govern(instance, call.sandbox_id, call.grant)
                hook = partial(self._run_hook, instance, call) if restored and call.hook else None
                if call.image.apps and not restored:
                    hook = partial(self._start_apps, instance, call)
                binding = Binding(call.sandbox_id, call.generation)
                await self._instances.bind(instance, binding, call.env, equipment, hook)
            except BaseException:
                await self._egress.release(instance)
                await self._instances.destroy(instance)
                raise
            self._bound[call.sandbox_id] = instance
            if ended:
                await self._instances.destroy(ended)

    async def _govern(self, instance: Instance, sandbox_id: str, grant: Grant) -> None:
        equipment = await self._egress.govern(instance, sandbox_id, grant)
        if instance.record.phase is Phase.PAUSED:
            self._custody.on_resume[sandbox_id] = equipment
        else:
            await agent.equip(instance, equipment)

    async def govern(self, call: wire.Govern) -> None:
        async with self._turn(call.sandbox_id):
            instance = self._live(call.sandbox_id, call.generation)
            self._instances.limit_cpus(instance, call.cpus)
            await self._govern(instance, call.sandbox_id, call.grant)

    async def ask_gateway(self, call: wire.AskGateway) -> socket.socket:
        return self._egress.link.ask(call.question)

    async def pause(self, call: wire.Pause) -> None:
        await self._custody.pause(call.sandbox_id, call.generation)

    async def resume(self, call: wire.Resume) -> None:
        async with self._turn(call.sandbox_id):
            instance = self._live(call.sandbox_id, call.generation)
            self._require(instance.build.shape.runtime, anew=False)
            if self._instances.capacity.disk_is_critical():
                raise SpaceError(Code.CAPACITY_UNAVAILABLE, "the host's disk is nearly full; free some first")
            instance.update(phase=Phase.RUNNING)
            await self._instances.runtime(instance).resume(instance)
            if equipment := self._custody.on_resume.pop(call.sandbox_id, None):
                await agent.equip(instance, equipment)

    async def _save(self, call: wire.Save, save: Callable[..., Awaitable[None]]) -> wire.SnapshotReport:
        async with self._turn(call.sandbox_id):
            if call.snapshot_id not in self._snapshots.known:
                instance = self._live(call.sandbox_id, call.generation)
                try:
                    await save(instance, self._snapshots, call.snapshot_id)
                except (OSError, SpaceError):
                    await self._custody.carry_on(instance)
                    raise
            snapshot, saved = self._snapshots.get(call.snapshot_id), self._bound.get(call.sandbox_id)
            if not snapshot.shared and saved and generation_of(saved) == call.generation:
                await self._custody.destroy(call.sandbox_id)
            return snapshot.report()

    async def suspend(self, call: wire.Suspend) -> wire.SnapshotReport:
        # The queue comes first: a sandbox that waits in it is still running, and must still be watched.
        async with self._saves:
            return await self._save(call, self._instances.save)

    async def stop(self, call: wire.Stop) -> wire.SnapshotReport:
        """Not in the queue of saves, since the guest sets the pace."""
        return await self._save(call, partial(self._instances.stop, graceful=call.graceful))

    async def checkpoint(self, call: wire.Checkpoint) -> wire.SnapshotReport:
        if call.copy_of is None:
            async with self._saves:
                return await self._save(call, partial(self._instances.save, shared=True))
        async with self._turn(call.sandbox_id):
            if call.snapshot_id not in self._snapshots.known:
                await asyncio.to_thread(self._snapshots.share, call.copy_of, call.snapshot_id)
            return self._snapshots.get(call.snapshot_id).report()

    async def _settle_volumes(self, instance: Instance) -> None:
        """A microVM holds what it has not yet written to them."""
        with suppress(OSError):
            if instance.build.writes_volume_blocks and instance.record.phase is not Phase.ENDED:
                await self._instances.end_processes(instance, 0)
                await agent.agrees(instance, "sync", limits.STALL_SECONDS)

    async def prune(self, call: wire.Prune) -> None:
        async with self._turn(call.sandbox_id):
            instance = self._bound.get(call.sandbox_id)
            if instance and not call.keep_instance and generation_of(instance) <= call.generation:
                await self._settle_volumes(instance)
                await self._custody.destroy(call.sandbox_id)
            for snapshot in self._snapshots.of(call.sandbox_id):
                if snapshot.id != call.keep_snapshot and snapshot.binding.generation <= call.generation:
                    await asyncio.to_thread(self._snapshots.remove, snapshot.id)
            if call.drop_snapshot:
                await asyncio.to_thread(self._snapshots.remove, call.drop_snapshot)

    async def make_volume(self, call: wire.MakeVolume) -> None:
        self._instances.capacity.require_disk(0)
        await asyncio.to_thread(self._volumes.make, call.volume_id, call.size_mib)

    async def collect(self, call: wire.Collect) -> None:
        for remove, names in ((self._snapshots.remove, call.snapshots), (self._volumes.remove, call.volumes)):
            for name in names:
                async with self._turn(name):
                    await asyncio.to_thread(remove, name)

    async def connect(self, call: wire.Connect) -> socket.socket:
        instance = self._live(call.sandbox_id, call.generation)
        if instance.record.phase is Phase.PAUSED:
            raise SpaceError(Code.CONFLICT, "the sandbox is paused")
        self._custody.rouse(call.sandbox_id)
        try:
            return await agent.connect(instance)
        except OSError as error:
            raise SpaceError(
                Code.SERVICE_UNAVAILABLE, f"the sandbox's agent does not answer ({error!r})"
            ) from None
