"""The worker's answers to control's calls on layers."""

import asyncio
import json
import subprocess
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model import limits
from spacebox.model.errors import unmet
from spacebox.model.limits import MIB
from spacebox.model.templates import Layer
from spacebox.wire import layers as wire
from spacebox.wire.channel import Channel
from spacebox.worker import agent
from spacebox.worker.custody import Custody
from spacebox.worker.installed import Installed
from spacebox.worker.layers import children, copying
from spacebox.worker.layers.outside import Outside
from spacebox.worker.layers.store import Store
from spacebox.worker.runtimes.firecracker.drives import Drives


class LayerService:
    def __init__(self, task: Task, custody: Custody, store: Store) -> None:
        self._settings = task.settings
        self._custody = custody
        self._store = store
        self._outside = Outside(task, self._store, custody.egress, custody.instances.capacity)

    async def perform(self, call: wire.Call, channel: Channel) -> object:
        try:
            if isinstance(call, wire.Receive):
                with channel.take_sockets()[0] as source:
                    return await self._store.unpack(call.holder, source.fileno())
            return await getattr(self, call.call)(call)
        except children.Refused as error:
            raise unmet(str(error), "refused") from None

    async def _inside(
        self,
        verb: str,
        stacks: Sequence[list[Path]],
        out: children.Stream = subprocess.DEVNULL,
        **job: object,
    ) -> Any:
        job |= {"verb": verb, "layers": stacks, "scratch": Home(self._settings.home).stage}
        return json.loads(await children.run(copying.__name__, job, limits.FETCH_SECONDS, stdout=out))

    async def _read(self, folders: list[Path], path: str) -> wire.Content:
        job = {"path": f"/{path}", "most_bytes": limits.MANIFEST_BYTES}
        return wire.Content(**await self._inside("read", [folders], subprocess.DEVNULL, **job))

    async def read(self, call: wire.Read) -> wire.Content:
        return await self._read(self._store.folders(call.stack), call.path)

    async def extract(self, call: wire.Extract) -> Layer:
        (within,) = self._store.folders([call.within])
        return await self._store.unpack(call.holder, within=within, path=call.path, checksum=call.checksum)

    async def look(self, call: wire.Look) -> wire.Content:
        return await self._outside.look(call)

    async def pull(self, call: wire.Pull) -> wire.Pulled:
        layers: dict[str, Layer] = {}
        async with self._outside.pulled(call) as folder:
            for blob in call.manifest.layers:
                if blob.digest not in (*call.known, *layers):
                    job = {"within": folder, "path": blob.path, "checksum": blob.digest}
                    layers[blob.digest] = await self._store.unpack(call.holder, subprocess.DEVNULL, **job)
            return wire.Pulled(await self._read([folder], call.manifest.config.path), layers)

    async def download(self, call: wire.Download) -> Layer:
        return await self._outside.download(call)

    async def fingerprint(self, call: wire.Fingerprint) -> wire.Hashes:
        stacks, selection = [self._store.folders(call.selection.stack)], vars(call.selection)
        return wire.Hashes(
            **await self._inside("fingerprint", stacks, selection=selection, most_files=limits.HASHED_FILES)
        )

    async def copy(self, call: wire.Copy) -> wire.Copied:
        stacks = list(map(self._store.folders, (call.onto, *(each.stack for each in call.selections))))
        job, changes = vars(call) | {"selections": list(map(vars, call.selections))}, []

        async def produce(out: Any) -> None:
            changes.append(await self._inside("copy", stacks, out.fileno(), **job))

        layer = await self._store.unpack_from(call.holder, produce)
        return wire.Copied(layer if changes[0] else None)

    async def export(self, call: wire.Export) -> Layer:
        instance, most = self._custody.live(call.sandbox_id, call.generation), self._settings.max_layer_mib
        self._custody.rouse(call.sandbox_id)

        async def produce(out: Any) -> None:
            write = partial(asyncio.get_running_loop().sock_sendall, out)
            await agent.export(instance, "export_layer", write, 2 * most * MIB, limits.STEP_SECONDS)

        try:
            return await self._store.unpack_from(call.holder, produce)
        except agent.GuestFailed as cause:
            raise unmet(f"the sandbox's disk cannot be read: {cause}", "disk_not_kept") from None

    async def keep(self, call: wire.Keep) -> None:
        await self._custody.pools.keep_only(set(call.images))
        self._store.release(call.eras, call.done)
        home, in_use = Home(self._settings.home), self._custody.digests_in_use()
        with files.lock_if_free(home.setup_lock) as held:  # else a set-up may be adding one
            if held and in_use is not None:
                installed = Installed.load(home)
                Drives(home).collect(
                    installed, in_use, (*call.stacks, *map(wire.stack_key, self._custody.stacks_under_way()))
                )
                self._store.keep_only(
                    {*call.layers, *in_use, *(each.digest for each in installed.parts.values())}
                )
        await self._store.sweep()
