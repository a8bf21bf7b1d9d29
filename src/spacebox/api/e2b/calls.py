"""One request to a sandbox's envd, whose right to it has been checked."""

import asyncio
import base64
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass

from starlette.requests import HTTPConnection, Request

from spacebox.api.e2b import rpc
from spacebox.control.root_files import RootFiles
from spacebox.control.service import Control
from spacebox.model import events
from spacebox.model.errors import Code, SpaceError
from spacebox.model.sandboxes import Sandbox
from spacebox.model.states import State
from spacebox.wire.racing import within

_ATTRIBUTES = "user.e2b."
_KEEPALIVE_SECONDS = 90
# The older SDK takes the same time for its socket, and would report that in place of the deadline.
_EARLY_SECONDS = 0.1


def basic_user(connection: HTTPConnection) -> str | None:
    scheme, _, encoded = connection.headers.get("authorization", "").partition(" ")
    with suppress(ValueError):
        if scheme.lower() == "basic":
            return base64.b64decode(encoded).decode().partition(":")[0] or None
    return None


def past_deadline() -> SpaceError:
    return SpaceError(Code.FAILED_PRECONDITION, "the call has reached its timeout", {"reason": "deadline"})


@dataclass(frozen=True)
class Call:
    control: Control
    request: Request
    sandbox: Sandbox
    user: str | None

    @property
    def target(self) -> tuple[str, str]:
        return self.sandbox.org_id, self.sandbox.id

    @property
    def files(self) -> RootFiles:
        return RootFiles(self.control.files, self.sandbox, self.user, _ATTRIBUTES)

    @property
    def timeout(self) -> float | None:
        return rpc.seconds_of(self.request, "connect-timeout-ms", 0.001)

    async def is_gone(self) -> bool:
        sandbox = await self.control.sandboxes.find(self.sandbox.id)
        return sandbox is None or sandbox.state is not State.RUNNING

    async def paced(self, source: AsyncIterator[events.Event], began: float) -> AsyncIterator[events.Event]:
        """Until the call's timeout, and with a Quiet only where the client wants a sign of life."""
        clock, timeout = asyncio.get_running_loop().time, self.timeout
        deadline = timeout and began + timeout - min(_EARLY_SECONDS, timeout / 10)
        interval = rpc.seconds_of(self.request, "keepalive-ping-interval", 1) or _KEEPALIVE_SECONDS
        said = clock()

        async def following() -> events.Event | None:
            return await anext(source, None)

        while True:
            try:
                event = await within(deadline and deadline - clock(), following())
            except TimeoutError:
                raise past_deadline() from None
            if event is None:
                raise rpc.Gone("the server is stopping")
            if not isinstance(event, events.Quiet) or clock() - said >= interval - 5:
                said = clock()
                yield event
