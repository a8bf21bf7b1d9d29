"""Secrets, a sandbox's network policy, and the record of what it tried to reach."""

import time
import uuid
from collections.abc import Iterator

import httpx

from spacebox.client import event_stream
from spacebox.client.api import Client, Json, Unreachable, error_from, refusal
from spacebox.model.errors import Code, SpaceError

_SECRETS = "/v1/credential-references"
_PAGE = 1000
_PATIENCE_SECONDS = 60


def secrets(client: Client) -> list[Json]:
    return [each for page in client.pages(_SECRETS, {}) for each in page["data"]]


def find_secret(client: Client, name: str) -> Json | None:
    return next((each for each in secrets(client) if each["name"] == name), None)


def set_secret(client: Client, name: str, value: str) -> tuple[Json, bool]:
    """Its reference, and whether that is new."""
    if not (known := find_secret(client, name)):
        request = {"request_id": str(uuid.uuid4()), "provider": "local", "name": name, "value": value}
        try:
            return client.call("POST", _SECRETS, request), True
        except SpaceError as error:
            if error.status != 409 or not (known := find_secret(client, name)):  # another was quicker
                raise
    return client.call("PUT", f"{_SECRETS}/{known['credential_reference_id']}", {"value": value}), False


def delete_secret(client: Client, reference_id: str) -> None:
    client.call("DELETE", f"{_SECRETS}/{reference_id}")


def policy(client: Client, sandbox_id: str) -> Json:
    document: Json = client.call("GET", f"/v1/sandboxes/{sandbox_id}/network-policy")
    return document


def set_policy(client: Client, sandbox_id: str, document: Json | None) -> None:
    """None stands for the template's. It is in force once this returns."""
    change = {"mode": "inherit_template_default"} if document is None else {"mode": "set", "policy": document}
    client.finish(client.begin("PATCH", f"/v1/sandboxes/{sandbox_id}", {"network_policy": change}))


def _events_path(sandbox_id: str) -> str:
    return f"/v1/sandboxes/{sandbox_id}/egress-events"


def _only(denied: bool) -> Json:
    return {"decision": "deny"} if denied else {}


def events(client: Client, sandbox_id: str, *, denied: bool = False) -> tuple[list[Json], int]:
    """Oldest first, with the number of those that the record has dropped."""
    pages = list(client.pages(_events_path(sandbox_id), _only(denied) | {"limit": _PAGE}))
    return [event for page in pages for event in page["data"]], pages[-1]["dropped"]


def dropped(client: Client, sandbox_id: str) -> int:
    return int(client.call("GET", _events_path(sandbox_id), params={"limit": 1})["dropped"])


def first_denials(client: Client, sandbox_id: str, seconds: float) -> Json | None:
    """One page, in one attempt: for a caller to whom it is only an extra."""
    try:
        query = _only(denied=True) | {"limit": _PAGE}
        response = client.http.get(_events_path(sandbox_id), params=query, timeout=seconds)
        return dict(response.json()) if response.is_success else None
    except (httpx.HTTPError, ValueError):
        return None


def _is_deleted(client: Client, sandbox_id: str) -> bool:
    try:
        return bool(client.sandbox(sandbox_id)["state"] == "deleted")
    except SpaceError as error:
        if error.code is Code.NOT_FOUND:
            return True
        raise


def follow(client: Client, sandbox_id: str, *, denied: bool = False) -> Iterator[Json]:
    """From the first event until the sandbox is deleted, across dropped connections and server restarts."""
    headers = {"Accept": event_stream.SSE}
    lost_at, deleted = None, False
    while True:
        try:
            path = _events_path(sandbox_id)
            with client.http.stream("GET", path, params=_only(denied), headers=headers) as response:
                if not response.is_success:
                    raise refusal(response)
                lost_at = None
                for frame in event_stream.frames(response):
                    kind = frame.pop("type")
                    if kind == "error":
                        raise error_from(frame)
                    if kind == "egress":
                        headers["Last-Event-ID"] = str(frame.pop("id"))
                        yield frame
            if deleted:
                return
            # A server that stops ends its streams too, so only one that began after the deletion is whole.
            if deleted := _is_deleted(client, sandbox_id):
                continue
        except (httpx.TransportError, SpaceError) as fault:
            error = fault if isinstance(fault, SpaceError) else Unreachable(client.api_url, fault)
            lost_at = lost_at or time.monotonic()
            if not error.retryable or time.monotonic() - lost_at > _PATIENCE_SECONDS:
                raise error from None
        time.sleep(0.2)
