"""A client's hold on this home's server: it gives the addresses, and keeps a temporary server alive."""

import json
import socket
from contextlib import suppress

from spacebox.host.files import short_path
from spacebox.host.home import Home
from spacebox.host.settings import Settings
from spacebox.model.errors import SpaceError, unmet

RUN_MARK = "spacebox.run"

_WAIT_SECONDS = 120


class Lease:
    def __init__(self, sock: socket.socket, greeting: dict[str, str]) -> None:
        self._socket = sock
        self.api_url = greeting["api_url"]
        self.data_plane_url = greeting["data_plane_url"]
        self.temporary = bool(greeting["temporary"])

    @classmethod
    def take(cls, home: Home) -> "Lease | None":
        """None if no server runs. One that is still starting is waited for."""
        if not home.server_socket.exists():
            return None
        sock = socket.socket(socket.AF_UNIX)
        sock.settimeout(_WAIT_SECONDS)
        try:
            with short_path(home.server_socket) as address:
                sock.connect(address)
            with sock.makefile("rb") as lines:
                return cls(sock, json.loads(lines.readline()))
        except (ConnectionError, FileNotFoundError, ValueError):
            sock.close()
            return None
        except OSError as error:
            sock.close()
            raise unmet(f"cannot reach the server of {home.root}: {error}") from None

    @classmethod
    def probe(cls, home: Home) -> "Lease | None":
        """Only the addresses. A temporary server still waits for the client that asked for it."""
        if lease := cls.take(home):
            with lease:
                lease._tell(probe=True)
        return lease

    def _tell(self, **message: object) -> None:
        with suppress(OSError):
            self._socket.sendall(json.dumps(message).encode() + b"\n")

    def discard_later(self, mark: str | None) -> None:
        """Should this process die, the server deletes the sandboxes whose RUN_MARK is `mark`."""
        self._tell(discard=mark)

    def stop_server(self) -> None:
        self._tell(stop=True)

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *_: object) -> None:
        # The server answers by closing: at once if it stays, and by exiting if this was its last lease.
        with self._socket, suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)
            self._socket.recv(1)


def is_remote(settings: Settings) -> bool:
    """Whether clients are pointed at another server than this home's.

    After `spacebox env` they are pointed at this home's, which stays so when it has stopped.
    """
    home = Home(settings.home)
    if settings.api_url is None:
        return False
    try:
        own_key = settings.api_token in (None, home.tenant_key.read_text().strip())
        lease = Lease.probe(home)
    except (OSError, SpaceError):
        return True
    return (
        settings.api_url != lease.api_url
        if lease
        else not (own_key and settings.api_url == settings.listen.url)
    )
