"""Waits for whichever of several things comes first."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def first_of(*rivals: Coroutine[Any, Any, object]) -> int:
    """Returns the winner's position, once the others have been cancelled and have ended."""
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(rival) for rival in rivals]
        done, pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in pending:
            task.cancel()
    return min(map(tasks.index, done))
