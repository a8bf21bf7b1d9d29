"""Events on their way to control."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta

from spacebox.gateway.journal import Journal
from spacebox.model.egress.events import Event, EventKind, Reason
from spacebox.wire.gateway import Entries

START = datetime(2027, 1, 5, tzinfo=UTC)


def event(second=0):
    return Event(START + timedelta(seconds=second), EventKind.LOOKUP, Reason.DEFAULT_DENY)


def drain(journal):
    batches = [journal.batch(None)]
    while batches[-1].more:
        batches.append(journal.batch(batches[-1].id))
    assert journal.batch(batches[-1].id).sandboxes == {}
    return batches


def test_each_sandbox_gets_its_own_events_in_order_of_time():
    journal = Journal()
    for sandbox_id, second in ("a", 3), ("b", 2), ("a", 1):
        journal.add(sandbox_id, event(second))
    (batch,) = drain(journal)
    assert batch.sandboxes == {"a": Entries((event(1), event(3)), 0), "b": Entries((event(2),), 0)}


def test_a_batch_is_given_again_unchanged_until_it_is_acknowledged():
    journal = Journal()
    journal.add("a", event(1))
    first = journal.batch(None)
    journal.add("a", event(2))
    for acknowledged in None, "another":
        again = journal.batch(acknowledged)
        assert (again.id, again.sandboxes) == (first.id, first.sandboxes)
    second = journal.batch(first.id)
    assert second.id != first.id and second.sandboxes == {"a": Entries((event(2),), 0)}
    assert journal.batch(first.id).id == second.id


def test_a_flood_is_bounded_and_counted_once_and_costs_a_neighbour_nothing():
    journal, same = Journal(), event()
    for _ in range(20_000):
        journal.add("loud", same)
    journal.add("quiet", same)
    (batch,) = drain(journal)
    loud = batch.sandboxes["loud"]
    assert 0 < len(loud.events) < 20_000 == len(loud.events) + loud.dropped
    assert batch.sandboxes["quiet"] == Entries((same,), 0)
    journal.add("loud", same)
    assert journal.batch(None).sandboxes == {"loud": Entries((same,), 0)}


def test_a_backlog_comes_in_several_batches_that_lose_nothing():
    journal, same, counts = Journal(), event(), Counter()
    for number in range(20_000):
        journal.add(f"s{number % 40}", same)
    batches = drain(journal)
    for batch in batches:
        counts.update({name: len(entries.events) for name, entries in batch.sandboxes.items()})
    assert len(batches) > 1 and counts == {f"s{number}": 500 for number in range(40)}


def test_a_busy_sandbox_waits_behind_those_that_were_left_over():
    journal, same = Journal(), event()
    for number in range(6000):
        journal.add(f"s{number % 6}", same)
    first = journal.batch(None)
    for sandbox_id in list(first.sandboxes) * 1000:
        journal.add(sandbox_id, same)
    assert first.more and len(first.sandboxes | journal.batch(first.id).sandboxes) == 6


def test_an_open_connection_is_asked_once_for_its_event_unless_it_has_ended():
    def still_open():
        journal.add("open", event())

    def ended():
        journal.add("ended", event())

    journal = Journal()
    for report in still_open, still_open, ended:
        journal.remind(report)
    journal.forget(ended)
    assert [batch.sandboxes for batch in drain(journal)] == [{"open": Entries((event(),), 0)}]


def test_a_wait_for_news_lasts_until_there_is_something_unacknowledged():
    async def is_over(waiting):
        await asyncio.sleep(0)
        return waiting.done()

    async def run():
        journal = Journal()
        journal.add("a", event())
        sent = journal.batch(None)
        assert await is_over(asyncio.create_task(journal.await_news(None)))
        waiting = asyncio.create_task(journal.await_news(sent.id))
        assert not await is_over(waiting)
        journal.add("a", event())
        assert await is_over(waiting)

    asyncio.run(run())
