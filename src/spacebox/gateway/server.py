"""Serves the worker's calls."""

import asyncio
import logging
import socket

from spacebox.gateway.guests import Guest
from spacebox.gateway.journal import Journal
from spacebox.gateway.listeners import Listeners
from spacebox.gateway.outside import Outside
from spacebox.gateway.posts import Posts
from spacebox.host.settings import Settings
from spacebox.model import occasions
from spacebox.model.approvals import ApprovalState
from spacebox.wire import codec, frames
from spacebox.wire import gateway as wire
from spacebox.wire.channel import Channel, accepted
from spacebox.wire.metrics import Family, exposition
from spacebox.wire.racing import first_of, within

log = logging.getLogger(__name__)

_IO_SECONDS = 60


class _Gateway:
    def __init__(self, settings: Settings, certificates: str, tasks: asyncio.TaskGroup) -> None:
        self._most_connections = settings.egress_connections
        self._outside = Outside(settings, certificates)
        self._journal = Journal()
        self._posts = Posts(settings, self._outside)
        self._tasks = tasks
        self._served: dict[str, tuple[Guest, asyncio.Task[None]]] = {}

    def _admit(self, call: wire.Admit, sockets: list[socket.socket]) -> bool:
        if call.instance in self._served:
            self._served[call.instance][0].replace_charter(call.charter)
        elif sockets:
            guest = Guest(call.charter, self._outside, self._journal)
            listeners = Listeners(guest, sockets.pop(0), sockets.pop(0), self._most_connections)
            with occasions.during(occasions.Occasion(sandbox_id=call.charter.sandbox_id)):
                task = self._tasks.create_task(listeners.serve())
            task.add_done_callback(lambda _: listeners.close())
            self._served[call.instance] = guest, task
        return call.instance in self._served

    async def _release(self, instances: set[str]) -> None:
        served = [self._served.pop(name) for name in instances & self._served.keys()]
        for guest, task in served:
            task.cancel()
            guest.holds.close()
        if served:
            await asyncio.wait([task for _, task in served])

    def _metrics(self) -> bytes:
        journal, guests = self._journal, [guest for guest, _ in self._served.values()]
        labels, held = ("kind", "decision", "reason"), sum(len(each.holds.pending) for each in guests)
        return exposition(
            [
                Family(
                    "egress_decisions_total", "Look-ups, connections and requests.", journal.decisions, labels
                ),
                Family("egress_bytes_total", "Counted as a connection ends.", journal.bytes, ("direction",)),
                Family(
                    "egress_events_dropped_total", "Events that control was too slow for.", journal.dropped
                ),
                Family("egress_connections", "Open ones.", sum(len(each.reviews) for each in guests)),
                Family("egress_holds", "Approvals that the gateway waits for.", held),
            ]
        )

    async def _perform(self, call: wire.Call, channel: Channel) -> tuple[int, bytes]:
        match call:
            case wire.Admit():
                if not self._admit(call, channel.take_sockets()):
                    return frames.ERROR, b""
                for _ in range(2):  # the connections that it has doomed are cancelled in these rounds
                    await asyncio.sleep(0)
            case wire.Release():
                await self._release({call.instance})
            case wire.Retain():
                await self._release(self._served.keys() - set(call.instances))
            case wire.Report():
                return frames.OK, codec.encode(self._journal.batch(call.acknowledged))
            case wire.Count():
                guests = (
                    each for each, _ in self._served.values() if each.charter.sandbox_id == call.sandbox_id
                )
                return frames.OK, codec.encode(next(map(Guest.counts, guests), wire.Counts()))
            case wire.Decide():
                for guest, _ in self._served.values():
                    guest.holds.end(
                        call.approval_id, ApprovalState.ALLOWED if call.allows else ApprovalState.DENIED
                    )
            case wire.Post():
                return frames.OK, codec.encode(await self._posts.deliver(call))
            case wire.Scrape():
                return frames.OK, self._metrics()
            case wire.Await():
                await first_of(self._journal.await_news(call.acknowledged), channel.hung_up())
        return frames.OK, b""

    async def answer(self, sock: socket.socket) -> None:
        with Channel(sock) as channel:
            try:
                _, payload = await within(_IO_SECONDS, channel.receive(wire.MESSAGE_BYTES))
                call = codec.decode(wire.Request, payload).call
                await within(_IO_SECONDS, channel.send(*await self._perform(call, channel)))
                if isinstance(call, wire.Retain):
                    await channel.hung_up()
            except OSError as error:
                log.debug("a caller hung up: %r", error)
            except Exception:
                log.exception("a call failed")


async def serve(settings: Settings, certificates: str, listener: socket.socket) -> None:
    async with asyncio.TaskGroup() as tasks:
        gateway = _Gateway(settings, certificates, tasks)
        async for sock in accepted(listener):
            tasks.create_task(gateway.answer(sock))
