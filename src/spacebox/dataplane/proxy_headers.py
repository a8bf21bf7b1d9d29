"""What the port proxy changes in a request and in its reply. No I/O."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from spacebox.model.accounts import ATTACHMENT_PREFIX, LINK_PREFIX, SCOPED_PREFIX

Headers = list[tuple[bytes, bytes]]

TOKEN_HEADER = "x-space-token"
# Every cookie of ours has this name, or begins with it, with or without `__Host-` in front.
COOKIE = "spacebox"

_OUR_PREFIXES = tuple(prefix.encode() for prefix in (ATTACHMENT_PREFIX, SCOPED_PREFIX, LINK_PREFIX))
_OUR_COOKIE = re.compile(rb"[\s=]*(__host-|__secure-)?" + COOKIE.encode(), re.IGNORECASE)
_FOR_ONE_HOP = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade", b"expect"),
    *(b"proxy-authenticate", b"proxy-authorization", b"proxy-connection", b"http2-settings"),
}
_NOT_FOR_THE_GUEST = (
    *(b"x-space-", b"x-forwarded-", b"forwarded", b"x-real-ip", b"sec-websocket-"),
    *(b"e2b-traffic-access-token", b"e2b-sandbox-"),
)
# These would reach beyond the port's own host, or give orders to a proxy in front of us.
_NOT_FROM_THE_GUEST = (
    *(b"date", b"alt-svc", b"clear-site-data", b"strict-transport-security", b"sec-websocket-"),
    *(b"x-accel-", b"x-sendfile", b"x-request-id"),
)


@dataclass(frozen=True)
class Front:
    """Where the client believes the service to be."""

    origin: str
    port: int
    """The guest's."""
    prefix: str = ""
    """A path, where the origin is not the port's own but the API's."""
    authorization_is_ours: bool = False
    shared: bool = False
    """The origin is not the port's own, although there is no prefix."""
    host: str | None = None
    """What the service is to see in place of localhost."""

    @property
    def is_shared(self) -> bool:
        return self.shared or bool(self.prefix)

    @property
    def inner_host(self) -> str:
        return (self.host or "localhost:${PORT}").replace("${PORT}", str(self.port))


def _passed_on(headers: Iterable[tuple[bytes, bytes]], dropped: tuple[bytes, ...]) -> Headers:
    headers = [(name.lower(), value) for name, value in headers]
    named = {
        word.strip() for name, value in headers if name == b"connection" for word in value.lower().split(b",")
    }
    chunked = any(name == b"transfer-encoding" for name, _ in headers)
    ours = (_FOR_ONE_HOP | named) - {b"content-length"} | ({b"content-length"} if chunked else set())
    return [(name, value) for name, value in headers if name not in ours and not name.startswith(dropped)]


def is_ours(token: str) -> bool:
    return token.encode().startswith(_OUR_PREFIXES)


def to_guest(headers: Iterable[tuple[bytes, bytes]], front: Front) -> Headers:
    """Without Host. To the service, a request looks as if a browser on its own machine had sent it."""
    outer, inner, result = front.origin.encode(), f"http://{front.inner_host}".encode(), []
    for name, value in _passed_on(headers, _NOT_FOR_THE_GUEST):
        if name == b"cookie":
            value = b";".join(pair for pair in value.split(b";") if not _OUR_COOKIE.match(pair)).strip()
        elif name in (b"origin", b"referer") and (value + b"/").startswith(outer + b"/"):
            value = inner + value.removeprefix(outer)
        ours = name == b"authorization" and (
            front.authorization_is_ours or value.rpartition(b" ")[2].startswith(_OUR_PREFIXES)
        )
        # On the API's origin, every cookie is one of ours or of whatever else is served there.
        unfit = name == b"cookie" and (front.is_shared or not value)
        if not (ours or unfit or name == b"host" or (name == b"referer" and LINK_PREFIX.encode() in value)):
            result.append((name, value))
    return result


def to_client(headers: Iterable[tuple[bytes, bytes]], front: Front) -> Headers:
    inner = re.compile(rb"https?://(localhost|127\.0\.0\.1|\[::1\]|0\.0\.0\.0):%d(?=[/?#]|$)" % front.port)
    result = [(b"x-accel-buffering", b"no")]
    for name, value in _passed_on(headers, _NOT_FROM_THE_GUEST):
        if name == b"location" and (match := inner.match(value)):
            value = (front.origin + front.prefix).encode() + value[match.end() :]
        elif name == b"location" and value.startswith(b"/") and not value.startswith(b"//"):
            value = front.prefix.encode() + value
        elif name == b"set-cookie":
            if front.is_shared or _OUR_COOKIE.match(value):
                continue
            value = re.sub(rb"(?i);\s*domain\s*(=[^;]*)?(?=;|$)", b"", value)
        result.append((name, value))
    if front.is_shared:  # a page of the guest's must not run as one of the API's origin
        result += [(b"content-security-policy", b"sandbox"), (b"x-content-type-options", b"nosniff")]
    return result
