"""The output log: readers lose nothing, and the caps hold."""

import threading
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from spacebox.guest import output
from spacebox.guest.output import Budget, Log
from spacebox.wire import frames
from spacebox.wire.frames import STDERR, STDOUT

CHUNK = frames.CHUNK_BYTES
MIB = 1024 * 1024
SMALL_COMMAND, SMALL_SANDBOX, SMALL_WRITE = 200, 1500, 100


def chunks(batch):
    found = []
    while batch:
        kind, size = frames.HEADER.unpack_from(batch)
        payload, batch = batch[frames.HEADER.size :][:size], batch[frames.HEADER.size + size :]
        found.append((frames.SEQ.unpack_from(payload)[0], kind, payload[frames.SEQ.size :]))
    return found


def drain(log, name, reader):
    found = []
    while batch := log.read(name, reader, 0)[0]:
        found += chunks(batch)
    return found


def kept(log):
    """What a new reader would get."""
    found = drain(log, "look", log.attach("look", 0))
    log.detach("look")
    return found


def spread(found):
    """Byte by byte, since the log may join writes."""
    return [(kind, byte) for *_, kind, data in found for byte in data]


def fill(log, count):
    for number in range(count):
        log.append(STDOUT, bytes([number % 256]) * CHUNK)


class Command:
    """A log, and the plain record that it must agree with."""

    def __init__(self, budget):
        self.log = Log(budget)
        self.written = []
        self.readers = {}
        self.places = {}
        self.ends = {0: 0}
        """For each chunk that was sent, how much had been written up to its end."""


commands, names = st.integers(0, 2), st.sampled_from("ab")


class Logs(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.budget = Budget(SMALL_SANDBOX)
        self.commands = [Command(self.budget) for _ in range(3)]

    @rule(
        index=commands,
        writes=st.lists(
            st.tuples(st.sampled_from([STDOUT, STDERR]), st.integers(1, SMALL_WRITE)), max_size=8
        ),
    )
    def write(self, index, writes):
        command = self.commands[index]
        for kind, size in [] if command.log.closed else writes:
            data = bytes((len(command.written) + offset) % 251 for offset in range(size))
            command.log.append(kind, data)
            command.written += spread([(kind, data)])
            if not command.readers:
                assert command.log.size < SMALL_COMMAND + SMALL_WRITE
            if self.budget.used > SMALL_SANDBOX:  # then nothing is left but what a reader is owed
                for each in self.commands:
                    assert each.log.size <= len(each.written) - min(
                        each.places.values(), default=len(each.written)
                    )

    @rule(index=commands, name=names, choice=st.integers(0, 50))
    def attach(self, index, name, choice):
        command = self.commands[index]
        after = sorted(command.ends)[choice % len(command.ends)]
        reader = command.readers[name] = command.log.attach(name, after)
        oldest = len(command.written) - command.log.size
        command.places[name] = max(command.ends[after], oldest)
        assert (reader.seq > after) == (oldest > command.ends[after]), "a gap shows, and only a gap"

    @rule(index=commands)
    def read(self, index):
        command = self.commands[index]
        for name, reader in command.readers.items():
            before = reader.seq
            batch, ended = command.log.read(name, reader, 0)
            assert bool(batch) == (command.places[name] < len(command.written))
            for expected, (seq, kind, data) in enumerate(chunks(batch), before + 1):
                start, end = command.places[name], command.places[name] + len(data)
                assert (seq, spread([(kind, data)])) == (expected, command.written[start:end])
                assert command.ends.setdefault(seq, end) == end, "a chunk that was sent never changes"
                command.places[name] = end
            assert ended == (command.log.closed and command.places[name] == len(command.written))

    @rule(index=commands, name=names)
    def detach(self, index, name):
        command = self.commands[index]
        command.log.detach(name)
        command.readers.pop(name, None)
        command.places.pop(name, None)

    @rule(index=st.integers(0, 1))
    def finish(self, index):
        self.commands[index].log.close()

    @rule(index=commands)
    def discard(self, index):
        command = self.commands[index]
        if command.log.closed:
            assert command.log.discard() == (not command.readers)

    @invariant()
    def what_a_reader_is_owed_is_kept(self):
        for command in self.commands:
            for place in command.places.values():
                assert command.log.size >= len(command.written) - place

    @invariant()
    def the_budget_counts_what_is_kept(self):
        holding = [command.log for command in self.commands if command.log.size]
        assert set(self.budget.logs) == set(holding)
        assert self.budget.used == sum(
            log.size + len(log._chunks) * output._CHUNK_OVERHEAD for log in holding
        )


def test_readers_lose_nothing_and_the_caps_hold_in_any_order_of_events(monkeypatch):
    monkeypatch.setattr(output, "COMMAND_BYTES", SMALL_COMMAND)
    monkeypatch.setattr(output, "_BATCH_BYTES", 150)
    monkeypatch.setattr(frames, "CHUNK_BYTES", 8 * 60)
    chosen = settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.too_slow])
    run_state_machine_as_test(Logs, settings=chosen)


@pytest.fixture
def log():
    return Log(Budget(64 * MIB))


def test_with_no_reader_the_last_16_mib_are_kept(log):
    fill(log, 300)
    assert kept(log) == [(number + 1, STDOUT, bytes([number % 256]) * CHUNK) for number in range(44, 300)]


def test_a_full_sandbox_takes_from_finished_commands_and_then_from_the_largest():
    budget = Budget(10 * CHUNK + CHUNK // 2)
    small, large, finished = Log(budget), Log(budget), Log(budget)
    for log, count in ((small, 2), (large, 6), (finished, 2)):
        fill(log, count)
    finished.close()
    fill(small, 1)
    assert [log.size // CHUNK for log in (small, large, finished)] == [3, 6, 1]
    fill(small, 2)
    assert [log.size // CHUNK for log in (small, large, finished)] == [5, 5, 0]


def test_tiny_writes_cannot_escape_the_sandboxs_cap():
    log = Log(Budget(10_000))
    for number in range(1000):
        log.append((STDOUT, STDERR)[number % 2], b"x")
    assert 0 < len(kept(log)) < 100


@pytest.mark.parametrize(
    "release",
    [
        pytest.param(lambda log, reader: drain(log, "slow", reader), id="it reads"),
        pytest.param(lambda log, reader: log.detach("slow"), id="it leaves"),
        pytest.param(lambda log, reader: log.hurry(), id="the command ends"),
    ],
)
def test_a_slow_reader_holds_the_writer_until(log, monkeypatch, release):
    reader, waiting, wait = log.attach("slow", 0), threading.Event(), log._changed.wait
    monkeypatch.setattr(log._changed, "wait", lambda timeout: (waiting.set(), wait(timeout)))
    fill(log, 16)
    log.wait_for_room()
    assert not waiting.is_set()
    fill(log, 1)
    writer = threading.Thread(target=log.wait_for_room, daemon=True)
    writer.start()
    assert waiting.wait(30)
    release(log, reader)
    writer.join(30)
    assert not writer.is_alive()


def test_a_broken_connection_keeps_its_place_for_a_while_only(log, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0.0)
    monkeypatch.setattr(output, "time", clock)
    log.hold(log.attach("gone", 0))
    fill(log, 1)
    assert (log.discard(), log.size) == (False, CHUNK)
    clock.monotonic = lambda: output.HOLD_SECONDS
    assert (log.discard(), log.size) == (True, 0)


def test_a_reader_that_comes_back_replaces_its_old_self(log):
    old, new = log.attach("client", 0), log.attach("client", 0)
    log.append(STDERR, b"x")
    with pytest.raises(ConnectionAbortedError):
        log.read("client", old, 0)
    log.detach("client", old)
    assert drain(log, "client", new) == [(1, STDERR, b"x")]


def test_small_writes_are_joined_only_until_their_chunk_has_been_sent(log):
    reader = log.attach("client", 0)
    log.append(STDOUT, b"a")
    log.append(STDOUT, b"b")
    assert drain(log, "client", reader) == [(1, STDOUT, b"ab")]
    log.append(STDOUT, b"c")
    assert drain(log, "client", reader) == [(2, STDOUT, b"c")]
