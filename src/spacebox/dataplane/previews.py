"""The two ways to the port proxy: a port's own host name, and a port session's path."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qs

from starlette.requests import HTTPConnection
from starlette.responses import RedirectResponse
from starlette.types import Receive, Scope, Send

from spacebox.control.derived_tokens import Purpose
from spacebox.control.ports import Visit
from spacebox.control.service import Control
from spacebox.dataplane import proxy, tokens
from spacebox.dataplane.proxy_headers import COOKIE, TOKEN_HEADER, Front
from spacebox.model import ids, sessions, times
from spacebox.model.accounts import E2B_PREFIX, LINK_PREFIX, SCOPED_PREFIX, Surface
from spacebox.model.errors import Code, SpaceError, invalid
from spacebox.model.ports import LINK_PARAMETER, Place
from spacebox.model.sessions import PortSpec

SESSION_PATH = re.compile(rb"(?:/api)?/v1/sessions/([^/]+)/proxy(?=/|$)")


def own_origin(connection: HTTPConnection, public_url: str | None) -> str:
    """A reverse proxy may have ended the TLS."""
    secure = connection.url.is_secure or (
        (public_url or "").startswith("https:")
        and connection.headers.get("x-forwarded-proto") != "http"
        and not re.fullmatch(r"(.*\.)?localhost(:[0-9]+)?|[0-9.:\[\]]+", connection.headers.get("host", ""))
    )
    return f"http{'s' * secure}://{connection.headers.get('host', '').lower()}"


def _comes_from_elsewhere(connection: HTTPConnection, origin: str) -> bool:
    """Other sandboxes' pages may be on the same site, and a browser would then send the cookie for them."""
    headers = connection.headers
    if headers.get("origin", origin).lower() != origin:
        return True
    visiting = headers.get("sec-fetch-dest") == "document" and connection.scope.get("method") == "GET"
    return headers.get("sec-fetch-site") in ("same-site", "cross-site") and not visiting


@dataclass(frozen=True)
class Admission:
    """What another API has found out about a request."""

    entitled: bool = False
    shared: bool = False
    """Its origin is not the port's own."""
    host: str | None = None


_NONE = Admission()


class Previews:
    def __init__(self, control: Control) -> None:
        self._control = control

    async def _by_token(self, place: Place, token: str) -> Visit | None:
        """None if it is no token of ours."""
        if token.startswith(LINK_PREFIX):
            return Visit(place, link=token)
        if token.startswith(SCOPED_PREFIX) or re.fullmatch(r"[0-9a-f]{64}", token):
            try:
                return Visit(place, caller=await self._control.identity.authenticate(token, Surface.NATIVE))
            except SpaceError as error:
                if error.code is not Code.UNAUTHORIZED:
                    raise
        return None

    async def _is_ours(self, token: str) -> bool:
        """A key that opens nothing here may open something elsewhere, and is not for the guest either."""
        key = token.removeprefix(E2B_PREFIX)
        return token.startswith(SCOPED_PREFIX) or bool(key and await self._control.identity.is_a_key(key))

    async def _without_keys(self, connection: HTTPConnection) -> Scope:
        """A service may have keys of its own in the headers where E2B's SDKs have ours."""
        headers, derived = connection.headers, self._control.derived_tokens
        ours = {
            b"x-api-key": await self._is_ours(headers.get("x-api-key", "")),
            b"x-access-token": derived.subject(
                Purpose.ACCESS, ids.Prefix.SANDBOX, headers.get("x-access-token")
            ),
        }
        return {**connection.scope, "headers": [pair for pair in headers.raw if not ours.get(pair[0])]}

    async def _redeem(
        self, connection: HTTPConnection, visit: Visit, origin: str, cookie: str
    ) -> RedirectResponse:
        """Moves the token into a cookie, and out of the address, where the guest's page could read it."""
        until, scope = await self._control.ports.admit(visit), connection.scope
        query = scope["query_string"].decode("latin-1").split("&")
        rest = "&".join(pair for pair in query if pair.partition("=")[0] != LINK_PARAMETER)
        target = origin + scope["raw_path"].decode("latin-1") + (f"?{rest}" if rest else "")
        response = RedirectResponse(
            target, 307, {"cache-control": "no-store", "referrer-policy": "no-referrer"}
        )
        if until and visit.link:
            seconds = int((until - times.now()).total_seconds()) + 1
            response.set_cookie(
                cookie, visit.link, seconds, secure=origin.startswith("https:"), httponly=True
            )
        return response

    async def by_host(
        self, place: Place, scope: Scope, receive: Receive, send: Send, admission: Admission = _NONE
    ) -> None:
        connection = HTTPConnection(scope)
        origin = own_origin(connection, self._control.settings.public_url)
        cookie = f"__Host-{COOKIE}_preview" if origin.startswith("https:") else f"{COOKIE}_preview"
        if not scope["raw_path"].startswith(b"/"):
            raise invalid("the request's target must be a path")
        if links := parse_qs(scope["query_string"].decode("latin-1")).get(LINK_PARAMETER):
            if admission.shared:
                raise invalid("a link works only on the port's own host")
            if scope["type"] != "http":
                raise invalid(f"a WebSocket takes the link's token in its cookie, or in {TOKEN_HEADER}")
            await (await self._redeem(connection, Visit(place, link=links[0]), origin, cookie))(
                scope, receive, send
            )
            return
        by_bearer = await self._by_token(place, bearer := tokens.bearer(connection) or "")
        visit = await self._by_token(place, connection.headers.get(TOKEN_HEADER, "")) or by_bearer
        if admission.entitled:
            visit = Visit(place, entitled=True)
        elif visit is None:
            foreign = _comes_from_elsewhere(connection, origin)
            visit = Visit(place, link=None if foreign else connection.cookies.get(cookie))
        ours = bool(by_bearer) or await self._is_ours(bearer)
        front = Front(origin, place.port, "", ours, admission.shared, admission.host)
        scope = await self._without_keys(connection)
        await proxy.forward(self._control.ports, visit, front, scope["raw_path"], scope, receive, send)

    async def by_session(self, match: re.Match[bytes], scope: Scope, receive: Receive, send: Send) -> None:
        connection, session_id = HTTPConnection(scope), sessions.parse_id(match[1].decode("latin-1"))
        if (token := tokens.attachment_token(connection, proxied=True)) is None:
            raise SpaceError(Code.UNAUTHORIZED, "the session's attachment token is missing")
        session = await self._control.sessions.by_token(session_id, token)
        if not isinstance(session.spec, PortSpec) or session.spec.protocol != "http":
            raise invalid("only an http port session has a proxy")
        origin = own_origin(connection, self._control.settings.public_url)
        front = Front(origin, session.spec.port, match[0].decode("latin-1"), authorization_is_ours=True)
        path = scope["raw_path"][match.end() :]
        await proxy.forward(self._control.ports, Visit.of(session), front, path, scope, receive, send)
