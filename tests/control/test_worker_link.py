"""What a worker answers cannot end control, or make it wait for itself."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from spacebox.control.doors import Reply
from spacebox.control.worker_link import WorkerLink
from spacebox.model.errors import Code, SpaceError
from spacebox.model.fleet import Load
from spacebox.model.operations import Fault
from spacebox.model.parcels import LACKING
from spacebox.wire import codec, frames, parcels
from spacebox.wire.worker import Gauge


class Hostile:
    def __init__(self, kind, payload):
        self.reply, self.supplied = Reply(kind, payload, None), []
        self.link = WorkerLink("one", self, self.supply)

    @asynccontextmanager
    async def call(self, *_):
        yield self.reply

    async def supply(self, _, __, lacking):
        self.supplied += lacking
        return True


@pytest.mark.parametrize("kind", [frames.OK, frames.ERROR])
def test_garbage_is_an_ordinary_failure(kind):
    with pytest.raises(SpaceError, match="broke the protocol"):
        asyncio.run(Hostile(kind, b"[").link.ask(Gauge(), Load))


@pytest.mark.parametrize(("call", "times"), [(parcels.Require(("a",)), 3), (parcels.Take("a", ""), 0)])
def test_it_is_supplied_a_few_times_and_never_with_what_it_is_being_given(call, times):
    worker = Hostile(frames.ERROR, codec.encode(Fault(Code.FAILED_PRECONDITION, "lacks", {LACKING: "a"})))
    with pytest.raises(SpaceError, match="lacks"):
        asyncio.run(worker.link.tell(call))
    assert worker.supplied == ["a"] * times
