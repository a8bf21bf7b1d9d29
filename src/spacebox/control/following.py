"""Keeps the store true to the workers. Each worker is followed by one replica at a time."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection

from spacebox.control import changes, inventories, stock
from spacebox.control.built_ins import BuiltIns
from spacebox.control.controller import Controller
from spacebox.control.draining import Drain
from spacebox.control.egress_events import EgressEvents
from spacebox.control.fleet import TOPIC, Fleet
from spacebox.control.peers import Peers
from spacebox.control.placement.placer import Placer
from spacebox.control.pools import Pools
from spacebox.control.shipping import Shipping
from spacebox.control.worker_link import WorkerAway, WorkerLink
from spacebox.model import times
from spacebox.model.errors import SpaceError
from spacebox.model.fleet import LOCAL, Load, Offer, Worker
from spacebox.store import sandboxes, workers
from spacebox.store.database import Database
from spacebox.wire import worker as wire
from spacebox.wire.parcels import Spare
from spacebox.wire.racing import first_of, within

log = logging.getLogger(__name__)

SILENCE_SECONDS = 10
_GAUGE_SECONDS, _RETRY_SECONDS, _LOOK_SECONDS = 1.0, 0.25, 1.0


def _note_offer(db: Connection, worker_id: str, offer: Offer) -> None:
    if (worker := workers.get(db, worker_id)) is None and worker_id == LOCAL:
        workers.add(db, worker := Worker(LOCAL, times.now(), reachable=True))
    if worker:
        programs = tuple(dict.fromkeys((*worker.programs, *offer.programs.values())))
        workers.update(db, worker_id, offer=offer, programs=programs)


async def until_silent(link: WorkerLink, note: Callable[..., Awaitable[None]]) -> None:
    """Notes each new `load`. The clock alone does not end it, nor one failure: control may have stalled."""
    deadline, noted, failures = time.monotonic() + SILENCE_SECONDS, None, 0
    while True:
        patience = min(max(deadline - time.monotonic(), _GAUGE_SECONDS), SILENCE_SECONDS / 2)
        try:
            load = await within(patience, link.ask(wire.Gauge(), Load))
        except (SpaceError, TimeoutError):
            if (failures := failures + 1) > 1 and time.monotonic() >= deadline:
                return
        else:
            failures = 0
            if load != noted:
                with suppress(SpaceError):
                    await note(load=load)
                    noted = load
            deadline = time.monotonic() + SILENCE_SECONDS  # a slow store is not the worker's silence
        await asyncio.sleep(_GAUGE_SECONDS)


class Following:
    def __init__(
        self,
        db: Database,
        view: Fleet,
        peers: Peers,
        feed: changes.Changes,
        controller: Controller,
        placer: Placer,
        shipping: Shipping,
        pools: Pools,
        events: EgressEvents,
        built: BuiltIns,
    ) -> None:
        self._db = db
        self._fleet = view
        self._peers = peers
        self._changes = feed
        self._controller = controller
        self._placer = placer
        self._shipping = shipping
        self._pools = pools
        self._events = events
        self._built_ins = built
        self._in_step: set[str] = set()
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @property
    def ready(self) -> bool:
        return LOCAL in self._in_step if self._fleet.is_local else self._controller.is_open

    async def _greet(self, link: WorkerLink) -> None:
        description, known = (
            await link.ask(wire.Describe(), wire.Description),
            self._fleet.workers.get(link.id),
        )
        if link.id != LOCAL and known and known.offer is None and self._placer.adapter.vouches:
            await self._shipping.vouch(description.offer.programs.values(), link.id)
        await self._built_ins.publish(link.id, description.templates)
        if known is None or known.offer != description.offer:
            await self._db.write(partial(_note_offer, worker_id=link.id, offer=description.offer))
            await self._fleet.changed()
        await self._pools.refresh(link.id)
        self._controller.open()

    async def _compare(self, link: WorkerLink, inventory: wire.Inventory) -> None:
        found = await self._db.read(
            compare := partial(inventories.compare, worker_id=link.id, inventory=inventory)
        )
        for prune in found.stale:  # before the worker counts as reachable, and so before it serves anything
            await link.tell(prune)
        self._controller.doubt(found.doubtful)
        for sandbox_id in () if self._peers.shared else found.waiting:
            self._controller.kick(sandbox_id)
        if link.id not in self._in_step:
            await self._controller.settled(found.doubtful - found.waiting)
        if (worker := self._fleet.workers.get(link.id)) and not worker.reachable:
            again = await self._db.read(compare)  # a delete or a recovery may have come during that wait
            for prune in (each for each in again.stale if each not in found.stale):
                await link.tell(prune)
            await self._set_reachable(link.id, True)
        self._in_step.add(link.id)
        self._controller.collect_soon()
        if litter := await self._db.read(partial(inventories.litter, worker_id=link.id, inventory=inventory)):
            await link.tell(litter)
        if self._shipping.stores:
            unstored, spare = await self._db.read(
                partial(stock.survey, worker_id=link.id, inventory=inventory)
            )
            for parcel in unstored:
                self._shipping.store_soon(parcel, link.id)
            await link.tell(Spare(spare))

    async def _take_stock(self, link: WorkerLink) -> None:
        """Each inventory, asked for again every half minute, is also the sweep for missed work."""
        complaint = None
        while True:
            try:
                await self._greet(link)
                version = None
                while True:
                    inventory = await link.ask(wire.Watch(version), wire.Inventory)
                    await self._compare(link, inventory)
                    version, complaint = inventory.version, None
            except SpaceError as error:
                if complaint != (complaint := error.message):
                    log.warning(
                        "%s: %s%s",
                        link.id,
                        complaint,
                        f": {error.cause}" if isinstance(error, WorkerAway) else "",
                    )
            self._in_step.discard(link.id)
            await asyncio.sleep(_RETRY_SECONDS if link.id == LOCAL else _LOOK_SECONDS)

    async def _set_reachable(self, worker_id: str, reachable: bool) -> None:
        log.log(
            logging.INFO if reachable else logging.WARNING,
            "%s is %sreachable",
            worker_id,
            "un" * (not reachable),
        )
        await self._fleet.update(worker_id, reachable=reachable)
        for sandbox in await self._db.read(partial(sandboxes.depending_on, worker_id=worker_id)):
            self._changes.announce(sandbox.id)
        self._pools.refresh_soon()

    async def _follow(self, worker_id: str) -> None:
        """It ends when the worker falls silent, and another replica tries: the fault may be this one's."""
        link = self._fleet.link(worker_id)
        drain = Drain(self._db, self._fleet, self._placer, self._shipping, self._controller.kick, worker_id)
        self._fleet.followed.add(worker_id)
        try:
            note = partial(self._fleet.update, worker_id)
            remote = () if worker_id == LOCAL else (until_silent(link, note), drain.run())
            await first_of(self._take_stock(link), self._events.follow_worker(link), *remote)
            if (
                (worker := self._fleet.workers.get(worker_id))
                and worker.reachable
                and self._peers.is_connected
            ):
                await self._set_reachable(worker_id, False)
        except SpaceError as error:
            log.warning("%s: %s", worker_id, error.message)
        except Exception:
            log.exception("%s cannot be followed", worker_id)
        finally:
            self._fleet.followed.discard(worker_id)
            self._in_step.discard(worker_id)
            self._peers.release(_claim(worker_id))
        await asyncio.sleep(2 * _LOOK_SECONDS if self._peers.shared else _RETRY_SECONDS)

    async def _share_out(self, tasks: asyncio.TaskGroup) -> None:
        self._tasks = {name: task for name, task in self._tasks.items() if not task.done()}
        known = {LOCAL} if self._fleet.is_local else set(self._fleet.workers)
        share = math.ceil(len(known) / len(self._peers.everyone))
        surplus = sorted(self._in_step)[share:][:1]
        for name in (*(self._tasks.keys() - known), *surplus):
            self._tasks[name].cancel()
        free = await self._peers.unclaimed([_claim(name) for name in known - self._tasks.keys()])
        for name in sorted(known - self._tasks.keys()):
            worker = self._fleet.workers.get(name)
            may = len(self._in_step) < share or (worker and not worker.reachable)
            if may and _claim(name) in free and await self._peers.take(_claim(name)):
                self._tasks[name] = tasks.create_task(self._follow(name))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            with self._changes.of(TOPIC) as changed:
                while True:
                    with suppress(SpaceError):
                        if not self._fleet.is_local:
                            await self._fleet.refresh()
                            self._controller.open()
                        await self._share_out(tasks)
                    await changes.wait(changed, _LOOK_SECONDS)


def _claim(worker_id: str) -> str:
    return f"following {worker_id}"
