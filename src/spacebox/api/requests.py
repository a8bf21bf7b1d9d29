"""Reading requests: bodies, keys and paging, with the status that each kind of mistake gets."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Annotated, Any, TypeVar

from fastapi import Header, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, FailFast
from pydantic_core import from_json
from starlette.responses import Response
from starlette.types import Message

from spacebox.api.gate import Error
from spacebox.control.cursors import Cursors
from spacebox.model import limits
from spacebox.model.errors import Code, SpaceError, invalid
from spacebox.model.pages import Page

T = TypeVar("T")

_BODY_SECONDS = 60

IdempotencyKey = Annotated[
    str,
    Header(
        alias="Idempotency-Key",
        min_length=1,
        max_length=limits.IDEMPOTENCY_KEY_CHARACTERS,
        pattern=r"^[\t -~]+$",
    ),
]
Limit = Annotated[int, Query(ge=0, le=65535, description="0 means 100, and more than 1000 means 1000.")]


# A body has room for a million wrong entries, and describing each would hold up the server for seconds.
Items = Annotated[list[T], FailFast()]
Map = Annotated[dict[str, T], FailFast()]


class Body(BaseModel):
    model_config = ConfigDict(strict=True)


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    return {status: {"model": Error} for status in (400, 401, 500, *statuses)}


WITH_BODY = (413, 415, 422)


def _too_large() -> SpaceError:
    return SpaceError(Code.INVALID_REQUEST, f"the body is larger than {limits.BODY_BYTES} bytes", status=413)


async def _json_body(request: Request) -> bytes:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json" and not (kind.startswith("application/") and kind.endswith("+json")):
        raise SpaceError(Code.INVALID_REQUEST, "the body needs Content-Type: application/json", status=415)
    body, size = bytearray(), 0
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                # A little is read past the limit: a client that is still sending would miss the answer.
                if (size := size + len(chunk)) <= limits.BODY_BYTES:
                    body += chunk
                elif size > 8 * limits.BODY_BYTES:
                    break
    except TimeoutError:
        raise invalid(f"the body did not arrive within {_BODY_SECONDS} s") from None
    if size > limits.BODY_BYTES:
        raise _too_large()
    try:
        from_json(body, allow_inf_nan=False)  # unlike `json`, it bounds nesting and refuses lone surrogates
    except ValueError as error:
        raise invalid(f"the body is not valid JSON: {error}") from None
    return bytes(body)


def _mistake(error: RequestValidationError, shape_status: int) -> SpaceError:
    """A bad header or query is a 400 whatever the body holds. The input itself is never echoed."""
    problem = min(error.errors(), key=lambda problem: problem["loc"][0] == "body")
    place, *path = problem["loc"]
    field = ".".join(str(part)[:128] for part in path[:2])
    message = (
        f"{field or 'the body'}: {problem['msg']}"
        if place == "body"
        else f"the {place} {field}: {problem['msg']}"
    )
    status = shape_status if place == "body" else 400
    return SpaceError(Code.INVALID_REQUEST, message, {"field": field} if field else None, status=status)


class Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            if self.body_field:
                unread: list[Message] = [{"type": "http.request", "body": await _json_body(request)}]
                rest = request.receive

                async def receive() -> Message:
                    return unread.pop() if unread else await rest()

                request = Request(request.scope, receive)
            try:
                return await handle(request)
            except RequestValidationError as error:
                raise _mistake(error, 422 if 422 in self.responses else 400) from None

        return handler


class Paging:
    def __init__(self, cursors: Cursors, collection: str, cursor: str | None, limit: int) -> None:
        self._cursors = cursors
        self._collection = collection
        self.after = "" if cursor is None else cursors.open(collection, cursor)
        self.limit = min(limit or limits.PAGE_DEFAULT, limits.PAGE_ITEMS)

    def next_cursor(self, page: Page[T], place: Callable[[T], str]) -> str | None:
        return self._cursors.seal(self._collection, place(page.items[-1])) if page.more else None
