"""Drops what nothing uses once it is over the budget, and has the worker remove the layers."""

import asyncio
import itertools
import logging
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.worker_link import WorkerLink
from spacebox.host.settings import Settings
from spacebox.model import limits, times
from spacebox.model.errors import SpaceError
from spacebox.model.limits import MIB
from spacebox.store import builds, layers
from spacebox.store.database import Database
from spacebox.store.layers import CacheEntry, Stored
from spacebox.wire.layers import Keep, Stack

log = logging.getLogger(__name__)

_SECONDS = 600


@dataclass(frozen=True)
class Holder:
    name: str
    pinned: set[str] = field(default_factory=set)
    """Add a layer in the very transaction that finds it."""


def _stack(spare: Stored | CacheEntry) -> set[str]:
    return set(spare.layers if isinstance(spare, CacheEntry) else spare.image.layers)


def _drop(db: Connection, spare: Stored | CacheEntry) -> None:
    if isinstance(spare, CacheEntry):
        layers.drop_entry(db, spare.scope, spare.key)
    else:
        layers.drop_release(db, spare.template_id, spare.image.digest)


def _trim(db: Connection, needed: set[str], budget: int) -> tuple[set[str], list[Stack]]:
    """The layers and the releases that stay. What was used last has the first claim on the budget."""
    images, releases, sizes = layers.images_in_use(db), layers.all_releases(db), layers.sizes(db)
    in_use = {image.digest for image in images}
    unused = [each for each in releases if not each.tagged and each.image.digest not in in_use]
    stacks = [each.image.layers for each in releases if each.tagged] + [image.layers for image in images]
    sources = [build.request.source for build in builds.all_open(db)]
    needed = needed.union(*stacks, layers.uploaded(db, times.now()))
    needed.update(layer for each in sources for layer in (each.context, each.archive) if layer)
    spares: list[Stored | CacheEntry] = [*unused, *layers.cache_entries(db)]
    counts: Counter[str] = Counter()
    for spare in sorted(spares, key=lambda each: each.used_at, reverse=True):
        cached = isinstance(spare, CacheEntry)
        kind = f"cache {spare.scope}" if isinstance(spare, CacheEntry) else spare.template_id
        cost = sum(sizes.get(digest, 0) for digest in _stack(spare) - needed)
        if cost > budget or counts[kind] >= (limits.CACHE_ENTRIES if cached else limits.UNUSED_RELEASES):
            _drop(db, spare)
        else:
            budget -= cost
            counts[kind] += 1
            needed |= _stack(spare)
    for digest in sizes.keys() - needed:
        layers.forget(db, digest)
    return needed, stacks


class Collector:
    def __init__(self, settings: Settings, db: Database, worker: WorkerLink) -> None:
        self._budget = settings.build_cache_mib * MIB
        self._db = db
        self._worker = worker
        self._era = secrets.token_hex(8)
        self._numbers = itertools.count()
        self._holders: dict[str, Holder] = {}
        self._done: set[str] = set()
        self._due = asyncio.Event()

    @contextmanager
    def holding(self) -> Iterator[Holder]:
        """What is to outlast the block must be in the store by its end."""
        holder = Holder(f"{self._era}.{next(self._numbers)}")
        self._holders[holder.name] = holder
        try:
            yield holder
        finally:
            del self._holders[holder.name]
            self._done.add(holder.name)
            self.collect_soon()

    def collect_soon(self) -> None:
        self._due.set()

    async def _collect(self) -> None:
        def trim(db: Connection) -> tuple[set[str], list[Stack]]:
            pinned = set[str]().union(*[each.pinned.copy() for each in list(self._holders.values())])
            return _trim(db, pinned, self._budget)

        done = tuple(self._done)  # before the store is read, which then has all that these have left
        needed, stacks = await self._db.write(trim)
        await self._worker.tell(Keep(tuple(needed), tuple(set(stacks)), self._era, done))
        self._done.difference_update(done)

    async def run(self) -> None:
        while True:
            await changes.wait(self._due, _SECONDS)
            try:
                await self._collect()
            except SpaceError as error:
                log.warning("unused layers have to wait: %s", error.message)
            await asyncio.sleep(1)
