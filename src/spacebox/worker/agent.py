"""The worker's few calls to an agent. Root parses nothing that a guest sent beyond one frame header."""

import asyncio
import json
import os
import secrets
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from spacebox.wire import frames
from spacebox.wire.channel import Channel, ready
from spacebox.worker import network
from spacebox.worker.equipment import Equipment
from spacebox.worker.records import Instance

CONNECT_SECONDS = 10
_ANSWER_SECONDS = 20
_REPLY_BYTES = 4096
_CLOCK_SECONDS = 0.02
_CLOCK_TRIES = 3

_dialing: dict[socket.socket, Path] = {}


class GuestFailed(Exception):
    """The guest, and not the host, is why its disk cannot be kept."""


class Refused(ConnectionError):
    pass


def new_key() -> str:
    return secrets.token_hex(frames.KEY_BYTES // 2)


async def connect(instance: Instance, seconds: float = CONNECT_SECONDS) -> socket.socket:
    """A connection on which the key has been sent."""
    _dialing[sock := network.new_socket(instance.netns)] = instance.netns
    try:
        sock.connect_ex((frames.GUEST_ADDRESS, frames.AGENT_PORT))
        async with asyncio.timeout(seconds):
            await ready(sock.fileno(), writing=True)
        if number := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            raise OSError(number, os.strerror(number))
        # MSG_MORE: it leaves together with the request, and wakes the guest once.
        sock.send(frames.pack(frames.KEY, instance.record.key.encode()), socket.MSG_MORE)
    except BaseException:
        sock.close()
        raise
    finally:
        del _dialing[sock]
    return sock


def is_wanted(instance: Instance) -> bool:
    """Whether anything is connected to it, or about to be. A starved guest may not know that yet."""
    return instance.netns in _dialing.values() or network.connections(instance.netns) > 0


async def call(instance: Instance, name: str, seconds: float, **arguments: object) -> None:
    """Raises OSError, of which TimeoutError is one, unless the agent agrees in time."""
    async with asyncio.timeout(seconds):
        with Channel(await connect(instance, seconds)) as channel:
            await channel.send(frames.REQUEST, json.dumps({"call": name, **arguments}).encode())
            kind, _ = await channel.receive(_REPLY_BYTES)
    if kind != frames.OK:
        raise Refused(f"the agent refused the call {name}")


async def agrees(
    instance: Instance, name: str, patience: float = _ANSWER_SECONDS, **arguments: object
) -> bool:
    try:
        await call(instance, name, patience, **arguments)
    except OSError:
        return False
    return True


async def bind(
    instance: Instance, sandbox_id: str, env: dict[str, str], equipment: Equipment, key: str, seconds: float
) -> None:
    image = instance.build.image
    defaults = {
        "user": image.user,
        "workdir": image.workdir,
        "sudo": image.sudo,
        "env": {**image.env, "SPACEBOX_SANDBOX_ID": sandbox_id, **env},
    }
    arguments = {"key": key, "defaults": defaults, "time": time.time(), "entropy": secrets.token_hex(32)}
    await call(instance, "bind", seconds, **arguments, sandbox_id=sandbox_id, equipment=asdict(equipment))


async def export(
    instance: Instance,
    name: str,
    write: Callable[[bytes], Awaitable[object]],
    most_bytes: int,
    seconds: float,
) -> None:
    """Passes on the tar of the call `name`. Only a fault of `write` is an OSError."""
    with ExitStack() as stack:
        deadline = asyncio.get_running_loop().time() + seconds
        channel = None
        while True:
            try:
                async with asyncio.timeout_at(deadline):
                    if channel is None:
                        channel = stack.enter_context(Channel(await connect(instance)))
                        await channel.send(frames.REQUEST, json.dumps({"call": name}).encode())
                    kind, data = await channel.receive(frames.DATA_BYTES)
            except OSError as error:
                raise GuestFailed(f"its agent stopped answering ({error!r})") from None
            if kind == frames.OK:
                return
            if kind != frames.DATA or (most_bytes := most_bytes - len(data)) < 0:
                raise GuestFailed(
                    "its agent could not pack it, as when a path is longer than 4095 bytes or a file shrinks"
                )
            await write(data)


async def start_apps(instance: Instance, *, all_required: bool = False) -> bool:
    """Whether those that are required have come up."""
    image = instance.build.image
    apps = [asdict(app) | {"required": app.required or all_required} for app in image.apps]
    seconds = _ANSWER_SECONDS + max(app.startup_seconds for app in image.apps)
    return await agrees(instance, "start_apps", seconds, apps=apps, env=image.env)


async def run_hook(instance: Instance, name: str, argv: Sequence[str], seconds: int) -> bool:
    hook = {"id": f"{name}_{instance.folder.name}", "argv": argv, "timeout": seconds}
    return await agrees(instance, "run_hook", 2 * seconds, **hook)


async def equip(instance: Instance, equipment: Equipment) -> None:
    """A guest that will not take it harms only itself."""
    if equipment.digest != instance.record.equipment and await agrees(instance, "equip", **asdict(equipment)):
        instance.update(equipment=equipment.digest)


async def set_clock(instance: Instance) -> None:
    """The clock is late by as long as the call took, and a guest that has just been restored is slow."""
    for _ in range(_CLOCK_TRIES):
        began = time.monotonic()
        if not await agrees(instance, "set_clock", time=time.time()):
            return
        if time.monotonic() - began < _CLOCK_SECONDS:
            return
