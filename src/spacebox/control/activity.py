"""What is going on in sandboxes right now. Each replica has the streams' limits to itself."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from spacebox.control import changes
from spacebox.control.agents import SILENCE_SECONDS
from spacebox.control.peers import Peers, Question
from spacebox.control.turnstile import Turnstile
from spacebox.model import limits


class Activity:
    def __init__(self, peers: Peers) -> None:
        self._peers = peers
        self._sandbox_streams = Turnstile(limits.STREAMS_PER_SANDBOX, "streams of one sandbox")
        self._org_streams = Turnstile(limits.STREAMS_PER_ORGANIZATION, "streams of one organization")
        self._starts: Counter[str] = Counter()
        self._started = changes.Changes()
        peers.answer(Question.STARTS, self._own_starts_settled)
        peers.answer(Question.STREAMING, self._streams_here)

    @contextmanager
    def stream(self, org_id: str, sandbox_id: str) -> Iterator[None]:
        with self._org_streams.take(org_id), self._sandbox_streams.take(sandbox_id):
            yield

    async def _streams_here(self, sandbox_id: str) -> str | None:
        return "yes" if sandbox_id in self._sandbox_streams.held else None

    async def is_streaming(self, sandbox_id: str) -> bool:
        return bool(
            await self._streams_here(sandbox_id) or await self._peers.ask(Question.STREAMING, sandbox_id)
        )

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
        await self._peers.ask(Question.STARTS, sandbox_id, SILENCE_SECONDS)
        await self._own_starts_settled(sandbox_id)

    async def _own_starts_settled(self, sandbox_id: str) -> None:
        deadline = asyncio.get_running_loop().time() + SILENCE_SECONDS
        with self._started.of(sandbox_id) as changed:
            while self._starts[sandbox_id] and (left := deadline - asyncio.get_running_loop().time()) > 0:
                await changes.wait(changed, left)
