"""Keeps a guest within its memory.

gVisor has no OOM killer, and the host's would take the whole sandbox. So the cgroup's limit lies above the
guest's, and in between the agent is told to end the largest command.
"""

import asyncio
import logging

from spacebox.model.limits import MIB
from spacebox.worker import agent
from spacebox.worker.cgroups import Memory
from spacebox.worker.records import Instance

log = logging.getLogger(__name__)

# The Sentry's own heap. It grows with every file in the guest, and what exceeds this is the guest's.
KERNEL_BYTES = 256 * MIB

_FASTEST_BYTES_PER_SECOND = 2048 * MIB
_SHORTEST, _LONGEST = 0.02, 0.25
_GROWTH_BYTES = 16 * MIB
_LOOKS_PER_OOM_CHECK = 8


def _of_guest(memory: Memory) -> int:
    """The part of a cgroup's memory that counts against the guest's limit."""
    return memory.shared + max(0, memory.private - KERNEL_BYTES)


async def guard(instance: Instance) -> None:
    """Returns only if the guest has not survived running out of memory."""
    cgroup, size = instance.cgroup, instance.build.shape.size
    limit = size.memory_mib * MIB
    kills = looks = 0
    # Memory that no kill frees (files, say) may stay above the limit. Only growth then ends a command, so
    # that `rm` can still run.
    line = max(limit, _of_guest(cgroup.memory()) + _GROWTH_BYTES)
    while True:
        used = cgroup.memory_with_caches()
        if used > limit // 2:
            used = _of_guest(cgroup.memory())
        if used > line:
            log.info("%s is over its memory limit", instance.record.binding)
            if not await agent.agrees(instance, "free_memory", excess=used - limit) and cgroup.oom_kills():
                return
            # It grew until the kill, and is given back slowly. Neither must cost a second command.
            used = _of_guest(cgroup.memory())
            line = used + _GROWTH_BYTES
        line = max(limit, min(line, used + _GROWTH_BYTES))
        if (looks := looks + 1) % _LOOKS_PER_OOM_CHECK == 0 and cgroup.oom_kills() > kills:
            kills = cgroup.oom_kills()
            if not await agent.agrees(instance, "ping"):
                return
        await asyncio.sleep(
            min(_LONGEST, max(_SHORTEST, (line - used) / _FASTEST_BYTES_PER_SECOND / size.vcpu))
        )
