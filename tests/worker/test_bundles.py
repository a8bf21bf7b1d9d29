"""Sparse files on their way between hosts."""

import hashlib
import io
import os
import struct

import pytest
import zstandard

from spacebox.worker import bundles, checksums, disks


def read(data, folder, checksum=None):
    folder.mkdir(exist_ok=True)
    bundles.read(io.BytesIO(data), checksum or f"sha256:{hashlib.sha256(data).hexdigest()}", folder, bool)


@pytest.fixture
def packed(tmp_path):
    with (tmp_path / "disk").open("w+b") as disk, (tmp_path / "empty").open("w+b") as empty:
        disk.truncate(1 << 32)
        for place, data in ((5, os.urandom(600_000)), (1 << 30, bytes(1 << 22)), (1 << 31, b"far")):
            os.pwrite(disk.fileno(), data, place)
        bundles.write({"disk": disk, "empty": empty}, out := io.BytesIO())
    return out.getvalue()


def test_files_arrive_whole_and_holes_and_zeros_take_no_room(packed, tmp_path):
    read(packed, copy := tmp_path / "copy")
    for name in ("disk", "empty"):
        assert checksums.of(copy / name) == checksums.of(tmp_path / name)
    assert max(len(packed), disks.used_bytes(copy / "disk")) < 700_000


def test_one_that_is_cut_short_or_another_is_refused(packed, tmp_path):
    with pytest.raises(ValueError, match="cut short"):
        read(packed[:300_000], tmp_path / "short")
    with pytest.raises(ValueError, match="checksum"):
        read(packed, tmp_path / "other", "sha256:0")


@pytest.mark.parametrize(
    ("name", "piece", "cause"),
    [(b"../out", (0, 1), "wrong name"), (b"/out", (0, 1), "wrong name"), (b"a", (4, 1), "outside its file")],
)
def test_nothing_is_written_outside_the_folder_or_a_files_size(tmp_path, name, piece, cause):
    plain = b"spacebox bundle 1\n" + struct.pack(">64sQQI", name, 4, *piece) + b"x"
    with pytest.raises(ValueError, match=cause):
        read(zstandard.compress(plain), tmp_path / "in")
    assert [each.name for each in tmp_path.iterdir()] == ["in"]
