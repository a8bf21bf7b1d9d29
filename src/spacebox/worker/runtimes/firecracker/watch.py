"""Ends a microVM whose agent no longer answers, as when Firecracker or the guest's kernel hangs."""

import asyncio

from spacebox.worker import agent
from spacebox.worker.records import Instance
from spacebox.worker.runtimes.firecracker import endings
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

    async def _is_silent(self) -> bool:
        try:
            await agent.call(self.instance, "ping", self._seconds)
        except OSError as error:
            return isinstance(error, TimeoutError | ConnectionError)  # other faults are the host's own
        return False

    async def _until_beyond_help(self) -> None:
        missed = 0
        await asyncio.sleep(self._seconds)
        while missed < _TRIES:
            silent, _ = await asyncio.gather(self._is_silent(), asyncio.sleep(self._seconds))
            missed = missed + 1 if silent else 0
        self._jail.kill(endings.UNRESPONSIVE)
        await asyncio.sleep(self._seconds)  # its end, with its last words, normally comes first
