"""What is going on in sandboxes right now, as far as this process sees it."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from spacebox.control import changes
from spacebox.control.agents import SILENCE_SECONDS, Quota
from spacebox.model import limits
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import Action, State


def idle_deadline(sandbox: Sandbox, state: State, last_use: datetime) -> datetime | None:
    """When the idle policy next has something to do to a sandbox in `state`."""
    policy = sandbox.spec.idle
    if policy is None or state is State.DELETING:
        return None
    if policy.action is Action.SUSPEND and state in (State.SUSPENDED, State.FAILED):
        return None
    return policy.deadline(last_use)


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

    def streaming(self) -> set[str]:
        return set(self._sandbox_streams.held)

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
