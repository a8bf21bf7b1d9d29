"""Carries builds out, and takes up again those that a restart has broken off."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.activity import Activity
from spacebox.control.builds import images as archives
from spacebox.control.builds import publishing, recipes
from spacebox.control.builds.dockerfiles import Stages
from spacebox.control.builds.images import Images
from spacebox.control.builds.logs import Log
from spacebox.control.builds.runs import Runs
from spacebox.control.builds.work import Work
from spacebox.control.builds.workshop import Workshop, Workshops, stacked
from spacebox.control.built_ins import BuiltIns
from spacebox.control.peers import News, Peers
from spacebox.control.sandboxes import Sandboxes
from spacebox.model import limits, times
from spacebox.model.builds import images
from spacebox.model.builds.requests import Build, BuildState
from spacebox.model.errors import Code, SpaceError
from spacebox.model.operations import Fault
from spacebox.model.templates import Image, Input
from spacebox.store import builds, egress_logs, sandboxes
from spacebox.store.database import Database, StoreAway
from spacebox.wire.racing import first_of

log = logging.getLogger(__name__)

# A build that was under way this often when a role died may be what kills it.
_ATTEMPTS = 3
_RETRY_SECONDS = 1


class Builder:
    def __init__(
        self,
        db: Database,
        shops: Workshops,
        found: Images,
        runs: Runs,
        built: BuiltIns,
        sandbox_cases: Sandboxes,
        activity: Activity,
        peers: Peers,
        feed: changes.Changes,
    ) -> None:
        self._db = db
        self._shops = shops
        self._images = found
        self._runs = runs
        self._built_ins = built
        self._sandboxes = sandbox_cases
        self._activity = activity
        self._changes = feed
        self._peers = peers
        self._due = asyncio.Event()
        peers.on(News.GAP, lambda _: self._due.set())
        self._busy: set[str] = set()
        self._turns: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()

    def kick(self) -> None:
        """Call it after committing a build."""
        self._due.set()

    async def settled(self) -> None:
        """Returns once the builds that are under way now have ended."""
        with self._changes.of(*(waiting := set(self._busy))) as changed:
            while waiting & self._busy and not self._changes.closing:
                await changes.wait(changed, 60)

    async def _commit(self, shop: Workshop, sandbox_id: str) -> tuple[Image, list[Input]]:
        with self._activity.stream(shop.org_id, sandbox_id):
            sandbox = await self._sandboxes.running(shop.org_id, sandbox_id)
            assert sandbox.image
            base = sandbox.image
            shop.holder.pinned.update(base.layers)
            shop.say(f"saving the files of {sandbox_id}")
            layer = await shop.export(sandbox)
        inputs = [Input(f"FROM {sandbox.spec.image or sandbox.spec.template}", base.digest)]
        return replace(base, layers=stacked(base.layers, (layer,))), [
            *inputs,
            Input(f"COMMIT {sandbox_id}", layer),
        ]

    async def _image(self, shop: Workshop, build: Build, record: Log) -> tuple[Image, list[Input]]:
        source = build.request.source
        work = Work(shop, build, record, self._images, self._runs, self._built_ins)
        if source.dockerfile is not None:
            return await Stages(work, source, record).build(), work.inputs
        if source.recipe:
            try_apps = partial(self._runs.try_apps, build)
            return await recipes.build(work, source.recipe, record, try_apps), work.inputs
        if source.sandbox_id:
            return await self._commit(shop, source.sandbox_id)
        if source.archive:
            cached = await archives.from_archive(shop, source.archive, source.image)
        else:
            cached = await self._images.obtain(shop, images.parse(source.image or ""), anew=True)
        return cached.image, [Input(f"FROM {source.image or 'an archive'}", cached.digest)]

    async def _attempt(self, build: Build, record: Log) -> None:
        scope, apps = publishing.scope_of(build.org_id, build.request), build.request.declarations.apps
        with self._shops.open(build.org_id, scope, build.id, record.say) as shop:
            image, inputs = await self._image(shop, build, record)
            image = image if apps is None else replace(image, apps=apps)
            packages = await publishing.packages_of(shop, image)
            record.begin_step(f"made {build.name}@{image.digest}")
            await record.flush()
            await self._db.write(lambda db: publishing.publish(db, build, image, packages, inputs))

    async def _insist(self, build: Build, record: Log) -> None:
        cause = ""
        async with self._turns.setdefault(build.org_id, asyncio.Semaphore(limits.BUILDS_AT_ONCE)):
            for attempts in range(build.attempts + 1, _ATTEMPTS + 1):
                running = {"state": BuildState.RUNNING, "attempts": attempts}
                await self._db.write(lambda db: builds.update(db, build.id, **running))  # noqa: B023
                if attempts > 1:
                    record.say("the build was interrupted, and goes on from its last finished step")
                    await self._runs.discard(build.id)
                try:
                    await self._attempt(build, record)
                    return
                except SpaceError as error:
                    if not (error.code is Code.SERVICE_UNAVAILABLE and error.retryable):
                        raise
                    record.say(error.message)
                    cause = f": {error.message}"
                await asyncio.sleep(_RETRY_SECONDS)
                if self._changes.closing:
                    return
        raise SpaceError(Code.SERVICE_UNAVAILABLE, f"the build was interrupted {_ATTEMPTS} times{cause}")

    async def _until_ended(self, build_id: str) -> None:
        with self._changes.of(build_id) as changed:
            while (
                build := await self._db.read(lambda db: builds.get(db, build_id))
            ) and not build.completed_at:
                await changes.wait(changed, 60)

    async def _carry_out(self, build: Build) -> None:
        record, fault = Log(self._db, build.id, lambda: self._changes.announce(build.id)), None
        try:
            await first_of(self._insist(build, record), record.keep_flushing(), self._until_ended(build.id))
        except StoreAway:
            raise
        except SpaceError as error:
            fault = Fault.of(error)
        except Exception:
            log.exception("%s failed", build.id)
            fault = Fault(Code.INTERNAL, "see the server's log", {})
        await self._runs.discard(build.id)
        if fault:
            record.show_tail()
            record.say(f"failed: {fault.message}")
            await record.flush()
            fault = replace(fault, details=fault.details | ({"output": record.tail} if record.tail else {}))

        def end(db: Connection) -> None:
            if fault:
                builds.update(db, build.id, state=BuildState.FAILED, fault=fault, completed_at=times.now())
            egress_logs.close(db, build.id, times.now())

        await self._db.write(end)

    async def _attend(self, name: str) -> None:
        """It may also be a build that has ended, or a volume, and has then only left sandboxes."""
        try:
            async with self._peers.holding(name) as ours:
                build = await self._db.read(lambda db: builds.get(db, name)) if ours else None
                if build and not build.completed_at:
                    await self._carry_out(build)
                elif ours:
                    await self._runs.discard(name)
        except SpaceError as error:
            log.warning("%s has to wait: %s", name, error.message)
            await asyncio.sleep(_RETRY_SECONDS)
            self._due.set()
        finally:
            self._busy.remove(name)
            self._changes.announce(name)
            self._shops.collector.collect_soon()

    async def run(self) -> None:
        def read(db: Connection) -> set[str]:
            return {build.id for build in builds.all_open(db)} | sandboxes.hidden_for(db)

        async with asyncio.TaskGroup() as tasks:
            while not self._changes.closing:
                with suppress(SpaceError):
                    for name in sorted(await self._peers.unclaimed(await self._db.read(read)) - self._busy):
                        self._busy.add(name)
                        tasks.create_task(self._attend(name))
                await changes.wait(self._due, 60)
