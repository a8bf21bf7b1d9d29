"""Use cases on the processes in a running sandbox."""

import secrets
from typing import TypeVar

from spacebox.control.agents import Agents
from spacebox.control.sandboxes import Sandboxes
from spacebox.model import limits
from spacebox.model.commands import Process, Window
from spacebox.model.pages import Page
from spacebox.wire import frames
from spacebox.wire.agent import Agreed, ListReply, ProcessReply

T = TypeVar("T")


class Processes:
    def __init__(self, sandboxes: Sandboxes, agents: Agents) -> None:
        self._sandboxes = sandboxes
        self._agents = agents

    async def _call(self, org_id: str, sandbox_id: str, name: str, reply: type[T], **arguments: object) -> T:
        sandbox = await self._sandboxes.running(org_id, sandbox_id)
        return await self._agents.call(sandbox, name, reply, **arguments)

    async def page(self, org_id: str, sandbox_id: str, after: str, limit: int) -> Page[Process]:
        reply = await self._call(org_id, sandbox_id, "list", ListReply, after=after, limit=limit)
        return Page(
            [process.value() for process in reply.processes[:limit]], reply.more and bool(reply.processes)
        )

    async def get(self, org_id: str, sandbox_id: str, process_id: str) -> Process:
        limits.check_text(process_id, limits.PROCESS_ID_BYTES, "process_id")
        return (await self._call(org_id, sandbox_id, "get", ProcessReply, id=process_id)).value()

    async def select(self, org_id: str, sandbox_id: str, pid: int | None, tag: str | None) -> Process:
        return (await self._call(org_id, sandbox_id, "select", ProcessReply, pid=pid, tag=tag)).value()

    async def resize(self, org_id: str, sandbox_id: str, process_id: str, window: Window) -> None:
        window.check()
        await self._call(org_id, sandbox_id, "resize", Agreed, id=process_id, **vars(window))

    async def close_input(self, org_id: str, sandbox_id: str, process_id: str) -> None:
        await self._call(org_id, sandbox_id, "close_input", Agreed, id=process_id)

    async def write(self, org_id: str, sandbox_id: str, process_id: str, data: bytes) -> None:
        """Unlike an attachment's, it is not repeated if its connection breaks."""
        sandbox = await self._sandboxes.running(org_id, sandbox_id)
        async with self._agents.calling(sandbox, "input", id=process_id, writer=secrets.token_hex(8)) as link:
            await link.reply(Agreed)
            for start in range(0, len(data), frames.DATA_BYTES):
                link.send(frames.INPUT, frames.SEQ.pack(start) + data[start : start + frames.DATA_BYTES])
                await link.reply(Agreed, patient=True)

    async def signal(self, org_id: str, sandbox_id: str, process_id: str, number: int) -> None:
        limits.check_text(process_id, limits.PROCESS_ID_BYTES, "process_id")
        limits.check_range(number, 1, 64, "signal")
        await self._call(org_id, sandbox_id, "signal", Agreed, id=process_id, signal=number)
