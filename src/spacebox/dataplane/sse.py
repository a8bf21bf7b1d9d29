"""Server-sent events, and other streamed replies."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, suppress

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from spacebox.control.attachment import Attachment
from spacebox.control.watches import Watch
from spacebox.dataplane.frames import Framer, error_frame
from spacebox.model import events
from spacebox.model.errors import SpaceError
from spacebox.wire.racing import first_of

MEDIA_TYPE = "text/event-stream"
OPENAPI_CONTENT = {MEDIA_TYPE: {"schema": {"type": "string"}}}
HEARTBEAT = b":\n\n"
HEAD_REQUEST = "spacebox.head"

_HEARTBEAT_SECONDS = 14.0

Chunks = AsyncGenerator[bytes, None]


def wanted(accept: str | None) -> bool:
    for entry in (accept or "").lower().replace(" ", "").split(","):
        kind, *parameters = entry.split(";")
        if kind == MEDIA_TYPE:
            return not any(p.startswith("q=") and not p[2:].strip("0.") for p in parameters)
    return False


def encode(name: str, data: Mapping[str, object], event_id: int | None = None) -> bytes:
    tail = "" if event_id is None else f"id: {event_id}\n"
    return f"event: {name}\ndata: {json.dumps(data, separators=(',', ':'))}\n{tail}\n".encode()


async def until_disconnected(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass


class EventStream(Response):
    """Opens its source only when it is sent, so that nothing is left open if it never is.

    If the source fails later, the connection is cut, and the client can tell that the body is not whole.
    """

    def __init__(
        self,
        source: Callable[[AsyncExitStack], Awaitable[Chunks]],
        status_code: int = 200,
        fallback: Response | None = None,
        media_type: str = MEDIA_TYPE,
    ) -> None:
        self._source = source
        self._fallback = fallback
        self.status_code = status_code
        self.background = None
        self.raw_headers = [
            (b"content-type", media_type.encode()),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),
        ]

    @classmethod
    def of(cls, chunks: Callable[[], Chunks], media_type: str = MEDIA_TYPE) -> "EventStream":
        """For a source that has nothing to open."""

        async def source(_: AsyncExitStack) -> Chunks:
            return chunks()

        return cls(source, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        head = scope.get(HEAD_REQUEST)
        if head and self.headers["content-type"] == MEDIA_TYPE:  # must not start a command
            await send(start)
            await send({"type": "http.response.body"})
            return
        async with AsyncExitStack() as stack:
            try:
                chunks = await stack.enter_async_context(aclosing(await self._source(stack)))
            except SpaceError:
                if self._fallback is None:
                    raise
                await stack.aclose()
                await self._fallback(scope, receive, send)
                return

            async def pump() -> None:
                await send(start)
                with suppress(SpaceError):
                    while not head and (chunk := await anext(chunks, None)) is not None:
                        await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    await send({"type": "http.response.body"})

            await first_of(pump(), until_disconnected(receive))


async def _session_chunks(attachment: Attachment | Watch, framer: Framer, lead: bytes) -> Chunks:
    loop = asyncio.get_running_loop()
    sent_at = loop.time()
    try:
        async with aclosing(attachment.follow()) as stream:
            async for event in stream:
                chunk = b"".join(
                    encode(frame["type"], frame, number) for frame, number in framer.frames(event)
                )
                if isinstance(event, events.Attached):  # another follows at once, and one write serves both
                    lead += chunk
                elif chunk or lead or loop.time() - sent_at >= _HEARTBEAT_SECONDS:
                    yield lead + chunk or HEARTBEAT
                    lead, sent_at = b"", loop.time()
    except SpaceError as error:
        yield encode("error", error_frame("backend_stream_error", error))


def session_stream(
    attach: AbstractAsyncContextManager[Attachment | Watch],
    framer: Framer,
    *,
    lead: bytes = b"",
    status_code: int = 200,
    fallback: Response | None = None,
) -> EventStream:
    async def source(stack: AsyncExitStack) -> Chunks:
        return _session_chunks(await stack.enter_async_context(attach), framer, lead)

    return EventStream(source, status_code, fallback)
