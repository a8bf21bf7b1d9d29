"""The management API, as JSON. Requests are repeated after a hiccup, which idempotency keys make safe."""

import ipaddress
import json
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

import httpx

from spacebox.model.errors import Code, SpaceError, invalid

Json = dict[str, Any]

_ATTEMPTS = 4
_HOLD = {"Prefer": "wait=30"}


class Unreachable(SpaceError):
    def __init__(self, url: str, cause: object) -> None:
        super().__init__(Code.SERVICE_UNAVAILABLE, f"cannot reach the server at {url}: {cause}")


def is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def new_key() -> dict[str, str]:
    return {"Idempotency-Key": secrets.token_hex(16)}


def error_from(content: Json, status: int | None = None) -> SpaceError:
    """From either envelope, or from an `error` frame."""
    content = content["error"] if isinstance(content.get("error"), dict) else content
    code = next((Code(c) for c in (content.get("reason"), content["code"]) if c in set(Code)), Code.INTERNAL)
    details = {pair["key"]: pair["value"] for pair in content.get("details", ())}
    return SpaceError(code, content["message"], details, status=status, retryable=content["retryable"])


def refusal(response: httpx.Response) -> SpaceError:
    try:
        return error_from(json.loads(response.read()), response.status_code)
    except (ValueError, KeyError, TypeError, AttributeError):
        message = f"{response.url} answered {response.status_code}, and not as spacebox does"
        return SpaceError(Code.INTERNAL, message, retryable=response.status_code in (502, 503, 504))


def encode(body: Json) -> bytes:
    try:
        return json.dumps(body, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise invalid("arguments, names and variables must be valid UTF-8") from None


class Client:
    def __init__(self, api_url: str, token: str, data_plane_url: str | None = None) -> None:
        self.api_url = api_url
        self.data_plane_url = data_plane_url or api_url
        self.http = httpx.Client(
            base_url=api_url,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=httpx.Timeout(200, connect=10, pool=None),
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=64),
            trust_env=not is_local(api_url),  # a company's proxy cannot reach our loopback
            verify="https:" in (api_url + self.data_plane_url).lower(),  # loading the CAs takes 30 ms
        )

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()

    def call(self, method: str, path: str, body: Json | None = None, **options: Any) -> Any:
        repeatable = method != "POST" or "Idempotency-Key" in options.get("headers", ())
        content = None if body is None else encode(body)
        attempt = 0
        while True:
            attempt += 1
            try:
                response = self.http.request(method, path, content=content, **options)
                if response.is_success:
                    return response.json() if response.content else None
                error = refusal(response)
                if error.message == "the route was not found":
                    error = invalid(f"{response.url} is no route; is {self.api_url} the API's bare origin?")
            except httpx.TransportError as fault:
                error = Unreachable(self.api_url, fault)
            except ValueError:
                error = refusal(response)
            if attempt == _ATTEMPTS or not (repeatable and error.retryable):
                raise error
            time.sleep(0.1 * 2**attempt)

    def pages(self, path: str, query: Json) -> Iterator[Json]:
        cursor: Json = {}
        while True:
            page = self.call("GET", path, params=query | cursor)
            yield page
            if page["next_cursor"] is None:
                return
            cursor = {"cursor": page["next_cursor"]}

    def begin(
        self,
        method: str,
        path: str,
        body: Json | None = None,
        *,
        hold: bool = True,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        headers = {**new_key(), **(_HOLD if hold else {}), **(headers or {})}
        accepted: Json = self.call(method, path, body, headers=headers)
        return accepted

    def finish(self, accepted: Json) -> Json:
        """Wait for an accepted operation, and raise its error if it fails."""
        operation: Json = accepted.get("operation") or {"state": "queued"}
        path = f"/v1/operations/{accepted['operation_id']}"
        while operation["state"] in ("queued", "running"):
            try:
                self.http.get(f"{path}/events", headers={"Accept": "text/event-stream"})  # ends when it does
            except httpx.TransportError:
                time.sleep(0.1)
            operation = self.call("GET", path)
        if operation["state"] != "succeeded":
            error = dict(operation["terminal_error"])
            raise SpaceError(Code(operation["terminal_error_code"]), error.pop("message"), error)
        return operation

    def create(self, request: Json) -> str:
        accepted = self.begin("POST", "/v1/sandboxes", request)
        self.finish(accepted)
        return str(accepted["sandbox_id"])

    def act(self, sandbox_id: str, action: str) -> Json:
        return self.finish(self.begin("POST", f"/v1/sandboxes/{sandbox_id}:{action}"))

    def delete(self, sandbox_id: str) -> Json:
        return self.finish(self.begin("DELETE", f"/v1/sandboxes/{sandbox_id}"))

    def sandbox(self, sandbox_id: str) -> Json:
        sandbox: Json = self.call("GET", f"/v1/sandboxes/{sandbox_id}")
        return sandbox

    def sandboxes(
        self, states: Sequence[str] = (), metadata: Mapping[str, str] | None = None
    ) -> Iterator[Json]:
        pairs = [f"{key}={value}" for key, value in (metadata or {}).items()]
        query: Json = {"state": list(states), "metadata": pairs, "limit": 1000}
        for page in self.pages("/v1/sandboxes", query):
            yield from page["data"]

    def signal(self, sandbox_id: str, process_id: str, number: int) -> None:
        self.call("POST", f"/v1/sandboxes/{sandbox_id}/processes/{process_id}:signal", {"signal": number})
