"""What an interactive client sends to its command."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack

from spacebox.control.agents import AgentConnection, AgentLost
from spacebox.control.attachment import Attachment
from spacebox.model.commands import Window
from spacebox.wire import frames
from spacebox.wire.agent import Agreed

_RETRY_SECONDS = 0.25


class Stdin:
    """It retries for as long as its attachment lives: that one decides when a sandbox is lost."""

    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self._id = attachment.session.id
        self._link = AsyncExitStack()
        self._connection: AgentConnection | None = None
        self._writer = secrets.token_hex(8)
        self._offset = 0
        self._connected_as = ""

    async def __aenter__(self) -> "Stdin":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._link.aclose()

    async def _insist(self, attempt: Callable[[], Awaitable[object]]) -> None:
        while True:
            try:
                await attempt()
                return
            except AgentLost:
                await asyncio.sleep(_RETRY_SECONDS)

    async def _write_chunk(self, chunk: bytes, writer: str, offset: int) -> None:
        connection, self._connection = self._connection, None
        if connection is None or writer != self._connected_as:
            self._connected_as = writer
            await self._link.aclose()
            connection = await self._link.enter_async_context(
                self._attachment.agents.connect(self._attachment.sandbox)
            )
            connection.request("input", id=self._id, writer=writer)
            await connection.reply(Agreed)
        connection.send(frames.INPUT, frames.SEQ.pack(offset) + chunk)
        await connection.reply(Agreed, patient=True)
        self._connection = connection

    async def write(self, data: bytes, offset: int | None, writer: str) -> None:
        """Returns when the command's pipe has taken all of it, exactly once.

        A client that counts its bytes itself, with `offset`, can send them again on a new connection. Each
        `writer` has a count of its own.
        """
        if offset is not None:
            await self._insist(lambda: self._write_chunk(data, f"client {writer}", offset))
            return
        await self._insist(lambda: self._write_chunk(data, self._writer, self._offset))
        self._offset += len(data)

    async def _call(self, name: str, **arguments: object) -> None:
        await self._attachment.agents.call(self._attachment.sandbox, name, Agreed, id=self._id, **arguments)

    async def close(self) -> None:
        await self._insist(lambda: self._call("close_input"))

    async def resize(self, window: Window) -> None:
        await self._call("resize", cols=window.cols, rows=window.rows)

    async def signal(self, number: int) -> None:
        await self._call("signal", signal=number)
