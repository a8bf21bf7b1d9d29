"""Serves one client on stdin and stdout."""

import asyncio
import signal
from contextlib import suppress

from spacebox.client.link import Link, Server
from spacebox.client.on_asyncio import OnAsyncio
from spacebox.mcp import tools
from spacebox.mcp.workspace import Terms, Workspace
from spacebox.model.errors import SpaceError


async def _clear_on_a_signal(workspace: Workspace) -> None:
    """It ends the process itself, since the SDK's read of stdin cannot be canceled."""
    caught: asyncio.Queue[int] = asyncio.Queue()
    with suppress(NotImplementedError, AttributeError):  # as on Windows
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, caught.put_nowait, number)
    signal.signal(last := await caught.get(), signal.SIG_DFL)
    with suppress(SpaceError):
        await workspace.clear()
    signal.raise_signal(last)


async def _serve(api: Server, terms: Terms, mark: str, keep: bool) -> None:
    workspace = Workspace(Link(api, OnAsyncio(api.is_local, api.tls())), terms, mark)
    tools.WORKSPACE.set(workspace)
    if keep:
        await tools.server().run_stdio_async()
        return
    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(_clear_on_a_signal(workspace))
        await tools.server().run_stdio_async()
        watching.cancel()
    await workspace.clear()


def serve(api: Server, terms: Terms, mark: str, *, keep: bool) -> None:
    asyncio.run(_serve(api, terms, mark, keep))
