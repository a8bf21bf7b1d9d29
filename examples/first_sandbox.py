#!/usr/bin/env python3
"""One sandbox from create to delete, with nothing but the standard library.

With `spacebox serve` running:

    eval "$(spacebox env)"
    python3 examples/first_sandbox.py
"""

import base64
import json
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

Json = dict[str, Any]

SILENCE_SECONDS = 60  # a stream that has nothing to say sends a heartbeat well within this


class Failure(Exception):
    """Its text is for the person who runs this."""


def explain(error: HTTPError) -> str:
    try:
        body = json.load(error)
        problem = body.get("error", body)  # the data plane nests it, the API does not
        return f"{error.code} {problem['code']}: {problem['message']}"
    except (ValueError, KeyError, TypeError, AttributeError):
        return f"{error.code} {error.reason}"


@contextmanager
def send(method: str, url: str, token: str, accept: str, body: Json | None = None) -> Iterator[HTTPResponse]:
    headers = {"Authorization": f"Bearer {token}", "Accept": accept}
    if method != "GET":
        # A client that retries sends the same key again, and the request takes effect once.
        headers["Idempotency-Key"] = uuid.uuid4().hex
    if body is not None:
        headers["Content-Type"] = "application/json"
    data = None if body is None else json.dumps(body).encode()
    try:
        with urlopen(Request(url, data, headers, method=method), timeout=SILENCE_SECONDS) as response:
            yield response
    except HTTPError as error:
        raise Failure(f"{method} {url} was refused with {explain(error)}") from None
    except (OSError, HTTPException, ValueError) as error:
        raise Failure(f"{method} {url} failed: {error}. Is `spacebox serve` running there?") from None


def events(url: str, token: str) -> Iterator[Json]:
    """Each server-sent event has one `data:` line of JSON."""
    with send("GET", url, token, "text/event-stream") as response:
        for line in response:
            if line.startswith(b"data:"):
                yield json.loads(line.removeprefix(b"data:"))


@dataclass(frozen=True)
class Client:
    api_url: str
    data_plane_url: str
    token: str

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        with send(method, f"{self.api_url}/v1{path}", self.token, "application/json", body) as response:
            reply: Json = json.load(response)
        return reply

    def finish(self, accepted: Json) -> None:
        """Lifecycle calls answer at once with an operation, whose event stream ends when it does."""
        path = f"/operations/{accepted['operation_id']}"
        for _ in events(f"{self.api_url}/v1{path}/events", self.token):
            pass
        operation = self.call("GET", path)
        if operation["state"] != "succeeded":
            raise Failure(f"{operation['kind']} is {operation['state']}: {operation['progress_message']}")
        print(f"{operation['kind']}: {operation['result']['state']}", flush=True)

    def attach(self, sandbox: str, script: str) -> Iterator[Json]:
        """Creating a command runs nothing. The first attach, with the command's own token, starts it."""
        attach = self.call("POST", f"{sandbox}/commands", {"command": ["sh", "-c", script]})["attach"]
        for event in events(self.data_plane_url + attach["events_url"], attach["token"]):
            if event["type"] == "error":
                raise Failure(f"the stream of `{script}` broke: {event['message']}")
            yield event

    def run(self, sandbox: str, script: str) -> None:
        """Passes the output on as it comes."""
        for event in self.attach(sandbox, script):
            if event["type"] in ("stdout", "stderr"):
                stream = sys.stdout if event["type"] == "stdout" else sys.stderr
                stream.buffer.write(base64.b64decode(event["data_base64"]))
                stream.flush()
            elif event["type"] == "process_exited":
                if event["exit_code"]:
                    raise Failure(f"`{script}` ended with exit code {event['exit_code']}")
                return
        raise Failure(f"the stream of `{script}` ended before the command did")

    def start(self, sandbox: str, script: str) -> int:
        """Returns the pid. Dropping the stream leaves the process running."""
        for event in self.attach(sandbox, script):
            if event["type"] == "process_started":
                return int(event["pid"])
        raise Failure(f"the stream of `{script}` ended before the command started")


def walk(client: Client, template: str) -> None:
    accepted = client.call("POST", "/sandboxes", {"template": template, "name": "first-sandbox"})
    sandbox = f"/sandboxes/{accepted['sandbox_id']}"
    try:
        client.finish(accepted)
        client.run(sandbox, 'for n in 1 2 3; do echo "hello $n"; sleep 0.2; done')
        pid = client.start(sandbox, "exec sleep 3600")
        # Pause freezes the sandbox in memory. Suspend saves it to disk and frees that memory.
        for rest in ("pause", "suspend"):
            client.finish(client.call("POST", f"{sandbox}:{rest}"))
            client.finish(client.call("POST", f"{sandbox}:wake"))
            client.run(sandbox, f"kill -0 {pid} && echo the process survived the {rest}")
    finally:
        client.finish(client.call("DELETE", sandbox))


def main() -> None:
    if not (token := os.environ.get("SPACE_API_TOKEN", "").strip()):
        sys.exit('SPACE_API_TOKEN is not set; run: eval "$(spacebox env)"')
    api_url = os.environ.get("SPACE_API_URL") or "http://127.0.0.1:8080"
    data_plane_url = os.environ.get("SPACE_DATA_PLANE_URL") or "http://127.0.0.1:8090"
    client = Client(api_url.rstrip("/"), data_plane_url.rstrip("/"), token)
    try:
        walk(client, os.environ.get("SPACE_TEMPLATE") or "seed:latest")
    except Failure as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    main()
