"""The WebSocket attach: who is connecting, and to which kind of session."""

from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

from spacebox.control.agents import AgentConnection
from spacebox.control.ports import Visit
from spacebox.control.service import Control
from spacebox.control.turnstile import Turnstile
from spacebox.dataplane import tokens
from spacebox.dataplane.conversation import NORMAL, REFUSED, Conversation, Refusal
from spacebox.dataplane.frames import Framer, error_frame, last_event_id
from spacebox.dataplane.interaction import Interaction
from spacebox.model import limits, sessions
from spacebox.model.errors import Code, SpaceError
from spacebox.model.sessions import PortSpec, Session, WatchSpec
from spacebox.wire.racing import first_of

_ATTACH_CODES = {
    Code.UNAUTHORIZED: "unauthenticated",
    Code.FORBIDDEN: "forbidden",
    Code.NOT_READY: "session_not_ready",
    Code.RATE_LIMITED: "too_many_attached_streams",
}


async def _relay_tcp(conversation: Conversation, tunnel: AgentConnection) -> None:
    async def outward() -> None:
        while data := await tunnel.read():
            await conversation.send_bytes(data)
        await conversation.send({"type": "closed", "reason": "backend_closed"})

    async def inward() -> None:
        while True:
            if isinstance(message := await conversation.receive_any(), bytes):
                await tunnel.write(message)
            elif message.type == "close":
                await conversation.send({"type": "closed", "reason": "client_closed"})
                return
            elif message.type in ("close_stdin", "heartbeat"):
                if message.type == "close_stdin":
                    tunnel.write_end()
                await conversation.send({"type": "control_accepted", "seq": message.seq})
            else:
                raise Refusal("input_not_supported", "a port's bytes go in binary frames")

    await first_of(outward(), inward())


def _attach_code(error: SpaceError, authenticated: bool) -> str:
    if error.code is Code.NOT_FOUND and not authenticated:
        return "session_not_found"
    if error.code is Code.CONFLICT:
        return "session_already_attached" if error.retryable else "route_state_invalid"
    return _ATTACH_CODES.get(error.code, "backend_stream_error")


class Attaches:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._strangers = Turnstile(
            limits.UNAUTHENTICATED_SOCKETS, "sockets without a token from one address"
        )

    async def _first_frame_token(self, socket: WebSocket, conversation: Conversation) -> str:
        try:
            with self._strangers.take(socket.client.host if socket.client else ""):
                return await conversation.first_frame_token()
        except SpaceError as error:
            raise Refusal("too_many_unauthenticated_sockets", error) from None

    async def _converse(self, conversation: Conversation, session: Session, framer: Framer) -> int:
        control = self._control
        if isinstance(session.spec, PortSpec):
            if session.spec.protocol != "tcp":
                raise Refusal("unsupported_session_kind", "an http port session is reached through /proxy")
            async with control.ports.tunnel(Visit.of(session)) as tunnel:
                sandbox = await control.sandboxes.get(session.org_id, session.sandbox_id)
                route = {"route_generation": sandbox.generation, "current_node_id": sandbox.node_id}
                await conversation.send({"type": "attached", "session_id": session.id, **route})
                await _relay_tcp(conversation, tunnel)
            return NORMAL
        async with (
            control.watches.attach(session, resumed=framer.resumed)
            if isinstance(session.spec, WatchSpec)
            else control.commands.attach(session, framer.after, interactive=True)
        ) as source:
            return await Interaction(conversation).relay(source, framer)

    async def serve(self, socket: WebSocket) -> None:
        """What the handshake shows to be wrong is an HTTP error; the rest comes as an `error` frame."""
        by_token = self._control.sessions.by_token
        session_id = sessions.parse_id(socket.path_params["session_id"])
        token = tokens.attachment_token(socket)
        framer = Framer(
            last_event_id(socket.headers.get("last-event-id", socket.query_params.get("last_event_id")))
        )
        session = await by_token(session_id, token) if token else None
        offered = tokens.subprotocols(socket)
        await socket.accept(offered[0] if offered else None)
        conversation, code = Conversation(socket), REFUSED
        try:
            try:
                session = session or await by_token(
                    session_id, await self._first_frame_token(socket, conversation)
                )
                code = await self._converse(conversation, session, framer)
            except Refusal as refusal:
                await conversation.send(refusal.frame)
            except SpaceError as error:
                frame = error_frame(_attach_code(error, session is not None), error)
                await conversation.send(frame | {"reason": error.code})
            with suppress(RuntimeError):
                await socket.close(code)
        except WebSocketDisconnect:
            pass
