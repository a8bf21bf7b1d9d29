"""Control, assembled: every use case that an API can call."""

import asyncio
import math
from contextlib import suppress

from spacebox.control import housekeeping
from spacebox.control.activity import Activity
from spacebox.control.administration import Administration
from spacebox.control.agents import Agents
from spacebox.control.attendants import Attendants
from spacebox.control.builds.builder import Builder
from spacebox.control.builds.cases import Builds
from spacebox.control.builds.collection import Collector
from spacebox.control.builds.images import Images
from spacebox.control.builds.logins import Logins
from spacebox.control.builds.pulls import Pulls
from spacebox.control.builds.runs import Runs
from spacebox.control.built_ins import BuiltIns
from spacebox.control.changes import Changes
from spacebox.control.commands import Commands
from spacebox.control.controller import Controller
from spacebox.control.creation import Creation
from spacebox.control.cursors import Cursors
from spacebox.control.derived_tokens import DerivedTokens
from spacebox.control.egress_events import EgressEvents
from spacebox.control.files import Files
from spacebox.control.grants import Grants
from spacebox.control.identity import Identity
from spacebox.control.keys import Sealer
from spacebox.control.operations import Operations
from spacebox.control.passwords import Passwords
from spacebox.control.pools import Pools
from spacebox.control.ports import Ports
from spacebox.control.processes import Processes
from spacebox.control.sandboxes import Sandboxes
from spacebox.control.scoped_tokens import ScopedTokens
from spacebox.control.secrets import Secrets
from spacebox.control.sessions import Sessions
from spacebox.control.snapshots import Snapshots
from spacebox.control.stats import Statistics
from spacebox.control.steps import Steps
from spacebox.control.templates import Templates
from spacebox.control.updates import Updates
from spacebox.control.volumes import Volumes
from spacebox.control.watches import Watches
from spacebox.control.worker_link import WorkerLink
from spacebox.host.settings import Settings
from spacebox.model.accounts import Caller
from spacebox.model.errors import Code, SpaceError
from spacebox.model.operations import Operation
from spacebox.model.shapes import RuntimeName
from spacebox.store.database import Database
from spacebox.wire.grants import Authority


class Control:
    def __init__(
        self, settings: Settings, db: Database, worker: WorkerLink, master_key: bytes, authority: Authority
    ) -> None:
        self._db = db
        self._changes = Changes()
        self._agents = Agents(worker)
        self._activity = Activity()
        sealer = Sealer(master_key)
        self._grants = grants = Grants(settings, db, sealer, authority)
        self.operations = Operations(db, self._changes)
        self.pools = pools = Pools(settings, db, worker)
        steps = Steps(db, worker, self._agents, self._activity, grants, self.operations, pools)
        passwords, agents, activity, feed = Passwords(), self._agents, self._activity, self._changes
        self.egress_events = EgressEvents(db, worker, feed)
        self.registry_logins = Logins(db, sealer)
        self._collector = collector = Collector(settings, db, worker, pools)
        images = Images(settings, self.registry_logins, self.egress_events)
        self.built_ins = built = BuiltIns(settings, db, worker, feed)
        pulls = Pulls(db, worker, collector, images, built, feed)
        self._controller = controller = Controller(settings, db, worker, agents, feed, steps, pulls, pools)

        self.settings = settings
        self.cursors = Cursors(master_key)
        self.derived_tokens = DerivedTokens(master_key)
        self.attendants = Attendants(db, controller, self.operations)
        self.identity = Identity(db, passwords)
        self.administration = Administration(db, passwords)
        self.scoped_tokens = ScopedTokens(db, feed)
        self.templates = Templates(settings, db, grants, collector.collect_soon)
        self.sandboxes = sandboxes = Sandboxes(db, controller, feed)
        self.creation = Creation(settings, sandboxes, grants, images, self.attendants)
        self.updates = Updates(settings, db, sandboxes, grants)
        self.snapshots = Snapshots(db, sandboxes, controller)
        self.volumes = Volumes(settings, db, worker, controller, self.attendants.dismissed)
        self.statistics = Statistics(sandboxes, worker, agents)
        self.secrets = Secrets(db, sealer, grants, controller, self.operations)
        runs = Runs(settings, db, controller, self.operations, agents, grants, self.egress_events)
        self._builder = Builder(db, worker, collector, images, runs, built, sandboxes, activity, feed)
        self.builds = Builds(settings, db, worker, collector, self._builder, images, grants, feed)
        self.processes = Processes(sandboxes, agents)
        self.sessions = Sessions(db, controller, feed)
        self.commands = Commands(db, sandboxes, self.sessions, agents, activity, feed)
        self.watches = Watches(sandboxes, self.sessions, agents, activity, feed)
        self.files = Files(sandboxes, agents, activity)
        self.ports = Ports(db, sandboxes, agents, activity, feed, master_key)

    @property
    def closing(self) -> bool:
        return self._changes.closing

    @property
    def ready(self) -> bool:
        return self._controller.ready and not self._changes.closing

    @property
    def runtimes(self) -> tuple[RuntimeName, ...]:
        return self._controller.host.runtimes if self._controller.host else ()

    async def suspend_all(self, caller: Caller) -> list[Operation]:
        """Leaves out the sandboxes that turned out to have failed or been deleted."""
        ended: dict[str, Operation] = {}
        if caller.operator:
            await self.builds.cancel_all()
        for _ in range(2):  # a fork that was under way has had its children by the second round
            for each in await self.sandboxes.suspend_all(caller):
                ended[each.sandbox_id] = await self.operations.wait(each.org_id, each.id, math.inf)
        return [
            each
            for each in ended.values()
            if not each.fault or each.fault.code not in (Code.CONFLICT, Code.NOT_FOUND)
        ]

    async def run(self) -> None:
        await self._db.read(self._grants.warn_of_unknown_organizations)
        with suppress(SpaceError):  # a server on a full disk still starts
            await self.volumes.forget_unfinished()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._controller.run())
            tasks.create_task(
                housekeeping.Timekeeper(self._db, self._controller, self._activity, self._agents).run()
            )
            tasks.create_task(self.egress_events.run())
            tasks.create_task(self._builder.run())
            tasks.create_task(self._collector.run())
            tasks.create_task(self.pools.run())
            tasks.create_task(self.built_ins.run())
            tasks.create_task(self.attendants.run())
            tasks.create_task(housekeeping.expire_rows(self._db))

    def end_streams(self) -> None:
        self._changes.close()
        self._agents.hang_up()
