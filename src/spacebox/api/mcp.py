"""MCP over streamable HTTP. It keeps no session, so any replica serves any call."""

import asyncio
import importlib
import re
from typing import TYPE_CHECKING

from starlette.requests import HTTPConnection
from starlette.types import Receive, Scope, Send

from spacebox.client.link import Server
from spacebox.control.identity import unauthorized
from spacebox.control.service import Control
from spacebox.control.turnstile import Turnstile
from spacebox.dataplane import tokens
from spacebox.model import limits, occasions
from spacebox.model.accounts import Surface, token_hash
from spacebox.model.errors import forbidden, invalid

if TYPE_CHECKING:
    from spacebox.mcp.http import Endpoint


class Mcp:
    """Its tools are clients of this same server, with the caller's key, and so can do no more than that."""

    def __init__(self, control: Control, own_url: str) -> None:
        self._control = control
        self._own_url = own_url
        self._endpoint: Endpoint | None = None
        self._calls = Turnstile(limits.MCP_CALLS, "MCP calls of one organization at a time")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection, occasions.current().route = HTTPConnection(scope), "mcp"
        if (token := tokens.bearer(connection)) is None:
            raise unauthorized()
        if (caller := await self._control.identity.authenticate(token, Surface.NATIVE)).scope:
            raise forbidden("MCP takes a key, not a sandbox's token")
        if not re.fullmatch(r"[\w.-]{0,64}", name := connection.query_params.get("workspace", ""), re.ASCII):
            raise invalid("workspace takes up to 64 letters, digits, _, . and -", "workspace")
        if self._endpoint is None:  # MCP's SDK takes a second to import, and many servers never need it
            module = await asyncio.to_thread(importlib.import_module, "spacebox.mcp.http")
            self._endpoint = self._endpoint or module.Endpoint(self._control.settings)
        assert self._endpoint
        mark = token_hash(f"{caller.token_hash} {name}")[:32]
        with self._calls.take(caller.org_id):
            await self._endpoint.serve(Server(self._own_url, token), mark, scope, receive, send)
