"""Gets the image of a sandbox that is created from one."""

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.builds.collection import Collector
from spacebox.control.builds.images import Images
from spacebox.control.builds.workshop import Workshop
from spacebox.control.worker_link import WorkerAway, WorkerLink
from spacebox.model.builds import images
from spacebox.model.errors import Code, SpaceError
from spacebox.model.sandboxes import Sandbox
from spacebox.store import operations, sandboxes
from spacebox.store.database import Database
from spacebox.wire.racing import first_of


class Pulls:
    def __init__(
        self, db: Database, worker: WorkerLink, collector: Collector, found: Images, feed: changes.Changes
    ) -> None:
        self._db = db
        self._worker = worker
        self._collector = collector
        self._images = found
        self._changes = feed

    async def _equip(self, sandbox: Sandbox) -> None:
        with self._collector.holding() as holder:
            shop = Workshop(self._db, self._worker, holder, sandbox.org_id, sandbox.org_id, sandbox.id)
            cached = await self._images.obtain(shop, images.parse(sandbox.spec.image or ""))

            def record(db: Connection) -> None:
                if present := sandboxes.lock(db, sandbox.id):
                    sandboxes.update(db, present, image=cached.image)

            await self._db.write(record)

    async def _until_given_up(self, sandbox_id: str) -> None:
        with self._changes.of(sandbox_id) as changed:
            while True:
                pending = await self._db.read(lambda db: operations.all_open(db, sandbox_id))
                if any(each.arguments.urgent for each in pending):
                    raise SpaceError(
                        Code.CONFLICT, "the create was given up while it pulled", {"reason": "canceled"}
                    )
                await changes.wait(changed, 60)

    async def equip(self, sandbox: Sandbox) -> SpaceError | None:
        """Returns what ends its create, if anything does."""
        try:
            await first_of(self._equip(sandbox), self._until_given_up(sandbox.id))
        except WorkerAway:
            raise
        except SpaceError as error:
            return error
        return None
