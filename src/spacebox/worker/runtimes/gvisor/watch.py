"""A gVisor instance's idle time and memory."""

import asyncio
import signal
from collections.abc import Callable

from spacebox.wire.racing import first_of
from spacebox.worker import agent
from spacebox.worker.records import Instance
from spacebox.worker.runtimes.gvisor import memory
from spacebox.worker.watch import Watch

_FIRST_ASK_SECONDS = 0.25
_LAST_ASK_SECONDS = 16.0


class GvisorWatch(Watch):
    """An instance in which no process is left dozes: its kernel is stopped until the next connection.

    An idle gVisor on systrap otherwise burns 3-5% of a core. SIGSTOP does it, not the freezer, which on
    cgroup v1 would also keep the host from killing it.
    """

    def __init__(self, instance: Instance, main_pid: Callable[[Instance], int | None]) -> None:
        super().__init__(instance, main_pid)
        self._dozing = False
        self._used = asyncio.Event()

    def rouse(self) -> None:
        self._used.set()
        if self._dozing:
            self._dozing = False
            self._signal(signal.SIGCONT)

    async def _until_idle(self) -> None:
        pause = _FIRST_ASK_SECONDS
        while True:
            self._used.clear()
            await asyncio.sleep(pause)
            if (
                not self._used.is_set()
                and await agent.agrees(self.instance, "idle")
                and not self._used.is_set()
                and not agent.is_wanted(self.instance)
            ):
                self._dozing = True
                self._signal(signal.SIGSTOP)
                return
            pause = _FIRST_ASK_SECONDS if self._used.is_set() else min(2 * pause, _LAST_ASK_SECONDS)

    async def keep_in_bounds(self) -> None:
        await memory.guard(self.instance)

    async def _until_beyond_help(self) -> None:
        while await first_of(self._until_idle(), memory.guard(self.instance)) == 0:
            await self._used.wait()
