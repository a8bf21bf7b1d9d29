"""Rows go when their time is over, and not before."""

from datetime import timedelta

import pytest
from sqlalchemy import func, select

from spacebox.model import ids, times
from spacebox.model.audit import Actor, ActorKind, Entry
from spacebox.model.commands import CommandSpec
from spacebox.model.errors import Code, SpaceError
from spacebox.model.operations import EventType
from spacebox.model.sessions import Session
from spacebox.model.states import Action
from spacebox.store import accounts, audit, expiry, idempotency, operations, schema, sessions

TICK, DAY = timedelta(microseconds=1), timedelta(days=1)
KEY = idempotency.Key.of("org", "create", "key", {"template": "seed"})


def count(db, table):
    return db.scalar(select(func.count()).select_from(table))


def test_keys_sessions_and_logins_go_at_their_moment(db, now):
    idempotency.remember(db, KEY, "op", now)
    sessions.add(
        db, Session("proc", "org", "sbx", CommandSpec(("true",), {}), "hash", now, now, now, now + DAY)
    )
    accounts.add_login(db, "hash", "user", now + DAY)
    assert expiry.sweep(db, now + DAY - TICK) == 0
    assert expiry.sweep(db, now + DAY) == 3
    assert [count(db, table) for table in (schema.idempotency_keys, schema.sessions, schema.logins)] == [
        0
    ] * 3
    assert (count(db, schema.sandboxes), count(db, schema.users)) == (1, 1)


def test_an_operation_goes_with_its_events_a_week_after_its_end(db, now):
    operation = operations.add(db, "org", Action.PAUSE, "sbx", "queued", now)
    operations.advance(db, operation, EventType.COMPLETED, "done", now + DAY)
    assert expiry.sweep(db, now + 8 * DAY - TICK) == 0
    assert expiry.sweep(db, now + 8 * DAY) == 1
    assert (operations.get(db, operation.id), count(db, schema.operation_events)) == (None, 0)


def test_an_open_operation_never_goes(db, now):
    operation = operations.add(db, "org", Action.PAUSE, "sbx", "queued", now)
    assert expiry.sweep(db, now + 1000 * DAY) == 0
    assert operations.get(db, operation.id) == operation


def test_a_backlog_goes_a_batch_at_a_time(db, now):
    db.execute(
        schema.logins.insert(),
        [{"token_hash": str(n), "user_id": "user", "expires_at": now} for n in range(1001)],
    )
    assert [expiry.sweep(db, now) for _ in range(3)] == [1000, 1, 0]


def test_an_expired_login_is_void_before_any_sweep(db, now):
    accounts.add_login(db, "hash", "user", now)
    assert accounts.user_by_login(db, "hash", now - TICK).id == "user"
    assert accounts.user_by_login(db, "hash", now) is None


def test_a_key_is_bound_to_its_request_for_a_day_and_is_then_free_before_any_sweep(db, now):
    other = idempotency.Key.of("org", "create", "key", {"template": "other"})
    idempotency.remember(db, KEY, "first", now)
    assert idempotency.replayed(db, KEY, now + DAY - TICK) == "first"
    with pytest.raises(SpaceError) as refusal:
        idempotency.replayed(db, other, now + DAY - TICK)
    assert refusal.value.code is Code.IDEMPOTENCY_CONFLICT
    assert idempotency.replayed(db, other, now + DAY) is None
    idempotency.remember(db, other, "second", now + DAY)
    assert idempotency.replayed(db, other, now + DAY) == "second"


def test_the_audit_log_keeps_an_entry_for_its_days_and_for_good_once_it_is_off(db):
    now = times.now()
    for _ in range(2):
        audit.add(db, Entry(ids.first_at(now), now, None, Actor(ActorKind.SYSTEM), "logIn"))
    assert (expiry.sweep(db, now + 3 * DAY, 3), expiry.sweep(db, now + 1000 * DAY, 0)) == (0, 0)
    assert expiry.sweep(db, now + 4 * DAY, 3) == 1
