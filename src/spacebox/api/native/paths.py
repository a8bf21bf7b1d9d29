"""Guest paths in requests, which may be any bytes."""

import base64
from typing import Annotated
from urllib.parse import parse_qs

from fastapi import Query, Request
from pydantic import Field

from spacebox.api.requests import Body
from spacebox.model.errors import invalid

InBase64 = Annotated[
    str | None, Field(description="In place of the plain field, for a name that is not UTF-8.")
]
PathQuery = Annotated[str, Query(description="Percent-encoded bytes, which need not be UTF-8.")]


def decoded(text: str, field: str) -> bytes:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        raise invalid(f"{field} is not standard base64", field) from None


def either(text: str | None, encoded: str | None, field: str) -> bytes:
    if encoded is not None:
        return decoded(encoded, f"{field}_base64")
    if text is None:
        raise invalid(f"{field} is required", field)
    return text.encode()


def in_query(request: Request, default: str = "") -> bytes:
    query = parse_qs(request.scope["query_string"].decode("latin-1"), encoding="latin-1")
    return str(query.get("path", [default])[-1]).encode("latin-1")


class WithPath(Body):
    path: str | None = None
    path_base64: InBase64 = None

    @property
    def raw(self) -> bytes:
        return either(self.path, self.path_base64, "path")


class AsUser(Body):
    user: str | None = None
