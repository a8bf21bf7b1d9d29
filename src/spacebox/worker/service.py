"""The worker's answers to control: sandboxes and generations, on top of instances and snapshots."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model import limits
from spacebox.model.errors import Code, SpaceError
from spacebox.model.fleet import Load
from spacebox.model.pools import Started
from spacebox.wire import worker as wire
from spacebox.wire.grants import Grant
from spacebox.wire.metrics import exposition
from spacebox.wire.pools import BaseReports, ListBases, PoolReports, Warm
from spacebox.wire.racing import within
from spacebox.wire.worker import Phase
from spacebox.worker import agent, gauges, network, offers
from spacebox.worker.capacity import Shortage
from spacebox.worker.custody import Custody, generation_of
from spacebox.worker.records import Instance
from spacebox.worker.starting import Start

T = TypeVar("T")


class Service:
    def __init__(self, settings: Settings, custody: Custody) -> None:
        self._settings = settings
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
        return wire.Description(
            offers.offer(self._settings, self._custody), self._custody.built_ins.installed()
        )

    async def gauge(self, _: wire.Gauge) -> Load:
        return offers.load(self._settings, self._custody)

    async def watch(self, call: wire.Watch) -> wire.Inventory:
        custody = self._custody
        if call.version == custody.version:
            with suppress(TimeoutError):
                await within(wire.WATCH_SECONDS, custody.changed.wait())
        known = list(self._snapshots.known.values())
        at_rest = self._snapshots.sandboxes_at_rest()
        holdings = {name: custody.holdings(name) for name in {*self._bound, *at_rest}}
        shared = tuple(each.report() for each in known if each.shared)
        layers = offers.layers(Home(self._settings.home))
        return wire.Inventory(custody.version, holdings, shared, self._volumes.all(), layers)

    async def inspect(self, call: wire.Inspect) -> wire.Holdings:
        async with self._turn(call.sandbox_id):
            return self._custody.holdings(call.sandbox_id, call.snapshot_id)

    async def measure(self, call: wire.Measure) -> wire.Measures:
        instance = self._live(call.sandbox_id, call.generation)
        cpus, cgroup = instance.record.cpus or instance.build.shape.size.vcpu, instance.cgroup
        used = round(cgroup.cpu_seconds() * 1e6), cgroup.memory().shared
        return wire.Measures(cpus, *used, instance.build.max_processes, *network.traffic(instance.netns))

    async def recall(self, call: wire.Recall) -> wire.Samples:
        return wire.Samples(self._custody.history.of(call.sandbox_id))

    async def survey(self, _: wire.Survey) -> wire.Latest:
        return wire.Latest(self._custody.history.latest())

    async def scrape(self, _: wire.Scrape) -> wire.Exposition:
        return wire.Exposition(exposition(gauges.of(self._custody)).decode())

    async def provide(self, call: wire.Provide) -> wire.SystemTemplate:
        return await self._custody.built_ins.provide(call.name)

    async def verify(self, call: wire.Verify) -> None:
        await self._custody.verify(self._snapshots.get(call.snapshot_id))

    async def warm(self, call: Warm) -> PoolReports:
        return self._custody.pools.wish(call.wishes)

    async def list_bases(self, _: ListBases) -> BaseReports:
        return self._custody.pools.list_bases()

    async def start(self, call: wire.Start) -> Started:
        with self._custody.starting_on(call.image), self._custody.pools.giving_way():
            return await self._making_room(partial(self._start, call))

    async def _making_room(self, work: Callable[[], Awaitable[T]]) -> T:
        try:
            return await work()
        except Shortage as shortage:
            await self._custody.pools.give_up(bases_too=shortage.of_disk)
        return await work()

    async def _start(self, call: wire.Start) -> Started:
        async with self._turn(call.sandbox_id):
            if present := self._bound.get(call.sandbox_id):
                if generation_of(present) > call.generation:
                    raise SpaceError(Code.CONFLICT, "the sandbox has a later instance on this host")
                if generation_of(present) == call.generation and present.record.phase is not Phase.ENDED:
                    await self._govern(present, call.sandbox_id, call.grant)
                    return Started(present.record.path, {})
                if not present.left_a_disk:  # which stays until there is a running copy of it
                    await self._custody.destroy(call.sandbox_id)
            if any(
                each.binding.generation >= call.generation for each in self._snapshots.of(call.sandbox_id)
            ):
                raise SpaceError(Code.CONFLICT, "that instance of the sandbox has been suspended already")
            ended = self._bound.get(call.sandbox_id)
            self._bound[call.sandbox_id], started = await Start(self._custody, call).run(ended)
            if ended:
                await self._instances.destroy(ended)
            return started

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
            self._custody.require(instance.build.shape.runtime, anew=False)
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
                    await self._making_room(partial(save, instance, self._snapshots, call.snapshot_id))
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
