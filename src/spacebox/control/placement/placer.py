"""Works out what a sandbox needs of a worker, and what ties it to one. The adapter then chooses."""

from collections.abc import Collection
from dataclasses import replace

from sqlalchemy import Connection

from spacebox.control.fleet import Fleet
from spacebox.control.placement.interface import Adapter
from spacebox.host.settings import Settings
from spacebox.model import fleet, pools
from spacebox.model.errors import Code, SpaceError, unmet
from spacebox.model.fleet import LOCAL, Mode, Need, Worker
from spacebox.model.parcels import Kind
from spacebox.model.sandboxes import Sandbox
from spacebox.model.shapes import Shape
from spacebox.model.states import State
from spacebox.store import blobs, snapshots, volumes, workers
from spacebox.store.templates import SYSTEM


class MustStore(Exception):
    """The sandbox is to start elsewhere than where its snapshot is. Nothing was changed."""

    def __init__(self, parcel: str, worker_id: str) -> None:
        self.parcel = parcel
        self.worker_id = worker_id


def _holder(db: Connection, sandbox: Sandbox) -> str | None:
    shared = snapshots.get(db, sandbox.snapshot_id) if sandbox.snapshot_id else None
    return shared.worker_id if shared else sandbox.worker_id


class Placer:
    def __init__(self, settings: Settings, view: Fleet, adapter: Adapter) -> None:
        self._settings = settings
        self._fleet = view
        self.adapter = adapter

    def shape_of(self, sandbox: Sandbox) -> Shape:
        runtime = self._fleet.runtime_for(sandbox.spec.runtime, self._settings.runtime_fallback)
        return Shape(runtime, sandbox.spec.resources.resolve(self._settings.default_size))

    def need_of(self, db: Connection, sandbox: Sandbox, *, with_memory: bool) -> Need:
        assert sandbox.shape and sandbox.image
        features = fleet.features_of(sandbox, self._settings.declared_secrets.values())
        need = Need(sandbox.shape, features, sandbox.image.layers)
        if not (sandbox.snapshot_id or sandbox.generation or sandbox.spec.mounts):
            kinds = (pools.Kind(realm, sandbox.shape, sandbox.image) for realm in (SYSTEM, sandbox.org_id))
            return replace(need, pools=tuple(kind.key for kind in kinds))
        need = replace(need, holder=_holder(db, sandbox))
        blob = blobs.get(db, Kind.SNAPSHOT.of(sandbox.snapshot_id)) if sandbox.snapshot_id else None
        if not with_memory or (blob and blob.saved and not blob.saved.has_memory):
            return need
        if blob and blob.saved:
            programs = set(blob.saved.host_programs).difference(blobs.vouched(db))
            return replace(need, machine=blob.saved.machine, programs=tuple(programs))
        source = self._fleet.workers.get(need.holder or "")
        return replace(need, machine=source.offer.machine) if source and source.offer else need

    def require_features(self, db: Connection, sandbox: Sandbox) -> None:
        """For a change to one that has an instance."""
        worker = None if self._fleet.is_local else self._fleet.workers.get(sandbox.worker_id or "")
        if worker and (obstacle := fleet.obstacle(worker, self.need_of(db, sandbox, with_memory=False))):
            raise unmet(
                f"the sandbox's worker {obstacle}; suspend it first, and it wakes on one that will do",
                "feature_lacking",
            )

    def _tied_to(self, db: Connection, sandbox: Sandbox) -> str | None:
        if sandbox.state is State.FAILED and not sandbox.snapshot_id:  # it boots from what its instance left
            return sandbox.worker_id
        found = (volumes.get(db, each.volume_id) for each in sandbox.spec.mounts)
        if len(places := {each.worker_id for each in found if each and each.worker_id}) > 1:
            raise unmet("the volumes lie on different workers, so no sandbox can have both", "volumes_apart")
        return next(iter(places), None)

    def others_for(self, db: Connection, sandbox: Sandbox) -> list[Worker]:
        """To which one that runs could move."""
        need = self.need_of(db, sandbox, with_memory=True)
        others = (each for each in self._fleet.workers.values() if each.id != sandbox.worker_id)
        return [each for each in others if not fleet.hindrance(each, need) and each.load.has_room(need.shape)]

    def require_any(self, db: Connection, sandbox: Sandbox) -> None:
        """Before a step that cannot be undone, and that a start is to follow."""
        need, known = self.need_of(db, sandbox, with_memory=False), self._fleet.workers.values()
        if not self._fleet.is_local and all(fleet.hindrance(each, need) for each in known):
            raise fleet.no_worker(known, need)

    def keeper_for(self, db: Connection, sandbox: Sandbox) -> str:
        """For work on the snapshots of one that has no instance, and no worker within reach."""
        if self._fleet.is_local:
            return LOCAL
        need = self.need_of(db, sandbox, with_memory=True)
        if not (fit := [each for each in self._fleet.reachable() if not fleet.obstacle(each, need)]):
            raise fleet.no_worker(self._fleet.workers.values(), need)
        return fleet.best(fit, need).id

    def _choose(
        self,
        db: Connection,
        sandbox: Sandbox,
        need: Need,
        avoid: Collection[str],
        stay: bool,
        last_resort: bool,
    ) -> Worker:
        known = [each for each in self._fleet.workers.values() if each.id not in avoid]
        if last_resort:  # a move goes back to a worker that is being drained, rather than nowhere
            known = [replace(each, mode=Mode.OPEN) for each in known if each.mode is Mode.DRAINING]
        only = need.holder if stay else self._tied_to(db, sandbox)
        if only:
            known = [each for each in known if each.id == only]
            # A cordon keeps new sandboxes away, and a drain also those that would wake.
            eased = Mode if stay else [Mode.CORDONED] * bool(sandbox.generation)
            known = [replace(each, mode=Mode.OPEN) if each.mode in eased else each for each in known]
        fit = [each for each in known if not fleet.hindrance(each, need)]
        if worker := self.adapter.choose(db, sandbox, need, fit, only):
            return worker
        refusal = fleet.no_worker(known, need)
        if only and known:
            why = fleet.hindrance(known[0], need) or "has no room"
            refusal = SpaceError(
                Code.CAPACITY_UNAVAILABLE, f"the worker that has its disk or volumes {why}", refusal.details
            )
        raise refusal

    def place(
        self,
        db: Connection,
        sandbox: Sandbox,
        *,
        with_memory: bool,
        avoid: Collection[str] = (),
        stay: bool = False,
        last_resort: bool = False,
    ) -> Worker:
        """The worker of its next generation."""
        assert sandbox.shape
        if sandbox.spec.mounts:  # or two starts would each take them to a worker of their own
            volumes.lock_unsettled(db, sandbox.org_id)
        if self._fleet.is_local:
            worker = self._fleet.workers[LOCAL]
        else:
            need = self.need_of(db, sandbox, with_memory=with_memory)
            unstored = sandbox.snapshot_id and not blobs.get(db, Kind.SNAPSHOT.of(sandbox.snapshot_id))
            holder = workers.get(db, need.holder) if unstored and need.holder else None
            if holder and not holder.reachable:
                raise fleet.unreachable("the one worker that has the snapshot")
            worker = self._choose(db, sandbox, need, avoid, stay, last_resort)
            while workers.get(db, worker.id) is None:  # the view has yet to hear of its removal
                worker = self._choose(db, sandbox, need, avoid := (*avoid, worker.id), stay, last_resort)
            if holder and sandbox.snapshot_id and worker.id != holder.id:
                raise MustStore(Kind.SNAPSHOT.of(sandbox.snapshot_id), holder.id)
            self._fleet.count_in(worker, need.shape.size.memory_mib, need.pools)
        if sandbox.spec.mounts:
            volumes.settle(db, sandbox.org_id, sandbox.shape.runtime, worker.id)
        return worker
