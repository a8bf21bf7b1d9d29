"""What transactions can rely on when several replicas write."""

import asyncio
import threading
from contextlib import closing
from datetime import timedelta

import pytest
from harness.waiting import until

from spacebox.control.peers import News, Question
from spacebox.control.replicas import Replicas
from spacebox.model.accounts import Organization
from spacebox.model.errors import Code, SpaceError
from spacebox.model.shapes import RuntimeName
from spacebox.model.states import Action
from spacebox.model.volumes import Volume
from spacebox.store import accounts, claims, operations, volumes
from spacebox.store.database import StoreAway
from spacebox.store.postgresql import Postgresql


@pytest.fixture
def replicas(postgresql, now):
    url = postgresql.url(postgresql.new_database())
    with closing(Postgresql(url)) as first, closing(Postgresql(url)) as second:
        asyncio.run(first.upgrade())
        for name, each in (("first", first), ("second", second)):
            write(each, lambda db: claims.add_replica(db, name, now))  # noqa: B023
            each.replica_id = name
        write(first, lambda db: accounts.add_organization(db, Organization("org", "default", now)))
        yield first, second


def write(database, work, about=None):
    return asyncio.run(database.write(work, about))


@pytest.mark.parametrize("subjects", [(None, None), (None, "a"), ("a", "a")])
def test_no_write_is_lost_between_transactions_that_are_kept_apart(replicas, subjects):
    def lengthen(db):
        name = db.exec_driver_sql("SELECT name FROM organizations").scalar()
        db.exec_driver_sql(f"UPDATE organizations SET name = '{name}!'")

    async def race():
        pairs = list(zip(replicas, subjects, strict=True)) * 30
        await asyncio.gather(*(each.write(lengthen, about) for each, about in pairs))

    asyncio.run(race())
    assert write(replicas[0], lambda db: accounts.get_organization(db, "org")).name.count("!") == 60


def test_replicas_that_look_for_work_at_once_get_different_sandboxes_without_waiting(replicas, now):
    write(replicas[0], lambda db: [operations.add(db, "org", Action.PAUSE, name, "", now) for name in "abcd"])
    both, one = threading.Barrier(2, timeout=20), threading.Lock()

    def take(db, name):
        with one:
            taken = claims.take_abandoned(db, name, now + timedelta(days=1), 2)
        both.wait()
        return taken

    async def race():
        return await asyncio.gather(
            *(
                each.write(lambda db, name=each.replica_id: take(db, name), each.replica_id)
                for each in replicas
            )
        )

    assert sorted(map(sorted, asyncio.run(race()))) == [["a", "b"], ["c", "d"]]


def test_a_replica_whose_lease_has_ended_loses_its_claims_and_cannot_write(replicas):
    first, second = replicas
    assert write(first, lambda db: claims.take(db, "work", "first"))
    assert not write(second, lambda db: claims.take(db, "work", "second"))
    write(second, lambda db: claims.remove_replicas(db, "first"))
    assert write(second, lambda db: claims.take(db, "work", "second"))
    with pytest.raises(StoreAway, match="lost its lease"):
        write(first, lambda db: accounts.remove_organization(db, "org"))


def test_a_connection_that_the_server_has_closed_is_replaced_unnoticed(replicas, postgresql):
    postgresql.query(
        "postgres", "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname LIKE 'test%'"
    )
    assert write(replicas[0], lambda db: accounts.get_organization(db, "org")).name == "default"


def test_text_that_postgresql_cannot_hold_is_the_callers_fault(replicas):
    with pytest.raises(SpaceError) as refusal:
        write(replicas[0], lambda db: accounts.organization_named(db, "a\0"))
    assert refusal.value.code is Code.INVALID_REQUEST


def test_news_keeps_its_place_behind_a_question_and_outlasts_one_that_is_too_long(replicas):
    async def talk():
        heard, (sender, receiver) = asyncio.Queue(), (Replicas(each, each.replica_id) for each in replicas)
        receiver.answer(Question.STAND_STILL, heard.put)
        receiver.on(News.MOVING_ON, heard.put_nowait)
        async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
            for each in (sender, receiver):
                await each.join()
            running = [tasks.create_task(each.run()) for each in (sender, receiver)]
            while not (receiver.is_connected and receiver.id in sender.everyone):
                await asyncio.sleep(0.01)
            tasks.create_task(sender.ask(Question.STAND_STILL, "question"))
            await asyncio.sleep(0)
            sender.tell(News.MOVING_ON, "x" * 9000, "news")
            found = [await heard.get(), await heard.get()]
            for each in running:
                each.cancel()
        return found

    assert asyncio.run(talk()) == ["question", "news"]


def test_a_start_that_waited_for_restored_volumes_sees_where_they_have_gone(replicas, postgresql, now):
    made = (Volume(each, "org", each, 16, each, now, ready=True) for each in RuntimeName)
    write(replicas[0], lambda db: [volumes.add(db, each) for each in made])
    locked = threading.Event()

    def first(db):
        volumes.lock_unsettled(db, "org")
        locked.set()
        until(lambda: postgresql.query("postgres", "SELECT 1 FROM pg_locks WHERE NOT granted"))
        volumes.settle(db, "org", RuntimeName.GVISOR, "one")

    def second(db):
        assert locked.wait(20)
        volumes.lock_unsettled(db, "org")
        return [volumes.get(db, each).worker_id for each in (RuntimeName.GVISOR, RuntimeName.FIRECRACKER)]

    async def race():
        return await asyncio.gather(replicas[0].write(first, "a"), replicas[1].write(second, "b"))

    assert asyncio.run(race())[1] == ["one", None]
