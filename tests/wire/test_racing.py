"""A race ends whole: with its winner, a rival's error, or its caller's cancellation."""

import asyncio

import pytest

from spacebox.wire.racing import first_of


async def fail_at_the_end(begun):
    begun.set()
    try:
        await asyncio.Event().wait()
    finally:
        raise FileNotFoundError("its cgroup is gone")


def test_the_losers_have_ended_when_the_winner_is_known():
    ended = []

    async def loser():
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            ended.append("loser")

    async def race():
        return await first_of(loser(), asyncio.sleep(0)), list(ended)

    assert asyncio.run(race()) == (1, ["loser"])


def test_a_rivals_error_is_raised():
    async def race():
        begun = asyncio.Event()
        await first_of(fail_at_the_end(begun), begun.wait())

    with pytest.raises(FileNotFoundError):
        asyncio.run(race())


def test_a_cancellation_is_not_lost_to_a_rival_that_fails_meanwhile():
    async def cancelled():
        begun = asyncio.Event()
        task = asyncio.create_task(first_of(first_of(fail_at_the_end(begun)), asyncio.Event().wait()))
        await begun.wait()
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(cancelled())
