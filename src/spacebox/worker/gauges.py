"""A worker's metrics. No label names a sandbox, a template or an organization."""

from collections import Counter

from spacebox.model.limits import MIB
from spacebox.wire.metrics import Family
from spacebox.worker.custody import Custody


def of(custody: Custody) -> list[Family]:
    capacity = custody.instances.capacity
    instances = Counter[tuple[str, ...]](
        (each.build.shape.runtime, each.record.phase) for each in custody.bound.values()
    )
    slots = Counter[tuple[str, ...]]()
    stored = Counter[tuple[str, ...]](dict.fromkeys([("own",), ("shared",), ("base",)], 0))
    for pool in custody.pools.reports():
        slots[pool.shape.runtime, "ready"] += pool.ready
        slots[pool.shape.runtime, "wanted"] += pool.wanted
        stored["base",] += pool.base_bytes or 0
    for snapshot in custody.snapshots.known.values():
        stored["shared" if snapshot.shared else "own",] += snapshot.report().size_bytes
    return [
        Family("instances", "Those of sandboxes.", instances, ("runtime", "phase")),
        Family("pool_slots", "Of all pools.", slots, ("runtime", "state")),
        Family("stored_snapshot_bytes", "On this worker's disk.", stored, ("kind",)),
        Family(
            "promised_memory_bytes", "The sandboxes' summed limits.", custody.instances.promised_mib * MIB
        ),
        Family("promisable_memory_bytes", "What that sum may reach.", capacity.most_promised_mib * MIB),
        Family("host_memory_bytes", "All of the host's.", capacity.total_memory),
        Family("free_memory_bytes", "What the host has available.", capacity.free_memory()),
        Family("free_disk_bytes", "Under the home.", capacity.free_disk()),
        Family("short_of_room", "1 while the pools are given up for want of it.", int(capacity.is_tight())),
    ]
