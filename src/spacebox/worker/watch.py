"""Looks after one instance between control's calls."""

import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from spacebox.wire.channel import ready
from spacebox.wire.racing import first_of
from spacebox.wire.worker import Phase
from spacebox.worker.records import Instance


class Watch(ABC):
    def __init__(self, instance: Instance, main_pid: Callable[[Instance], int | None]) -> None:
        self.instance = instance
        self._main_pid = main_pid
        self._handle: int | None = None

    @abstractmethod
    def rouse(self) -> None:
        """Call it before anything talks to the instance."""

    @abstractmethod
    async def _until_beyond_help(self) -> None:
        """Runs for as long as the instance does, and returns if it has to be ended."""

    async def keep_in_bounds(self) -> None:  # noqa: B027
        """The part of the watch that cannot wait while a guest runs during a call of control's."""

    def _signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            if self._handle is not None:
                signal.pidfd_send_signal(self._handle, number)

    async def until_dead(self) -> None:
        if (pid := self._main_pid(self.instance)) is None:
            return
        try:
            self._handle = handle = os.pidfd_open(pid)
        except ProcessLookupError:
            return
        try:
            running = self.instance.record.phase is Phase.RUNNING
            await first_of(ready(handle), *([self._until_beyond_help()] if running else []))
        finally:
            self._handle = None
            os.close(handle)
