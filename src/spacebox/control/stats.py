"""What a sandbox uses, from its worker, its agent and the gateway."""

from contextlib import suppress

from spacebox.control.agents import Agents
from spacebox.control.fleet import Fleet
from spacebox.control.sandboxes import Sandboxes
from spacebox.control.worker_link import parse
from spacebox.model.errors import SpaceError
from spacebox.model.limits import MIB
from spacebox.model.sandboxes import Sample, Sandbox, Stats
from spacebox.model.states import State
from spacebox.wire import gateway
from spacebox.wire import worker as wire
from spacebox.wire.agent import UsageReply

_GATEWAY_SECONDS = 5


class Statistics:
    def __init__(self, sandboxes: Sandboxes, view: Fleet, agents: Agents) -> None:
        self._sandboxes = sandboxes
        self._fleet = view
        self._agents = agents

    async def history(self, sandbox: Sandbox) -> tuple[Sample, ...]:
        if sandbox.unreachable or sandbox.worker_id is None:
            return ()
        return (await self._fleet.of(sandbox).ask(wire.Recall(sandbox.id), wire.Samples)).samples

    async def of(self, org_id: str, sandbox_id: str) -> Stats:
        """This is no use of the sandbox, and wakes nothing."""
        sandbox = await self._sandboxes.get(org_id, sandbox_id)
        if sandbox.state is not State.RUNNING or sandbox.shape is None:
            raise sandbox.not_running()
        host = await self._fleet.of(sandbox).ask(wire.Measure(sandbox.id, sandbox.generation), wire.Measures)
        guest = await self._agents.call(sandbox, "usage", UsageReply)
        counts = gateway.Counts()
        with suppress(SpaceError):
            reply = await self._fleet.of(sandbox).ask_gateway(gateway.Count(sandbox.id), _GATEWAY_SECONDS)
            counts = parse(gateway.Counts, reply)
        return Stats(
            cpus=host.cpus,
            cpu_microseconds=host.cpu_microseconds,
            memory_limit=sandbox.shape.size.memory_mib * MIB,
            memory=host.shared_memory if guest.memory is None else guest.memory,
            task_limit=host.task_limit,
            tasks=guest.tasks,
            disk_limit=sandbox.shape.size.disk_mib * MIB,
            disk_free=guest.disk_free,
            bytes_sent=host.bytes_sent,
            bytes_received=host.bytes_received,
            gateway_reachable=counts.served,
            open_connections=counts.open,
            connections=counts.connections,
            denied_connections=counts.denied,
            bytes_forwarded=counts.bytes,
        )
