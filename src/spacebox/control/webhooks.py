"""Use cases of webhooks, which an organization's admins manage."""

from collections.abc import Collection

from sqlalchemy import Connection

from spacebox.control.keyring import Keyring
from spacebox.model import ids, limits, occasions, times
from spacebox.model.accounts import Caller, Role
from spacebox.model.errors import forbidden, invalid, not_found, unmet
from spacebox.model.pages import Page
from spacebox.model.webhooks import SUBSCRIBABLE, Delivery, Endpoint, Topic, Webhook, new_secret
from spacebox.store import webhooks
from spacebox.store.database import Database


def _org_of(caller: Caller) -> str:
    if caller.role is not Role.ADMIN:
        raise forbidden("only an organization_admin can manage webhooks")
    return caller.org_id


def _owned(db: Connection, caller: Caller, webhook_id: str) -> Webhook:
    org_id, webhook = _org_of(caller), webhooks.get(db, webhook_id)
    if webhook is None or webhook.org_id != org_id:
        raise not_found("the webhook")
    return webhook


class Webhooks:
    def __init__(self, db: Database, keyring: Keyring) -> None:
        self._db = db
        self._keyring = keyring

    async def create(self, caller: Caller, url: str, topics: Collection[str]) -> tuple[Webhook, str]:
        """With the secret that signs its messages."""
        org_id, name, secret = _org_of(caller), ids.mint(ids.Prefix.WEBHOOK), new_secret()
        if not topics or not set(topics) <= set(SUBSCRIBABLE):
            raise invalid(f"events takes one or more of {', '.join(SUBSCRIBABLE)}", "events")
        occasions.note(webhook_id=name, host=Endpoint.of(url).host)
        chosen = tuple(each for each in SUBSCRIBABLE if each in topics)
        webhook = Webhook(name, org_id, url, chosen, self._keyring.seal(org_id, name, secret), times.now())

        def record(db: Connection) -> None:
            if len(webhooks.of_organization(db, org_id)) >= limits.WEBHOOKS:
                raise unmet(f"an organization may have {limits.WEBHOOKS} webhooks")
            webhooks.add(db, webhook)

        await self._db.write(record)
        return webhook, secret

    async def all(self, caller: Caller) -> list[Webhook]:
        return await self._db.read(lambda db: webhooks.of_organization(db, _org_of(caller)))

    async def delete(self, caller: Caller, webhook_id: str) -> None:
        await self._db.write(lambda db: webhooks.remove(db, _owned(db, caller, webhook_id).id))

    async def test(self, caller: Caller, webhook_id: str) -> Delivery:
        return await self._db.write(
            lambda db: webhooks.queue(
                db, _owned(db, caller, webhook_id), Topic.TEST, {"webhook_id": webhook_id}
            ),
            webhook_id,
        )

    async def deliveries(self, caller: Caller, webhook_id: str, before: str, limit: int) -> Page[Delivery]:
        found = await self._db.read(
            lambda db: webhooks.newest_first(db, _owned(db, caller, webhook_id).id, before, limit + 1)
        )
        return Page.cut(found, limit)
