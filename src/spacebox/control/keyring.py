"""Keeps the ring: in a file beside SQLite, and in PostgreSQL, sealed with the master key, for replicas."""

import time
from dataclasses import replace
from pathlib import Path

from sqlalchemy import Connection

from spacebox.control import gateway_authority, sealing
from spacebox.host import files
from spacebox.model import keyrings
from spacebox.model.errors import Code, SpaceError, unmet
from spacebox.model.keyrings import Ring
from spacebox.store import claims
from spacebox.store.database import Database, StoreAway
from spacebox.wire import codec
from spacebox.wire.grants import Authority

_NAME = "keyring"
_FRESH_SECONDS = keyrings.LEAST_OVERLAP.total_seconds() / 3


def share(db: Connection, master_key: bytes, text: str) -> None:
    claims.set_shared_key(db, _NAME, sealing.Sealer(master_key).seal("", _NAME, text))


def _read(text: str | None) -> Ring:
    try:
        ring = Ring() if text is None else codec.decode(Ring, text)
    except ValueError:  # whose text would quote it
        raise unmet("the keyring is damaged, or is not this master key's") from None
    if ring.format > keyrings.FORMAT:
        raise unmet("the keyring is from a newer spacebox")
    return ring


class Keyring:
    def __init__(self, db: Database, master_key: bytes, first: Authority, path: Path | None) -> None:
        self._db = db
        self._master_key = master_key
        self._first = first
        self._path = path
        self._sealer = sealing.Sealer(master_key)
        self._read_at = 0.0
        self._authority: Authority | None = None
        self.ring = Ring()

    def load(self, db: Connection) -> Ring:
        if self._path:
            return _read(self._path.read_text() if self._path.exists() else None)
        sealed = claims.shared_key(db, _NAME)
        return _read(sealed and (self._sealer.open("", _NAME, sealed) or ""))

    def store(self, db: Connection, ring: Ring) -> None:
        """In a transaction that runs alone. A file stays written even if that fails."""
        text = codec.encode(replace(ring, serial=ring.serial + 1))
        if self._path:
            try:
                files.replace(self._path, text)
            except OSError as error:
                raise StoreAway(error.strerror) from None
        else:
            share(db, self._master_key, text.decode())

    async def refresh(self) -> Ring:
        began, ring = time.monotonic(), await self._db.read(self.load)
        if ring.serial > self.ring.serial:
            self.ring, self._authority = ring, None
        self._read_at = max(self._read_at, began)
        return self.ring

    def seal(self, org_id: str, name: str, value: str) -> str:
        if not self._path and time.monotonic() - self._read_at > _FRESH_SECONDS:
            raise SpaceError(
                Code.SERVICE_UNAVAILABLE, "this replica's keys may be out of date", retry_after=1
            )
        return sealing.rewrap(self._sealer.seal(org_id, name, value), self.ring.sealing)

    async def open(self, org_id: str, name: str, sealed: str) -> str | None:
        """None if it was sealed with other keys, or has been altered."""
        inner = sealing.unwrap(sealed, self.ring.sealing) or sealing.unwrap(
            sealed, (await self.refresh()).sealing
        )
        return inner and self._sealer.open(org_id, name, inner)

    def fingerprint(self, value: str) -> str:
        return self._sealer.fingerprint(value)

    def authority_in(self, ring: Ring) -> Authority:
        signing = gateway_authority.read_authority(ring.authority.encode()) if ring.authority else self._first
        successor = ring.successor and gateway_authority.read_authority(ring.successor.encode()).certificate
        return replace(signing, successor=successor, retired="".join(ring.retired))

    async def authority(self) -> Authority:
        if not self._path:
            await self.refresh()
        self._authority = self._authority or self.authority_in(self.ring)
        return self._authority
