"""Drops what nothing uses once it is over the budget, and has the worker remove the layers."""

import asyncio
import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from spacebox.control import changes, shipping
from spacebox.control.fleet import Fleet
from spacebox.control.peers import Peers
from spacebox.control.pools import Pools
from spacebox.host.settings import Settings
from spacebox.model import limits, times
from spacebox.model.errors import SpaceError
from spacebox.model.fleet import LOCAL
from spacebox.model.limits import MIB
from spacebox.store import blobs, builds, layers
from spacebox.store.database import Database
from spacebox.store.layers import CacheEntry, Stored
from spacebox.wire.layers import Keep, stack_key

log = logging.getLogger(__name__)

_TOPIC = "the layers"
_SECONDS = 600
# A replica knows nothing of the others' holders, but each marks its layers as used well within this.
_GRACE = timedelta(hours=1)


@dataclass(frozen=True)
class Holder:
    name: str
    pinned: set[str] = field(default_factory=set)
    """Add a layer in the very transaction that finds it."""
    made: dict[str, int] = field(default_factory=dict)
    """The sizes of those that it has not found, but made."""
    workers: set[str] = field(default_factory=set)


class _Kept(NamedTuple):
    layers: tuple[str, ...]
    stacks: tuple[str, ...]
    images: tuple[str, ...]


def _drop(db: Connection, spare: Stored | CacheEntry) -> None:
    if isinstance(spare, CacheEntry):
        layers.drop_entry(db, spare.scope, spare.key)
    else:
        layers.drop_release(db, spare.template_id, spare.image.digest)


def _forget_unneeded(db: Connection, needed: set[str], grace: timedelta) -> set[str]:
    """Returns those that stay all the same."""
    now, uses = times.now(), layers.last_uses(db)
    if grace:
        layers.touch(db, [digest for digest in needed & uses.keys() if uses[digest] < now - grace / 4], now)
    recent = {digest for digest in uses.keys() - needed if grace and uses[digest] > now - grace}
    for digest in uses.keys() - needed - recent:
        layers.forget(db, digest)
    blobs.drop_unneeded(db, now)
    return recent


def _trim(db: Connection, needed: set[str], budget: int, grace: timedelta) -> _Kept:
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
    needed |= _forget_unneeded(db, needed, grace)
    return _Kept(tuple(needed), tuple(set(map(stack_key, stacks))), tuple(in_use))


class Collector:
    def __init__(
        self, settings: Settings, db: Database, view: Fleet, peers: Peers, pools: Pools, feed: changes.Changes
    ) -> None:
        self._pools = pools
        self._budget = settings.build_cache_mib * MIB
        self._db = db
        self._fleet = view
        self._peers = peers
        self._changes = feed
        self._grace = timedelta() if view.is_local else _GRACE
        self._numbers = itertools.count()
        self._holders: dict[str, Holder] = {}
        self._done: defaultdict[str, set[str]] = defaultdict(set)

    @contextmanager
    def holding(self) -> Iterator[Holder]:
        """What is to outlast the block must be in the store by its end."""
        holder = Holder(f"{self._peers.id}.{next(self._numbers)}")
        self._holders[holder.name] = holder
        try:
            yield holder
        finally:
            del self._holders[holder.name]
            for worker_id in holder.workers:
                self._done[worker_id].add(holder.name)
            self.collect_soon()

    def collect_soon(self) -> None:
        """Call it after any change to templates."""
        self._changes.announce(_TOPIC)
        self._pools.refresh_soon()

    async def _collect(self) -> None:
        def trim(db: Connection) -> _Kept:
            pinned = set[str]().union(*[each.pinned.copy() for each in list(self._holders.values())])
            return _trim(db, pinned, self._budget, self._grace)

        # Before the store is read, which then has all that these have left.
        done = {name: tuple(self._done[name]) for name in {*self._done, *self._fleet.followed}}
        kept = await self._db.write(trim)
        self._changes.announce(shipping.TOPIC)
        for worker_id in done.keys() & (
            {LOCAL} if self._fleet.is_local else {each.id for each in self._fleet.reachable()}
        ):
            await self._fleet.link(worker_id).tell(Keep(*kept, self._peers.everyone, done[worker_id]))
            self._done[worker_id].difference_update(done[worker_id])
            if not self._done[worker_id]:
                del self._done[worker_id]

    async def run(self) -> None:
        with self._changes.of(_TOPIC) as changed:
            while True:
                await changes.wait(changed, _SECONDS)
                try:
                    await self._collect()
                except SpaceError as error:
                    log.warning("unused layers have to wait: %s", error.message)
                await asyncio.sleep(1)
