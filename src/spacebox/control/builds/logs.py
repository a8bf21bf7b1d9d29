"""A build's log on its way to the store."""

import asyncio
import codecs
from collections.abc import Callable

from sqlalchemy import Connection

from spacebox.model import limits
from spacebox.store import builds
from spacebox.store.database import Database

_GATHER_SECONDS = 0.1
_TAIL_CHARACTERS = 4000
_ENTRY_CHARACTERS = 32 * limits.KIB


class Log:
    """Past its limit, the steps' own output is left out, apart from the end of the one that fails."""

    def __init__(self, db: Database, build_id: str, announce: Callable[[], None]) -> None:
        self._db = db
        self._build_id = build_id
        self._announce = announce
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._waiting: list[str] = []
        self._news = asyncio.Event()
        self._room = limits.BUILD_LOG_BYTES
        self._mid_line = False
        self.tail = ""
        """Of the output since the step began."""

    def _add(self, text: str) -> None:
        if text:
            self._waiting.append(text.replace("\0", "\ufffd"))
            self._mid_line = not text.endswith("\n")
            self._news.set()

    def say(self, line: str) -> None:
        self._add("\n" * self._mid_line + f"==> {line[:2000]}\n")

    def begin_step(self, line: str) -> None:
        self.tail = ""
        self.say(line)

    def output(self, data: bytes) -> None:
        text = self._decoder.decode(data)
        self.tail = (self.tail + text)[-_TAIL_CHARACTERS:]
        if self._room >= 0:
            self._room -= len(data)
            self._add(text)
            if self._room < 0:
                self.say(f"the log has reached {limits.BUILD_LOG_BYTES} bytes; further output is left out")

    def show_tail(self) -> None:
        if self._room < 0:
            self._add(self.tail)

    async def flush(self) -> None:
        text, self._waiting = "".join(self._waiting), []

        def record(db: Connection) -> None:
            for start in range(0, len(text), _ENTRY_CHARACTERS):
                builds.append_log(db, self._build_id, text[start : start + _ENTRY_CHARACTERS])

        if text:
            await asyncio.shield(self._db.write(record))  # one that has not begun would go with its caller
            self._announce()

    async def keep_flushing(self) -> None:
        while True:
            await self._news.wait()
            await asyncio.sleep(_GATHER_SECONDS)
            self._news.clear()
            await self.flush()
