"""Brings a backup into an empty database and a blob store."""

import asyncio
import json
import zipfile
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from spacebox.control import installation, keyring, moves, shipping, transitions
from spacebox.control.backups import FORMAT, MANIFEST, Entry, Manifest, counts, is_at_rest
from spacebox.model import times
from spacebox.model.builds.requests import BuildState
from spacebox.model.errors import SpaceError, unmet
from spacebox.model.parcels import Blob
from spacebox.model.states import Failure, State
from spacebox.store import (
    blobs,
    builds,
    dumps,
    operations,
    sandboxes,
    snapshots,
    upgrade,
)
from spacebox.store.database import Database, StoreAway
from spacebox.store.objects import Objects
from spacebox.wire import codec

_CHUNK_BYTES = 1024 * 1024
_LEFT_BEHIND = Failure(
    "not_backed_up", "it was not at rest at the backup; `spacebox recover` wakes its last snapshot"
)


def read_manifest(archive: zipfile.ZipFile) -> Manifest:
    manifest = codec.decode(Manifest, archive.read(MANIFEST))
    if manifest.format > FORMAT or manifest.revision not in upgrade.revisions():
        raise unmet(f"spacebox {manifest.version} wrote this backup; use that version or a later one")
    return manifest


def _require_empty(db: Connection, manifest: Manifest) -> None:
    if (present := upgrade.revision_of(db)) and dumps.has_rows(db):
        raise unmet("the database is in use; a restore needs an empty one")
    if present and present > manifest.revision:
        raise unmet("the database has been migrated past the backup's revision; a restore needs a new one")


def _load(db: Connection, archive: zipfile.ZipFile, manifest: Manifest) -> None:
    _require_empty(db, manifest)
    upgrade.to(db, manifest.revision)
    for table in dumps.tables(db):
        with archive.open(f"tables/{table.name}.jsonl") as file:
            dumps.load(db, table, json.loads(file.readline()), map(json.loads, file))
    upgrade.to_latest(db)


def _settle(db: Connection, stored: list[Blob]) -> None:
    """Nothing is on a worker any more, and nothing is under way."""
    now = times.now()
    for blob in stored:
        blobs.add(db, blob)
    for sandbox in sandboxes.everyone(db):
        if sandbox.state is State.DELETING or sandbox.build_id:
            sandboxes.remove(db, sandbox.id)
            snapshots.unlist_of_sandbox(db, sandbox.id)
        elif not is_at_rest(sandbox):
            moves.move(db, sandbox, State.FAILED, now, failure=_LEFT_BEHIND, snapshot_id=None)
    for sandbox_id in operations.sandboxes_with_open_ones(db):
        for each in operations.all_open(db, sandbox_id):
            transitions.end_in_failure(db, each, unmet("it was under way at the backup", _LEFT_BEHIND.reason))
    for build in builds.all_open(db):
        builds.update(db, build.id, state=BuildState.CANCELED, completed_at=now)
    sandboxes.leave_all(db)


async def _upload(objects: Objects, archive: zipfile.ZipFile, entry: Entry) -> Blob:
    async def chunks() -> AsyncIterator[bytes]:
        with archive.open(f"parcels/{entry.parcel}") as file:
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                yield chunk

    checksum, size = await objects.put(key := shipping.key_for(entry.parcel), chunks())
    return Blob(
        key, times.now(), entry.parcel, checksum, size, entry.sandbox_id, entry.saved, vouched=entry.vouched
    )


async def restore(
    db: Database,
    objects: Objects,
    archive: zipfile.ZipFile,
    manifest: Manifest,
    shared: bool,
    keep_keys: Callable[[], None],
) -> dict[str, int]:
    """The database gets all of it, in one transaction, or none."""
    await db.read(partial(_require_empty, manifest=manifest))
    stored: list[Blob] = []

    def record(connection: Connection) -> None:
        _load(connection, archive, manifest)
        _settle(connection, stored)
        if shared:
            installation.shared_key(
                connection,
                bytes.fromhex(manifest.master_key),
                installation.AUTHORITY,
                lambda: manifest.authority,
            )
            if manifest.ring:
                keyring.share(
                    connection, bytes.fromhex(manifest.master_key), codec.encode(manifest.ring).decode()
                )
        keep_keys()

    try:
        for each in manifest.parcels:
            stored.append(await _upload(objects, archive, each))
            if stored[-1].checksum != each.checksum:
                raise zipfile.BadZipFile(f"{each.parcel} does not match its checksum")
        await db.write(record)
    except StoreAway:  # so it may have been committed
        raise
    except Exception:  # no row names them, so no sweep would find them
        with suppress(SpaceError):
            for blob in stored:
                await objects.delete(blob.key)
        raise
    return counts(manifest)
