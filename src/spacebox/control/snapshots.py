"""Use cases on snapshots: checkpoint, fork, rollback, and reading and deleting what they leave."""

from contextlib import suppress
from datetime import datetime

from sqlalchemy import Connection

from spacebox.control import checkpoints
from spacebox.control.controller import Controller
from spacebox.control.sandboxes import Sandboxes, owned
from spacebox.model import ids, limits
from spacebox.model.accounts import Caller
from spacebox.model.errors import SpaceError, excerpt, invalid, not_found
from spacebox.model.operations import Arguments, Operation
from spacebox.model.pages import Page
from spacebox.model.snapshots import Retention, Snapshot
from spacebox.model.states import Action
from spacebox.model.volumes import refuse_writable
from spacebox.store import idempotency, operations, sandboxes, snapshots
from spacebox.store.database import Database


def _get(db: Connection, org_id: str, sandbox_id: str | None, snapshot_id: str) -> Snapshot:
    snapshot = snapshots.get(db, snapshot_id)
    listed = snapshot is not None and snapshot.retention is not Retention.NONE
    if snapshot and listed and snapshot.org_id == org_id and sandbox_id in (None, snapshot.sandbox_id):
        return snapshot
    raise not_found("the snapshot")


def _check_label(label: str) -> None:
    limits.check_label(label, limits.NAME_BYTES, "label")
    if label.startswith(ids.Prefix.SNAPSHOT):
        raise invalid(f"a label cannot start with {ids.Prefix.SNAPSHOT}, as ids do", "label")


class Snapshots:
    def __init__(self, db: Database, sandbox_cases: Sandboxes, controller: Controller) -> None:
        self._db = db
        self._sandboxes = sandbox_cases
        self._controller = controller

    async def _accept(
        self,
        caller: Caller,
        key: str,
        sandbox_id: str,
        action: Action,
        asked: Arguments,
        target: str | None = None,
    ) -> Operation:
        def record(db: Connection, now: datetime) -> Operation:
            sandbox, arguments = owned(sandboxes.lock(db, sandbox_id), caller.org_id), asked
            refuse_writable(sandbox.spec.mounts, "roll back" if action is Action.ROLLBACK else action)
            checkpoints.check_room(db, sandbox, asked.label, asked.retention)
            if target is not None:
                named = [
                    each.id for each in checkpoints.listed(db, sandbox) if target in (each.id, each.label)
                ]
                if not named:
                    raise not_found(f"the sandbox's snapshot {excerpt(target)}")
                arguments = Arguments(snapshot_id=named[0], restart=asked.restart)
            return operations.add(db, caller.org_id, action, sandbox_id, "queued", now, arguments)

        made = idempotency.Key.of(caller.org_id, action, key, sandbox_id, asked, target)
        return await self._sandboxes.accept(made, record)

    async def checkpoint(
        self, caller: Caller, key: str, sandbox_id: str, label: str | None, keep: bool
    ) -> Operation:
        if label is not None:
            _check_label(label)
        arguments = Arguments(label, Retention.KEPT if keep else Retention.SANDBOX)
        return await self._accept(caller, key, sandbox_id, Action.CHECKPOINT, arguments)

    async def fork(
        self, caller: Caller, key: str, sandbox_id: str, count: int, term: int | None = None
    ) -> Operation:
        limits.check_range(count, 1, limits.FORKS, "count")
        return await self._accept(caller, key, sandbox_id, Action.FORK, Arguments(count=count, term=term))

    async def roll_back(
        self, caller: Caller, key: str, sandbox_id: str, name: str, restart: bool
    ) -> Operation:
        limits.check_label(name, limits.NAME_BYTES, "snapshot_name")
        return await self._accept(caller, key, sandbox_id, Action.ROLLBACK, Arguments(restart=restart), name)

    async def page(self, org_id: str, sandbox_id: str | None, before: str, limit: int) -> Page[Snapshot]:
        if sandbox_id:
            await self._sandboxes.get(org_id, sandbox_id)
        found = await self._db.read(
            lambda db: snapshots.newest_first(db, org_id, sandbox_id, before, limit + 1)
        )
        return Page.cut(found, limit)

    async def kept(
        self, org_id: str, sandbox_id: str | None, label: str | None, before: str, limit: int
    ) -> Page[Snapshot]:
        """Those that outlive their sandbox, which may be gone."""
        query = org_id, sandbox_id, label, before, limit + 1
        return Page.cut(await self._db.read(lambda db: snapshots.kept(db, *query)), limit)

    async def relabel(self, org_id: str, snapshot_id: str, label: str) -> None:
        """Any other snapshot of its sandbox loses that label."""
        _check_label(label)
        await self._db.write(lambda db: snapshots.move_label(db, _get(db, org_id, None, snapshot_id), label))

    async def get(self, org_id: str, sandbox_id: str | None, snapshot_id: str) -> Snapshot:
        return await self._db.read(lambda db: _get(db, org_id, sandbox_id, snapshot_id))

    async def delete(self, org_id: str, sandbox_id: str | None, snapshot_id: str) -> None:
        """Its files stay for as long as a sandbox has yet to start from them."""

        def record(db: Connection) -> None:
            snapshots.unlist(
                db, [checkpoints.usable(db, org_id, _get(db, org_id, sandbox_id, snapshot_id).id).id]
            )

        await self._db.write(record)
        with suppress(SpaceError):  # the next inventory shows that it is left
            await self._controller.collect()
