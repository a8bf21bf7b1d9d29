"""Suspends the sandboxes of a fleet's worker, with no need of control, which finds them so afterwards."""

import asyncio
import json
import socket

from spacebox.host.files import short_path
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model import ids
from spacebox.model.operations import Fault
from spacebox.wire import codec, frames
from spacebox.wire import worker as wire
from spacebox.wire.channel import Channel


async def _call(home: Home, call: wire.Call) -> bytes:
    with Channel(sock := socket.socket(socket.AF_UNIX)) as channel:
        with short_path(home.worker_socket) as address:
            sock.connect(address)
        await channel.send(frames.REQUEST, codec.encode(wire.Request(call)))
        kind, payload = await channel.receive(wire.REPLY_BYTES)
    if kind != frames.OK:
        raise codec.decode(Fault, payload).error()
    return payload


async def _suspend_all(home: Home) -> list[dict[str, str | None]]:
    held = codec.decode(wire.Inventory, await _call(home, wire.Watch(None))).sandboxes
    alive = {
        name: each.instance for name, each in held.items() if each.instance and not each.instance.failure
    }
    calls = (
        wire.Suspend(name, each.generation, ids.mint(ids.Prefix.SNAPSHOT)) for name, each in alive.items()
    )
    results = await asyncio.gather(*(_call(home, each) for each in calls), return_exceptions=True)
    faults = (str(each) if isinstance(each, BaseException) else None for each in results)
    return [{"sandbox_id": name, "error": fault} for name, fault in zip(alive, faults, strict=True)]


def main(task: Task) -> None:
    print(json.dumps(asyncio.run(_suspend_all(Home(task.settings.home)))))
