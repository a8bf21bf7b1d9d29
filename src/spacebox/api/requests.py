"""Reading requests: bodies, keys and paging, with the status that each kind of mistake gets."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import ExitStack
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, TypeVar

from fastapi import Header, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, FailFast, model_validator
from pydantic_core import from_json
from starlette.responses import Response
from starlette.types import Message

from spacebox.api import deeds
from spacebox.api.gate import CALLER, Error, caller_of
from spacebox.control.cursors import Cursors
from spacebox.control.turnstile import Turnstile
from spacebox.model import ids, limits
from spacebox.model.accounts import Ability
from spacebox.model.errors import Code, SpaceError, forbidden, invalid
from spacebox.model.pages import Page

T = TypeVar("T")

_BODY_SECONDS = 60  # Limit on requests: The time to send a JSON body
_MOST_VALUES = 100_000  # Limit on requests: Commas and brackets in a file write of over 2 MiB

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


class _FailFast(FailFast):
    __hash__ = object.__hash__  # which a union with None needs


# A body has room for a million wrong entries, and describing each would hold up the server for seconds.
Items = Annotated[list[T], _FailFast()]
Map = Annotated[dict[str, T], _FailFast()]


class Body(BaseModel):
    model_config = ConfigDict(strict=True)


class Closed(Body):
    """A misspelt key is refused."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _enough_to_refuse(cls, body: object) -> object:
        """Keeps one unknown field at most: describing a body full of them would take long."""
        if not isinstance(body, dict):
            return body
        unknown = islice((name for name in body if name not in cls.__pydantic_fields__), 1)
        return {name: body[name] for name in (*cls.__pydantic_fields__, *unknown) if name in body}


def errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """For a route's `responses`."""
    return {status: {"model": Error} for status in (400, 401, 500, *statuses)}


WITH_BODY = (413, 415, 422)


_ABILITIES, _MOST_BYTES = "x-scoped-token-abilities", "x-max-body-bytes"
large_bodies = Turnstile(limits.LARGE_BODIES_PER_ORGANIZATION, "large request bodies at a time")


def open_to(*abilities: Ability, body_bytes: int | None = None) -> dict[str, Any]:
    """For a route's `openapi_extra`. A scoped token gets into no route without it."""
    return {_ABILITIES: list(abilities), **({_MOST_BYTES: body_bytes} if body_bytes else {})}


def target(request: Request, sandbox_id: str) -> tuple[str, str]:
    return caller_of(request).org_id, ids.parse(ids.Prefix.SANDBOX, sandbox_id)


async def _json_body(request: Request, most: int) -> bytes:
    kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if kind != "application/json" and not (kind.startswith("application/") and kind.endswith("+json")):
        raise SpaceError(Code.INVALID_REQUEST, "the body needs Content-Type: application/json", status=415)
    body, size = bytearray(), 0
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                # A little is read past the limit: a client that is still sending would miss the answer.
                if (size := size + len(chunk)) <= most:
                    body += chunk
                elif size > most + 7 * limits.BODY_BYTES:
                    break
    except TimeoutError:
        raise invalid(f"the body did not arrive within {_BODY_SECONDS} s") from None
    if size > most:
        raise SpaceError(Code.INVALID_REQUEST, f"the body is larger than {most} bytes", status=413)
    if size > limits.BODY_BYTES and sum(map(body.count, b",[{")) > _MOST_VALUES:
        raise invalid(f"a body this large can have at most {_MOST_VALUES} commas and brackets")
    try:  # unlike `json`, this bounds nesting and refuses lone surrogates
        parsed = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise invalid(f"the body is not valid JSON: {error}") from None
    deeds.note_body(parsed)
    return bytes(body)


async def body_chunks(request: Request) -> AsyncIterator[bytes]:
    chunks = request.stream()
    while True:
        try:
            async with asyncio.timeout(limits.STALL_SECONDS):
                chunk = await anext(chunks, b"")
        except TimeoutError:
            raise invalid(f"no more of the body came for {limits.STALL_SECONDS} s") from None
        if not chunk:
            return
        yield chunk


def _mistake(error: RequestValidationError, shape_status: int) -> SpaceError:
    """A bad header or query is a 400 whatever the body holds. The input itself is never echoed."""
    problem = min(error.errors(), key=lambda problem: problem["loc"][0] == "body")
    place, *path = problem["loc"]
    named = path if problem["type"] == "extra_forbidden" else path[:2]
    field = ".".join(str(part)[:128] for part in named)
    message = (
        f"{field or 'the body'}: {problem['msg']}"
        if place == "body"
        else f"the {place} {field}: {problem['msg']}"
    )
    status = shape_status if place == "body" else 400
    return SpaceError(Code.INVALID_REQUEST, message, {"field": field} if field else None, status=status)


def _has_body(request: Request) -> bool:
    return "transfer-encoding" in request.headers or request.headers.get("content-length", "0") != "0"


class Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, extra = super().get_route_handler(), self.openapi_extra or {}
        most = extra.get(_MOST_BYTES, limits.BODY_BYTES)
        name, is_deed = (
            self.operation_id or f"e2b.{self.name}",
            deeds.is_deed(self.methods or set(), self.path),
        )

        async def with_body(request: Request) -> Request:
            unread: list[Message] = [{"type": "http.request", "body": await _json_body(request, most)}]

            async def receive() -> Message:
                return unread.pop() if unread else await request.receive()

            return Request(request.scope, receive)

        async def handler(request: Request) -> Response:
            deeds.begin(request, caller := request.scope.get(CALLER), name, is_deed)
            if caller and caller.scope and not any(map(caller.can, extra.get(_ABILITIES, ()))):
                raise forbidden("this token's abilities do not cover that")
            with ExitStack() as stack:
                chunked = "transfer-encoding" in request.headers  # then a length that it gives means nothing
                if (
                    most
                    > limits.BODY_BYTES
                    < (most if chunked else int(request.headers.get("content-length", 0)))
                ):
                    stack.enter_context(large_bodies.take(caller_of(request).org_id))
                if self.body_field and (self.body_field.field_info.is_required() or _has_body(request)):
                    request = await with_body(request)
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

    @property
    def before(self) -> tuple[datetime, str] | None:
        """For a listing that has the newest first."""
        moment, _, last_id = self.after.partition(" ")
        return (datetime.fromisoformat(moment), last_id) if moment else None
