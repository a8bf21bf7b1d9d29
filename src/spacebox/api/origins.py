"""Which `Host` and `Origin` a request may have. This keeps other sites' pages, and DNS rebinding, out."""

import ipaddress
import re
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from spacebox.dataplane.previews import own_origin
from spacebox.host.settings import Settings
from spacebox.model.errors import excerpt, forbidden, invalid


def host_of(connection: HTTPConnection) -> str:
    """Without the port. HTTP/1.0 may have none."""
    match = re.fullmatch(
        r"(\[[0-9a-f:.]+\]|[\w.-]*)(:[0-9]{0,5})?", connection.headers.get("host", "").lower(), re.ASCII
    )
    if match is None:
        raise invalid("the Host header is not a host name")
    return match[1].strip("[]").removesuffix(".")


def _plain(origin: str) -> str:
    return re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", origin.lower())


class Origins:
    def __init__(self, settings: Settings) -> None:
        self._public_url = settings.public_url
        public = urlsplit(settings.public_url or "").hostname
        listening = (settings.listen.host.lower(), settings.data_plane_listen.host.lower())
        self._hosts = {"", "localhost", public, *listening, *(settings.allowed_hosts or ())}
        self._origins = {
            _plain(each) for each in (settings.public_url, *(settings.allowed_origins or ())) if each
        }

    def _knows(self, host: str) -> bool:
        with suppress(ValueError):  # no page can have made an address its own
            return host in self._hosts or bool(ipaddress.ip_address(host))
        return False

    def check(self, connection: HTTPConnection) -> None:
        if not self._knows(host := host_of(connection)):
            raise forbidden(
                f"this server is not {excerpt(host)}; set SPACE_PUBLIC_URL or SPACE_ALLOWED_HOSTS"
            )
        origin = connection.headers.get("origin")
        if origin is not None and _plain(origin) not in (
            *self._origins,
            _plain(own_origin(connection, self._public_url)),
        ):
            raise forbidden(f"pages of {excerpt(origin)} may not call this server; see SPACE_ALLOWED_ORIGINS")
