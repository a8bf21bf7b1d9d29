"""The management API as JSON, blocking: for what the SDK has no word for."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from spacebox.client.link import Json as Json
from spacebox.client.link import Link, Server
from spacebox.client.sandbox import AsyncSandbox, find_all
from spacebox.client.sync import Sandbox
from spacebox.client.transports import Blocking, complete, iterate


class Client:
    def __init__(
        self, api_url: str, token: str, data_plane_url: str | None = None, certificates: str | None = None
    ) -> None:
        server = Server(api_url, token, data_plane_url, certificates)
        self._transport = Blocking(server.is_local, server.tls())
        self.link = Link(server, self._transport)

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.http.close()

    def call(self, method: str, path: str, body: Json | None = None, **options: Any) -> Any:
        return complete(self.link.call(method, path, body, **options))

    def pages(self, path: str, query: Json) -> Iterator[Json]:
        return iterate(self.link.pages(path, query))

    def perform(self, method: str, path: str, body: Json | None = None) -> Json:
        return complete(self.link.perform(method, path, body))

    def create(self, request: Json, headers: Mapping[str, str] | None = None) -> Sandbox:
        return Sandbox(complete(AsyncSandbox.requested(self.link, request, headers)))

    def sandbox(self, sandbox_id: str) -> Sandbox:
        return Sandbox(AsyncSandbox(self.link, sandbox_id))

    def named(self, name: str) -> Sandbox:
        return Sandbox(complete(AsyncSandbox.named(self.link, name)))

    def sandboxes(self, states: Sequence[str] = (), metadata: Mapping[str, str] | None = None) -> list[Json]:
        return complete(find_all(self.link, states, metadata))
