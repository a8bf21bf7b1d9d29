"""The WebSocket attach: a command's output one way, its stdin, signals and window size the other."""

import asyncio
import base64
import json
from collections.abc import Awaitable, Callable
from contextlib import aclosing, suppress
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from starlette.websockets import WebSocket, WebSocketDisconnect

from spacebox.control.agents import Quota
from spacebox.control.attachment import Attachment
from spacebox.control.service import Control
from spacebox.control.stdin import Stdin
from spacebox.dataplane import tokens
from spacebox.dataplane.frames import Frame, Framer, error_frame, last_event_id
from spacebox.model import events, ids, limits
from spacebox.model.commands import Session, Window
from spacebox.model.errors import Code, SpaceError, invalid

_FIRST_FRAME_SECONDS = 5
_WAITING_INPUTS = 16
_ANSWER_SECONDS = 1
_NORMAL, _REFUSED, _RESTARTING = 1000, 1008, 1012

_ATTACH_CODES = {
    Code.UNAUTHORIZED: "unauthenticated",
    Code.FORBIDDEN: "forbidden",
    Code.NOT_READY: "session_not_ready",
    Code.RATE_LIMITED: "too_many_attached_streams",
}


class _Incoming(BaseModel):
    model_config = ConfigDict(strict=True)


class _Attach(_Incoming):
    type: Literal["attach"]
    token: str


class _Input(_Incoming):
    type: Literal["input"]
    seq: int
    data_base64: str
    offset: int | None = Field(None, ge=0, lt=2**63)


class _Bare(_Incoming):
    type: Literal["close_stdin", "heartbeat", "close"]
    seq: int = 0


class _Signal(_Incoming):
    type: Literal["signal"]
    seq: int
    signal: int = Field(ge=1, le=64)


class _Resize(_Incoming):
    type: Literal["resize"]
    cols: int
    rows: int


_Message = _Attach | _Input | _Bare | _Signal | _Resize
_MESSAGES: TypeAdapter[_Message] = TypeAdapter(Annotated[_Message, Field(discriminator="type")])


class _Refusal(Exception):
    def __init__(self, code: str, error: SpaceError | str) -> None:
        self.frame = error_frame(code, invalid(error) if isinstance(error, str) else error)


class _Conversation:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
        self._inputs: asyncio.Queue[tuple[Callable[[], Awaitable[None]], Frame]] = asyncio.Queue(
            _WAITING_INPUTS
        )
        self._obeying, self._feeding = asyncio.Lock(), asyncio.Lock()
        self._closed = False

    async def send(self, frame: Frame) -> None:
        """Nothing follows `closed`, though the other tasks run a moment longer."""
        if self._closed:
            return
        self._closed = frame["type"] == "closed"
        try:
            await self._socket.send_text(json.dumps(frame, separators=(",", ":")))
        except RuntimeError:  # Starlette's word for a socket that another task has seen close
            raise WebSocketDisconnect from None

    async def _receive(self) -> _Message:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        if message.get("text") is None:
            raise _Refusal("binary_client_frames_not_supported", "frames must be JSON text")
        try:
            return _MESSAGES.validate_json(message["text"])
        except ValueError:
            raise _Refusal(
                "attach_frame_invalid", "the frame is not JSON of a known type and shape"
            ) from None

    async def first_frame_token(self) -> str:
        try:
            async with asyncio.timeout(_FIRST_FRAME_SECONDS):
                message = await self._receive()
            if not isinstance(message, _Attach):
                raise _Refusal("attach_required", "the first frame must be `attach`, with the token")
            return tokens.check_shape(message.token)
        except TimeoutError:
            raise _Refusal(
                "attach_deadline_exceeded", f"no token came within {_FIRST_FRAME_SECONDS} s"
            ) from None
        except SpaceError as error:
            raise _Refusal("invalid_token", error) from None

    async def _await_answers(self) -> None:
        """The frame that ended the command is answered on another connection, which the exit can overtake."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS), self._obeying, self._feeding:
                pass

    async def _speak(self, attachment: Attachment, framer: Framer) -> int:
        code = _RESTARTING
        try:
            async with aclosing(attachment.follow()) as stream:
                async for event in stream:
                    if isinstance(event, events.Exited):
                        await self._await_answers()
                    if isinstance(event, events.Quiet) and self._inputs.full():
                        # Nothing is reading the socket, so only a write can find that the client has gone.
                        await self.send({"type": "heartbeat"})
                    for frame, number in framer.frames(event):
                        await self.send(frame if number is None else frame | {"id": number})
                        code = _NORMAL if frame["type"] == "closed" else code
        except SpaceError as error:
            await self.send(error_frame("backend_stream_error", error))
            return _NORMAL
        return code

    async def _listen(self, session: Session, stdin: Stdin) -> int:
        while True:
            try:
                message = await self._receive()
                if message.type == "close":
                    await self.send({"type": "closed", "reason": "client_closed"})
                    return _NORMAL
                async with self._obeying:
                    await self._obey(message, session, stdin)
            except _Refusal as refusal:
                await self.send(refusal.frame)
            except SpaceError as error:
                await self.send(error_frame("backend_stream_error", error))

    async def _obey(self, message: _Message, session: Session, stdin: Stdin) -> None:
        """Input waits in a queue, so that a signal can pass a command that does not read."""
        spec = session.spec
        if isinstance(message, _Attach):
            raise _Refusal("already_attached", "this connection is attached")
        if isinstance(message, _Resize):
            if not spec.pty:
                raise _Refusal("resize_not_supported", "the command has no pty")
            if not (1 <= message.cols <= 65535 and 1 <= message.rows <= 65535):
                raise _Refusal("invalid_resize", "cols and rows must be between 1 and 65535")
            await stdin.resize(Window(message.cols, message.rows))
            return
        accepted = {"type": "control_accepted", "seq": message.seq}
        if isinstance(message, _Input):
            if not (spec.stdin or spec.pty):
                raise _Refusal("input_not_supported", "the command was created without stdin")
            try:
                data = base64.b64decode(message.data_base64, validate=True)
            except ValueError:
                raise _Refusal("attach_frame_invalid", "data_base64 is not standard base64") from None
            await self._inputs.put(
                (lambda: stdin.write(data, message.offset), accepted | {"type": "input_accepted"})
            )
        elif message.type == "close_stdin":
            if spec.pty:
                raise _Refusal("input_not_supported", "a pty cannot be closed; send Ctrl-D")
            await self._inputs.put((stdin.close, accepted))
        else:
            if isinstance(message, _Signal):
                await stdin.signal(message.signal)
            await self.send(accepted)

    async def _feed(self) -> int:
        while True:
            action, accepted = await self._inputs.get()
            async with self._feeding:
                try:
                    await action()
                except SpaceError as error:
                    accepted = error_frame("input_not_supported", error) | {"seq": accepted["seq"]}
                await self.send(accepted)

    async def relay(self, attachment: Attachment, framer: Framer) -> int:
        """Returns the code to close with."""
        async with Stdin(attachment) as stdin, asyncio.TaskGroup() as group:
            jobs = (self._speak(attachment, framer), self._listen(attachment.session, stdin), self._feed())
            done, pending = await asyncio.wait(
                map(group.create_task, jobs), return_when=asyncio.FIRST_COMPLETED
            )
            for task in pending:
                task.cancel()
        return done.pop().result()


def _attach_code(error: SpaceError, authenticated: bool) -> str:
    if error.code is Code.NOT_FOUND and not authenticated:
        return "session_not_found"
    if error.code is Code.CONFLICT:
        return "session_already_attached" if error.retryable else "route_state_invalid"
    return _ATTACH_CODES.get(error.code, "backend_stream_error")


class Attaches:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._strangers = Quota(limits.UNAUTHENTICATED_SOCKETS, "sockets without a token from one address")

    async def _first_frame_token(self, socket: WebSocket, conversation: _Conversation) -> str:
        try:
            with self._strangers.take(socket.client.host if socket.client else ""):
                return await conversation.first_frame_token()
        except SpaceError as error:
            raise _Refusal("too_many_unauthenticated_sockets", error) from None

    async def serve(self, socket: WebSocket) -> None:
        """What the handshake shows to be wrong is an HTTP error; the rest comes as an `error` frame."""
        commands = self._control.commands
        session_id = ids.parse(ids.Prefix.COMMAND, socket.path_params["session_id"])
        token = tokens.attachment_token(socket)
        framer = Framer(
            last_event_id(socket.headers.get("last-event-id", socket.query_params.get("last_event_id")))
        )
        session = await commands.by_token(session_id, token) if token else None
        offered = tokens.subprotocols(socket)
        await socket.accept(offered[0] if offered else None)
        conversation, code = _Conversation(socket), _REFUSED
        try:
            try:
                session = session or await commands.by_token(
                    session_id, await self._first_frame_token(socket, conversation)
                )
                async with commands.attach(session, framer.after, interactive=True) as attachment:
                    code = await conversation.relay(attachment, framer)
            except _Refusal as refusal:
                await conversation.send(refusal.frame)
            except SpaceError as error:
                frame = error_frame(_attach_code(error, session is not None), error)
                await conversation.send(frame | {"reason": error.code})
            with suppress(RuntimeError):
                await socket.close(code)
        except* WebSocketDisconnect:
            pass
