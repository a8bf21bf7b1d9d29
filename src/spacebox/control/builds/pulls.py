"""Gets the image of a sandbox that is created from one, or from a built-in template at its first use."""

from sqlalchemy import Connection

from spacebox.control import changes
from spacebox.control.builds.images import Images
from spacebox.control.builds.workshop import Workshops
from spacebox.control.built_ins import BuiltIns
from spacebox.control.worker_link import WorkerAway
from spacebox.model import built_ins, times
from spacebox.model.builds import images
from spacebox.model.errors import Code, SpaceError
from spacebox.model.operations import EventType
from spacebox.model.sandboxes import Sandbox
from spacebox.store import operations, sandboxes
from spacebox.store.database import Database, StoreAway
from spacebox.wire.racing import first_of


class Pulls:
    def __init__(
        self,
        db: Database,
        shops: Workshops,
        found: Images,
        built: BuiltIns,
        feed: changes.Changes,
    ) -> None:
        self._db = db
        self._shops = shops
        self._images = found
        self._built_ins = built
        self._changes = feed

    async def _await_template(self, sandbox: Sandbox) -> None:
        def record(db: Connection) -> str:
            create = operations.oldest_open(db, sandbox.id)
            assert create
            message = built_ins.wait_for(sandbox.spec.template_name)
            return operations.advance(db, create, EventType.REQUEUED, message, times.now()).id

        self._changes.announce(await self._db.write(record))
        await self._built_ins.require(sandbox.org_id, sandbox.spec.template_name)

    async def _equip(self, sandbox: Sandbox) -> None:
        if sandbox.spec.image is None:
            await self._await_template(sandbox)
            return
        with self._shops.open(sandbox.org_id, sandbox.org_id, sandbox.id) as shop:
            cached = await self._images.obtain(shop, images.parse(sandbox.spec.image))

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
        except (WorkerAway, StoreAway):
            raise
        except SpaceError as error:
            return error
        return None
