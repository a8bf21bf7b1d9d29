"""Control, assembled: every use case that an API can call."""

import asyncio
import math
from contextlib import suppress
from datetime import timedelta
from functools import partial

from spacebox.control import housekeeping, meters
from spacebox.control.activity import Activity
from spacebox.control.administration import Administration
from spacebox.control.agents import Agents
from spacebox.control.approvals import Approvals
from spacebox.control.attendants import Attendants
from spacebox.control.audit import Audit
from spacebox.control.authority import FleetAuthority
from spacebox.control.builds.builder import Builder
from spacebox.control.builds.cases import Builds
from spacebox.control.builds.collection import Collector
from spacebox.control.builds.images import Images
from spacebox.control.builds.logins import Logins
from spacebox.control.builds.pulls import Pulls
from spacebox.control.builds.runs import Runs
from spacebox.control.builds.workshop import Workshops
from spacebox.control.built_ins import BuiltIns
from spacebox.control.changes import Changes
from spacebox.control.commands import Commands
from spacebox.control.controller import Controller
from spacebox.control.couriers import Couriers
from spacebox.control.creation import Creation
from spacebox.control.cursors import Cursors
from spacebox.control.derived_tokens import DerivedTokens
from spacebox.control.egress_events import EgressEvents
from spacebox.control.exits import Exits
from spacebox.control.files import Files
from spacebox.control.fleet import Fleet
from spacebox.control.following import Following
from spacebox.control.grants import Grants
from spacebox.control.identity import Identity
from spacebox.control.installation import Parts
from spacebox.control.membership import Membership
from spacebox.control.operations import Operations
from spacebox.control.overview import Overview
from spacebox.control.passwords import Passwords
from spacebox.control.peers import News
from spacebox.control.placement.direct import Direct
from spacebox.control.placement.interface import Adapter
from spacebox.control.placement.placer import Placer
from spacebox.control.pools import Pools
from spacebox.control.ports import Ports
from spacebox.control.processes import Processes
from spacebox.control.rotation import Rotation
from spacebox.control.sandboxes import Sandboxes
from spacebox.control.scoped_tokens import ScopedTokens
from spacebox.control.scrapes import Scrapes
from spacebox.control.secrets import Secrets
from spacebox.control.sessions import Sessions
from spacebox.control.shipping import Shipping
from spacebox.control.snapshots import Snapshots
from spacebox.control.stats import Statistics
from spacebox.control.steps import Steps
from spacebox.control.templates import Templates
from spacebox.control.updates import Updates
from spacebox.control.volumes import Volumes
from spacebox.control.watches import Watches
from spacebox.control.webhooks import Webhooks
from spacebox.host.settings import Settings
from spacebox.model import times
from spacebox.model.accounts import Caller
from spacebox.model.errors import Code, SpaceError
from spacebox.model.operations import Operation
from spacebox.model.shapes import RuntimeName


class Control:
    def __init__(self, settings: Settings, parts: Parts) -> None:
        self._db, self._peers, master_key = db, peers, _ = parts.db, parts.peers, parts.master_key
        db.audits = bool(settings.audit_days)
        db.hearers.append(meters.hear)
        self._changes = feed = Changes(partial(peers.tell, News.CHANGED))
        peers.on(News.CHANGED, feed.wake)
        peers.on(News.GAP, feed.wake_all)
        certifier = FleetAuthority(master_key)
        self._fleet = fleet = Fleet(db, feed, certifier, parts.local)
        self._shipping = shipping = Shipping(db, parts.objects, parts.stores, fleet, peers, feed)
        self.membership = Membership(settings, db, fleet, certifier)
        self._placer = placer = Placer(settings, fleet, self._adapter(settings))
        self._agents = agents = Agents(fleet, peers)
        self._activity = activity = Activity(peers)
        keyring, passwords = parts.keyring, Passwords()
        self._grants = grants = Grants(settings, db, keyring)
        self.operations = Operations(db, feed)
        self.pools = pools = Pools(settings, db, fleet, feed)
        steps = Steps(db, fleet, shipping, agents, activity, grants, self.operations, pools)
        self.egress_events = events = EgressEvents(db, peers, feed)
        self.registry_logins = Logins(db, keyring)
        self._collector = collector = Collector(settings, db, fleet, peers, pools, feed)
        shops, images = (
            Workshops(db, fleet, shipping, collector),
            Images(settings, self.registry_logins, events),
        )
        self.built_ins = built = BuiltIns(settings, db, fleet, shipping, feed)
        pulls = Pulls(db, shops, images, built, feed)
        self._controller = controller = Controller(
            db, fleet, peers, placer, shipping, agents, feed, steps, pulls
        )
        self._following = Following(
            db, fleet, peers, feed, controller, placer, shipping, pools, events, built
        )

        self.settings = settings
        self.cursors = Cursors(master_key)
        self.derived_tokens = DerivedTokens(master_key)
        self.attendants = Attendants(db, controller, self.operations, peers)
        self.identity = Identity(db, passwords)
        self.administration = Administration(db, passwords)
        self.scoped_tokens = ScopedTokens(db, feed)
        self.templates = Templates(settings, db, grants, collector.collect_soon)
        self.sandboxes = sandboxes = Sandboxes(db, controller, feed)
        self.creation = Creation(settings, sandboxes, grants, images, self.attendants)
        self.updates = Updates(settings, db, sandboxes, grants, placer)
        self.snapshots = Snapshots(db, sandboxes, controller)
        self.volumes = Volumes(settings, db, fleet, self.attendants.dismissed)
        self.statistics = Statistics(sandboxes, fleet, agents)
        self.secrets = Secrets(db, keyring, grants, controller, self.operations)
        runs = Runs(settings, db, controller, self.operations, agents, grants, self.egress_events)
        self._builder = Builder(db, shops, images, runs, built, sandboxes, activity, peers, feed)
        self.builds = Builds(settings, db, shops, self._builder, images, grants, feed)
        self.processes = Processes(sandboxes, agents)
        self.sessions = Sessions(db, controller, peers, feed)
        self.commands = Commands(db, sandboxes, self.sessions, agents, activity, feed)
        self.watches = Watches(sandboxes, self.sessions, agents, activity, feed)
        self.files = Files(sandboxes, agents, activity)
        self.ports = Ports(db, sandboxes, agents, activity, feed, master_key)
        self.rotation = Rotation(db, keyring, controller, self.operations)
        self.audit = Audit(db)
        self.approvals = Approvals(db, fleet, controller, self.operations)
        self.webhooks = Webhooks(db, keyring)
        self.overview = Overview(db, fleet)
        self.scrapes = Scrapes(db, fleet)
        self._couriers = Couriers(db, fleet, keyring)

    def _adapter(self, settings: Settings) -> Adapter:
        if settings.placement == "direct":
            return Direct()
        from spacebox.control.placement.kubernetes import Kubernetes  # which needs the extra

        def kick(sandbox_id: str) -> None:
            self._controller.kick(sandbox_id)

        return Kubernetes(
            settings,
            self._db,
            self._fleet,
            self._peers,
            self._changes,
            kick,
            self.membership.new_token,
            self._shipping.probe,
        )

    @property
    def closing(self) -> bool:
        return self._changes.closing

    @property
    def ready(self) -> bool:
        return self._following.ready and self._peers.is_connected and not self._changes.closing

    @property
    def runtimes(self) -> tuple[RuntimeName, ...]:
        return self._fleet.runtimes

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
        # Another replica may be in the middle of making a volume.
        broken_off = times.now() - timedelta(minutes=10 * self._peers.shared)
        with suppress(SpaceError):  # a server on a full disk still starts
            await self._db.read(self._grants.warn_of_unknown_organizations)
            await self.volumes.forget_unfinished(broken_off)
        timekeeper = housekeeping.Timekeeper(self._db, self._controller, self._activity, self._agents)
        async with asyncio.TaskGroup() as tasks:
            for part in (
                *(
                    self._peers,
                    self._controller,
                    self._following,
                    self._shipping,
                    self._placer.adapter,
                    timekeeper,
                ),
                *(self._builder, self._collector, self.pools, self.built_ins, self.attendants, self.sessions),
                *(self.approvals, self.rotation, self._couriers, Exits(self._db, self._agents, self._peers)),
            ):
                tasks.create_task(part.run())
            tasks.create_task(housekeeping.expire_rows(self._db, self.settings.audit_days))

    def end_streams(self) -> None:
        self._changes.close()
        self._agents.hang_up_all()
