"""What can be known about the Firecracker runtime without a microVM."""

import asyncio
import os
from contextlib import closing, suppress
from datetime import date

import pytest

from spacebox.host import files
from spacebox.host.settings import Settings
from spacebox.model.limits import MIB
from spacebox.worker import disks
from spacebox.worker.machine import Machine
from spacebox.worker.runtimes.firecracker import api, calls, endings, versions


@pytest.mark.parametrize(
    ("version", "memory_mib", "field", "tracked"),
    [
        ("1.12.1", 3072, "enable_diff_snapshots", True),
        ("1.12.1", 3073, "enable_diff_snapshots", False),
        ("1.13.0", 512, "track_dirty_pages", True),
        ("1.14.1", 4096, "track_dirty_pages", False),
        ("1.14.2", 4096, "track_dirty_pages", True),
        ("v1.17.0-dev", 4096, "track_dirty_pages", True),
    ],
)
def test_pages_are_tracked_where_diffs_are_safe_under_the_name_that_the_version_knows(
    version, memory_mib, field, tracked
):
    load = calls.load(versions.parse(version), memory_mib).body
    assert (set(load), load[field]) == ({"snapshot_path", "mem_backend", field}, tracked)
    machine = calls.configure(versions.parse(version), 1, memory_mib, Settings())[0]
    assert machine.body["track_dirty_pages"] is tracked


@pytest.mark.parametrize(
    ("version", "day", "stale"),
    [
        ("1.12.1", "2026-12-25", True),
        ("1.14.4", "2026-12-25", True),
        ("1.15.1", "2026-12-25", False),
        ("1.16.1", "2027-06-03", False),
        ("1.16.1", "2027-06-04", True),
        ("1.17.0", "2027-06-04", False),
    ],
)
def test_a_release_is_out_of_support_after_two_more_or_after_a_year(version, day, stale):
    assert versions.is_out_of_support(versions.parse(version), date.fromisoformat(day)) is stale


@pytest.mark.parametrize(
    ("status", "reason", "words"),
    [
        ("0", "guest_panicked", "panicked"),
        ("1", "runtime_exited", "status 1"),
        ("134", "runtime_exited", "SIGABRT"),
        ("148", "runtime_exited", "seccomp"),
        ("", "runtime_exited", "SIGKILL"),
    ],
)
def test_an_exit_status_names_its_cause(status, reason, words):
    failure = endings.failure_of(status)
    assert (failure.reason, words in failure.message) == (reason, True)


def test_memory_moves_across_a_kernels_updates_but_not_to_another_kernel_or_cpu():
    here = Machine("AuthenticAMD family 25 model 1", "EPYC", "6.12.9-amd64")
    assert here.differs_from(Machine(here.cpu, "EPYC of another size", "6.12.3-amd64")) is None
    assert "Linux 6.1.0" in here.differs_from(Machine(here.cpu, "EPYC", "6.1.0"))
    assert "GenuineIntel" in here.differs_from(Machine("GenuineIntel family 6 model 85", "Xeon", here.kernel))


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (
            b"HTTP/1.1 400 \r\nContent-Length: 999999999\r\n\r\n" + b"\x1b\n" * 9000,
            r"refused GET /: \?{4096}$",
        ),
        (b"x" * 100_000, "broke off"),
        (b"HTTP/1.1 200 \r\nContent-Length: 5\r\n\r\n", "did not answer"),
    ],
    ids=["long", "endless", "silent"],
)
def test_what_a_hostile_firecracker_answers_is_bounded_and_stays_text(tmp_path, reply, words):
    async def exchange():
        async def answer(reader, writer):
            writer.write(reply)
            with closing(writer), suppress(OSError):
                await reader.read()

        with files.short_path(tmp_path / "api") as address:
            async with await asyncio.start_unix_server(answer, address):
                await api.send(tmp_path / "api", calls.DESCRIBE, 0.2 if "answer" in words else 60)

    with pytest.raises(OSError, match=words):
        asyncio.run(exchange())


def test_a_copy_has_the_same_bytes_and_no_more_blocks(tmp_path):
    with (tmp_path / "old").open("wb") as file:
        for place in (0, 5 * MIB + 1, 20 * MIB):
            os.pwrite(file.fileno(), os.urandom(70_000), place)
        file.truncate(32 * MIB + 7)
    disks.copy(tmp_path / "old", tmp_path / "new")
    assert (tmp_path / "new").read_bytes() == (tmp_path / "old").read_bytes()
    assert disks.used_bytes(tmp_path / "new") < MIB
