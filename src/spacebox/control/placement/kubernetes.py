"""Leaves the choice to Kubernetes' scheduler: each instance has a pod that reserves its CPUs and memory.

The store says which pods there should be, and one replica at a time makes that so.
"""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from sqlalchemy import Connection

from spacebox.control import changes, draining
from spacebox.control.fleet import TOPIC as FLEET
from spacebox.control.fleet import Fleet
from spacebox.control.peers import Peers
from spacebox.control.placement import pods
from spacebox.control.placement.interface import MustReserve
from spacebox.host.settings import Settings
from spacebox.model import states
from spacebox.model.errors import Code, SpaceError
from spacebox.model.fleet import Mode, Need, Reservation, Worker
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import State
from spacebox.store import operations, reservations
from spacebox.store.database import Database
from spacebox.store.reservations import Use
from spacebox.wire.racing import first_of

log = logging.getLogger(__name__)

_TOPIC = "the pods"
_LOOK_SECONDS, _RETRY_SECONDS, _MOVE_SECONDS = 1, 2, 15
_TOKEN_SECONDS, _TOKEN_USES = 3600, 10_000
# For so long after a start has found no room, the pools' slots get no pods.
_CROWDED_SECONDS = 60


def _is_over(use: Use) -> bool:
    """A pod stays until its node could go without loss. An evicted one also waits for the wake."""
    if use.reservation.sandbox_id is None:
        return use.reservation.evicted
    if use.state is None:
        return True
    if use.generation < use.reservation.generation:
        return use.reservation.evicted or not use.busy
    if use.generation == use.reservation.generation and use.state is not State.FAILED:
        return use.state in states.SAVED and use.stored and not (use.reservation.evicted and use.busy)
    return not (use.reservation.evicted and use.busy)


class Kubernetes:
    vouches = False
    tries_others = False

    def __init__(
        self,
        settings: Settings,
        db: Database,
        view: Fleet,
        peers: Peers,
        feed: changes.Changes,
        kick: Callable[[str], None],
        new_token: Callable[[int, int], Awaitable[str]],
        probe_blobs: Callable[[], Awaitable[None]],
    ) -> None:
        self._settings = settings
        self._db = db
        self._fleet = view
        self._peers = peers
        self._changes = feed
        self._crowded_until = 0.0
        self._moved_at: dict[str, float] = {}
        self._kick = kick
        self._new_token = new_token
        self._probe_blobs = probe_blobs

    def _new_name(self) -> str:
        return f"{self._settings.kubernetes_name}-{secrets.token_hex(6)}"

    def choose(
        self, db: Connection, sandbox: Sandbox, need: Need, fit: Sequence[Worker], only: str | None
    ) -> Worker | None:
        size, generation, by_id = need.shape.size, sandbox.generation + 1, {each.id: each for each in fit}
        if own := reservations.of(db, sandbox.id, generation):
            if own.worker_id in by_id:
                return by_id[own.worker_id]
            raise MustReserve(own)
        warm = [
            each.id for each in fit if any(pool.ready and pool.key in need.pools for pool in each.load.pools)
        ]
        if (spare := reservations.spare(db, size, warm)) and spare.worker_id:
            reservations.update(db, spare.name, sandbox_id=sandbox.id, generation=generation)
            return by_id[spare.worker_id]
        if only and not fit:
            return None
        unfit = tuple(
            name for name, each in self._fleet.workers.items() if each.reachable and name not in by_id
        )
        unfit += tuple(
            name for name, each in self._fleet.workers.items() if each.offer and not each.reachable
        )
        raise MustReserve(
            Reservation(self._new_name(), size.vcpu, size.memory_mib, only, unfit, sandbox.id, generation)
        )

    async def reserve(self, reservation: Reservation) -> None:
        sandbox_id, seconds = str(reservation.sandbox_id), self._settings.kubernetes_schedule_seconds

        def record(db: Connection) -> None:
            if not reservations.of(db, sandbox_id, reservation.generation):
                reservations.add(db, reservation)

        def read(db: Connection) -> tuple[Reservation | None, bool]:
            urgent = any(each.arguments.urgent for each in operations.all_open(db, sandbox_id)[1:])
            return reservations.of(db, sandbox_id, reservation.generation), urgent

        deadline = time.monotonic() + seconds
        with self._changes.of(sandbox_id, FLEET) as changed:
            await self._db.write(record, sandbox_id)
            self._changes.announce(_TOPIC)
            while True:
                found, urgent = await self._db.read(read)
                worker = self._fleet.workers.get(found.worker_id or "") if found else None
                if found is None:  # it has been evicted already
                    return
                if worker and worker.reachable:
                    if reservation.worker_id == worker.id:  # it was there before, and so the worker is unfit
                        await self._db.write(
                            partial(reservations.update, name=found.name, evicted=True), _TOPIC
                        )
                    return
                if urgent or self._changes.closing or time.monotonic() > deadline:
                    break
                await changes.wait(changed, _LOOK_SECONDS)
        if self._changes.closing:
            return
        why = "no worker runs on its node" if found.worker_id else found.problem or "it was not scheduled"
        message = "it was given up" if urgent else f"its pod got no worker within {seconds} s: {why}"
        raise SpaceError(
            Code.CAPACITY_UNAVAILABLE, message, {"reason": "canceled" if urgent else "unschedulable"}
        )

    async def _note(self, reservation: Reservation, **news: object) -> None:
        if any(getattr(reservation, name) != value for name, value in news.items()):
            await self._db.write(lambda db: reservations.update(db, reservation.name, **news), _TOPIC)
            self._changes.announce(*filter(None, [reservation.sandbox_id]))

    async def _follow_one(self, cluster: pods.Pods, use: Use) -> None:
        reservation, sandbox_id = use.reservation, use.reservation.sandbox_id
        if not (reservation.made or reservation.name in cluster.known):
            try:
                await cluster.make(reservation)
            except SpaceError as error:  # such as a quota
                await self._note(reservation, problem=error.message)
                self._crowded_until = time.monotonic() + _CROWDED_SECONDS
                return
        pod = cluster.known.get(reservation.name, pods.Standing(reservation.worker_id, ending=True))
        await self._note(
            reservation,
            made=True,
            worker_id=pod.node,
            problem=pod.problem,
            evicted=reservation.evicted or pod.ending,
        )
        if pod.problem and sandbox_id and not pod.node:
            self._crowded_until = time.monotonic() + _CROWDED_SECONDS
        runs = use.state in states.ALIVE and use.generation == reservation.generation and not use.busy
        if sandbox_id and pod.ending and runs and self._moved_at.get(sandbox_id, 0) < time.monotonic():
            self._moved_at[sandbox_id] = time.monotonic() + _MOVE_SECONDS
            try:
                await self._probe_blobs()
            except SpaceError:  # it runs on, and its pod holds the drain
                return
            move = partial(draining.relocate, sandbox_id=sandbox_id, reason="its pod is evicted")
            if await self._db.write(move, sandbox_id):
                self._kick(sandbox_id)

    def _settle(self, db: Connection) -> list[Use]:
        """Drops the reservations that are over, and gives each slot one."""
        slots: Counter[tuple[str | None, int, int]] = Counter()
        for worker in self._fleet.reachable() if self._crowded_until < time.monotonic() else ():
            for pool in worker.load.pools if worker.mode is Mode.OPEN else ():
                slots[worker.id, pool.size.vcpu, pool.size.memory_mib] += pool.ready
        for use in reservations.uses(db):
            each, over = use.reservation, _is_over(use)
            if each.sandbox_id is None and not over:
                slots[kind := (each.only_on, each.vcpu, each.memory_mib)] -= 1
                over = slots[kind] < 0
            if over:
                reservations.remove(db, each)
        for worker_id, vcpu, memory_mib in slots.elements():
            reservations.add(db, Reservation(self._new_name(), vcpu, memory_mib, worker_id))
        return reservations.uses(db)

    async def _keep_pods(self, cluster: pods.Pods, changed: asyncio.Event) -> None:
        renew_at = 0.0
        while not self._changes.closing:
            if renew_at < time.monotonic():
                await cluster.put_token(await self._new_token(_TOKEN_SECONDS, _TOKEN_USES))
                await cluster.read_template()
                renew_at = time.monotonic() + _TOKEN_SECONDS / 3
            uses = await self._db.write(self._settle, _TOPIC)
            for use in sorted(uses, key=lambda each: each.reservation.sandbox_id is None):
                await self._follow_one(cluster, use)
            for name in cluster.known.keys() - {each.reservation.name for each in uses}:
                if name in cluster.known and cluster.known[name].held:
                    await cluster.remove(name)
            self._moved_at = {name: when for name, when in self._moved_at.items() if when > time.monotonic()}
            await changes.wait(changed, _LOOK_SECONDS)

    async def _lead(self) -> None:
        async with pods.connect(self._settings) as cluster:
            await cluster.read_all()
            with self._changes.of(_TOPIC) as changed:
                await first_of(cluster.watch(changed.set), self._keep_pods(cluster, changed))

    async def run(self) -> None:
        while not self._changes.closing:
            try:
                async with self._peers.holding(_TOPIC) as ours:
                    if ours:
                        await self._lead()
            except SpaceError as error:
                log.warning("the pods have to wait: %s", error.message)
            await asyncio.sleep(_RETRY_SECONDS)
