"""Serves one client on stdin and stdout."""

import asyncio

from spacebox.client.link import Link, Server
from spacebox.client.on_asyncio import OnAsyncio
from spacebox.mcp import tools
from spacebox.mcp.workspace import Terms, Workspace


async def _serve(api: Server, terms: Terms, mark: str, keep: bool) -> None:
    workspace = Workspace(Link(api, OnAsyncio(api.is_local, api.tls())), terms, mark)
    tools.WORKSPACE.set(workspace)
    await tools.server().run_stdio_async()
    if not keep:
        await workspace.clear()


def serve(api: Server, terms: Terms, mark: str, *, keep: bool) -> None:
    asyncio.run(_serve(api, terms, mark, keep))
