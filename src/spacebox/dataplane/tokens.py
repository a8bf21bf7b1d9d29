"""Finds the attachment token in a request."""

import re

from starlette.requests import HTTPConnection

from spacebox.model.accounts import ATTACHMENT_PREFIX
from spacebox.model.errors import invalid

_QUERY_NAMES = ("token", "access_token", "data_plane_token")


def bearer(connection: HTTPConnection) -> str | None:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    return token.strip() or None if scheme.lower() == "bearer" else None


def subprotocols(connection: HTTPConnection) -> list[str]:
    return [
        entry.strip()
        for entry in connection.headers.get("sec-websocket-protocol", "").split(",")
        if entry.strip()
    ]


def check_shape(token: str) -> str:
    if not re.fullmatch(ATTACHMENT_PREFIX + r"[!-~]{1,128}", token):
        raise invalid(
            f"this route takes the session's attachment token, which starts with {ATTACHMENT_PREFIX}"
        )
    return token


def attachment_token(connection: HTTPConnection, *, proxied: bool = False) -> str | None:
    """The query of a `proxied` request is the guest's, and may have a token of its own."""
    values = (value for name in _QUERY_NAMES for value in connection.query_params.getlist(name))
    if any(not proxied or value.startswith(ATTACHMENT_PREFIX) for value in values):
        raise invalid("a token in the address would end up in logs; send it in the Authorization header")
    offered = (entry for entry in subprotocols(connection) if entry.startswith(ATTACHMENT_PREFIX))
    token = bearer(connection) or next(offered, None)
    return token and check_shape(token)
