"""Runs a command and follows it to its exit, across dropped connections and server restarts."""

import base64
import json
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING

import httpx

from spacebox.client import event_stream
from spacebox.client.api import Client, Json, Unreachable, encode, error_from, new_key, refusal
from spacebox.model.errors import SpaceError, excerpt, unmet

if TYPE_CHECKING:
    from spacebox.client.interactive import Feeder

_PATIENCE_SECONDS = 60


class Command:
    """Every connection repeats the creating request, which gives a new token and never a second run."""

    def __init__(
        self, client: Client, sandbox_id: str, request: Json, stdin: Callable[[], bytes] | None = None
    ) -> None:
        self._client = client
        self._path = f"/v1/sandboxes/{sandbox_id}/commands"
        self._request = request | ({"stdin": True} if stdin else {})
        self._key = new_key()
        self._resume: dict[str, str] = {}
        self._feeder: Feeder | None = None
        if stdin:
            from spacebox.client import interactive  # slow to import

            self._feeder = interactive.Feeder(stdin)

    def _connect(self) -> Generator[Json, None, None]:
        client = self._client
        if self._feeder:
            attach = client.call("POST", self._path, self._request, headers=self._key)["attach"]
            yield from self._feeder.attach(
                client.data_plane_url + attach["url"], attach["token"], self._resume
            )
            return
        headers = {"Accept": event_stream.SSE, **self._resume}
        with client.http.stream(
            "POST", self._path, content=encode(self._request), headers=headers | self._key
        ) as first:
            if not first.is_success:
                raise refusal(first)
            if first.headers["content-type"].startswith(event_stream.SSE):
                yield from event_stream.frames(first)
                return
            attach = json.loads(first.read())["attach"]
        # The stream could not be opened; the data plane says why.
        headers["Authorization"] = f"Bearer {attach['token']}"
        with client.http.stream(
            "GET", client.data_plane_url + attach["events_url"], headers=headers
        ) as second:
            if not second.is_success:
                raise refusal(second)
            yield from event_stream.frames(second)

    def frames(self) -> Generator[Json, None, None]:
        """The last one is `process_exited`. An `error` frame is raised."""
        lost_at = None
        while True:
            error: SpaceError = Unreachable(self._client.api_url, "the stream ended before the command did")
            exited = None
            try:
                with closing(self._connect()) as stream:
                    for frame in stream:
                        if frame["type"] == "error":
                            error = error_from(frame)
                            error.retryable &= frame["code"] != "backend_stream_error"  # the server has tried
                            raise error
                        if frame["type"] == "attached":  # the key alone expires, and a long command may not
                            self._key["X-Space-Resume-Session"] = frame["session_id"]
                        if "id" in frame:
                            self._resume = {"Last-Event-ID": str(frame["id"])}
                        if frame["type"] == "process_exited":
                            exited = frame  # reading on to the end lets the connection be used again
                        elif not exited:
                            lost_at = None
                            yield frame
            except (httpx.TransportError, ConnectionError) as fault:
                error = Unreachable(self._client.api_url, fault)
            except SpaceError as refused:
                error = refused
            if exited:
                yield exited
                return
            lost_at = lost_at or time.monotonic()
            if not error.retryable or time.monotonic() - lost_at > _PATIENCE_SECONDS:
                raise error
            time.sleep(0.2)


def output_of(client: Client, sandbox_id: str, argv: Sequence[str]) -> str:
    """The stdout of a command that must succeed."""
    written, code = {"stdout": b"", "stderr": b""}, None
    for frame in Command(client, sandbox_id, {"command": list(argv)}).frames():
        if frame["type"] in written:
            written[frame["type"]] += base64.b64decode(frame["data_base64"])
        code = frame.get("exit_code")
    if code != 0:
        last = written["stderr"].decode(errors="replace").strip().rpartition("\n")[2]
        raise unmet(f"{argv[0]} ended with {code} in the sandbox: {excerpt(last)}")
    return written["stdout"].decode(errors="replace")
