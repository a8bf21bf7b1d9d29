"""The JSON frames of a session's WebSocket, whatever its kind."""

import asyncio
import json
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
from starlette.websockets import WebSocket, WebSocketDisconnect

from spacebox.dataplane import tokens
from spacebox.dataplane.frames import Frame, error_frame
from spacebox.model.errors import SpaceError, invalid

_FIRST_FRAME_SECONDS = 5
NORMAL, REFUSED, RESTARTING = 1000, 1008, 1012


class _Incoming(BaseModel):
    model_config = ConfigDict(strict=True)


class Attach(_Incoming):
    type: Literal["attach"]
    token: str


class Input(_Incoming):
    type: Literal["input"]
    seq: int
    data_base64: str
    offset: int | None = Field(None, ge=0, lt=2**63)
    writer: str = Field("", max_length=64)


class Bare(_Incoming):
    type: Literal["close_stdin", "heartbeat", "close"]
    seq: int = 0


class Signal(_Incoming):
    type: Literal["signal"]
    seq: int
    signal: int = Field(ge=1, le=64)


class Resize(_Incoming):
    type: Literal["resize"]
    cols: int
    rows: int


Message = Attach | Input | Bare | Signal | Resize
_MESSAGES: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="type")])


class Refusal(Exception):
    def __init__(self, code: str, error: SpaceError | str) -> None:
        self.frame = error_frame(code, invalid(error) if isinstance(error, str) else error)


class Conversation:
    def __init__(self, socket: WebSocket) -> None:
        self._socket = socket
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

    async def send_bytes(self, data: bytes) -> None:
        try:
            await self._socket.send_bytes(data)
        except RuntimeError:
            raise WebSocketDisconnect from None

    async def receive(self) -> Message:
        if isinstance(message := await self.receive_any(), bytes):
            raise Refusal("binary_client_frames_not_supported", "frames must be JSON text")
        return message

    async def receive_any(self) -> Message | bytes:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            raise WebSocketDisconnect
        if message.get("text") is None:
            return bytes(message["bytes"])
        try:
            return _MESSAGES.validate_json(message["text"])
        except ValueError:
            raise Refusal("attach_frame_invalid", "the frame is not JSON of a known type and shape") from None

    async def first_frame_token(self) -> str:
        try:
            async with asyncio.timeout(_FIRST_FRAME_SECONDS):
                message = await self.receive()
            if not isinstance(message, Attach):
                raise Refusal("attach_required", "the first frame must be `attach`, with the token")
            return tokens.check_shape(message.token)
        except TimeoutError:
            raise Refusal(
                "attach_deadline_exceeded", f"no token came within {_FIRST_FRAME_SECONDS} s"
            ) from None
        except SpaceError as error:
            raise Refusal("invalid_token", error) from None
