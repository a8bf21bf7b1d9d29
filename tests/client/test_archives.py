"""Unpacking what a guest has sent."""

import os
import tarfile
from contextlib import suppress

import pytest
from harness.files import entry, tar_of
from hypothesis import given, settings
from hypothesis import strategies as st

from spacebox.client import archives
from spacebox.model.errors import SpaceError


def survey(folder):
    return {name: (status.st_mode, status.st_size) for _, name, status in archives.walk(str(folder))}


def test_a_directory_comes_back_as_it_was_packed(tmp_path):
    (source := tmp_path / "source" / ("deep" * 40) / "empty").mkdir(parents=True)
    (source.parent / os.fsdecode(b"\xff\n")).write_bytes(os.urandom(700_001))
    (script := source.parent / "script").write_text("x")
    script.chmod(0o755)
    source.chmod(0o700)
    (source.parent / "link").symlink_to("../nowhere/" + "far" * 50)
    for _ in range(2):
        archives.unpack(archives.pack(str(tmp_path / "source")), str(tmp_path / "copy"))
    assert survey(tmp_path / "copy") == survey(tmp_path / "source")


def test_a_symlink_that_could_lead_out_is_left_out_and_named(tmp_path):
    inside = {"d/up": "..", "d/beside": "../x", "self": ".", "down": "d/./x"}
    outside = {"absolute": "/etc", "up": "..", "d/far": "../../x", "bent": "self/..", "d/dotted": "./.././.."}
    sent = tar_of(*(entry(name, tarfile.SYMTYPE, target) for name, target in (inside | outside).items()))
    left_out = archives.unpack(iter([sent]), str(tmp_path))
    assert left_out == list(outside)
    assert set(survey(tmp_path)) == {"d", *inside}


def test_a_download_to_a_pipe_leaves_it_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with archives.saving(str(pipe), 0o644) as file:
            file.write(b"data")
        assert (reader.read(), pipe.is_fifo()) == (b"data", True)


NAMES = st.lists(st.sampled_from(["a", "b", "..", ".", "", "planted", "victim"]), min_size=1, max_size=3).map(
    "/".join
)
TARGETS = st.sampled_from(["..", "../outside", "../outside/victim", ".", "a", "a/..", "planted"])
KINDS = st.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE])


@settings(max_examples=300, deadline=None)
@given(st.lists(st.tuples(NAMES, KINDS, TARGETS), max_size=6))
def test_no_archive_writes_outside_the_target(tmp_path_factory, members):
    top = tmp_path_factory.mktemp("unpack")
    for name in ("outside", "target"):
        (top / name).mkdir()
    (top / "outside/victim").write_text("whole")
    (top / "target/planted").symlink_to(top / "outside")
    (top / "target/victim").symlink_to(top / "outside/victim")
    before = survey(top / "outside")
    with suppress(SpaceError, OSError):
        archives.unpack(iter([tar_of(*(entry(*member) for member in members))]), str(top / "target"))
    assert (sorted(os.listdir(top)), survey(top / "outside")) == (["outside", "target"], before)
    assert (top / "outside/victim").stat().st_nlink == 1


def header(kind, size):
    (member := entry("name", kind)).size = size
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    "sent",
    [
        tar_of(("file", bytes(5000)))[:3000],
        tar_of(("other", b""))[:512] + b"x" * 1024,
        tar_of(entry("device", tarfile.CHRTYPE)),
        header(tarfile.GNUTYPE_LONGNAME, 2**40),
        header(tarfile.XGLTYPE, 10) + bytes(4096),
        header(tarfile.REGTYPE, -512) + bytes(4096),
        (header(tarfile.GNUTYPE_LONGNAME, 1) + b"x" * 512) * 2000,
        b"",
    ],
    ids=["cut", "damaged", "device", "huge name", "pax", "negative", "endless names", "empty"],
)
def test_a_bad_archive_is_an_error_and_leaves_the_old_file(tmp_path, sent):
    (tmp_path / "file").write_text("old")
    with pytest.raises(SpaceError, match="cannot be unpacked"):
        archives.unpack(iter([sent]), str(tmp_path))
    assert ((tmp_path / "file").read_text(), set(os.listdir(tmp_path)) - {"other"}) == ("old", {"file"})


def test_no_special_bit_arrives(tmp_path):
    (member := entry("tool", tarfile.REGTYPE)).mode = 0o6755
    archives.unpack(iter([tar_of(member)]), str(tmp_path))
    assert (tmp_path / "tool").stat().st_mode & 0o7100 == 0o100
