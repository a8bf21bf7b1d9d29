"""Ends a Firecracker that no longer answers. Nothing in its guest can be reached or saved then."""

import asyncio

from spacebox.worker.records import Instance
from spacebox.worker.runtimes.firecracker import calls, endings
from spacebox.worker.runtimes.firecracker.jail import Jail
from spacebox.worker.watch import Watch

_TRIES = 5


class FirecrackerWatch(Watch):
    def __init__(self, instance: Instance, jail: Jail, silence_seconds: int) -> None:
        super().__init__(instance, lambda _: jail.last_pid())
        self._jail = jail
        # In several tries, so that a host that wakes from sleep does not take that for silence.
        self._seconds = silence_seconds / _TRIES

    def rouse(self) -> None:
        """An idle microVM costs next to nothing, and is left to run."""

    async def _until_beyond_help(self) -> None:
        missed = 0
        while missed < _TRIES:
            if not missed:
                await asyncio.sleep(self._seconds)
            try:
                await self._jail.send(calls.DESCRIBE, seconds=self._seconds)
                missed = 0
            except TimeoutError:
                missed += 1
            except OSError:  # it is ending, or the fault is the host's
                missed = 0
        self._jail.kill(endings.UNRESPONSIVE)
        await asyncio.sleep(self._seconds)  # its end, with its last words, normally comes first
