"""Reads server-sent events."""

import json
from collections.abc import Iterator

import httpx

from spacebox.client.api import Json

SSE = "text/event-stream"


def frames(response: httpx.Response) -> Iterator[Json]:
    """An event's id goes into its frame, as on the WebSocket."""
    fields: dict[str, str] = {}
    for line in response.iter_lines():
        if line:
            name, _, value = line.partition(":")
            fields[name] = value.strip()
        elif "data" in fields:
            yield json.loads(fields["data"]) | ({"id": int(fields["id"])} if "id" in fields else {})
            fields = {}
