"""Fetches images and files from outside, through the gateway."""

import asyncio
import os
import re
import secrets
import subprocess
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spacebox.host import packages
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model import limits
from spacebox.model.builds.manifests import bad_image
from spacebox.model.limits import MIB
from spacebox.model.templates import Layer
from spacebox.wire import layers as wire
from spacebox.wire.grants import Grant
from spacebox.wire.racing import first_of
from spacebox.worker import network
from spacebox.worker.capacity import Capacity
from spacebox.worker.egress import Egress
from spacebox.worker.installed import folder_of
from spacebox.worker.layers import children, fetching
from spacebox.worker.layers.store import Store
from spacebox.worker.subprocesses import in_own_thread

_LOOK_SECONDS = 120
_SLACK_BYTES = 16 * MIB
# skopeo blames the name for whatever goes wrong as it opens an image.
_FATAL = re.compile(r'level=fatal msg="(?:Error parsing image name \S+ )?(.*)"')


@dataclass(frozen=True)
class _Enclosure:
    folder: Path
    netns: Path


def _used_bytes(top: Path) -> int:
    size = 0
    for folder, _, names in os.walk(top):
        for name in names:
            with suppress(FileNotFoundError):
                size += os.lstat(f"{folder}/{name}").st_blocks * 512
    return size


class Outside:
    def __init__(self, task: Task, store: Store, egress: Egress, capacity: Capacity) -> None:
        self._settings = task.settings
        self._owner = task.owner
        self._store = store
        self._egress = egress
        self._capacity = capacity

    async def _guard(self, work: Path, most_bytes: int) -> None:
        """A server may send more than it has announced."""
        while await asyncio.to_thread(_used_bytes, work) <= most_bytes + _SLACK_BYTES:
            self._capacity.require_disk(0)
            await asyncio.sleep(0.1)
        raise children.Refused(f"more than the expected {most_bytes} bytes came")

    async def _fetch(
        self,
        scratch: Path,
        grant: Grant,
        logged_as: str,
        seconds: float,
        most_bytes: int,
        stdout: children.Stream = subprocess.DEVNULL,
        **job: object,
    ) -> bytes:
        settings, answers = self._settings, list[bytes]()
        with ExitStack() as stack:
            near, far = map(stack.enter_context, await in_own_thread(network.create_pair))
            enclosure = _Enclosure(scratch, network.path_of(near))
            try:
                equipment = await self._egress.govern(enclosure, logged_as, grant)
                own = settings.egress_ca_file.read_text(errors="replace") if settings.egress_ca_file else ""
                job |= {
                    "scratch": scratch,
                    "netns": network.path_of(far),
                    "uid": settings.firecracker_first_uid + secrets.randbits(24),
                    "certificates": f"{equipment.certificates}\n{own}".strip(),
                    "most_bytes": most_bytes + _SLACK_BYTES,
                }

                async def run() -> None:
                    answers.append(await children.run(fetching.__name__, job, seconds, stdout=stdout))

                await first_of(run(), self._guard(scratch / fetching.WORK, most_bytes))
            finally:
                await self._egress.release(enclosure)
        return answers[0]

    async def _skopeo(self, scratch: Path, remote: wire.Remote, most_bytes: int, *, copies: bool) -> bytes:
        job = {
            "reference": remote.reference,
            "plain": remote.plain,
            "logins": remote.logins,
            "copies": copies,
        }
        if lacking := packages.missing(packages.FOR_PULLING):
            await asyncio.to_thread(packages.install, lacking, Home(self._settings.home), self._owner)
        seconds = limits.FETCH_SECONDS if copies else _LOOK_SECONDS
        try:
            return await self._fetch(
                scratch, remote.grant, remote.logged_as, seconds, most_bytes, subprocess.DEVNULL, **job
            )
        except children.Refused as error:
            words = fatal[1].replace('\\"', "") if (fatal := _FATAL.search(str(error))) else error
            raise children.Refused(words) from None

    @asynccontextmanager
    async def _scratch(self) -> AsyncIterator[Path]:
        async with self._store.scratch() as scratch:
            (scratch / fetching.WORK / fetching.BLOBS / "sha256").mkdir(parents=True)
            yield scratch

    async def look(self, call: wire.Look) -> wire.Content:
        async with self._scratch() as scratch:
            return wire.Content((await self._skopeo(scratch, call.remote, 0, copies=False)).decode("latin-1"))

    @asynccontextmanager
    async def pulled(self, call: wire.Pull) -> AsyncIterator[Path]:
        """A folder with the blobs, as in an OCI layout."""
        blobs = {each.digest: each for each in (call.manifest.config, *call.manifest.layers)}
        wanted = [each.size_bytes for each in blobs.values() if each.digest not in call.known]
        if max(wanted) > (most := self._settings.max_layer_mib) * MIB:
            raise bad_image(f"the image has a layer of more than {most} MiB (SPACE_MAX_LAYER_MIB)")
        async with self._scratch() as scratch:
            for digest in call.known:  # skopeo leaves out a blob whose file is there
                with folder_of(scratch / fetching.WORK / fetching.BLOBS / "sha256", digest).open(
                    "wb"
                ) as file:
                    file.truncate(blobs[digest].size_bytes)
            self._capacity.require_disk(sum(wanted))
            await self._skopeo(scratch, call.remote, sum(wanted), copies=True)
            yield scratch / fetching.WORK

    async def download(self, call: wire.Download) -> Layer:
        job: dict[str, Any] = {"url": call.url, "name": call.name, "checksum": call.checksum}
        bounds = limits.FETCH_SECONDS, self._settings.max_layer_mib * MIB
        async with self._scratch() as scratch:
            return await self._store.unpack_from(
                call.holder,
                lambda out: self._fetch(scratch, call.grant, call.logged_as, *bounds, out.fileno(), **job),
            )
