"""The flows of one guest that wait for a person."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta

from spacebox.gateway.journal import Journal
from spacebox.model import ids, limits, times
from spacebox.model.approvals import LAPSED, ApprovalState, Question
from spacebox.model.egress.events import Reason
from spacebox.model.egress.policy import Subject
from spacebox.model.egress.verdict import Verdict

_REFUSALS = {ApprovalState.DENIED: Reason.APPROVAL_DENIED, ApprovalState.EXPIRED: Reason.APPROVAL_EXPIRED}


@dataclass
class _Hold:
    subject: Subject
    judge: Callable[[], Verdict]
    timer: asyncio.TimerHandle
    state: ApprovalState = ApprovalState.PENDING
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Holds:
    """A question stays open when the guest hangs up, so that it cannot ask faster than people answer."""

    def __init__(self, sandbox_id: str, journal: Journal) -> None:
        self._sandbox_id = sandbox_id
        self._journal = journal
        self.pending: dict[str, _Hold] = {}

    def _ask(self, subject: Subject, query: str | None, judge: Callable[[], Verdict], seconds: int) -> _Hold:
        name, now = ids.mint(ids.Prefix.APPROVAL), times.now()
        question = Question(name, subject, query, judge().rule or "", now, now + timedelta(seconds=seconds))
        timer = asyncio.get_running_loop().call_later(seconds, self.end, name, ApprovalState.EXPIRED)
        self._journal.ask(self._sandbox_id, question)
        return self.pending.setdefault(name, _Hold(subject, judge, timer))

    def end(self, name: str, state: ApprovalState) -> None:
        if hold := self.pending.pop(name, None):
            hold.state = state
            hold.timer.cancel()
            hold.ended.set()
            if state in LAPSED:
                self._journal.lapse(self._sandbox_id, name, state)

    def review(self) -> None:
        for name, hold in list(self.pending.items()):
            if hold.judge().reason is not Reason.NEEDS_APPROVAL:
                self.end(name, ApprovalState.WITHDRAWN)

    def close(self) -> None:
        for name in list(self.pending):
            self.end(name, ApprovalState.WITHDRAWN)

    async def wait(
        self, subject: Subject, query: str | None, judge: Callable[[], Verdict], seconds: int
    ) -> Reason | bool:
        """A refusal, or whether it has been allowed. Connections to one place share a question."""
        same = (each for each in self.pending.values() if each.subject == subject and not subject.method)
        if (hold := next(same, None)) is None:
            if len(self.pending) >= limits.PENDING_APPROVALS or self._journal.is_behind(self._sandbox_id):
                return Reason.TOO_MANY_APPROVALS
            hold = self._ask(subject, query, judge, seconds)
        await hold.ended.wait()
        return _REFUSALS.get(hold.state, hold.state is ApprovalState.ALLOWED)
