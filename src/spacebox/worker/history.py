"""What each sandbox has used lately. It is read from the host, so no guest is woken for it."""

import asyncio
import struct
import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import astuple, replace

from spacebox.model.sandboxes import Sample
from spacebox.wire.worker import Phase
from spacebox.worker.instances import Instances
from spacebox.worker.records import Instance

_SECONDS = 5
_SAMPLES = 720
_PACKED = struct.Struct("<IHfQQQ")


class History:
    def __init__(self, instances: Instances, bound: Mapping[str, Instance]) -> None:
        self._instances = instances
        self._bound = bound
        self._samples: dict[str, deque[bytes]] = {}
        self._last: dict[str, tuple[float, float, Sample]] = {}

    def _measure(self, sandbox_id: str, instance: Instance) -> tuple[float, float, Sample]:
        now, used, cgroup = time.monotonic(), instance.cgroup.cpu_seconds(), instance.cgroup
        then, used_then, last = self._last.get(sandbox_id, (now, 0.0, None))
        if last and used == used_then:
            return now, used, replace(last, time=int(time.time()), cpu_share=0)
        shape, memory = instance.build.shape, cgroup.memory()
        cpus = instance.record.cpus or shape.size.vcpu
        share = min(1.0, max(0.0, used - used_then) / (now - then) / cpus) if last else 0.0
        guests = memory.total if shape.runtime.has_own_disk else memory.shared
        cache = max(0, cgroup.memory_with_caches() - memory.total)
        disk = self._instances.runtime(instance).disk_bytes(instance)
        return now, used, Sample(int(time.time()), cpus, share, guests, cache, disk)

    def _note(self, sandbox_id: str) -> None:
        instance = self._bound.get(sandbox_id)
        if instance and instance.record.phase is not Phase.ENDED:
            with suppress(OSError):  # it is being destroyed
                self._last[sandbox_id] = (measured := self._measure(sandbox_id, instance))
                packed = _PACKED.pack(*astuple(measured[2]))
                self._samples.setdefault(sandbox_id, deque(maxlen=_SAMPLES)).append(packed)

    def of(self, sandbox_id: str) -> tuple[Sample, ...]:
        if sandbox_id not in self._samples:
            self._note(sandbox_id)
        return tuple(Sample(*_PACKED.unpack(each)) for each in self._samples.get(sandbox_id, ()))

    def latest(self) -> dict[str, Sample]:
        for sandbox_id in self._bound.keys() - self._last.keys():
            self._note(sandbox_id)
        return {name: sample for name, (_, _, sample) in self._last.items() if name in self._bound}

    async def run(self, at_rest: Callable[[], Collection[str]]) -> None:
        while True:
            await asyncio.sleep(_SECONDS)
            for sandbox_id in list(self._bound):
                self._note(sandbox_id)
                await asyncio.sleep(0)
            if gone := self._samples.keys() - self._bound.keys():
                for sandbox_id in gone.difference(at_rest()):
                    del self._samples[sandbox_id], self._last[sandbox_id]
