"""Boots, saves and restores a trial sandbox. Call these while holding the set-up's turn."""

import asyncio
import time

from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model import ids
from spacebox.model.limits import MIN_MEMORY_MIB
from spacebox.model.shapes import RuntimeName, Shape, Size
from spacebox.model.templates import Image
from spacebox.worker.installed import Installed
from spacebox.worker.instances import Instances
from spacebox.worker.records import Binding
from spacebox.worker.snapshots import Snapshots


async def _clear(settings: Settings, installed: Installed) -> Instances:
    instances = Instances(settings, Home(settings.home).trials, installed)
    for instance in await instances.find_all():
        await instances.destroy(instance)
    return instances


async def _lifecycle(settings: Settings, installed: Installed, shape: Shape, seconds: float | None) -> None:
    instances = await _clear(settings, installed)
    folder = Home(settings.home).trials / "snapshots"
    folder.mkdir()
    try:
        snapshots, name = Snapshots(folder), ids.mint(ids.Prefix.SNAPSHOT)
        first = await instances.boot(await instances.new_build(shape, Image((), "root", {})), seconds=seconds)
        await instances.bind(first, Binding("trial", 1), {})
        await instances.save(first, snapshots, name)
        await instances.destroy(first)
        second = await instances.restore(snapshots.known[name], snapshots.folder(name))
        await instances.bind(second, Binding("trial", 2), {})
    finally:
        await _clear(settings, installed)


def run(settings: Settings, installed: Installed, runtime: RuntimeName, seconds: float | None = None) -> str:
    """On an empty template, so it can run before any is built. `seconds` is the boot's deadline."""
    began = time.monotonic()
    asyncio.run(_lifecycle(settings, installed, Shape(runtime, Size(1, MIN_MEMORY_MIB, 16)), seconds))
    return f"one was booted, saved and restored in {time.monotonic() - began:.1f} s"
