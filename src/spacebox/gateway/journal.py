"""Keeps events until control has stored them."""

import asyncio
import secrets
from collections import Counter
from collections.abc import Callable

from spacebox.model.approvals import ApprovalState, Question
from spacebox.model.egress.events import Event, EventKind, Reason
from spacebox.wire.gateway import Batch, Entries

_WAITING_EVENTS = 1000
_BATCH_EVENTS = 4000


class Journal:
    def __init__(self) -> None:
        self._waiting: dict[str, list[Event]] = {}
        self._dropped: Counter[str] = Counter()
        self._questions: dict[str, list[Question]] = {}
        self._lapsed: dict[str, dict[str, ApprovalState]] = {}
        self._unreported: dict[Callable[[], None], None] = {}
        self._sent: Batch | None = None
        self._news = asyncio.Event()
        # Since the gateway started.
        self.decisions: Counter[tuple[str, ...]] = Counter(
            {
                (kind, "deny", Reason.PLATFORM_GUARDRAIL): 0
                for kind in (EventKind.LOOKUP, EventKind.CONNECTION)
            }
        )
        self.bytes: Counter[tuple[str, ...]] = Counter({("sent",): 0, ("received",): 0})
        self.dropped = 0

    def _stir(self, sandbox_id: str) -> None:
        self._waiting.setdefault(sandbox_id, [])
        self._news.set()

    def ask(self, sandbox_id: str, question: Question) -> None:
        self._questions.setdefault(sandbox_id, []).append(question)
        self._stir(sandbox_id)

    def lapse(self, sandbox_id: str, approval_id: str, state: ApprovalState) -> None:
        self._lapsed.setdefault(sandbox_id, {})[approval_id] = state
        self._stir(sandbox_id)

    def is_behind(self, sandbox_id: str) -> bool:
        """Whether control has left so many of its questions that there is no room for another."""
        return len(self._questions.get(sandbox_id, ())) >= _WAITING_EVENTS

    def add(self, sandbox_id: str, event: Event) -> None:
        if event.kind is not EventKind.CONNECTION_END:
            self.decisions[event.kind, "allow" if event.reason.allows else "deny", event.reason] += 1
        if event.kind is not EventKind.REQUEST:
            self.bytes["sent",] += event.bytes_sent
            self.bytes["received",] += event.bytes_received
        events = self._waiting.setdefault(sandbox_id, [])
        if len(events) < _WAITING_EVENTS:
            events.append(event)
        else:
            self._dropped[sandbox_id] += 1
            self.dropped += 1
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
            asked = tuple(self._questions.pop(sandbox_id, ())), self._lapsed.pop(sandbox_id, {})
            taken[sandbox_id] = Entries(tuple(events), self._dropped.pop(sandbox_id, 0), *asked)
            count += len(events) + len(asked[0])
        batch = Batch(secrets.token_hex(8), taken, bool(self._waiting))
        self._sent = batch if taken else None
        return batch
