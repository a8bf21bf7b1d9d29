"""A whole installation as one zip file, and back."""

import asyncio
import hashlib
import json
import zipfile
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO

from sqlalchemy import Connection

import spacebox
from spacebox.control import changes, installation, keyring, moves, shipping, transitions
from spacebox.control.authority import FleetAuthority
from spacebox.control.fleet import Fleet
from spacebox.control.installation import Parts
from spacebox.model import states, times
from spacebox.model.builds.requests import BuildState
from spacebox.model.errors import SpaceError, unmet
from spacebox.model.keyrings import Ring
from spacebox.model.parcels import Blob, Kind, Saved, split
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import Failure, State
from spacebox.store import (
    blobs,
    builds,
    dumps,
    layers,
    operations,
    sandboxes,
    snapshots,
    upgrade,
    volumes,
)
from spacebox.store.database import Database
from spacebox.store.objects import Objects
from spacebox.wire import codec

FORMAT = 1

_MANIFEST = "manifest.json"
_CHUNK_BYTES = 1024 * 1024
_LEFT_BEHIND = Failure(
    "not_backed_up", "it was not at rest at the backup; `spacebox recover` wakes its last snapshot"
)


@dataclass(frozen=True)
class Entry:
    parcel: str
    checksum: str = ""
    saved: Saved | None = None
    sandbox_id: str | None = None
    vouched: bool = False


@dataclass(frozen=True)
class Manifest:
    format: int
    version: str = ""
    revision: str = ""
    master_key: str = field(default="", repr=False)
    authority: str = field(default="", repr=False)
    files: dict[str, str] = field(default_factory=dict, repr=False)
    """The home's credentials and settings."""
    parcels: tuple[Entry, ...] = ()
    ring: Ring | None = None


@dataclass(frozen=True)
class _Wanted:
    entry: Entry
    holder: str | None


def _is_at_rest(sandbox: Sandbox) -> bool:
    return sandbox.state in (*states.SAVED, State.FAILED)


def _listing(db: Connection, local: str | None, live: bool) -> list[_Wanted]:
    everyone = sandboxes.everyone(db)
    if (busy := sum(not _is_at_rest(each) for each in everyone if not each.build_id)) and not live:
        raise unmet(
            f"{busy} sandboxes are not at rest. `spacebox down` suspends them; with --live they come back as "
            "failed, and can be recovered from their last snapshots"
        )
    known = list(map(Kind.LAYER.of, layers.sizes(db)))
    # In a fleet, one that is not stored is a build's that has failed or not ended.
    found = [_Wanted(Entry(each), local) for each in (known if local else blobs.among(db, known))]
    shared = {each.id: each for each in snapshots.everyone(db) if each.ready}
    found += [_Wanted(Entry(Kind.SNAPSHOT.of(name)), each.worker_id) for name, each in shared.items()]
    for each in everyone:
        own = [blob.parcel for blob in blobs.of_sandbox(db, each.id) if blob.parcel]
        if each.state in states.SAVED and each.snapshot_id and each.snapshot_id not in shared:
            own = [Kind.SNAPSHOT.of(each.snapshot_id)]
        found += [_Wanted(Entry(parcel, sandbox_id=each.id), each.worker_id) for parcel in own]
    found += [
        _Wanted(Entry(Kind.VOLUME.of(each.id)), each.worker_id) for each in volumes.everyone(db) if each.ready
    ]
    return found


def _writers(db: Connection) -> dict[str, int]:
    """The generations of the sandboxes that can write to a volume."""
    return {
        each.id: each.generation
        for each in sandboxes.everyone(db)
        if any(m.writable for m in each.spec.mounts)
    }


def _dump(db: Connection, archive: zipfile.ZipFile) -> str:
    for table in dumps.tables(db):
        member = zipfile.ZipInfo(f"tables/{table.name}.jsonl")
        member.compress_type = zipfile.ZIP_DEFLATED
        with archive.open(member, "w", force_zip64=True) as file:
            file.write(json.dumps(table.columns.keys()).encode() + b"\n")
            for row in dumps.rows(db, table):
                file.write(json.dumps(row).encode() + b"\n")
    return upgrade.revision_of(db) or ""


class _Writer:
    def __init__(self, parts: Parts, archive: zipfile.ZipFile) -> None:
        self._parts = parts
        self._archive = archive
        self.fleet = Fleet(parts.db, changes.Changes(), FleetAuthority(parts.master_key), parts.local)
        self.entries: dict[str, Entry] = {}

    @asynccontextmanager
    async def _stored(
        self, objects: Objects, blob: Blob
    ) -> AsyncIterator[tuple[Saved | None, AsyncIterator[bytes]]]:
        yield blob.saved, objects.get(blob.key, blob.size_bytes)

    async def add(self, wanted: _Wanted) -> None:
        parcel, objects, digest = wanted.entry.parcel, self._parts.objects, hashlib.sha256()
        if parcel in self.entries:
            return
        blob = await self._parts.db.read(partial(blobs.get, parcel=parcel)) if objects else None
        source: AbstractAsyncContextManager[tuple[Saved | None, AsyncIterator[bytes]]]
        source = (
            self._stored(objects, blob)
            if objects and blob
            else shipping.sent_by(self.fleet.link(wanted.holder), parcel)
        )
        async with source as (saved, chunks):
            with self._archive.open(f"parcels/{parcel}", "w", force_zip64=True) as file:
                async for chunk in chunks:
                    digest.update(chunk)
                    file.write(chunk)
        checksum = f"sha256:{digest.hexdigest()}"
        if blob and blob.checksum != checksum:
            raise unmet(f"the blob store's {blob.key} does not match its checksum")
        vouched = wanted.entry.vouched or bool(blob and blob.vouched)
        self.entries[parcel] = replace(wanted.entry, checksum=checksum, saved=saved, vouched=vouched)
        for need in saved.needs if saved else ():
            await self.add(_Wanted(Entry(need), wanted.holder))
        # A single host's programs are the operator's own. In a fleet, a backup adds no trust.
        for each in saved.host_programs if saved else ():
            await self.add(_Wanted(Entry(Kind.PROGRAM.of(each), vouched=self.fleet.is_local), wanted.holder))


async def write(parts: Parts, out: IO[bytes], home_files: Mapping[str, str], *, live: bool) -> dict[str, int]:
    """Returns how many parcels of each kind it holds."""
    with zipfile.ZipFile(out, "w") as archive:
        writer = _Writer(parts, archive)
        await writer.fleet.refresh()
        local = writer.fleet.link(None).id if parts.local else None
        ring, writers = await parts.keyring.refresh(), await parts.db.read(_writers)
        wanted, revision = await parts.db.read(lambda db: (_listing(db, local, live), _dump(db, archive)))
        if (await parts.keyring.refresh()).sealing != ring.sealing:
            raise unmet("the key of the secrets has just been rotated; try again")
        for each in wanted:
            try:
                await writer.add(each)
            except SpaceError as error:
                raise unmet(
                    f"{each.entry.parcel} is not to be had: {error.message}. If it has just gone, try again"
                ) from None
        if not live and await parts.db.read(_writers) != writers:
            raise unmet("a sandbox has used a volume during the backup; keep clients away, and try again")
        authority = parts.authority.key + parts.authority.certificate
        keys, entries = (parts.master_key.hex(), authority), tuple(writer.entries.values())
        manifest = Manifest(FORMAT, spacebox.__version__, revision, *keys, dict(home_files), entries, ring)
        archive.writestr(_MANIFEST, codec.encode(manifest))
    return _counts(manifest)


def _counts(manifest: Manifest) -> dict[str, int]:
    return {kind: sum(split(each.parcel)[0] is kind for each in manifest.parcels) for kind in Kind}


def read_manifest(archive: zipfile.ZipFile) -> Manifest:
    manifest = codec.decode(Manifest, archive.read(_MANIFEST))
    if manifest.format > FORMAT or manifest.revision not in upgrade.revisions():
        raise unmet(f"spacebox {manifest.version} wrote this backup; use that version or a later one")
    return manifest


def _require_empty(db: Connection) -> None:
    if upgrade.revision_of(db) and dumps.has_rows(db):
        raise unmet("the database is in use; a restore needs an empty one")


def _load(db: Connection, archive: zipfile.ZipFile, manifest: Manifest) -> None:
    _require_empty(db)
    if (present := upgrade.revision_of(db)) and present > manifest.revision:
        raise unmet("the database has been migrated past the backup's revision; a restore needs a new one")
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
        elif not _is_at_rest(sandbox):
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
    if checksum != entry.checksum:
        raise zipfile.BadZipFile(f"{entry.parcel} does not match its checksum")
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
    await db.read(_require_empty)
    stored = [await _upload(objects, archive, each) for each in manifest.parcels]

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

    await db.write(record)
    return _counts(manifest)
