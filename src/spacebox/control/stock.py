"""The transactions on what the blob store has, and ought to have."""

from collections.abc import Collection
from dataclasses import replace

from sqlalchemy import Connection

from spacebox.model import times
from spacebox.model.fleet import LOCAL, Worker
from spacebox.model.parcels import Blob, Kind, split
from spacebox.model.sandboxes import Sandbox
from spacebox.model.snapshots import Retention
from spacebox.store import blobs, layers, sandboxes, snapshots
from spacebox.wire.worker import Holdings, Inventory, SnapshotReport


def enter(db: Connection, blob: Blob) -> list[str]:
    """After its upload. Returns the sandboxes that rest on it.

    A sandbox's own snapshot stays after a wake, to recover from, until it has a later one.
    """
    assert blob.parcel
    (kind, name), now = split(blob.parcel), times.now()
    resting, wanted = [], blobs.get(db, blob.parcel) is None
    if kind is Kind.SNAPSHOT and not snapshots.get(db, name):
        found = (sandboxes.lock(db, each) for each in sandboxes.resting_on(db, name))
        resting = [each.id for each in found if each and each.snapshot_id == name]
        blob, wanted = replace(blob, sandbox_id=next(iter(resting), None)), wanted and bool(resting)
        if wanted:
            blobs.drop_of_sandbox(db, resting[0], now)
    blobs.replace(db, blob if wanted else replace(blob, parcel=None, sandbox_id=None, drop_at=now))
    return resting


def sole_holder(db: Connection, parcel: str) -> str | None:
    """Of a shared snapshot that is not stored yet."""
    kind, name = split(parcel)
    snapshot = snapshots.get(db, name) if kind is Kind.SNAPSHOT and not blobs.get(db, parcel) else None
    return snapshot.worker_id if snapshot else None


def with_needs(db: Connection, parcels: Collection[str]) -> set[str]:
    found = (blobs.get(db, each) for each in parcels if split(each)[0] is Kind.SNAPSHOT)
    saved = [blob.saved for blob in found if blob and blob.saved]
    programs = (Kind.PROGRAM.of(digest) for each in saved for digest in each.host_programs)
    return {
        *parcels,
        *programs,
        *(need for each in saved for need in each.needs if split(need)[0] in (Kind.PROGRAM, Kind.DRIVE)),
    }


def trusted_programs(db: Connection, worker: Worker | None) -> tuple[str, ...]:
    """Those that it has installed itself, and those that any worker had before it ran a tenant's code."""
    return (*(worker.programs if worker else ()), *blobs.vouched(db))


def is_anothers(db: Connection, sandbox: Sandbox, snapshot_id: str) -> bool:
    """A worker that got such a one accepted as this sandbox's would be sent it at the next wake."""
    if sandbox.worker_id == LOCAL or snapshot_id == sandbox.snapshot_id:
        return False
    if shared := snapshots.get(db, snapshot_id):
        return shared.org_id != sandbox.org_id
    blob = blobs.get(db, Kind.SNAPSHOT.of(snapshot_id))
    return bool(blob and blob.sandbox_id != sandbox.id) or bool(sandboxes.resting_on(db, snapshot_id))


def with_stored(db: Connection, sandbox: Sandbox, holdings: Holdings) -> Holdings:
    """The snapshot that it rests on need not be on its worker."""
    own = tuple(each for each in holdings.snapshots if not is_anothers(db, sandbox, each.id))
    holdings = replace(holdings, snapshots=own)
    if not sandbox.snapshot_id or any(each.id == sandbox.snapshot_id for each in holdings.snapshots):
        return holdings
    report = None
    if (
        sandbox.stored
        and (blob := blobs.get(db, Kind.SNAPSHOT.of(sandbox.snapshot_id)))
        and (saved := blob.saved)
    ):
        report = SnapshotReport(
            sandbox.snapshot_id, saved.generation, saved.size_bytes, saved.has_memory, saved.has_disk
        )
    elif (shared := snapshots.get(db, sandbox.snapshot_id)) and shared.worker_id not in (
        None,
        sandbox.worker_id,
    ):
        report = SnapshotReport(shared.id, None, shared.size_bytes, shared.has_memory)
    return replace(holdings, snapshots=(*holdings.snapshots, report)) if report else holdings


def last_stored(db: Connection, sandbox: Sandbox, listed: Collection[str]) -> Blob | None:
    """The one that it rests on, else of its own and the `listed` ones. Ids are in the order of time."""
    if sandbox.snapshot_id and (current := blobs.get(db, Kind.SNAPSHOT.of(sandbox.snapshot_id))):
        return current
    found = [*blobs.of_sandbox(db, sandbox.id), *(blobs.get(db, Kind.SNAPSHOT.of(each)) for each in listed)]
    return max(filter(None, found), key=lambda each: each.parcel or "", default=None)


def survey(db: Connection, worker_id: str, inventory: Inventory) -> tuple[list[str], dict[str, int]]:
    """What the worker has that is yet to be stored, and the sizes of its copies of what has been."""
    sizes = {
        Kind.SNAPSHOT.of(each.id): each.size_bytes
        for held in (*inventory.sandboxes.values(), Holdings(None, inventory.shared))
        for each in held.snapshots
    }
    held_layers = set(inventory.layers)
    known = {digest: size for digest, size in layers.sizes(db).items() if digest in held_layers}
    sizes |= {Kind.LAYER.of(digest): size for digest, size in known.items()}
    own = [each.snapshot_id for each in sandboxes.depending_on(db, worker_id) if each.snapshot_id]
    made = (each for each in snapshots.made_by(db, worker_id) if each.ready)
    lasting = (each.id for each in made if each.retention is not Retention.NONE)
    # A joined worker's layers are stored as they are made, and it is not believed about any other.
    wanted = [
        *map(Kind.SNAPSHOT.of, (*own, *lasting)),
        *map(Kind.LAYER.of, known if worker_id == LOCAL else ()),
    ]
    stored = blobs.among(db, sizes)
    return [each for each in wanted if each in sizes and each not in stored], {
        each: sizes[each] for each in stored
    }
