"""Compares what a worker holds with what the store knows."""

from dataclasses import dataclass, replace

from sqlalchemy import Connection

from spacebox.control import stock, transitions
from spacebox.model import states
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import State
from spacebox.store import operations, sandboxes, snapshots, volumes
from spacebox.wire import worker as wire

_EVERY_GENERATION = 2**62


@dataclass(frozen=True)
class Findings:
    doubtful: set[str]
    """The sandboxes on which store and worker may differ."""
    waiting: set[str]
    """Those with open operations."""
    stale: list[wire.Prune]
    """For those that have been deleted, or are another worker's now."""


def lacks_its_grant(sandbox: Sandbox, holdings: wire.Holdings) -> bool:
    """As after a restart of the gateway or the worker."""
    instance = holdings.instance
    alive = sandbox.state in states.ALIVE
    return alive and instance is not None and instance.egress_version != sandbox.egress.version


def what_to_keep(sandbox: Sandbox, holdings: wire.Holdings) -> wire.Prune:
    bootable = (
        sandbox.state is State.FAILED and holdings.instance is not None and holdings.instance.left_a_disk
    )
    return wire.Prune(
        sandbox.id, sandbox.generation, sandbox.state in states.ALIVE or bootable, sandbox.snapshot_id
    )


def what_to_leave(sandbox: Sandbox) -> wire.Prune:
    """On a worker that is not its own. Should it come back there, that is in a later generation."""
    return wire.Prune(sandbox.id, sandbox.generation, False, sandbox.snapshot_id)


def _has_surplus(held: wire.Holdings, keep: wire.Prune) -> bool:
    others = (each.id != keep.keep_snapshot for each in held.snapshots)
    return bool(held.instance and not keep.keep_instance) or any(others)


def compare(db: Connection, worker_id: str, inventory: wire.Inventory) -> Findings:
    found = Findings(set(), set(operations.sandboxes_with_open_ones(db)), [])
    shared = {each.id: each for each in inventory.shared}
    placed = {each.id: each for each in sandboxes.depending_on(db, worker_id)}
    for sandbox_id in {*inventory.sandboxes, *placed}:
        sandbox = placed.get(sandbox_id) or sandboxes.get(db, sandbox_id)
        held = inventory.sandboxes.get(sandbox_id, wire.Holdings())
        if sandbox is None:
            found.stale.append(wire.Prune(sandbox_id, _EVERY_GENERATION))
        elif sandbox.worker_id != worker_id:
            if _has_surplus(held, keep := what_to_leave(sandbox)):
                found.stale.append(keep)
        else:
            surplus = _has_surplus(held, what_to_keep(sandbox, held))
            if sandbox.snapshot_id in shared:
                held = replace(held, snapshots=(*held.snapshots, shared[sandbox.snapshot_id]))
            moved = transitions.observe(sandbox, stock.with_stored(db, sandbox, held))[0] is not sandbox.state
            if surplus or moved or lacks_its_grant(sandbox, held):
                found.doubtful.add(sandbox_id)
    return found


def litter(db: Connection, worker_id: str, inventory: wire.Inventory) -> wire.Collect | None:
    """Each gets its row before the worker is asked for it, so one without a row has been deleted."""
    unknown_snapshots = tuple(each.id for each in inventory.shared if not snapshots.get(db, each.id))
    unknown_volumes = set(inventory.volumes) - {each.id for each in volumes.on(db, worker_id)}
    found = wire.Collect(unknown_snapshots, tuple(unknown_volumes))
    return found if found.snapshots or found.volumes else None
