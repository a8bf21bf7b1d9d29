"""When control gives a worker up as silent."""

import asyncio

import pytest

from spacebox.control import following
from spacebox.control.worker_link import WorkerAway
from spacebox.model.fleet import Load


class Link:
    def __init__(self, answers, hangs):
        self._answers, self._hangs = answers, hangs

    async def ask(self, *_):
        if self._answers and (answer := self._answers.pop(0)):
            return answer
        if self._hangs:
            await asyncio.Event().wait()
        raise WorkerAway(ConnectionRefusedError())


@pytest.mark.parametrize("hangs", [False, True])
def test_a_worker_that_answers_is_not_silent_however_late_control_asks(monkeypatch, hangs):
    monkeypatch.setattr(following, "SILENCE_SECONDS", 0.01)
    monkeypatch.setattr(following, "_GAUGE_SECONDS", 0.02)
    noted = []

    async def note(load):
        noted.append(load)

    asyncio.run(following.until_silent(Link([Load(1), None, Load(1), None, Load(2)], hangs), note))
    assert noted == [Load(1), Load(2)]
