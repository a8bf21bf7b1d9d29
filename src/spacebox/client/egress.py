"""Secrets, a sandbox's network policy, and the record of what it tried to reach."""

import json
import uuid
from collections.abc import AsyncGenerator, Iterator

from spacebox.client.api import Client, Json
from spacebox.client.link import SSE, Link, Patience
from spacebox.client.refusals import error_from
from spacebox.client.transports import complete, iterate
from spacebox.model.errors import Code, SpaceError

_SECRETS = "/v1/credential-references"
_PAGE = 1000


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
    client.perform("PATCH", f"/v1/sandboxes/{sandbox_id}", {"network_policy": change})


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

    async def read() -> bytes:
        query = _only(denied=True) | {"limit": _PAGE}
        async with client.link.stream(
            "GET", _events_path(sandbox_id), params=query, timeout=seconds
        ) as response:
            return await client.link.read(response)

    try:
        return dict(json.loads(complete(read())))
    except (SpaceError, ValueError):
        return None


async def _is_deleted(link: Link, sandbox_id: str) -> bool:
    try:
        await link.call("GET", f"/v1/sandboxes/{sandbox_id}")
    except SpaceError as error:
        if error.code is Code.NOT_FOUND:
            return True
        raise
    return False


async def _follow(link: Link, sandbox_id: str, denied: bool) -> AsyncGenerator[Json, None]:
    headers, patience, deleted = {"Accept": SSE}, Patience(link), False
    while True:
        try:
            async with link.stream(
                "GET", _events_path(sandbox_id), params=_only(denied), headers=headers
            ) as response:
                patience.regained()
                async for frame in link.events(response):
                    kind = frame.pop("type")
                    if kind == "error":
                        raise error_from(frame)
                    if kind == "egress":
                        headers["Last-Event-ID"] = str(frame.pop("id"))
                        yield frame
            if deleted:
                return
            # A server that stops ends its streams too, so only one that began after the deletion is whole.
            if not (deleted := await _is_deleted(link, sandbox_id)):
                await link.transport.sleep(0.2)
        except SpaceError as error:
            await patience.after(error)


def follow(client: Client, sandbox_id: str, *, denied: bool = False) -> Iterator[Json]:
    """From the first event until the sandbox is deleted, across dropped connections and server restarts."""
    return iterate(_follow(client.link, sandbox_id, denied))
