"""Puts what has happened in a sandbox into words and sizes that suit a model."""

import re
import secrets
from contextlib import suppress

from spacebox.client.link import Json, Link
from spacebox.client.sandbox import AsyncSandbox
from spacebox.client.values import Result
from spacebox.model.egress.events import Reason
from spacebox.model.errors import SpaceError
from spacebox.model.limits import MIB

SHOWN_BYTES = 16_000
KEPT_BYTES = 8 * MIB

_MOST_HOSTS = 5
_ESCAPES = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_CAUSES = {
    "out_of_memory": "It was killed because the sandbox ran out of memory. Use less at a time.",
    "process_limit": "It was killed because the sandbox reached its limit on processes.",
    "disk_full": "The sandbox's disk is full.",
}


def text_of(data: bytes | bytearray) -> str:
    return _ESCAPES.sub("", data.decode(errors="replace"))


class Transcript:
    """Output of any length, of which the start and the end are kept."""

    def __init__(self) -> None:
        self._start, self._end = bytearray(), bytearray()
        self._size = 0

    def add(self, data: bytes) -> None:
        room = KEPT_BYTES // 2 - len(self._start)
        self._size += len(data)
        self._start += data[:room]
        self._end += data[room:]
        del self._end[: -KEPT_BYTES // 2]

    async def shown(self, box: AsyncSandbox) -> str:
        """What is too long is cut in the middle, and goes to a file in the sandbox."""
        if self._size <= SHOWN_BYTES:
            return text_of(self._start)
        lost = self._size - len(self._start) - len(self._end)
        kept = self._start + (b"\n[%d bytes were not kept]\n" % lost if lost else b"") + self._end
        path, where = f"/tmp/output-{secrets.token_hex(4)}.txt", "They could not be saved."
        with suppress(SpaceError):
            await box.files.write(path, bytes(kept))
            what = (
                f"The first and the last {KEPT_BYTES // 2 // MIB} MiB are" if lost else "The whole output is"
            )
            where = f"{what} in {path}: use read_file with an offset, or grep it."
        half = SHOWN_BYTES // 2
        note = f"[{self._size - 2 * half} bytes are left out here. {where}]"
        return f"{text_of(kept[:half])}\n{note}\n{text_of(kept[-half:])}"


def timed_out(seconds: int, most: int) -> str:
    return f"It did not finish within {seconds} s, and was stopped. timeout_seconds may be up to {most}."


def ending(result: Result, seconds: int, most: int) -> str:
    if result.status == "timed_out":
        return f"{timed_out(seconds, most)} For a server, set background."
    if result.status == "unknown":
        return "The sandbox does not know this command any more, so its outcome is unknown."
    signal = f" (signal {result.exit_code - 128})" * (result.status == "signaled")
    return f"Exit code {result.exit_code}{signal}. {_CAUSES.get(result.cause or '', '')}".strip()


class Network:
    """What the gateway does to a sandbox's traffic from one moment on."""

    def __init__(self, link: Link, sandbox_id: str) -> None:
        self._link = link
        self._sandbox_id = sandbox_id
        self._after = 0

    async def _denials(self, **query: int) -> Json:
        path = f"/v1/sandboxes/{self._sandbox_id}/egress-events"
        page: Json = await self._link.call("GET", path, params={"decision": "deny", **query})
        return page

    async def begin(self) -> None:
        self._after = (await self._denials(limit=1))["last_sequence"]

    async def sentences(self) -> list[str]:
        """A command that has run must not seem to have failed, for want of these."""
        try:
            return await self._sentences()
        except SpaceError:
            return []

    async def _sentences(self) -> list[str]:
        denied = {
            event["host"] or event["address"]: Reason(event["reason"])
            for event in (await self._denials(after=self._after))["data"]
            if event["reason"] in set(Reason) - {Reason.UNSUPPORTED_QUERY}
        }
        found = [f"Network access to {host} was denied: {why.meaning}." for host, why in denied.items()]
        found = found[:_MOST_HOSTS] + ["Only the operator can change that, so do not retry."] * bool(found)
        query = {"state": "pending", "sandbox_id": self._sandbox_id, "limit": _MOST_HOSTS}
        waiting = (await self._link.call("GET", "/v1/approvals", params=query))["data"]
        return found + [f"Access to {each['host']} is waiting for a person's approval." for each in waiting]
