"""Root in a guest can replace the agent. Whatever then comes over the socket harms only that connection."""

import asyncio
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spacebox.control import agents
from spacebox.model.errors import Code, SpaceError
from spacebox.wire import frames
from spacebox.wire.agent import AttachReply, ListReply


def ask(sent, reply=AttachReply, hang_up=True):
    async def exchange():
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.sendall(sent)
            if hang_up:
                theirs.shutdown(socket.SHUT_WR)
            connection = agents.AgentConnection(*await asyncio.open_connection(sock=ours))
            try:
                return await connection.reply(reply)
            finally:
                connection.close()

    return asyncio.run(exchange())


def message(kind, **content):
    return frames.pack(kind, json.dumps(content).encode())


def test_an_honest_reply_is_read():
    assert ask(message(frames.OK, pid=7, after=0, misplaced=False)) == AttachReply(7, 0, False)


def test_a_frame_past_the_limit_is_refused_from_its_header_alone():
    with pytest.raises(SpaceError, match="broke the protocol"):
        ask(frames.HEADER.pack(frames.OK, 2**32 - 1), hang_up=False)


@pytest.mark.parametrize("sent", [b"", b"\x03\x00", frames.HEADER.pack(frames.OK, 100) + b"{"])
def test_silence_meets_a_deadline(monkeypatch, sent):
    monkeypatch.setattr(agents, "SILENCE_SECONDS", 0.05)
    with pytest.raises(agents.AgentLost, match="did not answer"):
        ask(sent, hang_up=False)


@pytest.mark.parametrize(
    ("sent", "reply"),
    [
        (message(frames.OK, pid=-1, after=0, misplaced=False), AttachReply),
        (message(frames.OK, pid=1, after=2**60, misplaced=False), AttachReply),
        (message(frames.OK, processes=[{"id": "\ud800"}], more=False), ListReply),
        (message(frames.ERROR, code="forbidden", message="x" * 5000), AttachReply),
        (frames.pack(frames.OK, b"[" * 60_000), AttachReply),
        (frames.pack(frames.HEARTBEAT) * 1000, AttachReply),
    ],
    ids=["pid", "place", "surrogate", "long-message", "nesting", "heartbeats"],
)
def test_values_out_of_bounds_are_refused(sent, reply):
    with pytest.raises(SpaceError, match="broke the protocol"):
        ask(sent, reply)


def test_a_guest_cannot_tell_a_client_that_its_token_is_bad():
    with pytest.raises(SpaceError) as refusal:
        ask(message(frames.ERROR, code="unauthorized", message="log in again"))
    assert refusal.value.code is Code.FAILED_PRECONDITION


@given(
    st.binary(max_size=64)
    | st.builds(frames.pack, st.sampled_from([frames.OK, frames.ERROR]), st.binary(max_size=24))
)
def test_garbage_is_an_ordinary_error(sent):
    with pytest.raises(SpaceError):
        ask(sent)


def test_a_burst_of_tiny_frames_lets_other_work_in():
    async def turns_of_a_bystander():
        ours, theirs = socket.socketpair()
        with theirs:
            theirs.sendall(frames.pack(frames.STDOUT, b"x") * 1000)
            connection = agents.AgentConnection(*await asyncio.open_connection(sock=ours))
            turns = []
            for _ in range(1000):
                asyncio.get_running_loop().call_soon(turns.append, None)
                await connection.receive(10, 10)
            connection.close()
            return len(turns)

    assert asyncio.run(turns_of_a_bystander()) == 1000
