"""Keeps what is known of the host's package indexes current. Only the first need of it waits."""

import asyncio
import logging

from spacebox.host import package_sources
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model.egress.packages import PackageSources
from spacebox.worker.installed import Installed, folder_of

log = logging.getLogger(__name__)

_DOUBT_SECONDS, _DAY_SECONDS = 60, 86400


class PackageIndexes:
    def __init__(self, task: Task, installed: Installed) -> None:
        self._task = task
        self._installed = installed
        self._known = PackageSources()
        self._needed, self._learned = asyncio.Event(), asyncio.Event()

    async def sources(self) -> PackageSources:
        self._needed.set()
        await self._learned.wait()
        return self._known

    def _learn(self) -> PackageSources:
        task, home = self._task, Home(self._task.settings.home)
        images = [each.release.image for each in self._installed.templates.values()]
        roots = [folder_of(home.layers, layer) for image in images for layer in image.layers]
        return package_sources.learn(task.client_variables, task.owner, roots, home.package_sources)

    async def follow(self) -> None:
        await self._needed.wait()
        pause, said = _DOUBT_SECONDS, set[str]()
        while True:
            try:
                found = await asyncio.to_thread(self._learn)
                for doubt in set(found.doubts) - said:
                    log.warning("package indexes: %s", doubt)
                said = set(found.doubts)
                self._known = found.over(self._known)
            finally:
                self._learned.set()
            await asyncio.sleep(pause if found.doubts else _DAY_SECONDS)
            pause = min(2 * pause, _DAY_SECONDS) if found.doubts else _DOUBT_SECONDS
