"""Serves one request of streamable HTTP."""

from mcp.server.transport_security import TransportSecuritySettings
from starlette.types import Receive, Scope, Send

from spacebox.client.link import Link, Server
from spacebox.client.on_asyncio import OnAsyncio
from spacebox.host.settings import Settings
from spacebox.mcp import tools
from spacebox.mcp.workspace import Terms, Workspace
from spacebox.model import limits


class Endpoint:
    def __init__(self, settings: Settings) -> None:
        self._terms = Terms.of(settings)
        self._server = tools.server()

    async def serve(self, api: Server, mark: str, scope: Scope, receive: Receive, send: Send) -> None:
        """Each request has a session manager of its own, whose tasks see its workspace and end with it."""
        self._server.streamable_http_app(
            json_response=True,  # the SDK's client takes no event as large as an image
            json_cancel_on_disconnect=True,
            stateless_http=True,
            max_request_body_size=limits.BODY_BYTES,
            # The API's gate has checked Host and Origin.
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        )
        manager, transport = self._server.session_manager, OnAsyncio(True, None)
        token = tools.WORKSPACE.set(Workspace(Link(api, transport), self._terms, mark))
        try:
            async with manager.run():
                await manager.handle_request(scope, receive, send)
        finally:
            tools.WORKSPACE.reset(token)
            await transport.close()
