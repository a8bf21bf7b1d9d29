"""Compares what a worker holds with what the store knows."""

from dataclasses import replace

from sqlalchemy import Connection

from spacebox.control import transitions
from spacebox.model import states
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import State
from spacebox.store import operations, sandboxes, snapshots, volumes
from spacebox.wire import worker as wire

_EVERY_GENERATION = 2**62


def lacks_its_grant(sandbox: Sandbox, holdings: wire.Holdings) -> bool:
    """As after a restart of the gateway or the worker."""
    instance = holdings.instance
    alive = sandbox.state in states.ALIVE
    return alive and instance is not None and instance.egress_version != sandbox.egress.version


def what_to_keep(sandbox_id: str, sandbox: Sandbox | None, holdings: wire.Holdings) -> wire.Prune:
    if sandbox is None:
        return wire.Prune(sandbox_id, _EVERY_GENERATION)
    bootable = (
        sandbox.state is State.FAILED and holdings.instance is not None and holdings.instance.left_a_disk
    )
    return wire.Prune(
        sandbox_id, sandbox.generation, sandbox.state in states.ALIVE or bootable, sandbox.snapshot_id
    )


def compare(db: Connection, inventory: wire.Inventory) -> tuple[set[str], list[str]]:
    """The sandboxes on which store and worker may differ, and those with open operations."""
    doubtful, shared = set(), {each.id: each for each in inventory.shared}
    placed = sandboxes.ids_in(db, set(State) - {State.FAILED, State.CREATING})
    for sandbox_id in {*inventory.sandboxes, *placed}:
        sandbox, held = sandboxes.get(db, sandbox_id), inventory.sandboxes.get(sandbox_id, wire.Holdings())
        keep = what_to_keep(sandbox_id, sandbox, held)
        surplus = (held.instance and not keep.keep_instance) or any(
            s.id != keep.keep_snapshot for s in held.snapshots
        )
        if keep.keep_snapshot in shared:
            held = replace(held, snapshots=(*held.snapshots, shared[keep.keep_snapshot]))
        moved = sandbox and transitions.observe(sandbox, held)[0] is not sandbox.state
        if surplus or moved or (sandbox and lacks_its_grant(sandbox, held)):
            doubtful.add(sandbox_id)
    return doubtful, operations.sandboxes_with_open_ones(db)


def litter(db: Connection, inventory: wire.Inventory) -> wire.Collect | None:
    """Each gets its row before the worker is asked for it, so one without a row has been deleted."""
    unknown_snapshots = {each.id for each in inventory.shared} - snapshots.all_ids(db)
    unknown_volumes = set(inventory.volumes) - volumes.all_ids(db)
    found = wire.Collect(tuple(unknown_snapshots), tuple(unknown_volumes))
    return found if found.snapshots or found.volumes else None
