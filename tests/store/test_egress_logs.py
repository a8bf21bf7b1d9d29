"""The record of what a sandbox tried to reach."""

from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import func, select

from spacebox.model import limits
from spacebox.model.egress.events import Event, EventKind, Reason, Recorded
from spacebox.store import egress_logs, expiry, sandboxes, schema


@pytest.fixture
def db(db, monkeypatch):
    monkeypatch.setattr(limits, "EGRESS_EVENTS", 5)
    for sandbox_id in "sbx", "neighbour":
        egress_logs.add(db, sandbox_id, "org")
    return db


@pytest.fixture
def denial(now):
    return Event(now, EventKind.LOOKUP, Reason.DEFAULT_DENY, host="a.test")


def sequences(db, sandbox_id="sbx", allowed=None, after=0, count=100):
    return [each.sequence for each in egress_logs.events(db, sandbox_id, allowed, after, count)]


def test_an_event_comes_back_with_every_field(db, now, denial):
    request = Event(
        *(now, EventKind.REQUEST, Reason.ALLOWED_NAME, "domain a.test", "a.test", "198.51.100.9", 443),
        *(1, 2**40, "it broke off", "GET", "/caf\xe9", 200, ("one", "two")),
    )
    egress_logs.append(db, "sbx", "first", [request, denial], 0)
    assert egress_logs.events(db, "sbx", None, 0, 100) == [Recorded(1, request), Recorded(2, denial)]


def test_a_page_goes_on_after_a_sequence_and_may_hold_one_decision_alone(db, denial):
    allowance = replace(denial, reason=Reason.DEFAULT_ALLOW)
    egress_logs.append(db, "sbx", "first", [denial, allowance], 0)
    egress_logs.append(db, "sbx", "second", [denial, allowance, denial], 0)
    assert sequences(db, after=1, count=3) == [2, 3, 4]
    assert (sequences(db, allowed=True), sequences(db, allowed=False, count=2)) == ([2, 4], [1, 3])
    assert sequences(db, after=5) == sequences(db, after=10**30) == sequences(db, "neighbour") == []


def test_the_newest_events_stay_and_every_other_is_counted(db, denial):
    egress_logs.append(db, "neighbour", "0", [denial], 0)
    stored = lost = 0
    for batch, (count, dropped) in enumerate([(4, 0), (1, 0), (1, 0), (0, 7), (12, 2), (3, 0)]):
        egress_logs.append(db, "sbx", str(batch), [denial] * count, dropped)
        stored, lost = stored + count, lost + dropped
        assert sequences(db) == list(range(1, stored + 1))[-5:]
        assert egress_logs.get(db, "sbx").dropped == lost + max(0, stored - 5)
    assert (sequences(db, "neighbour"), egress_logs.get(db, "neighbour").dropped) == ([1], 0)


def test_a_batch_that_is_given_again_counts_once(db, denial):
    for _ in range(2):
        egress_logs.append(db, "sbx", "first", [denial], 3)
    assert (sequences(db), egress_logs.get(db, "sbx").dropped) == ([1], 3)


def test_events_of_an_unknown_sandbox_are_ignored(db, denial):
    egress_logs.append(db, "unknown", "first", [denial], 1)
    assert (egress_logs.get(db, "unknown"), sequences(db, "unknown")) == (None, [])


def test_a_record_outlasts_its_sandbox_by_a_week_and_takes_its_last_events(db, now, denial):
    egress_logs.append(db, "sbx", "first", [denial], 0)
    sandboxes.remove(db, "sbx")
    egress_logs.close(db, "sbx", now)
    egress_logs.append(db, "sbx", "last", [denial], 0)
    assert expiry.sweep(db, now + timedelta(days=7, microseconds=-1)) == 0
    assert sequences(db) == [1, 2]
    assert expiry.sweep(db, now + timedelta(days=7)) == 1
    assert egress_logs.get(db, "sbx") is None
    assert db.scalar(select(func.count()).select_from(schema.egress_events)) == 0


def test_the_record_of_a_sandbox_that_exists_never_expires(db, now, denial):
    egress_logs.append(db, "sbx", "first", [denial], 0)
    assert (expiry.sweep(db, now + timedelta(days=1000)), sequences(db)) == (0, [1])
