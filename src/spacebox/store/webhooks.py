"""Queries on webhooks and their deliveries. A message is queued in the transaction that it tells of."""

import json
from collections.abc import Collection, Mapping
from dataclasses import replace
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, bindparam, func, select

from spacebox.model import ids, times
from spacebox.model.webhooks import Delivery, Topic, Webhook
from spacebox.store import news
from spacebox.store.oversight_schema import deliveries, webhooks
from spacebox.store.rows import every, first

_OF_ORGANIZATION = select(webhooks).where(webhooks.c.org_id == bindparam("org")).order_by(webhooks.c.id)


def add(db: Connection, webhook: Webhook) -> None:
    db.execute(webhooks.insert(), vars(webhook))


def get(db: Connection, webhook_id: str) -> Webhook | None:
    return first(Webhook, db.execute(select(webhooks).filter_by(id=webhook_id)))


def remove(db: Connection, webhook_id: str) -> None:
    db.execute(webhooks.delete().filter_by(id=webhook_id))


def of_organization(db: Connection, org_id: str) -> list[Webhook]:
    return every(Webhook, db.execute(_OF_ORGANIZATION, {"org": org_id}))


def subscribers(db: Connection, topic: Topic) -> list[Webhook]:
    return [each for each in every(Webhook, db.execute(select(webhooks))) if topic in each.topics]


def queue(db: Connection, webhook: Webhook, topic: Topic, data: Mapping[str, object]) -> Delivery:
    now = times.now()
    body = json.dumps({"type": topic, "timestamp": times.timestamp(now), "data": data}, separators=(",", ":"))
    delivery = Delivery(ids.mint(ids.Prefix.MESSAGE), webhook.id, topic, body, now, now)
    db.execute(deliveries.insert(), vars(delivery))
    news.tell(db, delivery)
    return delivery


def announce(db: Connection, org_id: str, topic: Topic, data: Mapping[str, object]) -> None:
    for webhook in of_organization(db, org_id):
        if topic in webhook.topics:
            queue(db, webhook, topic, data)


def update(db: Connection, delivery: Delivery, **changes: Any) -> Delivery:
    db.execute(deliveries.update().filter_by(id=delivery.id), changes)
    return replace(delivery, **changes)


def next_due(db: Connection, but: Collection[str]) -> datetime | None:
    moment: datetime | None = db.scalar(
        select(func.min(deliveries.c.due_at)).where(deliveries.c.webhook_id.not_in(but))
    )
    return moment


def first_due(db: Connection, now: datetime, but: Collection[str]) -> Delivery | None:
    """Of any webhook `but` those. It is locked."""
    query = select(deliveries).where(deliveries.c.due_at <= now, deliveries.c.webhook_id.not_in(but))
    query = query.order_by(deliveries.c.due_at).limit(1).with_for_update(skip_locked=True)
    return first(Delivery, db.execute(query))


def newest_first(db: Connection, webhook_id: str, before: str, count: int) -> list[Delivery]:
    query = select(deliveries).filter_by(webhook_id=webhook_id)
    query = query.where(deliveries.c.id < before) if before else query
    return every(Delivery, db.execute(query.order_by(deliveries.c.id.desc()).limit(count)))


def count_waiting(db: Connection) -> int:
    return db.scalar(select(func.count()).where(deliveries.c.due_at.is_not(None))) or 0
