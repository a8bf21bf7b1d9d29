"""A sandbox, on asyncio. `sync` has the same, blocking."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Literal, Self, Unpack
from urllib.parse import quote

from spacebox.client import code as kernels
from spacebox.client import discovery, options
from spacebox.client.code import CodeContext, Execution
from spacebox.client.discovery import Where
from spacebox.client.durations import Duration, spell
from spacebox.client.files import AsyncFiles, GuestPath, query
from spacebox.client.link import Json, Link, new_key
from spacebox.client.options import Changeable, Options
from spacebox.client.ports import AsyncPorts
from spacebox.client.process import AsyncProcess
from spacebox.client.values import Change, CommandFailed, Output, ProcessInfo, Result, Snapshot, path_in
from spacebox.model.errors import Code, SpaceError, excerpt, invalid, not_found

Command = str | Sequence[str]
"""A line for bash, or a program and its arguments."""


def pick(text: str, items: Sequence[Json], what: str, prefix: str = "") -> Json:
    """By name, or else by the start of an id."""
    found = [item for item in items if item["name"] == text]
    found = found or [item for item in items if text and item["id"].startswith((text, prefix + text))]
    if not found:
        raise not_found(f"the {what} {excerpt(text)}")
    if len(found) > 1:
        raise invalid(f"{excerpt(text)} could be any of {', '.join(item['id'] for item in found[:5])}")
    return found[0]


async def find_all(
    link: Link, states: Sequence[str] = (), metadata: Mapping[str, str] | None = None
) -> list[Json]:
    pairs = [f"{key}={value}" for key, value in (metadata or {}).items()]
    return await link.items("/v1/sandboxes", {"state": list(states), "metadata": pairs})


def _command(
    command: Command, cwd: GuestPath | None, env: Mapping[str, str] | None, user: str | None
) -> Json:
    argv = ["bash", "-c", command] if isinstance(command, str) else list(command)
    return {"command": argv, "cwd": cwd and os.fspath(cwd), "env": dict(env or {}), "user": user}


def _snapshot_name(snapshot: Snapshot | str) -> str:
    return snapshot if isinstance(snapshot, str) else snapshot.id


class AsyncSandbox:
    """A `with` block deletes one that came from `create` or `fork`, and leaves any other."""

    def __init__(self, link: Link, sandbox_id: str, *, owned: bool = False) -> None:
        self._link = link
        self._path = f"/v1/sandboxes/{sandbox_id}"
        self._owned = owned
        self.id = sandbox_id
        self.files = AsyncFiles(link, sandbox_id)
        self.ports = AsyncPorts(link, sandbox_id)

    def __repr__(self) -> str:
        return f"<sandbox {self.id}>"

    @classmethod
    async def requested(cls, link: Link, request: Json, headers: Mapping[str, str] | None = None) -> Self:
        """From the API's own request. A create that fails or is given up leaves nothing."""
        ask = partial(link.begin, "POST", "/v1/sandboxes", request, headers={**new_key(), **(headers or {})})
        queued, accepted = bool(request.get("queue_timeout")), None
        try:
            accepted = await ask(hold=0 if queued else 1)
            await link.finish(accepted, queued=queued)
        except BaseException as error:
            with suppress(SpaceError):
                if accepted or not isinstance(error, Exception):  # the same key leads to the same sandbox
                    await cls(link, (accepted or await ask(hold=0))["sandbox_id"]).delete()
            raise
        return cls(link, accepted["sandbox_id"], owned=True)

    @classmethod
    async def named(cls, link: Link, name: str) -> Self:
        if re.fullmatch(r"sbx_[0-9a-f-]{36}", name):
            return cls(link, name)
        return cls(link, pick(name, await find_all(link), "sandbox", "sbx_")["id"])

    @classmethod
    async def create(cls, template: Snapshot | str | None = None, **given: Unpack[Options]) -> Self:
        """From a template or a snapshot. It returns once the sandbox runs."""
        request = options.create_request(_snapshot_name(template) if template else None, given)
        return await cls.requested(discovery.asyncio_link(given), request)

    @classmethod
    async def connect(cls, sandbox: str, **where: Unpack[Where]) -> Self:
        """By its name or id. A scoped token takes the whole id."""
        return await cls.named(discovery.asyncio_link(where), sandbox)

    @classmethod
    async def find(
        cls, states: Sequence[str] = (), metadata: Mapping[str, str] | None = None, **where: Unpack[Where]
    ) -> list[Self]:
        link = discovery.asyncio_link(where)
        return [cls(link, each["id"]) for each in await find_all(link, states, metadata)]

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._owned:
            await self.delete()

    async def info(self) -> Json:
        """As the API shows it."""
        shown: Json = await self._link.call("GET", self._path)
        return shown

    async def state(self) -> str:
        return str((await self.info())["state"])

    async def stats(self) -> Json:
        shown: Json = await self._link.call("GET", f"{self._path}/stats")
        return shown

    async def update(self, **given: Unpack[Changeable]) -> None:
        """Any of the options on the network replaces the whole policy."""
        await self._link.perform("PATCH", self._path, options.update_request(given))

    async def set_timeout(self, timeout: Duration) -> None:
        body = {"timeout": spell(timeout, whole=True)}
        await self._link.call("POST", f"{self._path}:set_timeout", body, headers=new_key())

    async def token(
        self, *abilities: Literal["commands", "files", "ports"], expires_in: Duration = "15m"
    ) -> str:
        """A token for this sandbox alone, which cannot change its policy."""
        body = {"abilities": abilities, "expires_in": spell(expires_in, whole=True)}
        return str((await self._link.call("POST", f"{self._path}/tokens", body, repeatable=True))["token"])

    def prepare(self, request: Json) -> AsyncProcess:
        """From the API's own request. It starts when it is first read."""
        return AsyncProcess(self._link, self.id, request)

    async def _detached(self, request: Json) -> AsyncProcess:
        await (process := self.prepare(request)).begin()
        await process.detach()
        return process

    async def run(
        self,
        command: Command,
        *,
        cwd: GuestPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: Duration | None = None,
        input: bytes | str | None = None,
        on_output: Callable[[Output], object] | None = None,
        check: bool = False,
        max_output: int | None = None,
    ) -> Result:
        """`check` raises CommandFailed unless it ends with 0. An interrupt of this call kills it."""
        request = _command(command, cwd, env, user) | {"timeout": spell(timeout), "stdin": input is not None}
        process = self.prepare(request)
        try:
            if input is not None and await process.write(input):
                await process.close_stdin()
            result = await process.wait(on_output, max_output)
        except BaseException as error:
            with suppress(SpaceError):
                await process.detach()
                if process.id and not isinstance(error, SpaceError):
                    await process.kill()
            raise
        if check and not result.ok:
            raise CommandFailed(excerpt(command) if isinstance(command, str) else command[0], result)
        return result

    async def spawn(
        self,
        command: Command,
        *,
        cwd: GuestPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
        timeout: Duration | None = None,
        stdin: bool = False,
    ) -> AsyncProcess:
        """Starts a command, and leaves it running."""
        return await self._detached(
            _command(command, cwd, env, user) | {"timeout": spell(timeout), "stdin": stdin}
        )

    async def terminal(
        self,
        command: Command = ("bash", "-l"),
        *,
        cols: int = 80,
        rows: int = 24,
        cwd: GuestPath | None = None,
        env: Mapping[str, str] | None = None,
        user: str | None = None,
    ) -> AsyncProcess:
        return await self._detached(
            _command(command, cwd, env, user) | {"size": {"cols": cols, "rows": rows}}
        )

    async def process(self, process_id: str, *, follow: bool = True, read_only: bool = False) -> AsyncProcess:
        """Rejoins a terminal, or reads a command's output from its start; without `follow`, up to now."""
        return AsyncProcess(
            self._link, self.id, None, quote(process_id, safe=""), follow=follow, read_only=read_only
        )

    async def last_process(self) -> str:
        """The id of the newest command or terminal that has started."""
        async with aclosing(self._link.pages(f"{self._path}/sessions")) as pages:
            async for page in pages:
                for session in page["data"]:
                    if session["kind"] in ("process", "terminal") and session["state"] != "pending":
                        return str(session["id"])
        if inherited := await self.processes():  # from a fork or a snapshot
            return inherited[-1].id
        raise SpaceError(Code.NOT_FOUND, "the sandbox has run no command lately")

    async def run_code(
        self,
        code: str,
        *,
        language: str | None = None,
        context: CodeContext | None = None,
        env: Mapping[str, str] | None = None,
        on_event: Callable[[Json], object] | None = None,
    ) -> Execution:
        """In a Jupyter kernel that keeps its variables. An exception in the code is the result's `error`."""
        return await kernels.run(self._link, self._path, code, language, context, env, on_event)

    async def create_context(self, language: str | None = None, cwd: str | None = None) -> CodeContext:
        body = {"language": language, "cwd": cwd}
        return kernels.context_of(await self._link.call("POST", f"{self._path}/code-contexts", body))

    async def contexts(self) -> list[CodeContext]:
        return list(map(kernels.context_of, await self._link.call("GET", f"{self._path}/code-contexts")))

    async def restart_context(self, context: CodeContext) -> None:
        await self._link.call("POST", f"{self._path}/code-contexts/{quote(context.id, safe='')}:restart")

    async def delete_context(self, context: CodeContext) -> None:
        await self._link.call("DELETE", f"{self._path}/code-contexts/{quote(context.id, safe='')}")

    async def processes(self) -> list[ProcessInfo]:
        found = await self._link.items(f"{self._path}/processes")
        return [ProcessInfo(each["process_id"], each["pid"], each["command"], each["user"]) for each in found]

    async def diff(self, path: GuestPath = "/") -> list[Change]:
        """Since the template."""
        found = await self._link.items(f"{self._path}/diff{query(path)}")
        return [
            Change(path_in(each), each["change"], each["file_type"], each["size_bytes"]) for each in found
        ]

    async def act(self, action: str, /, **body: object) -> Json:
        """Any action of the API's, with its result."""
        return await self._link.perform("POST", f"{self._path}:{action}", body or None)

    async def pause(self) -> None:
        await self.act("pause")

    async def suspend(self) -> None:
        await self.act("suspend")

    async def wake(self) -> None:
        await self.act("wake")

    async def stop(self) -> None:
        await self.act("stop")

    async def kill(self) -> bool:
        """Whether the disk was kept."""
        return bool((await self.act("kill"))["controller_response"].get("disk_kept", True))

    async def start(self) -> None:
        await self.act("start")

    async def delete(self) -> None:
        """One that is gone already is no error."""
        try:
            await self._link.perform("DELETE", self._path)
        except SpaceError as error:
            if error.code is not Code.NOT_FOUND:
                raise

    async def checkpoint(self, label: str | None = None, *, keep: bool = False) -> Snapshot:
        """With `keep`, the snapshot outlives the sandbox."""
        made = (await self.act("checkpoint", label=label, keep=keep))["controller_response"]["snapshot_id"]
        return Snapshot.of(await self._link.call("GET", f"/v1/snapshots/{made}"))

    async def snapshots(self) -> list[Snapshot]:
        """Newest first."""
        return list(map(Snapshot.of, await self._link.items(f"{self._path}/snapshots")))

    async def delete_snapshot(self, snapshot: Snapshot | str) -> None:
        """By its id, or by the label of one of this sandbox's."""
        if not (name := _snapshot_name(snapshot)).startswith("snap_"):
            name = pick(
                name, [{"id": each.id, "name": each.label} for each in await self.snapshots()], "snapshot"
            )["id"]
        await self._link.call("DELETE", f"/v1/snapshots/{quote(name, safe='')}")

    async def rollback(self, snapshot: Snapshot | str, *, restart: bool = True) -> None:
        await self.act("rollback", snapshot_name=_snapshot_name(snapshot), auto_restart=restart)

    async def _forked(self, accepted: Json) -> tuple[list[Self], list[Json]]:
        results = (await self._link.finish(accepted))["result"]["results"]
        made = [each["sandbox_id"] for each in results if "sandbox_id" in each]
        errors = [dict(each["error"]) for each in results if "error" in each]
        return [type(self)(self._link, each, owned=True) for each in made], errors

    async def fork(self, count: int = 1, *, partial: bool = False) -> list[Self]:
        """Copies with its memory, processes and disk. All start or none is left; or with `partial`, some."""
        accepted = await self._link.begin("POST", f"{self._path}:fork", {"count": count}, hold=0)
        try:
            children, errors = await self._forked(accepted)
        except SpaceError:
            raise
        except BaseException:  # given up, so nobody would learn the ids
            with suppress(SpaceError):
                for child in (await self._forked(accepted))[0]:
                    await child.delete()
            raise
        if errors and not (partial and children):
            for child in children:
                await child.delete()
            message = f"{len(errors)} of {count} forks did not start: {errors[0].pop('message')}"
            raise SpaceError(Code(errors[0].pop("code")), message, errors[0])
        return children
