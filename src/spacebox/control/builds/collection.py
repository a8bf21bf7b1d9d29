"""Drops what nothing uses once it is over the budget, and has the worker remove the layers."""

import asyncio
import itertools
import logging
import secrets
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.pools import Pools
from spacebox.control.worker_link import WorkerLink
from spacebox.host.settings import Settings
from spacebox.model import limits, times
from spacebox.model.errors import SpaceError
from spacebox.model.limits import MIB
from spacebox.store import builds, layers
from spacebox.store.database import Database
from spacebox.store.layers import CacheEntry, Stored
from spacebox.wire.layers import Keep, stack_key

log = logging.getLogger(__name__)

_SECONDS = 600


@dataclass(frozen=True)
class Holder:
    name: str
    pinned: set[str] = field(default_factory=set)
    """Add a layer in the very transaction that finds it."""
    made: dict[str, int] = field(default_factory=dict)
    """The sizes of those that it has not found, but made."""


class _Kept(NamedTuple):
    layers: tuple[str, ...]
    stacks: tuple[str, ...]
    images: tuple[str, ...]


def _drop(db: Connection, spare: Stored | CacheEntry) -> None:
    if isinstance(spare, CacheEntry):
        layers.drop_entry(db, spare.scope, spare.key)
    else:
        layers.drop_release(db, spare.template_id, spare.image.digest)


def _trim(db: Connection, needed: set[str], budget: int) -> _Kept:
    """What was used last has the first claim on the budget."""
    images, releases, sizes = layers.images_in_use(db), layers.all_releases(db), layers.sizes(db)
    in_use = {image.digest for image in images}
    unused = [each for each in releases if not each.tagged and each.image.digest not in in_use]
    stacks = [each.image.layers for each in releases if each.tagged] + [image.layers for image in images]
    sources = [build.request.source for build in builds.all_open(db)]
    needed = needed.union(*stacks, layers.uploaded(db, times.now()))
    needed.update(layer for each in sources for layer in each.uploads)
    spares: list[Stored | CacheEntry] = [*unused, *layers.cache_entries(db)]
    counts: Counter[str] = Counter()
    in_use.update(each.image.digest for each in releases if each.tagged)
    for spare in sorted(spares, key=lambda each: each.used_at, reverse=True):
        cached = isinstance(spare, CacheEntry)
        kind = f"cache {spare.scope}" if isinstance(spare, CacheEntry) else spare.template_id
        cost = sum(sizes.get(digest, 0) for digest in set(spare.image.layers) - needed)
        if cost > budget or counts[kind] >= (limits.CACHE_ENTRIES if cached else limits.UNUSED_RELEASES):
            _drop(db, spare)
        else:
            budget -= cost
            counts[kind] += 1
            needed.update(spare.image.layers)
            if spare.image.workdir or not cached:  # the entry of a step or a blob is no image
                in_use.add(spare.image.digest)
    for digest in sizes.keys() - needed:
        layers.forget(db, digest)
    return _Kept(tuple(needed), tuple(set(map(stack_key, stacks))), tuple(in_use))


class Collector:
    def __init__(self, settings: Settings, db: Database, worker: WorkerLink, pools: Pools) -> None:
        self._pools = pools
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
        """Call it after any change to templates."""
        self._due.set()
        self._pools.refresh_soon()

    async def _collect(self) -> None:
        def trim(db: Connection) -> _Kept:
            pinned = set[str]().union(*[each.pinned.copy() for each in list(self._holders.values())])
            return _trim(db, pinned, self._budget)

        done = tuple(self._done)  # before the store is read, which then has all that these have left
        await self._worker.tell(Keep(*await self._db.write(trim), self._era, done))
        self._done.difference_update(done)

    async def run(self) -> None:
        while True:
            await changes.wait(self._due, _SECONDS)
            try:
                await self._collect()
            except SpaceError as error:
                log.warning("unused layers have to wait: %s", error.message)
            await asyncio.sleep(1)
