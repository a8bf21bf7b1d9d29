"""What the routes of E2B's control plane share."""

import secrets
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from fastapi import Header, Query, Request
from starlette.responses import JSONResponse, Response

from spacebox.api.requests import Paging
from spacebox.model import limits
from spacebox.model.errors import invalid
from spacebox.model.pages import Page

T = TypeVar("T")
Json = dict[str, Any]

Limit = Annotated[int, Query(ge=1, le=limits.PAGE_ITEMS)]
NextToken = Annotated[str | None, Query(alias="nextToken")]
Key = Annotated[str | None, Header(alias="Idempotency-Key", max_length=limits.IDEMPOTENCY_KEY_CHARACTERS)]


def fresh(key: str | None = None) -> str:
    return key or secrets.token_hex(16)


def refuse(**fields: object) -> None:
    """Those that are not honoured, if they ask for anything."""
    for name, asked in fields.items():
        if asked:
            raise invalid(f"the field {name} is not supported", name)


def refuse_query(request: Request, *known: str) -> None:
    refuse(**dict.fromkeys(sorted(request.query_params.keys() - set(known))[:1], True))


def done() -> Response:
    return Response(status_code=204)


def listing(shown: list[Json], paging: Paging, page: Page[T], place: Callable[[T], str]) -> Response:
    following = paging.next_cursor(page, place)
    return JSONResponse(shown, headers={"x-next-token": following} if following else None)
