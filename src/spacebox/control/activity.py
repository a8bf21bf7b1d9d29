"""What is going on in sandboxes right now, as far as this process sees it."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from spacebox.control import changes
from spacebox.control.agents import SILENCE_SECONDS, Quota
from spacebox.model import limits


class Activity:
    def __init__(self) -> None:
        self._sandbox_streams = Quota(limits.STREAMS_PER_SANDBOX, "streams of one sandbox")
        self._org_streams = Quota(limits.STREAMS_PER_ORGANIZATION, "streams of one organization")
        self._starts: Counter[str] = Counter()
        self._started = changes.Changes()

    @contextmanager
    def stream(self, org_id: str, sandbox_id: str) -> Iterator[None]:
        with self._org_streams.take(org_id), self._sandbox_streams.take(sandbox_id):
            yield

    def is_streaming(self, sandbox_id: str) -> bool:
        return sandbox_id in self._sandbox_streams.held

    @contextmanager
    def starting(self, sandbox_id: str) -> Iterator[None]:
        """From just before the store records a command's start until the agent has answered."""
        self._starts[sandbox_id] += 1
        try:
            yield
        finally:
            self._starts -= Counter([sandbox_id])
            self._started.announce(sandbox_id)

    async def starts_settled(self, sandbox_id: str) -> None:
        """A start that a pause or a suspend cut off could not be repeated."""
        deadline = asyncio.get_running_loop().time() + SILENCE_SECONDS
        with self._started.of(sandbox_id) as changed:
            while self._starts[sandbox_id] and (left := deadline - asyncio.get_running_loop().time()) > 0:
                await changes.wait(changed, left)
