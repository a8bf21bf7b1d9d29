"""envd's calls on processes."""

import asyncio
import base64
import codecs
import signal
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing
from typing import Annotated

from pydantic import Field
from starlette.responses import JSONResponse, Response

from spacebox.api.e2b import rpc
from spacebox.api.e2b.calls import Call, past_deadline
from spacebox.api.e2b.requests import Json
from spacebox.api.e2b.rpc import Message
from spacebox.api.requests import Items, Map
from spacebox.control.attachment import Attachment
from spacebox.model import events, ids, limits, sessions
from spacebox.model.commands import Breach, CommandSpec, Exit, ExitStatus, Process, Window
from spacebox.model.errors import Code, SpaceError, invalid, not_found
from spacebox.model.states import State

_SIGNALS: dict[str | int, int] = {
    spelling: number
    for number in (signal.SIGKILL, signal.SIGTERM)
    for spelling in (f"SIGNAL_{number.name}", number)
}
_CAUSES = {
    Breach.MEMORY: "the sandbox ran out of memory",
    Breach.PROCESSES: "the sandbox reached its limit of processes",
    Breach.DISK: "the sandbox's disk is full",
}
_LISTED = 10 * limits.PAGE_ITEMS


class Size(Message):
    cols: int = 80
    rows: int = 24


class Pty(Message):
    size: Size = Size()

    def window(self) -> Window:
        return Window(self.size.cols, self.size.rows)


class Config(Message):
    cmd: str
    args: Items[str] = []
    envs: Map[str] = {}
    cwd: str | None = None


class Start(Message):
    process: Config
    pty: Pty | None = None
    tag: str | None = None
    stdin: bool | None = None


class Selector(Message):
    pid: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    tag: Annotated[str, Field(max_length=limits.NAME_BYTES)] | None = None


class Selecting(Message):
    process: Selector


class Input(Message):
    stdin: bytes | None = None
    pty: bytes | None = None


class Data(Message):
    input: Input = Input()


class SendInput(Selecting, Data):
    pass


class StreamInput(Message):
    start: Selecting | None = None
    data: Data | None = None


class Update(Selecting):
    pty: Pty | None = None


class SendSignal(Selecting):
    signal: str | int = 0


def whole_characters(data: bytes) -> int:
    """How much of it can be decoded without what comes next."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(data[-3:])
    return len(data) - len(decoder.getstate()[0])


def _data(name: str, data: bytes) -> Json:
    return {"event": {"data": {name: base64.b64encode(data).decode()}}}


def _end(ending: Exit) -> Json:
    status = f"exit status {ending.code}"
    if ending.signal:
        status = f"signal: {(signal.strsignal(ending.signal) or '').lower()}"
    elif ending.status is ExitStatus.UNKNOWN:
        status = "the process is no longer known"
    shown = {"exitCode": -1 if ending.signal else ending.code, "exited": not ending.signal, "status": status}
    error = f"{status}: {_CAUSES[ending.cause]}" if ending.cause else status
    return {"event": {"end": shown | ({"error": error} if ending.code else {})}}


async def _messages(call: Call, attachment: Attachment, on_terminal: bool, began: float) -> rpc.Messages:
    held: dict[str, bytes] = {}
    async with aclosing(attachment.follow()) as source:
        async for event in call.paced(source, began):
            match event:
                case events.Started(_, pid):
                    yield {"event": {"start": {"pid": pid or 0}}}
                case events.Output(stderr, _, data):
                    name = "pty" if on_terminal else "stderr" if stderr else "stdout"
                    data = held.get(name, b"") + data
                    held[name] = data[(cut := whole_characters(data)) :]
                    if cut:
                        yield _data(name, data[:cut])
                case events.Exited(_, ending, _):
                    for name, rest in held.items():
                        if rest:
                            yield _data(name, rest)
                    if ending.status is ExitStatus.TIMED_OUT:
                        raise past_deadline()
                    if (
                        ending.cause is Breach.MEMORY and not on_terminal
                    ):  # which is all that an exception shows
                        yield _data("stderr", f"spacebox: {_CAUSES[ending.cause]}\n".encode())
                    yield _end(ending)
                    return
                case events.Reconnecting() if attachment.sandbox.state is not State.RUNNING:
                    raise rpc.Gone
                case events.Closed():
                    raise rpc.Gone
                case events.Quiet():
                    yield {"event": {"keepalive": {}}}


def _spec(call: Call, asked: Start) -> CommandSpec:
    config, spec = asked.process, call.sandbox.spec
    marks = {
        "E2B_SANDBOX": "true",
        "E2B_SANDBOX_ID": ids.bare(call.sandbox.id),
        "E2B_TEMPLATE_ID": spec.template_name,
    }
    if (cwd := config.cwd or None) and not cwd.startswith(("/", "~")):
        cwd = f"~/{cwd}"
    return CommandSpec(
        argv=(config.cmd, *config.args),
        env={name: value for name, value in marks.items() if name not in spec.env} | config.envs,
        cwd=cwd,
        user=call.user,
        timeout_seconds=call.timeout,
        stdin=asked.stdin is not False,
        pty=asked.pty.window() if asked.pty else None,
        tag=asked.tag or None,
    )


async def start(call: Call) -> Response:
    began, control = asyncio.get_running_loop().time(), call.control
    spec = _spec(call, await rpc.only(call.request, Start))
    issued = await control.sessions.create_for(call.sandbox, sessions.Kind.PROCESS, spec)

    async def source(stack: AsyncExitStack) -> rpc.Messages:
        attach = control.commands.attach(issued.session, interactive=True, running=issued.running)
        try:
            return _messages(call, await stack.enter_async_context(attach), spec.pty is not None, began)
        except SpaceError as error:
            raise (
                invalid(error.message) if error.code in (Code.NOT_FOUND, Code.FORBIDDEN) else error
            ) from None

    return rpc.stream(source, call.is_gone)


async def _select(call: Call, selector: Selector, *, alive: bool = True) -> Process:
    process = await call.control.processes.select(*call.target, selector.pid, selector.tag)
    if alive and process.exit:
        raise not_found("the process")
    return process


async def connect(call: Call) -> Response:
    """It gives all the output that the guest has kept, and the exit of one that has ended."""
    began, commands = asyncio.get_running_loop().time(), call.control.commands
    process = await _select(call, (await rpc.only(call.request, Selecting)).process, alive=False)
    session = await commands.by_owner(*call.target, process.id)

    async def source(stack: AsyncExitStack) -> rpc.Messages:
        attachment = await stack.enter_async_context(commands.attach(session, onlooker=True))
        return _messages(call, attachment, process.on_terminal, began)

    return rpc.stream(source, call.is_gone)


def _show(process: Process) -> Json:
    envs = {
        name: value
        for name, value in process.env.items()
        if not name.startswith(("E2B_SANDBOX", "E2B_TEMPLATE"))
    }
    cwd = process.cwd and process.cwd.removeprefix("~/")
    config = {"cmd": "".join(process.argv[:1]), "args": process.argv[1:], "envs": envs, "cwd": cwd}
    return {"pid": process.pid, "config": config, "tag": process.tag}


async def list_processes(call: Call) -> Response:
    shown: list[Json] = []
    after, size = "", 0
    while len(shown) < _LISTED and size < limits.LISTING_BYTES:
        page = await call.control.processes.page(*call.target, after, limits.PAGE_ITEMS)
        shown += [_show(each) for each in page.items if each.id.startswith(ids.Prefix.COMMAND)]
        if not page.more or page.items[-1].id <= after:
            break
        after, size = page.items[-1].id, size + len(repr(page.items))
    return JSONResponse({"processes": shown})


async def _write(call: Call, process: Process, given: Input) -> None:
    if (data := given.pty if process.on_terminal else given.stdin) is None:
        kind = "a terminal, and takes pty" if process.on_terminal else "no terminal, and takes stdin"
        raise SpaceError(Code.INTERNAL, f"the process has {kind} as its input")
    try:
        await call.control.processes.write(*call.target, process.id, data)
    except SpaceError as error:
        raise SpaceError(Code.INTERNAL, error.message) if error.code is Code.CONFLICT else error from None


async def send_input(call: Call) -> Response:
    asked = await rpc.unary(call.request, SendInput)
    await _write(call, await _select(call, asked.process), asked.input)
    return JSONResponse({})


async def stream_input(call: Call) -> Response:
    process = None
    async with aclosing(rpc.incoming(call.request, StreamInput)) as messages:
        async for message in messages:
            if message.start:
                process = await _select(call, message.start.process)
            elif message.data:
                if process is None:
                    raise invalid("the stream must begin with a start")
                await _write(call, process, message.data.input)
    return rpc.single()


async def close_stdin(call: Call) -> Response:
    if (process := await _select(call, (await rpc.unary(call.request, Selecting)).process)).on_terminal:
        raise invalid("a terminal's input cannot be closed; send it Ctrl-D")
    await call.control.processes.close_input(*call.target, process.id)
    return JSONResponse({})


async def update(call: Call) -> Response:
    process = await _select(call, (asked := await rpc.unary(call.request, Update)).process)
    if asked.pty:
        await call.control.processes.resize(*call.target, process.id, asked.pty.window())
    return JSONResponse({})


async def send_signal(call: Call) -> Response:
    if (asked := await rpc.unary(call.request, SendSignal)).signal not in _SIGNALS:
        raise invalid("the signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM")
    process = await _select(call, asked.process)
    await call.control.processes.signal(*call.target, process.id, _SIGNALS[asked.signal])
    return JSONResponse({})


CALLS: dict[str, Callable[[Call], Awaitable[Response]]] = {
    "/process.Process/Start": start,
    "/process.Process/Connect": connect,
    "/process.Process/List": list_processes,
    "/process.Process/SendInput": send_input,
    "/process.Process/StreamInput": stream_input,
    "/process.Process/CloseStdin": close_stdin,
    "/process.Process/Update": update,
    "/process.Process/SendSignal": send_signal,
}
