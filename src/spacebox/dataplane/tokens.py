"""Finds the attachment token in a request."""

import re

from starlette.requests import HTTPConnection

from spacebox.control.commands import TOKEN_PREFIX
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
    if not re.fullmatch(TOKEN_PREFIX + r"[!-~]{1,128}", token):
        raise invalid(f"this route takes the session's attachment token, which starts with {TOKEN_PREFIX}")
    return token


def attachment_token(connection: HTTPConnection) -> str | None:
    if any(name in connection.query_params for name in _QUERY_NAMES):
        raise invalid("a token in the address would end up in logs; send it in the Authorization header")
    offered = (entry for entry in subprotocols(connection) if entry.startswith(TOKEN_PREFIX))
    token = bearer(connection) or next(offered, None)
    return token and check_shape(token)
