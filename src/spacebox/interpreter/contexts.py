"""A context: one kernel, which runs one execution at a time and is replaced when it dies."""

import asyncio
import json
import os
import queue
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import AsyncKernelManager

from spacebox.interpreter import lines
from spacebox.interpreter.languages import LANGUAGES, Variables
from spacebox.interpreter.lines import Json

Tell = Callable[[Json], Awaitable[None]]

_RUN = Path("/.spacebox/run")
_START_SECONDS = 240
_LOOK_SECONDS = 0.25
# A cell that has been interrupted for this long and still runs costs its kernel.
_STUBBORN_SECONDS = 15
_AGAIN_SECONDS = 3


class Died(Exception):
    pass


def _sandbox() -> tuple[str, dict[str, str]]:
    """Its id and its variables. Both change under a kernel that has come from a snapshot."""
    try:
        name = (_RUN / "sandbox-id").read_text().strip()
        variables: dict[str, str] = json.loads((_RUN / "variables.json").read_text())
    except (OSError, ValueError):
        return "", {}
    marks = {"E2B_SANDBOX": "true", "E2B_SANDBOX_ID": name.removeprefix("sbx_").replace("-", "")}
    return name, marks | variables


async def _nobody(_: Json) -> None:
    return


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self._language = LANGUAGES[language]
        self._turn = asyncio.Lock()
        self._manager: Any = None
        self._client: Any = None
        self._count = 0
        self._removed = False
        self._known: tuple[str, dict[str, str]] = "", {}

    def show(self) -> Json:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    async def _start(self) -> None:
        await self._end()
        self._manager = manager = AsyncKernelManager()
        mode = "message" if self._language.by_message else "signal"
        manager._kernel_spec = KernelSpec(argv=list(self._language.argv), interrupt_mode=mode)
        self._count, self._known = 0, ((now := _sandbox())[0], {})
        await manager.start_kernel(cwd=self.cwd, env={**os.environ, **now[1]})
        self._client = manager.client()
        self._client.start_channels(stdin=False, hb=False, control=False)
        deadline = time.monotonic() + _START_SECONDS
        # What a kernel publishes before our subscription has reached it is lost.
        while await manager.is_alive() and time.monotonic() < deadline:
            self._client.kernel_info()
            with suppress(queue.Empty):
                await self._client.get_iopub_msg(timeout=_LOOK_SECONDS)
                return
        raise Died("the kernel did not start")

    async def _end(self) -> None:
        manager, client, self._manager, self._client = self._manager, self._client, None, None
        if client:
            client.stop_channels()
        if manager and manager.has_kernel:
            await manager.shutdown_kernel(now=True)

    async def _next(self) -> Json | None:
        with suppress(queue.Empty):
            message: Json = await self._client.get_iopub_msg(timeout=_LOOK_SECONDS)
            return message
        if not await self._manager.is_alive():
            code = self._manager.provisioner.process.returncode if self._manager.has_kernel else None
            hint = ", as it is when the sandbox runs out of memory" if code == -9 else ""
            raise Died(
                f"the kernel was killed{hint}" if code and code < 0 else f"the kernel ended with {code}"
            )
        return None

    async def _run(self, code: str, tell: Tell = _nobody, left: Callable[[], bool] = bool) -> None:
        """What tells nobody leaves no trace in the kernel's history."""
        asked = self._client.execute(code, silent=tell is _nobody, allow_stdin=False, stop_on_error=False)
        interrupted, signalled, begun = 0.0, 0.0, False
        while True:
            message = await self._next()
            if message and message["parent_header"].get("msg_id") == asked:
                if message["content"].get("execution_state") == "idle":
                    break
                begun = True
                if line := lines.of(message["msg_type"], message["content"]):
                    await tell(line)
            # A kernel ignores the signal until it is inside the cell.
            if begun and left() and time.monotonic() > signalled + _AGAIN_SECONDS:
                interrupted, signalled = interrupted or time.monotonic(), time.monotonic()
                await self._manager.interrupt_kernel()
            if interrupted and time.monotonic() > interrupted + _STUBBORN_SECONDS:
                raise Died("the kernel did not heed an interrupt")
        while await self._client.shell_channel.msg_ready():
            await self._client.get_shell_msg()

    async def _prepare(self) -> None:
        if self._manager is None or not await self._manager.is_alive():
            await self._start()
        (name, variables), (known_name, known) = (now := _sandbox()), self._known
        changed = {
            key: variables.get(key) for key in {*known, *variables} if known.get(key) != variables.get(key)
        }
        steps = [
            self._language.assign(changed) if changed else "",
            self._language.reseed if name != known_name else "",
        ]
        if code := "\n".join(filter(None, steps)):
            await self._run(code)
        self._known = now

    async def warm_up(self) -> None:
        async with self._turn:
            await self._prepare()

    async def _execute(self, code: str, env: Variables, tell: Tell, left: Callable[[], bool]) -> None:
        language = self._language
        await self._prepare()
        if env:
            await self._run((language.lend or language.assign)(env))
        self._count += 1
        await tell({"type": "number_of_executions", "execution_count": self._count})
        await self._run(code, tell, left)
        if env:
            await self._run(
                language.take_back or language.assign({name: self._known[1].get(name) for name in env})
            )

    async def execute(self, code: str, env: Variables, tell: Tell, left: Callable[[], bool]) -> None:
        """`left` says whether the client has gone, which interrupts the code."""
        async with self._turn:
            try:
                if self._removed:
                    await tell(
                        lines.error("ContextRemoved", "the context was removed before the code could run")
                    )
                elif not left():
                    await self._execute(code, env, tell, left)
            except (Died, OSError) as cause:
                await self._end()
                await tell(
                    lines.error(
                        "KernelDied", f"{cause}. The next execution gets a new one, with no variables"
                    )
                )

    async def stop(self, *, for_good: bool = False) -> None:
        """Also in the middle of an execution, which is told so."""
        self._removed = for_good
        if self._turn.locked() and self._manager and self._manager.has_kernel:
            await self._manager.signal_kernel(9)
        async with self._turn:
            await self._end()
