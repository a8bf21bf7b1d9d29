"""Delivers the webhooks' messages, each at least once."""

import asyncio
import logging
import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection

from spacebox.control import changes, meters
from spacebox.control.fleet import Fleet
from spacebox.control.keyring import Keyring
from spacebox.control.worker_link import parse
from spacebox.model import limits, times
from spacebox.model.errors import SpaceError
from spacebox.model.fleet import Feature
from spacebox.model.webhooks import RETRY_DELAYS, Delivery, Endpoint, Webhook, signed_headers
from spacebox.store import webhooks
from spacebox.store.database import Database
from spacebox.wire.gateway import Post, Posted

log = logging.getLogger(__name__)

_AT_ONCE, _AT_ONCE_TO_ONE = 64, 2
_LEASE = timedelta(seconds=3 * limits.WEBHOOK_SECONDS)
_OUTAGE = timedelta(seconds=2)
# For what another replica has queued and not lived to deliver.
_SWEEP_SECONDS = 30


def _take(db: Connection, busy: list[str]) -> tuple[Delivery, Webhook] | None:
    """It is due again once its lease has ended."""
    delivery = webhooks.first_due(db, now := times.now(), busy)
    if delivery and (webhook := webhooks.get(db, delivery.webhook_id)):
        return webhooks.update(db, delivery, due_at=now + _LEASE), webhook
    return None


class Couriers:
    def __init__(self, db: Database, view: Fleet, keyring: Keyring) -> None:
        self._db = db
        self._fleet = view
        self._keyring = keyring
        self._news = asyncio.Event()
        self._under_way: Counter[str] = Counter()
        db.hearers.append(self._hear)

    def _hear(self, news: object) -> None:
        if isinstance(news, Delivery):
            self._news.set()

    async def _post(self, delivery: Delivery, webhook: Webhook) -> Posted | None:
        """None if no gateway could be asked."""
        if (secret := await self._keyring.open(webhook.org_id, webhook.id, webhook.sealed)) is None:
            return Posted(error="the webhook's secret does not open with this master key; make it anew")
        post = Post(Endpoint.of(webhook.url), signed_headers(secret, delivery, times.now()), delivery.body)
        fit = [
            each.id
            for each in self._fleet.reachable()
            if each.offer and Feature.WEBHOOKS in each.offer.features
        ]
        with suppress(SpaceError, IndexError):
            link = self._fleet.link(random.choice(fit))
            return parse(Posted, await link.ask_gateway(post, 2 * limits.WEBHOOK_SECONDS))
        return None

    async def _deliver(self, delivery: Delivery, webhook: Webhook) -> None:
        try:
            change: dict[str, object] = {"due_at": times.now() + _OUTAGE}
            if posted := await self._post(delivery, webhook):
                arrived, delays = (
                    replace(delivery, status=posted.status).arrived,
                    RETRY_DELAYS[delivery.attempts :],
                )
                due = times.now() + delays[0] if delays and not arrived else None
                change = {"due_at": due, "attempts": delivery.attempts + 1, **vars(posted)}
                meters.deliveries.labels("delivered" if arrived else "failed" if due else "given_up").inc()
            await self._db.write(lambda db: webhooks.update(db, delivery, **change), delivery.id)
        except SpaceError as error:
            log.warning("%s may be sent again: %s", delivery.id, error.message)
        finally:
            self._under_way -= Counter([webhook.id])
            self._news.set()

    async def _dispatch(self, tasks: asyncio.TaskGroup) -> float:
        """The seconds until the next is due."""
        while self._under_way.total() < _AT_ONCE:
            busy = [name for name, count in self._under_way.items() if count >= _AT_ONCE_TO_ONE]
            if (due := await self._db.read(partial(webhooks.next_due, but=busy))) is None:
                break
            if due > (now := times.now()):
                return min(_SWEEP_SECONDS, (due - now).total_seconds())
            if (taken := await self._db.write(partial(_take, busy=busy), "deliveries")) is None:
                return _OUTAGE.total_seconds()
            self._under_way[taken[1].id] += 1
            tasks.create_task(self._deliver(*taken))
        return _SWEEP_SECONDS

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                seconds = _OUTAGE.total_seconds()
                with suppress(SpaceError):
                    seconds = await self._dispatch(tasks)
                await changes.wait(self._news, seconds)
