"""The sandboxes of one MCP client, on the terms that the operator has set."""

import asyncio
import hashlib
import json
import time
from dataclasses import dataclass

from spacebox.client.link import Json, Link
from spacebox.client.sandbox import AsyncSandbox, find_all
from spacebox.host.settings import Settings
from spacebox.model import built_ins
from spacebox.model.egress.documents import show_policy
from spacebox.model.errors import Code, SpaceError, excerpt, unmet

MARK = "spacebox.mcp"
_POLICY = "spacebox.mcp.policy"

# Many clients give a call a minute.
_START_SECONDS = 45
_IDLE = {
    "wake": {"on": ["access"]},
    "condition_sets": {"access_idle": {"kind": "inactivity", "activity_source": "access"}},
    "stages": [{"condition_set": "access_idle", "at": "15m", "action": "suspend"}],
    "running_commands_count": False,
}
_RETENTION = 24 * 3600


@dataclass(frozen=True)
class Terms:
    """No argument of a tool changes any of it."""

    request: Json
    sandboxes: int
    command_seconds: int

    @classmethod
    def of(cls, settings: Settings) -> "Terms":
        retention = min(_RETENTION, settings.suspended_retention_seconds or _RETENTION)
        request = {
            "template": settings.mcp_template,
            "resources": {
                name: getattr(settings, f"mcp_{name}") for name in ("vcpu", "memory_mib", "disk_mib")
            },
            "network_policy": settings.mcp_network_policy and show_policy(settings.mcp_network_policy.value),
            "auto_lifecycle": _IDLE,
            "suspended_retention": f"{retention}s",
        }
        return cls(request, settings.mcp_sandboxes, settings.mcp_command_seconds)


class Workspace:
    """It knows its sandboxes by their metadata, which forks inherit and no tool can set."""

    def __init__(self, link: Link, terms: Terms, mark: str) -> None:
        self.link = link
        self.terms = terms
        self._mark = {MARK: mark}
        self._policy = terms.request.get("network_policy")
        self._stamp = {_POLICY: hashlib.sha256(json.dumps(self._policy).encode()).hexdigest()[:32]}

    async def all(self) -> list[Json]:
        """Oldest first."""
        return [each for each in await find_all(self.link, (), self._mark) if each["state"] != "deleting"][
            ::-1
        ]

    async def _main(self) -> Json | None:
        return next((each for each in await self.all() if not each["forked_from"]), None)

    def _require_room(self, count: int, among: list[Json]) -> None:
        if len(among) + count > (most := self.terms.sandboxes):
            raise unmet(f"you may have {most} sandboxes at a time; delete_sandbox makes room")

    async def _follow_policy(self) -> None:
        """The operator may have changed it since a sandbox was made. Else what a person has allowed stays."""
        reset = {"mode": "inherit_template_default"}
        change = {"mode": "set", "policy": self._policy} if self._policy else reset
        for each in await self.all():
            if not (self._stamp.items() <= each["metadata"].items() or each["failure"]):
                for body in ({"network_policy": change}, {"metadata": each["metadata"] | self._stamp}):
                    await self.link.perform("PATCH", f"/v1/sandboxes/{each['id']}", body)

    async def _create(self) -> Json:
        self._require_room(1, among=[each for each in await self.all() if each["forked_from"]])
        metadata = self.terms.request.get("metadata", {}) | self._mark | self._stamp
        request = self.terms.request | {"metadata": metadata}
        made = (await self.link.begin("POST", "/v1/sandboxes", request, hold=1))["sandbox_id"]
        if (main := await self._main()) is None:
            raise unmet("the sandbox was deleted as it started")
        if main["id"] != made:  # another call was quicker
            await AsyncSandbox(self.link, made).delete()
        return main

    async def _started(self, found: Json) -> AsyncSandbox:
        box, deadline = AsyncSandbox(self.link, found["id"]), time.monotonic() + _START_SECONDS
        while found["state"] in ("creating", "starting"):
            if time.monotonic() > deadline:
                first = (name := found["template"]) in built_ins.ON_DEMAND
                why = f" The template {name} is built at its first use, which takes some minutes." * first
                raise SpaceError(Code.NOT_READY, f"the sandbox is still starting.{why} Call again shortly")
            await asyncio.sleep(0.1)
            found = await box.info()
        if found["failure"] and not found["start"]:
            await box.delete()
            raise unmet(f"the sandbox could not be started: {found['failure']['message']}")
        return box

    async def find(self, sandbox_id: str | None) -> AsyncSandbox | None:
        if not sandbox_id:
            return AsyncSandbox(self.link, main["id"]) if (main := await self._main()) else None
        if sandbox_id not in (own := [each["id"] for each in await self.all()]):
            known = ", ".join(own) or "none yet"
            raise SpaceError(Code.NOT_FOUND, f"there is no sandbox {excerpt(sandbox_id)}; you have {known}")
        return AsyncSandbox(self.link, sandbox_id)

    async def sandbox(self, sandbox_id: str | None) -> AsyncSandbox:
        """With no id the main one, which is made if there is none."""
        await self._follow_policy()
        if sandbox_id and (box := await self.find(sandbox_id)):
            return box
        return await self._started(await self._main() or await self._create())

    async def fork(self, box: AsyncSandbox, count: int) -> list[str]:
        self._require_room(count, among=await self.all())
        children = await box.fork(count)
        try:
            self._require_room(0, among=await self.all())  # another call may have forked meanwhile
        except SpaceError:
            for child in children:
                await child.delete()
            raise
        return [each.id for each in children]

    async def clear(self) -> None:
        await asyncio.gather(*(AsyncSandbox(self.link, each["id"]).delete() for each in await self.all()))
