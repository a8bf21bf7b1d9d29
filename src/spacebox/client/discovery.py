"""Finds the server that the SDK is to use, and keeps one link to it."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

from spacebox.client.link import Link, Server
from spacebox.client.transports import Blocking
from spacebox.model.errors import invalid, unmet

if TYPE_CHECKING:
    from spacebox.host.settings import Settings

_links: dict[tuple[Server, object], tuple[Link, Callable[[], bool]]] = {}


class Where(TypedDict, total=False):
    """Without `api_url`: SPACE_API_URL, else the server of `spacebox login`, else this user's own."""

    api_url: str
    token: str
    ca_file: str | os.PathLike[str]


def _text(path: str | os.PathLike[str], what: str) -> str:
    try:
        return Path(path).read_text("latin-1").strip()
    except (OSError, ValueError) as error:
        raise unmet(f"cannot read {what} {path}: {getattr(error, 'strerror', error)}") from None


def stored_login(path: Path) -> Server | None:
    if not os.path.exists(path):
        return None
    try:
        stored = json.loads(_text(path, "the login"))
        return Server(stored["api_url"], stored["token"], None, stored.get("certificates"))
    except (ValueError, KeyError, TypeError):
        raise unmet(f"{path} is not a login; run `spacebox logout`, and log in again") from None


def remote(settings: "Settings") -> Server | None:
    """None if it is this home's server. A stored key goes only to the address that it was stored for."""
    from spacebox.host.home import Home
    from spacebox.host.lease import is_remote

    login = stored_login(Home(settings.home).login)
    trusted = _text(settings.api_ca_file, "SPACE_API_CA_FILE") if settings.api_ca_file else None
    if login and settings.api_url in (None, login.api_url):
        return Server(login.api_url, settings.api_token or login.token, None, trusted or login.certificates)
    if not (settings.api_url and is_remote(settings)):
        return None
    if settings.api_token is None:
        raise unmet(f"SPACE_API_URL names {settings.api_url}, so SPACE_API_TOKEN must hold a key for it")
    return Server(settings.api_url, settings.api_token, settings.data_plane_url, trusted)


def find(where: Where) -> Server:
    trusted = _text(where["ca_file"], "ca_file") if "ca_file" in where else None
    if url := where.get("api_url"):
        if "token" not in where or not url.lower().startswith(("http://", "https://")):
            raise invalid("api_url must start with http:// or https://, and needs a token beside it")
        return Server(url.rstrip("/"), where["token"], None, trusted)
    from spacebox.host import settings  # these need a Unix, which the above does not
    from spacebox.host.home import Home
    from spacebox.host.lease import Lease

    chosen = settings.load(
        {**os.environ, **({"SPACE_API_TOKEN": where["token"]} if "token" in where else {})}
    )
    if server := remote(chosen):
        return Server(server.api_url, server.token, server.data_plane_url, trusted or server.certificates)
    home = Home(chosen.home)
    if (lease := Lease.probe(home)) is None or lease.temporary:
        raise unmet(
            f"no server is running for {home.root}. Start one with `spacebox serve`, or set SPACE_API_URL"
        )
    return Server(lease.api_url, chosen.api_token or _text(home.tenant_key, "the key"), lease.data_plane_url)


def _kept(server: Server, owner: object, is_over: Callable[[], bool], make: Callable[[], Link]) -> Link:
    if (server, owner) not in _links:
        for key, (_, ended) in list(_links.items()):
            if ended() or len(_links) > 64:  # a link lives on with the sandboxes that use it
                _links.pop(key, None)
        _links[server, owner] = make(), is_over
    return _links[server, owner][0]


def blocking_link(where: Where) -> Link:
    """One for each process, since a forked child must not share its parent's connections."""
    server, pid = find(where), os.getpid()
    return _kept(
        server, pid, lambda: pid != os.getpid(), lambda: Link(server, Blocking(server.is_local, server.tls()))
    )


def asyncio_link(where: Where) -> Link:
    import asyncio

    from spacebox.client.on_asyncio import OnAsyncio

    server, loop = find(where), asyncio.get_running_loop()
    return _kept(server, loop, loop.is_closed, lambda: Link(server, OnAsyncio(server.is_local, server.tls())))
