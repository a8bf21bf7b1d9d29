"""A whole installation as one zip file."""

import hashlib
import json
import zipfile
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO

from sqlalchemy import Connection

import spacebox
from spacebox.control import changes, shipping
from spacebox.control.authority import FleetAuthority
from spacebox.control.fleet import Fleet
from spacebox.control.installation import Parts
from spacebox.model import states
from spacebox.model.errors import SpaceError, unmet
from spacebox.model.keyrings import Ring
from spacebox.model.parcels import Blob, Kind, Saved, split
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import State
from spacebox.store import (
    blobs,
    dumps,
    layers,
    sandboxes,
    snapshots,
    upgrade,
    volumes,
)
from spacebox.store.objects import Objects
from spacebox.wire import codec

FORMAT = 1

MANIFEST = "manifest.json"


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


def is_at_rest(sandbox: Sandbox) -> bool:
    return sandbox.state in (*states.SAVED, State.FAILED)


def _writes_a_volume(sandbox: Sandbox) -> bool:
    return any(each.writable for each in sandbox.spec.mounts)


def require_current(db: Connection) -> None:
    """A backup that migrated first would be no way back from an upgrade."""
    if (revision := upgrade.revision_of(db)) in upgrade.revisions()[:-1]:
        raise unmet(
            f"the database is an older spacebox's (revision {revision}). Back it up with that version, "
            "or run `spacebox migrate` first"
        )


def _listing(db: Connection, local: str | None, live: bool) -> list[_Wanted]:
    everyone = sandboxes.everyone(db)
    carried = (each for each in everyone if not each.build_id or _writes_a_volume(each))
    if (busy := sum(not is_at_rest(each) for each in carried)) and not live:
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
    """What changes as a writer of a volume starts, also one that has gone again since."""
    generations = {each.id: each.generation for each in sandboxes.everyone(db) if _writes_a_volume(each)}
    return generations | {each.id: each.version for each in volumes.everyone(db)}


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
        archive.writestr(MANIFEST, codec.encode(manifest))
    return counts(manifest)


def counts(manifest: Manifest) -> dict[str, int]:
    return {kind: sum(split(each.parcel)[0] is kind for each in manifest.parcels) for kind in Kind}
