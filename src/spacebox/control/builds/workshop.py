"""What one build, or one pull, has to work with: the worker, the cache, and its hold on layers."""

import hashlib
import json
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import TypeVar

from sqlalchemy import Connection

from spacebox.control.builds.collection import Collector, Holder
from spacebox.control.fleet import Fleet
from spacebox.control.shipping import Shipping
from spacebox.model import limits, times
from spacebox.model.builds.requests import Cached
from spacebox.model.errors import Code, SpaceError, unmet
from spacebox.model.parcels import Kind
from spacebox.model.quotas import whole_mib
from spacebox.model.sandboxes import Sandbox
from spacebox.model.templates import Layer
from spacebox.store import layers, quotas
from spacebox.store.database import Database
from spacebox.wire import layers as wire

T = TypeVar("T")


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=asdict).encode()).hexdigest()


def stacked(stack: wire.Stack, further: wire.Stack) -> wire.Stack:
    if len(stack := stack + further) > limits.LAYERS:
        raise unmet(f"a release has at most {limits.LAYERS} layers; join some steps, or COPY --from a stage")
    return stack


@dataclass(frozen=True)
class Workshop:
    db: Database
    fleet: Fleet
    shipping: Shipping
    worker_id: str
    holder: Holder
    org_id: str
    scope: str
    """Whose cache and templates it uses."""
    logged_as: str
    say: Callable[[str], None]

    async def ask(self, call: wire.Call, reply: type[T], *passing: socket.socket) -> T:
        self.holder.workers.add(self.worker_id)
        return await self.fleet.link(self.worker_id).work_on_layers(call, reply, *passing)

    async def take(self, layer: Layer) -> str:
        self.holder.pinned.add(layer.digest)
        self.holder.made[layer.digest] = layer.size_bytes

        def note(db: Connection) -> None:
            most, made = quotas.lock(db, self.scope).template_mib, whole_mib(sum(self.holder.made.values()))
            if most is not None and made > most:
                message = (
                    f"this takes {made} MiB or more, and the organization's quota is {most} MiB of templates"
                )
                raise SpaceError(Code.QUOTA_EXCEEDED, message, {"quota": "template_mib"})
            layers.note(db, layer, times.now())

        await self.db.write(note)
        await self.shipping.store(Kind.LAYER.of(layer.digest), self.worker_id)
        return layer.digest

    async def make(self, call: wire.Call, *passing: socket.socket) -> str:
        return await self.take(await self.ask(call, Layer, *passing))

    async def export(self, sandbox: Sandbox) -> str:
        there = replace(self, worker_id=self.fleet.of(sandbox).id)
        return await there.make(wire.Export(self.holder.name, sandbox.id, sandbox.generation))

    async def copy(self, call: wire.Copy) -> wire.Stack:
        layer = (await self.ask(call, wire.Copied)).layer
        return (await self.take(layer),) if layer else ()

    async def read(self, stack: wire.Stack, path: str) -> bytes | None:
        content = await self.ask(wire.Read(stack, path), wire.Content)
        return None if content.text is None else content.data

    async def recall(self, key: str) -> Cached | None:
        def find(db: Connection) -> Cached | None:
            if cached := layers.recall(db, self.scope, key, times.now()):
                self.holder.pinned.update(cached.image.layers)
            return cached

        return await self.db.write(find)

    async def remember(self, key: str, cached: Cached) -> None:
        await self.db.write(lambda db: layers.remember(db, self.scope, key, cached, times.now()))


@dataclass(frozen=True)
class Workshops:
    db: Database
    fleet: Fleet
    shipping: Shipping
    collector: Collector

    @contextmanager
    def open(
        self, org_id: str, scope: str, logged_as: str, say: Callable[[str], None] = lambda _: None
    ) -> Iterator[Workshop]:
        """What is to outlast the block must be in the store by its end."""
        worker_id = self.fleet.for_building()
        with self.collector.holding() as holder:
            yield Workshop(
                self.db, self.fleet, self.shipping, worker_id, holder, org_id, scope, logged_as, say
            )
