"""A command or a file watch on a WebSocket: its events one way; stdin, signals and window size the other."""

import asyncio
import base64
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, suppress

from spacebox.control.attachment import Attachment
from spacebox.control.stdin import Stdin
from spacebox.control.watches import Watch
from spacebox.dataplane.conversation import (
    NORMAL,
    RESTARTING,
    Attach,
    Conversation,
    Input,
    Message,
    Refusal,
    Resize,
    Signal,
)
from spacebox.dataplane.frames import Frame, Framer, error_frame
from spacebox.model import events
from spacebox.model.commands import Window
from spacebox.model.errors import SpaceError
from spacebox.model.sessions import Session
from spacebox.wire.racing import first_of

_WAITING_INPUTS = 16
_ANSWER_SECONDS = 1


class Interaction:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._send = conversation.send
        self._inputs: asyncio.Queue[tuple[Callable[[], Awaitable[None]], Frame]] = asyncio.Queue(
            _WAITING_INPUTS
        )
        self._obeying, self._feeding = asyncio.Lock(), asyncio.Lock()
        self._code = NORMAL

    async def _await_answers(self) -> None:
        """The frame that ended the command is answered on another connection, which the exit can overtake."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS), self._obeying, self._feeding:
                pass

    async def _speak(self, attachment: Attachment | Watch, framer: Framer) -> None:
        code = RESTARTING
        try:
            async with aclosing(attachment.follow()) as stream:
                async for event in stream:
                    if isinstance(event, events.Exited):
                        await self._await_answers()
                    if isinstance(event, events.Quiet) and self._inputs.full():
                        # Nothing is reading the socket, so only a write can find that the client has gone.
                        await self._send({"type": "heartbeat"})
                    for frame, number in framer.frames(event):
                        await self._send(frame if number is None else frame | {"id": number})
                        code = NORMAL if frame["type"] == "closed" else code
        except SpaceError as error:
            await self._send(error_frame("backend_stream_error", error))
        else:
            self._code = code

    async def _listen(self, session: Session, stdin: Stdin | None) -> None:
        while True:
            try:
                message = await self._conversation.receive()
                if message.type == "close":
                    await self._send({"type": "closed", "reason": "client_closed"})
                    return
                async with self._obeying:
                    await self._obey(message, session, stdin)
            except Refusal as refusal:
                await self._send(refusal.frame)
            except SpaceError as error:
                await self._send(error_frame("backend_stream_error", error))

    async def _obey(self, message: Message, session: Session, stdin: Stdin | None) -> None:
        """Input waits in a queue, so that a signal can pass a command that does not read."""
        if isinstance(message, Attach):
            raise Refusal("already_attached", "this connection is attached")
        if stdin is None:
            if message.type != "heartbeat":
                raise Refusal("input_not_supported", "a file watch takes no input")
            await self._send({"type": "control_accepted", "seq": message.seq})
            return
        spec = session.command
        if isinstance(message, Resize):
            if not spec.pty:
                raise Refusal("resize_not_supported", "the command has no pty")
            if not (1 <= message.cols <= 65535 and 1 <= message.rows <= 65535):
                raise Refusal("invalid_resize", "cols and rows must be between 1 and 65535")
            await stdin.resize(Window(message.cols, message.rows))
            return
        accepted = {"type": "control_accepted", "seq": message.seq}
        if isinstance(message, Input):
            if not (spec.stdin or spec.pty):
                raise Refusal("input_not_supported", "the command was created without stdin")
            try:
                data = base64.b64decode(message.data_base64, validate=True)
            except ValueError:
                raise Refusal("attach_frame_invalid", "data_base64 is not standard base64") from None
            await self._inputs.put(
                (
                    lambda: stdin.write(data, message.offset, message.writer),
                    accepted | {"type": "input_accepted"},
                )
            )
        elif message.type == "close_stdin":
            if spec.pty:
                raise Refusal("input_not_supported", "a pty cannot be closed; send Ctrl-D")
            await self._inputs.put((stdin.close, accepted))
        else:
            if isinstance(message, Signal):
                await stdin.signal(message.signal)
            await self._send(accepted)

    async def _feed(self) -> None:
        while True:
            action, accepted = await self._inputs.get()
            async with self._feeding:
                try:
                    await action()
                except SpaceError as error:
                    accepted = error_frame("input_not_supported", error) | {"seq": accepted["seq"]}
                await self._send(accepted)

    async def _end_if_revoked(self, revoked: asyncio.Event) -> None:
        """Also for a client that reads nothing, and could go on sending."""
        await revoked.wait()
        with suppress(TimeoutError):
            async with asyncio.timeout(_ANSWER_SECONDS):
                await self._send({"type": "closed", "reason": "revoked"})

    async def relay(self, source: Attachment | Watch, framer: Framer) -> int:
        """Returns the code to close with."""
        async with AsyncExitStack() as stack:
            stdin = await stack.enter_async_context(Stdin(source)) if isinstance(source, Attachment) else None
            await first_of(
                self._speak(source, framer),
                self._listen(source.session, stdin),
                self._feed(),
                self._end_if_revoked(source.revoked),
            )
        return self._code
