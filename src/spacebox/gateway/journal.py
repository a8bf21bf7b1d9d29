"""Keeps events until control has stored them."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable

from spacebox.model.egress.events import Event
from spacebox.wire.gateway import Batch, Entries

_WAITING_EVENTS = 1000
_BATCH_EVENTS = 4000


class Journal:
    def __init__(self) -> None:
        self._waiting: dict[str, list[Event]] = {}
        self._dropped: Counter[str] = Counter()
        self._unreported: dict[Callable[[], None], None] = {}
        self._sent: Batch | None = None
        self._news = asyncio.Event()

    def add(self, sandbox_id: str, event: Event) -> None:
        events = self._waiting.setdefault(sandbox_id, [])
        if len(events) < _WAITING_EVENTS:
            events.append(event)
        else:
            self._dropped[sandbox_id] += 1
        self._news.set()

    def remind(self, report: Callable[[], None]) -> None:
        """Calls it before the next batch, so that a connection is on record while it is still open."""
        self._unreported[report] = None
        self._news.set()

    def forget(self, report: Callable[[], None]) -> None:
        self._unreported.pop(report, None)

    def _acknowledge(self, batch_id: str | None) -> None:
        if self._sent and self._sent.id == batch_id:
            self._sent = None

    async def await_news(self, acknowledged: str | None) -> None:
        self._acknowledge(acknowledged)
        while not (self._sent or self._waiting or self._unreported):
            self._news.clear()
            await self._news.wait()

    def batch(self, acknowledged: str | None) -> Batch:
        self._acknowledge(acknowledged)
        if self._sent:
            return Batch(self._sent.id, self._sent.sandboxes, True)
        reports, self._unreported = self._unreported, {}
        for report in reports:
            report()
        taken, count = {}, 0
        while self._waiting and count < _BATCH_EVENTS:
            sandbox_id = next(iter(self._waiting))
            events = sorted(self._waiting.pop(sandbox_id), key=lambda event: event.time)
            taken[sandbox_id] = Entries(tuple(events), self._dropped.pop(sandbox_id, 0))
            count += len(events)
        batch = Batch(secrets.token_hex(8), taken, bool(self._waiting))
        self._sent = batch if taken else None
        return batch
