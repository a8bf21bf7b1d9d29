"""Use cases on volumes, and the rule of one writer or many readers."""

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from datetime import datetime

from sqlalchemy import Connection

from spacebox.control import quotas
from spacebox.control.fleet import Fleet
from spacebox.host.settings import Settings
from spacebox.model import fleet, ids, limits, times
from spacebox.model.errors import Code, SpaceError, excerpt, invalid, not_found, unmet
from spacebox.model.fleet import LOCAL, Feature, Need
from spacebox.model.parcels import Kind
from spacebox.model.quotas import Usage
from spacebox.model.shapes import RuntimeName, Shape, Size
from spacebox.model.volumes import SLOT, Mount, Volume, WantedMount, check_mounts, check_name
from spacebox.store import blobs, idempotency, volumes
from spacebox.store.database import Database
from spacebox.wire import worker as wire

_SHOWN_USERS = 100

Held = tuple[Volume, dict[str, bool]]
"""A volume, and the sandboxes that hold it, with whether each writes."""
Clearing = Callable[[str, Sequence[str]], AbstractAsyncContextManager[None]]
"""Keeps an organization's volumes free of sandboxes that only attend to them."""


def _find(db: Connection, org_id: str, name: str) -> Volume:
    limits.check_text(name, limits.NAME_BYTES, "volume")
    volume = volumes.find(db, org_id, name)
    if volume is None or not volume.ready:
        raise not_found(f"the volume {excerpt(name)}")
    return volume


def _require_free(db: Connection, volume: Volume, *, alone: bool) -> None:
    """A sandbox holds its volumes until it is deleted, also while it is suspended or stopped."""
    for sandbox_id, writes in volumes.users(db, volume.id, 1).items():
        if writes or alone:
            use = "writes to" if writes else "reads"
            message = f"the volume {volume.name} is held by {sandbox_id}, which {use} it"
            raise SpaceError(Code.CONFLICT, message, {"reason": "volume_in_use"})


def claim(
    db: Connection, org_id: str, wanted: Sequence[WantedMount], runtime: RuntimeName | None
) -> tuple[tuple[Mount, ...], RuntimeName | None]:
    """With the runtime that they tie the sandbox to."""
    if len(wanted) > limits.VOLUMES_PER_SANDBOX:
        raise invalid(f"a sandbox takes at most {limits.VOLUMES_PER_SANDBOX} volumes", "volume_mounts")
    mounts = []
    for each in wanted:
        volume = _find(db, org_id, each.volume)
        if runtime not in (None, volume.runtime):
            raise invalid(f"the volume {volume.name} is for {volume.runtime}, not {runtime}", "volume_mounts")
        _require_free(db, volume, alone=each.writable)
        runtime, version = volume.runtime, volume.version + each.writable
        volumes.update(db, volume.id, version=version)
        mounts.append(
            Mount(volume.id, volume.name, each.path or f"{SLOT}/{volume.name}", each.writable, version)
        )
    check_mounts(mounts)
    return tuple(mounts), runtime


def claim_again(
    db: Connection, org_id: str, mounts: Sequence[Mount], *, unchanged: bool
) -> tuple[Mount, ...]:
    """For a sandbox from a snapshot, whose volumes are all read-only."""
    claimed = []
    for mount in mounts:
        if (volume := volumes.find(db, org_id, mount.volume_id)) is None:
            raise unmet(f"the snapshot needs the volume {mount.name}, which has been deleted", "volume_lost")
        if unchanged and volume.version != mount.version:
            raise unmet(f"the volume {mount.name} has had a writer since the snapshot", "volume_changed")
        _require_free(db, volume, alone=False)
        claimed.append(replace(mount, version=volume.version))
    return tuple(claimed)


class Volumes:
    def __init__(self, settings: Settings, db: Database, view: Fleet, clear: Clearing) -> None:
        self._settings = settings
        self._db = db
        self._fleet = view
        self._clear = clear

    def _worker_for(self, runtime: RuntimeName, others: Sequence[Volume]) -> str:
        """Beside the organization's newest if it can be, since a sandbox needs all its own in one place."""
        if self._fleet.is_local:
            return LOCAL
        need = Need(Shape(runtime, Size(0, 0, 0)), frozenset([Feature.VOLUMES]))
        if not (
            fit := {each.id: each for each in self._fleet.workers.values() if not fleet.hindrance(each, need)}
        ):
            raise fleet.no_worker(self._fleet.workers.values(), need)
        newest_first = sorted(others, key=lambda each: each.id, reverse=True)
        places = (
            each.worker_id for each in newest_first if each.runtime is runtime and each.worker_id in fit
        )
        return next(places, None) or fleet.best(list(fit.values()), need).id

    async def create(
        self, org_id: str, key_text: str, name: str, size_mib: int, asked: RuntimeName | None
    ) -> Held:
        check_name(name)
        limits.check_range(size_mib, limits.MIN_VOLUME_MIB, self._settings.max_volume_mib, "size_mib")
        runtime = self._fleet.runtime_for(asked, None)
        key = idempotency.Key.of(org_id, "volume", key_text, name, size_mib, asked)

        def record(db: Connection) -> Volume:
            now = times.now()
            made = idempotency.replayed(db, key, now)
            if made and (volume := volumes.find(db, org_id, made)):
                return volume
            if (other := volumes.find(db, org_id, name)) and other.ready:
                raise SpaceError(Code.CONFLICT, f"a volume named {name} exists")
            if other:  # from a create that broke off
                volumes.remove(db, other.id)
            if len(others := volumes.of_organization(db, org_id)) >= limits.VOLUMES_PER_ORGANIZATION:
                raise unmet(f"an organization has at most {limits.VOLUMES_PER_ORGANIZATION} volumes")
            quotas.require(db, org_id, Usage(volume_mib=size_mib))
            volume = Volume(ids.mint(ids.Prefix.VOLUME), org_id, name, size_mib, runtime, now)
            volumes.add(db, volume := replace(volume, worker_id=self._worker_for(runtime, others)))
            idempotency.forget(db, key)
            idempotency.remember(db, key, volume.id, now)
            return volume

        volume = await self._db.write(record)
        if not volume.ready:
            try:
                await self._fleet.link(volume.worker_id).tell(wire.MakeVolume(volume.id, size_mib))
            except SpaceError:
                await self._db.write(lambda db: volumes.remove(db, volume.id))
                raise
            await self._db.write(lambda db: volumes.update(db, volume.id, ready=True))
        return await self.get(org_id, volume.id)

    async def forget_unfinished(self, before: datetime) -> None:
        """Those of creates that a crash broke off."""
        await self._db.write(lambda db: volumes.remove_unready(db, before))

    async def get(self, org_id: str, name: str) -> Held:
        return await self._db.read(
            lambda db: (volume := _find(db, org_id, name), volumes.users(db, volume.id, _SHOWN_USERS))
        )

    async def all(self, org_id: str) -> list[Held]:
        def read(db: Connection) -> list[Held]:
            found = (each for each in volumes.of_organization(db, org_id) if each.ready)
            return [(each, volumes.users(db, each.id, _SHOWN_USERS)) for each in found]

        return await self._db.read(read)

    async def delete(self, org_id: str, name: str) -> None:
        def record(db: Connection) -> Volume:
            _require_free(db, volume := _find(db, org_id, name), alone=True)
            volumes.remove(db, volume.id)
            blobs.drop(db, [Kind.VOLUME.of(volume.id)], times.now())
            return volume

        async with self._clear(org_id, [name]):
            volume = await self._db.write(record)
        if volume.worker_id in {each.id for each in self._fleet.reachable()}:
            with suppress(SpaceError):  # the next inventory shows that it is left
                await self._fleet.link(volume.worker_id).tell(wire.Collect(volumes=(volume.id,)))
