"""Replaces the gateway's CA and the key of the secrets. After a crash, the ring says what is left."""

import asyncio
import logging
import secrets
from dataclasses import replace
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection

from spacebox.control import gateway_authority, updates
from spacebox.control.controller import Controller
from spacebox.control.keyring import Keyring
from spacebox.control.operations import Operations
from spacebox.control.sealing import rewrap
from spacebox.model import occasions, times
from spacebox.model.accounts import Caller
from spacebox.model.errors import SpaceError
from spacebox.model.keyrings import Ring
from spacebox.model.operations import Operation
from spacebox.store import sandboxes, sealed
from spacebox.store.database import Database

log = logging.getLogger(__name__)

_LOOK_SECONDS = 3


def _is_due(ring: Ring) -> bool:
    ends = (ring.sealing_overlaps_until, ring.authority_overlaps_until)
    return not ring.announced or any(each and each <= times.now() for each in ends)


class Rotation:
    def __init__(self, db: Database, keyring: Keyring, controller: Controller, waits: Operations) -> None:
        self._db = db
        self._keyring = keyring
        self._controller = controller
        self._waits = waits

    def _advance(self, db: Connection) -> Ring:
        ring = before = self._keyring.load(db)
        if (end := ring.authority_overlaps_until) and end <= times.now():
            ring = ring.after_succession(self._keyring.authority_in(ring).certificate)
        end = ring.sealing_overlaps_until
        # A key goes only once a transaction has found nothing that needs it, since this one may yet fail.
        if end and end <= times.now() and not self._reseal(db):
            ring = ring.without_old_sealing_keys()
        if ring != before:
            self._keyring.store(db, ring)
        return ring

    def _reseal(self, db: Connection) -> int:
        return sealed.change_all(db, partial(rewrap, sealing=self._keyring.load(db).sealing))

    def _announce(self, db: Connection) -> list[Operation]:
        live = filter(None, (sandboxes.lock(db, each) for each in sandboxes.ids_in(db, updates.GOVERNED)))
        return [
            updates.regrant(db, each, "the CA has changed") for each in live if each.egress.policy.intercept
        ]

    def _note_announced(self, db: Connection, serial: int) -> None:
        if (ring := self._keyring.load(db)).serial == serial:
            self._keyring.store(db, replace(ring, announced=True))

    async def _settle(self) -> list[Operation]:
        if not _is_due(await self._keyring.refresh()):
            return []
        await self._db.write(self._advance)
        if (ring := await self._keyring.refresh()).announced:
            return []
        queued = await self._db.write(self._announce)
        for each in queued:
            self._controller.kick(each.sandbox_id)
        await self._db.write(partial(self._note_announced, serial=ring.serial))
        return queued

    async def read(self, caller: Caller) -> Ring:
        caller.require_operator()
        return await self._keyring.refresh()

    async def rotate(self, caller: Caller, overlap: timedelta, *, authority: bool, sealing: bool) -> Ring:
        """Returns once every secret has the new key, and every running sandbox the new CA."""
        caller.require_operator()
        occasions.note(authority=authority, secrets=sealing, overlap=f"{overlap.total_seconds():.0f}s")

        def begin(db: Connection) -> None:
            ring, now = self._keyring.load(db), times.now()
            if sealing:
                ring = ring.with_sealing_key(secrets.token_hex(32), now, overlap)
            if authority:
                replaced = self._keyring.authority_in(ring).successor
                ring = ring.with_successor(gateway_authority.new_authority().decode(), replaced, now, overlap)
            self._keyring.store(db, ring)

        await self._db.write(begin)
        queued = await self._settle()
        if sealing:
            await self._db.write(self._reseal)
        await updates.in_force(self._waits, queued, "the new CA")
        return await self._keyring.refresh()

    async def run(self) -> None:
        while True:
            try:
                await self._settle()
            except SpaceError as error:
                if _is_due(self._keyring.ring):
                    log.warning("a rotation has to wait: %s", error.message)
            await asyncio.sleep(_LOOK_SECONDS)
