"""The supervisor's side of the clients' leases."""

import asyncio
import json
import logging
from collections.abc import Callable
from contextlib import suppress

from spacebox.host.lease import RUN_MARK
from spacebox.model.errors import SpaceError

log = logging.getLogger(__name__)


def _discard(api_url: str, token: str, mark: str) -> None:
    from spacebox.client.api import Client  # seldom needed, and slow to import

    try:
        with Client(api_url, token) as client:
            for sandbox in client.sandboxes(metadata={RUN_MARK: mark}):
                client.sandbox(sandbox["id"]).delete()
    except SpaceError as error:
        log.warning("cannot delete the sandbox of a `spacebox run` that died: %s", error)


class Leases:
    def __init__(self, api_url: str, data_plane_url: str, temporary: bool, token: Callable[[], str]) -> None:
        self._api_url = api_url
        self._greeting = {"api_url": api_url, "data_plane_url": data_plane_url, "temporary": temporary}
        self._temporary = temporary
        self._token = token
        self._used = False
        self.count = 0
        self.stop = asyncio.Event()
        self.waiting_for_exit: list[asyncio.StreamWriter] = []

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if self.stop.is_set():
            writer.close()
            return
        self.count += 1
        mark, probe = None, False
        writer.write(json.dumps(self._greeting).encode() + b"\n")
        with suppress(OSError, ValueError):
            while line := await reader.readline():
                message = json.loads(line)
                mark, probe = message.get("discard", mark), message.get("probe", False)
                if message.get("stop"):
                    self.stop.set()
                    break
        if mark:
            await asyncio.to_thread(_discard, self._api_url, self._token(), mark)
        self.count -= 1
        self._used |= not probe
        if self._temporary and self._used and not self.count:
            self.stop.set()
        if self.stop.is_set():
            self.waiting_for_exit.append(writer)
        else:
            writer.close()
