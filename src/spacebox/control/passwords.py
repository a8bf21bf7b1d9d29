"""Hashes and checks passwords, a few at a time, and rations wrong guesses."""

import asyncio
import math
import time
from collections import OrderedDict, deque
from concurrent.futures import ThreadPoolExecutor

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from spacebox.model.errors import Code, SpaceError

GUESSES_PER_ACCOUNT = 5  # Limit on requests: Failed logins in a minute, for an account
GUESSES_PER_ADDRESS = 20  # Limit on requests: The same, from an address or a proxy
WINDOW_SECONDS = 60
_TRACKED = 100_000
_WAITING = 64  # Limit on requests: Logins at a time


class Guesses:
    """A guess counts from the moment it is made, so a burst cannot slip in ahead of the first verdict."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._times: OrderedDict[str, deque[float]] = OrderedDict()

    def check(self, who: str, now: float) -> None:
        recent = self._times.get(who, deque())
        if len(recent) == self._most and (wait := recent[0] + WINDOW_SECONDS - now) > 0:
            raise SpaceError(
                Code.RATE_LIMITED, "too many failed logins; wait a minute", retry_after=math.ceil(wait)
            )

    def count(self, who: str, now: float) -> None:
        self._times.setdefault(who, deque(maxlen=self._most)).append(now)
        self._times.move_to_end(who)
        if len(self._times) > _TRACKED:
            self._times.popitem(last=False)

    def forgive(self, who: str, when: float) -> None:
        if when in self._times.get(who, ()):
            self._times[who].remove(when)


class Passwords:
    def __init__(self) -> None:
        self._hasher = PasswordHasher()
        self._threads = ThreadPoolExecutor(2, "passwords")  # each hash takes 64 MiB
        self._waiting = 0
        self._by_account = Guesses(GUESSES_PER_ACCOUNT)
        self._by_address = Guesses(GUESSES_PER_ADDRESS)

    async def hash(self, password: str) -> str:
        return await asyncio.get_running_loop().run_in_executor(self._threads, self._hasher.hash, password)

    def _matches(self, stored: str | None, password: str) -> bool:
        if stored is None:
            self._hasher.hash(password)  # an unknown account takes as long as a known one
            return False
        try:
            return self._hasher.verify(stored, password)
        except VerificationError:
            return False

    async def matches(self, stored: str | None, password: str) -> bool:
        return await asyncio.get_running_loop().run_in_executor(
            self._threads, self._matches, stored, password
        )

    async def guess(self, email: str, address: str, stored: str | None, password: str) -> bool:
        now, rations = time.monotonic(), ((self._by_account, email), (self._by_address, address))
        for guesses, who in rations:
            guesses.check(who, now)
        if self._waiting >= _WAITING:
            raise SpaceError(Code.RATE_LIMITED, "too many logins at once", retry_after=1)
        for guesses, who in rations:
            guesses.count(who, now)
        self._waiting += 1
        try:
            right = await self.matches(stored, password)
        finally:
            self._waiting -= 1
        if right:
            for guesses, who in rations:
                guesses.forgive(who, now)
        return right
