"""Control, assembled: every use case that an API can call."""

import asyncio
import math

from spacebox.control import housekeeping
from spacebox.control.activity import Activity
from spacebox.control.administration import Administration
from spacebox.control.agents import Agents
from spacebox.control.changes import Changes
from spacebox.control.commands import Commands
from spacebox.control.controller import Controller
from spacebox.control.cursors import Cursors
from spacebox.control.egress_events import EgressEvents
from spacebox.control.grants import Grants
from spacebox.control.identity import Identity
from spacebox.control.keys import Sealer
from spacebox.control.operations import Operations
from spacebox.control.passwords import Passwords
from spacebox.control.processes import Processes
from spacebox.control.sandboxes import Sandboxes
from spacebox.control.secrets import Secrets
from spacebox.control.templates import Templates
from spacebox.control.worker_link import WorkerLink
from spacebox.host.settings import Settings
from spacebox.model.accounts import Caller
from spacebox.model.errors import Code
from spacebox.model.operations import Operation
from spacebox.model.shapes import RuntimeName
from spacebox.store.database import Database
from spacebox.wire.worker import Authority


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
        self._controller = Controller(
            settings, db, worker, self._agents, self._activity, self._changes, grants
        )
        passwords = Passwords()

        self.cursors = Cursors(master_key)
        self.identity = Identity(db, passwords)
        self.administration = Administration(db, passwords)
        self.templates = Templates(db, grants)
        self.operations = Operations(db, self._changes)
        self.sandboxes = Sandboxes(settings, db, self._controller, self._changes, grants)
        self.secrets = Secrets(db, sealer, grants, self._controller, self.operations)
        self.egress_events = EgressEvents(db, worker, self._changes)
        self.processes = Processes(self.sandboxes, self._agents)
        self.commands = Commands(
            db, self.sandboxes, self._controller, self._agents, self._activity, self._changes
        )

    @property
    def ready(self) -> bool:
        return self._controller.ready and not self._changes.closing

    @property
    def runtimes(self) -> tuple[RuntimeName, ...]:
        return self._controller.host.runtimes if self._controller.host else ()

    async def suspend_all(self, caller: Caller) -> list[Operation]:
        """Leaves out the sandboxes that turned out to have failed or been deleted."""
        queued = await self.sandboxes.suspend_all(caller)
        ended = [await self.operations.wait(each.org_id, each.id, math.inf) for each in queued]
        return [
            each for each in ended if not each.fault or each.fault.code not in (Code.CONFLICT, Code.NOT_FOUND)
        ]

    async def run(self) -> None:
        await self._db.read(self._grants.warn_of_unknown_organizations)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._controller.run())
            tasks.create_task(housekeeping.enforce_idle_policies(self._db, self._controller, self._activity))
            tasks.create_task(self.egress_events.run())
            tasks.create_task(housekeeping.expire_rows(self._db))

    def end_streams(self) -> None:
        self._changes.close()
        self._agents.hang_up()
