"""The Connect protocol, in JSON: envd's calls and streams."""

import asyncio
import json
import struct
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, aclosing
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.alias_generators import to_camel
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from spacebox.api.e2b.requests import Json
from spacebox.api.requests import body_chunks, large_bodies
from spacebox.dataplane import sse
from spacebox.model import limits
from spacebox.model.errors import Code, SpaceError, invalid

M = TypeVar("M", bound=BaseModel)
Messages = AsyncGenerator[Json, None]

ORGANIZATION = "spacebox.organization"
MESSAGE_BYTES = 16 * limits.MIB  # Limit on requests: A message to E2B's envd
_MOST_VALUES = 100_000

_ENVELOPE = struct.Struct(">BI")
_LAST = 2
_CODES = {
    Code.INVALID_REQUEST: ("invalid_argument", 400),
    Code.UNAUTHORIZED: ("unauthenticated", 401),
    Code.FORBIDDEN: ("permission_denied", 403),
    Code.NOT_FOUND: ("not_found", 404),
    Code.CONFLICT: ("already_exists", 409),
    Code.FAILED_PRECONDITION: ("failed_precondition", 400),
    Code.RATE_LIMITED: ("resource_exhausted", 429),
    Code.SERVICE_UNAVAILABLE: ("unavailable", 503),
}
_REASONS = {
    "unknown_user": ("unauthenticated", 401),
    "disk_full": ("resource_exhausted", 429),
    "deadline": ("deadline_exceeded", 504),
}
_ENDED = "The sandbox was killed or reached its end of life, or is paused"


class Message(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, val_json_bytes="base64")


class Gone(SpaceError):
    """The sandbox does not run."""

    def __init__(self, why: str = "The sandbox was not found") -> None:
        super().__init__(Code.UPSTREAM_ERROR, why)


def _code(error: SpaceError) -> tuple[str, int]:
    return _REASONS.get(error.details.get("reason", "")) or _CODES.get(error.code, ("internal", 500))


def _envelope(content: Json, flags: int = 0) -> bytes:
    data = json.dumps(content, separators=(",", ":")).encode()
    return _ENVELOPE.pack(flags, len(data)) + data


def _end(error: SpaceError | None) -> bytes:
    return _envelope({"error": {"code": _code(error)[0], "message": error.message}} if error else {}, _LAST)


def refusal(request: Request, error: SpaceError) -> Response:
    if request.headers.get("content-type", "").startswith("application/connect+"):
        return Response(_end(error), media_type="application/connect+json")
    code, status = _code(error)
    return JSONResponse({"code": code, "message": error.message}, status)


def _parse(shape: type[M], data: bytes | bytearray) -> M:
    if len(data) > limits.BODY_BYTES and sum(map(data.count, b",[{")) > _MOST_VALUES:
        raise invalid(f"a message this large can have at most {_MOST_VALUES} commas and brackets")
    try:
        return shape.model_validate_json(data or b"{}")
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise invalid(
            f"{'.'.join(map(str, problem['loc']))[:200] or 'the message'}: {problem['msg']}"
        ) from None


def _check(request: Request, size: int) -> None:
    if not request.headers.get("content-type", "").partition(";")[0].endswith("json"):
        raise invalid("messages must be in JSON")
    if size > MESSAGE_BYTES:
        raise invalid(f"a message has at most {MESSAGE_BYTES} bytes")


class _Buffer(bytearray):
    """Of a request. An organization has only a few large ones at a time."""

    def __init__(self, request: Request, stack: ExitStack) -> None:
        self._request, self._stack, self._is_large = request, stack, False

    def take(self, chunk: bytes) -> None:
        self.extend(chunk)
        if len(self) > limits.BODY_BYTES and not self._is_large:
            self._stack.enter_context(large_bodies.take(self._request.scope[ORGANIZATION]))
            self._is_large = True


async def unary(request: Request, shape: type[M]) -> M:
    with ExitStack() as stack:
        data = _Buffer(request, stack)
        async for chunk in body_chunks(request):
            data.take(chunk)
            _check(request, len(data))
        return _parse(shape, bytes(data))


async def incoming(request: Request, shape: type[M]) -> AsyncGenerator[M, None]:
    """A client's stream may rest for as long as it likes, though not inside a message."""
    chunks = request.stream()
    with ExitStack() as stack:
        data = _Buffer(request, stack)
        while True:
            try:
                async with asyncio.timeout(limits.STALL_SECONDS if data else None):
                    chunk = await anext(chunks, b"")
            except TimeoutError:
                break
            if not chunk:
                break
            data.take(chunk)
            while len(data) >= _ENVELOPE.size:
                flags, size = _ENVELOPE.unpack_from(data)
                _check(request, size)
                if flags:
                    raise invalid("messages must not be compressed")
                if len(data) < (end := _ENVELOPE.size + size):
                    break
                message = _parse(shape, data[_ENVELOPE.size : end])
                del data[:end]
                yield message
                await asyncio.sleep(0)
    if data:
        raise invalid("the stream stopped inside a message")


async def only(request: Request, shape: type[M]) -> M:
    """The request of a call whose reply is a stream."""
    found = []
    async with aclosing(incoming(request, shape)) as messages:
        async for message in messages:
            found.append(message)
            if len(found) > 1:
                break
    if len(found) != 1:
        raise invalid("the request must be one message")
    return found[0]


def seconds_of(request: Request, header: str, unit: float) -> float | None:
    if (text := request.headers.get(header)) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) <= 12):
        raise invalid(f"{header} must be a whole number")
    return int(text) * unit or None


def stream(
    source: Callable[[AsyncExitStack], Awaitable[Messages]], is_gone: Callable[[], Awaitable[bool]]
) -> Response:
    async def enveloped(messages: Messages) -> sse.Chunks:
        try:
            async with aclosing(messages):
                async for message in messages:
                    yield _envelope(message)
        except SpaceError as error:
            # Not cut off as on E2B: over HTTP/1.1, the newest Python SDK would not ask for the cause.
            gone = isinstance(error, Gone) or await is_gone()
            yield _end(SpaceError(Code.SERVICE_UNAVAILABLE, _ENDED) if gone else error)
        else:
            yield _end(None)

    async def opened(stack: AsyncExitStack) -> sse.Chunks:
        return enveloped(await source(stack))

    return sse.EventStream(opened, media_type="application/connect+json")


def single() -> Response:
    """The reply to a client's stream."""
    return Response(_envelope({}) + _end(None), media_type="application/connect+json")
