"""Use cases on the processes in a running sandbox."""

from typing import TypeVar

from spacebox.control.agents import Agents
from spacebox.control.sandboxes import Sandboxes
from spacebox.model import limits
from spacebox.model.commands import Process
from spacebox.model.pages import Page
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

    async def signal(self, org_id: str, sandbox_id: str, process_id: str, number: int) -> None:
        limits.check_text(process_id, limits.PROCESS_ID_BYTES, "process_id")
        limits.check_range(number, 1, 64, "signal")
        await self._call(org_id, sandbox_id, "signal", Agreed, id=process_id, signal=number)
