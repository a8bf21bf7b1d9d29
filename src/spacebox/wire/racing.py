"""Waits for whichever of several things comes first."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def first_of(*rivals: Coroutine[Any, Any, object]) -> int:
    """Returns the winner's position, once the others have been cancelled and have ended.

    In a TaskGroup, a rival that failed at the last moment would swallow the caller's cancellation.
    """
    tasks = [asyncio.create_task(rival) for rival in rivals]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome
    return min(map(tasks.index, done))
