"""Looks after one instance between control's calls: its end, its memory, and its idle time."""

import asyncio
import os
import signal
from contextlib import suppress

from spacebox.wire.channel import ready
from spacebox.wire.racing import first_of
from spacebox.wire.worker import Phase
from spacebox.worker import agent, watchdog
from spacebox.worker.records import Instance
from spacebox.worker.runtimes.interface import Runtime

_FIRST_ASK_SECONDS = 1.0
_LAST_ASK_SECONDS = 16.0


class Watch:
    """An instance in which no process is left dozes: its kernel is stopped until the next connection.

    An idle gVisor on systrap otherwise burns 3-5% of a core. SIGSTOP does it, not the freezer, which on
    cgroup v1 would also keep the host from killing it.
    """

    def __init__(self, instance: Instance, runtime: Runtime) -> None:
        self.instance = instance
        self._runtime = runtime
        self._handle: int | None = None
        self._dozing = False
        self._used = asyncio.Event()

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if self._handle is not None:
                signal.pidfd_send_signal(self._handle, number)

    def rouse(self) -> None:
        """Call it before anything talks to the instance."""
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
            ):
                self._dozing = True
                self._signal(signal.SIGSTOP)
                return
            pause = _FIRST_ASK_SECONDS if self._used.is_set() else min(2 * pause, _LAST_ASK_SECONDS)

    async def _until_memory_is_fatal(self) -> None:
        while await first_of(self._until_idle(), watchdog.guard_memory(self.instance, self._runtime)) == 0:
            await self._used.wait()

    async def until_dead(self) -> None:
        if (pid := self._runtime.main_pid(self.instance)) is None:
            return
        try:
            self._handle = handle = os.pidfd_open(pid)
        except ProcessLookupError:
            return
        try:
            running = self.instance.record.phase is Phase.RUNNING
            await first_of(ready(handle), *([self._until_memory_is_fatal()] if running else []))
        finally:
            self._handle = None
            os.close(handle)
