"""Removes what spacebox made, and nothing else that shares its folders."""

import asyncio
from contextlib import suppress
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.host.tasks import Task
from spacebox.provision.cache import Cache
from spacebox.worker.installed import Installed
from spacebox.worker.instances import Instances
from spacebox.worker.records import Instance


def paths(task: Task) -> list[Path]:
    home = Home(task.settings.home)
    # Without its lock file, `run` or `worker` in that folder is somebody else's.
    ours = home.made_by_spacebox if home.setup_lock.exists() else (home.added_packages,)
    return [*(path for path in ours if path.exists()), *Cache(task.settings.cache, task.owner).entries()]


def sandbox_count(home: Home) -> int:
    instances = filter(None, map(Instance.load, home.instances.glob("*")))
    return sum(bool(each.record.binding) for each in instances) + len(list(home.snapshots.glob("*")))


async def destroy_unbound(settings: Settings) -> None:
    """The slots of the pools. No worker may be running."""
    instances = Instances(settings, Home(settings.home).instances, Installed())
    for instance in await instances.find_all():
        if instance.record.binding is None:
            await instances.destroy(instance)


def destroy_instances(settings: Settings) -> None:
    """No server may be running."""

    async def destroy(root: Path) -> None:
        instances = Instances(settings, root, Installed())
        for instance in await instances.find_all():
            await instances.destroy(instance)

    home = Home(settings.home)
    for root in (home.instances, home.trials):
        if root.is_dir() and home.setup_lock.exists():
            asyncio.run(destroy(root))


def remove(task: Task) -> None:
    destroy_instances(task.settings)
    for path in paths(task):
        files.remove(path)
    for folder in (task.settings.home, task.settings.cache):
        with suppress(OSError):  # it holds something of the user's
            folder.rmdir()
