"""HTTP connections, with the two limits that uvicorn lacks. Neither needs a token to run into."""

import asyncio
import resource

from uvicorn.protocols.http.h11_impl import H11Protocol

from spacebox.model import limits


class LimitedProtocol(H11Protocol):
    _head_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # The other half is for the store, the worker and the guests.
        if len(self.connections) > resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2:
            transport.abort()
        self._expect_head()

    def _expect_head(self) -> None:
        self._head_timer = self._head_timer or self.loop.call_later(limits.HEAD_SECONDS, self.transport.abort)

    def _got_head(self) -> None:
        if self._head_timer:
            self._head_timer.cancel()
            self._head_timer = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        upgraded = self.transport.get_protocol() is not self
        if upgraded or (self.cycle is not None and not self.cycle.response_complete):
            self._got_head()
        else:
            self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        self._got_head()
        super().connection_lost(exc)
