"""The WebSocket attach, with a source of stdin."""

import base64
import itertools
import json
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

from spacebox.client.api import Json, error_from, is_local

_WINDOW = 8


class Feeder:
    """Keeps input until it is acknowledged, and sends it again on the next connection."""

    def __init__(self, read: Callable[[], bytes]) -> None:
        self._read = read
        self._room = threading.Semaphore(_WINDOW)
        self._sending = threading.Lock()
        self._unacknowledged: dict[int, str] = {}
        self._socket: ClientConnection | None = None
        self._refused = False
        threading.Thread(target=self._feed, daemon=True).start()  # a read of stdin cannot be interrupted

    def _send(self, text: str) -> None:
        with suppress(WebSocketException, OSError):
            if self._socket:
                self._socket.send(text)

    def _feed(self) -> None:
        offset = 0
        for seq in itertools.count(1):
            self._room.acquire()
            if self._refused:
                return
            data = self._read()
            frame: Json = {"type": "input", "data_base64": base64.b64encode(data).decode(), "offset": offset}
            with self._sending:
                text = self._unacknowledged[seq] = json.dumps(
                    (frame if data else {"type": "close_stdin"}) | {"seq": seq}
                )
                self._send(text)
            if not data:
                return
            offset += len(data)

    def _take_over(self, socket: ClientConnection) -> None:
        with self._sending:
            self._socket = socket
            for text in list(self._unacknowledged.values()):
                self._send(text)

    def attach(self, url: str, token: str, headers: Mapping[str, str]) -> Iterator[Json]:
        try:
            with connect(
                "ws" + url[len("http") :],
                additional_headers={"Authorization": f"Bearer {token}", **headers},
                proxy=None if is_local(url) else True,
                compression=None,
                ping_timeout=None,
                close_timeout=1,
                open_timeout=60,
            ) as socket:
                for text in socket:
                    frame = json.loads(text)
                    if frame["type"] == "process_started":
                        self._take_over(socket)
                    if frame["type"] in ("input_accepted", "control_accepted", "error") and "seq" in frame:
                        self._refused |= frame["type"] == "error"  # the command has closed its stdin
                        if self._unacknowledged.pop(frame["seq"], None):
                            self._room.release()
                    else:
                        yield frame
        except InvalidStatus as refusal:
            with suppress(ValueError, KeyError):
                raise error_from(json.loads(refusal.response.body or b"")) from None
            raise ConnectionError(str(refusal)) from None
        except (WebSocketException, OSError) as fault:
            raise ConnectionError(str(fault)) from None
