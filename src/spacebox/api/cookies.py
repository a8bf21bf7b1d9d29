"""A browser's login: half of its token is in a cookie, and the page sends the other half in a header.

So another site's page cannot act with it, and a script on ours cannot carry it off. Nor is the cookie of any
use alone, and that matters: a browser sends it to every port of the host, a forwarded one of a guest's too.
"""

from starlette.requests import HTTPConnection
from starlette.responses import Response

from spacebox.dataplane.previews import own_origin
from spacebox.dataplane.proxy_headers import COOKIE
from spacebox.model import limits

HEADER = "x-space-csrf"
_HALF = 32


def _name(connection: HTTPConnection, public_url: str | None) -> tuple[str, bool]:
    """With the port, since two servers may share a host. And whether the page came over TLS."""
    secure = own_origin(connection, public_url).startswith("https:")
    port = connection.headers.get("host", "").rpartition(":")[2]
    return f"{'__Host-' * secure}{COOKIE}_login{f'_{port}' * port.isdigit()}", secure


def token_of(connection: HTTPConnection, public_url: str | None) -> str | None:
    halves = connection.cookies.get(_name(connection, public_url)[0], ""), connection.headers.get(HEADER, "")
    return "".join(halves) if all(len(each) == _HALF for each in halves) else None


def give(connection: HTTPConnection, public_url: str | None, response: Response, token: str) -> str:
    """Returns the page's half. An empty token ends the cookie."""
    name, secure = _name(connection, public_url)
    seconds = int(limits.LOGIN_LIFETIME.total_seconds()) if token else 0
    response.set_cookie(name, token[:_HALF], seconds, secure=secure, httponly=True, samesite="strict")
    return token[_HALF:]
