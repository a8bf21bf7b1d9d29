"""Gives a sandbox a running instance: from a pool, from a snapshot, or by a boot."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from spacebox.model import limits
from spacebox.model.errors import unmet
from spacebox.model.pools import Kind, Started, StartPath
from spacebox.wire import worker as wire
from spacebox.worker import agent
from spacebox.worker.custody import Custody
from spacebox.worker.records import DISK, Binding, Instance
from spacebox.worker.snapshots import Snapshot

log = logging.getLogger(__name__)


class Start:
    """One call of control's, during the sandbox's turn."""

    def __init__(self, custody: Custody, call: wire.Start) -> None:
        self._custody = custody
        self._instances = custody.instances
        self._call = call
        self._laps: dict[str, float] = {}
        self._lap_began = time.monotonic()

    def _lap(self, phase: str) -> None:
        began, self._lap_began = self._lap_began, time.monotonic()
        self._laps[phase] = round(self._laps.get(phase, 0) + 1000 * (self._lap_began - began), 2)

    async def run(self, ended: Instance | None) -> tuple[Instance, Started]:
        call = self._call
        self._custody.require_layers(call.image)
        for mount in call.mounts:
            self._custody.volumes.image(mount)
        await self._custody.egress.packages_for(call.grant)  # a restored guest would run meanwhile, cut off
        instance = await self._warm() or await self._by_itself(ended)
        return instance, Started(instance.record.path, self._laps)

    async def _warm(self) -> Instance | None:
        call, pools = self._call, self._custody.pools
        if call.realm is None or call.snapshot_id or call.from_disk or call.mounts:
            return None
        self._custody.require(call.shape.runtime, anew=True)
        kind = Kind(call.realm, call.shape, call.image)
        try:
            if instance := await pools.take(kind):
                # Only apps can have drawn anything at random that the hook would have to renew.
                await self._hand_over(instance, self._run_hook if call.image.apps and call.hook else None)
        except OSError as error:
            await pools.distrust(kind, error)
            return None
        return instance

    def _require_own(self, snapshot: Snapshot) -> None:
        """It may be another worker's, which must not reach other layers and volumes here by naming them."""
        build, call = snapshot.build, self._call
        named = [{(each.volume_id, each.writable) for each in side.mounts} for side in (build, call)]
        if (build.shape.runtime, build.image.layers, named[0]) != (
            call.shape.runtime,
            call.image.layers,
            named[1],
        ):
            raise unmet("the snapshot is of another sandbox than the store says", "snapshot_damaged")

    async def _by_itself(self, ended: Instance | None) -> Instance:
        call, snapshots, instances = self._call, self._custody.snapshots, self._instances
        snapshot = snapshots.get(call.snapshot_id) if call.snapshot_id else None
        if snapshot and snapshot.has_memory and not call.from_disk:
            self._require_own(snapshot)
            await self._custody.verify(snapshot)
            instance = await instances.restore(snapshot, snapshots.folder(snapshot.id))
            await self._hand_over(instance, self._run_hook if call.hook else None)
            return instance
        self._custody.require(call.shape.runtime, anew=True)
        disk = None
        if snapshot and snapshot.disk:
            await asyncio.to_thread(snapshots.verify, snapshot, [snapshot.disk])
            disk = snapshots.folder(snapshot.id) / snapshot.disk
        elif call.from_disk and not snapshot:
            disk = ended.folder / DISK if ended else None
            if not (disk and disk.exists()):
                raise unmet("the sandbox has left no disk on this host", "no_disk")
        instance = await instances.boot(await instances.new_build(call.shape, call.image, call.mounts), disk)
        await self._hand_over(instance, self._start_apps if call.image.apps else None)
        return instance

    async def _hand_over(
        self, instance: Instance, last: Callable[[Instance], Awaitable[None]] | None
    ) -> None:
        call, instances, egress = self._call, self._instances, self._custody.egress
        self._lap("instance")
        try:
            instances.limit_cpus(instance, call.cpus or call.shape.size.vcpu)
            equipment = await egress.govern(instance, call.sandbox_id, call.grant)
            self._lap("policy")
            if instance.record.path is StartPath.POOL:
                await instances.runtime(instance).resume(instance)
            binding = Binding(call.sandbox_id, call.generation)
            await instances.bind(instance, binding, call.env, equipment, last)
            self._lap("bind")
        except BaseException:
            await egress.release(instance)
            await instances.destroy(instance)
            raise

    def _complain(self, message: str, reason: str) -> None:
        """It must not keep a sandbox from waking, but does keep a new one from being handed out."""
        if self._call.hook_must_succeed:
            raise unmet(message, reason)
        log.warning("%s: %s", self._call.sandbox_id, message)

    async def _run_hook(self, instance: Instance) -> None:
        self._lap("bind")
        if not await agent.run_hook(instance, "hook", self._call.hook or (), limits.HOOK_SECONDS):
            message = f"the restore hook could not be run, failed, or took over {limits.HOOK_SECONDS} s"
            self._complain(message, "restore_hook_failed")
        self._lap("hook")

    async def _start_apps(self, instance: Instance) -> None:
        self._lap("bind")
        if not await agent.start_apps(instance):
            names = ", ".join(app.name for app in self._call.image.apps if app.required)
            message = f"an app that the template requires ({names}) has ended, or was not ready in time"
            self._complain(message, "app_not_ready")
        self._lap("apps")
