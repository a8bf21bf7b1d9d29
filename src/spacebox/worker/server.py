"""Serves the worker's calls on a Unix socket."""

import asyncio
import logging
import socket
from collections.abc import Awaitable

from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model import occasions
from spacebox.model.errors import Code, SpaceError
from spacebox.model.operations import Fault
from spacebox.model.parcels import LACKING
from spacebox.wire import codec, frames, parcels
from spacebox.wire import worker as wire
from spacebox.wire.channel import Channel, accepted
from spacebox.wire.layers import Call as LayerCall
from spacebox.wire.racing import first_of
from spacebox.wire.worker import Done, Request
from spacebox.worker.custody import Custody
from spacebox.worker.layers.service import LayerService
from spacebox.worker.layers.store import Store
from spacebox.worker.parcels import ParcelService
from spacebox.worker.service import Service
from spacebox.worker.shelf import Shelf, collect_programs

log = logging.getLogger(__name__)

_IO_SECONDS = 30


async def _unless_abandoned(channel: Channel, work: Awaitable[object]) -> object:
    results = []

    async def perform() -> None:
        results.append(await work)

    await first_of(perform(), channel.hung_up())
    return results[0] if results and results[0] else Done()


class _Services:
    def __init__(self, task: Task, custody: Custody) -> None:
        store = Store(task.settings)
        self._shelf = Shelf(task.settings, custody, store)
        self._sandboxes = Service(task.settings, custody)
        self._layers = LayerService(task, custody, store)
        self._parcels = ParcelService(custody, store, self._shelf)

    async def perform(self, call: wire.Call, channel: Channel) -> object:
        """A call on a sandbox runs on if the caller has gone: half a call would leave half a sandbox."""
        with self._shelf.serving(call):
            try:
                if isinstance(call, LayerCall):
                    return await _unless_abandoned(channel, self._layers.perform(call, channel))
                if isinstance(call, parcels.Call):
                    return await self._parcels.perform(call, channel) or Done()
                return await getattr(self._sandboxes, call.call)(call) or Done()
            except SpaceError as error:
                if not isinstance(call, parcels.Send | parcels.Take) and (wanted := self._shelf.wanted(call)):
                    error.details[LACKING] = " ".join(wanted)
                raise


async def _perform(services: _Services, channel: Channel, payload: bytes) -> object:
    try:
        request, occasion = codec.decode(Request, payload), occasions.current()
        occasion.request_id, occasion.operation_id = request.request_id, request.operation_id
        occasion.trace, occasion.sandbox_id = request.trace, getattr(request.call, "sandbox_id", None)
        return await services.perform(request.call, channel)
    except SpaceError as error:
        return Fault.of(error)
    except OSError as error:
        log.error("a call failed: %r", error)
        return Fault(Code.OPERATION_FAILED, str(error) or repr(error), {})
    except Exception as error:
        log.exception("a call failed")
        return Fault(
            Code.INTERNAL, f"the worker failed with {type(error).__name__}; see the server's log", {}
        )


async def _answer(services: _Services, sock: socket.socket) -> None:
    with Channel(sock) as channel, occasions.during(occasions.Occasion()):
        try:
            async with asyncio.timeout(_IO_SECONDS):
                _, payload = await channel.receive(wire.CALL_BYTES)
            result = await _perform(services, channel, payload)
            async with asyncio.timeout(_IO_SECONDS):
                if isinstance(result, socket.socket):
                    with result:
                        await channel.send(frames.OK, b"{}", result)
                else:
                    await channel.send(
                        frames.ERROR if isinstance(result, Fault) else frames.OK, codec.encode(result)
                    )
        except OSError as error:
            log.debug("control hung up: %r", error)


async def serve(task: Task, listener: socket.socket) -> None:
    async with asyncio.TaskGroup() as tasks:
        custody = Custody(task, tasks)
        await custody.adopt()
        if not task.arguments.get("joined"):  # else a snapshot in the blob store may need any of them
            collect_programs(Home(task.settings.home), custody.digests_in_use())
        services = _Services(task, custody)
        async for sock in accepted(listener):
            tasks.create_task(_answer(services, sock))
