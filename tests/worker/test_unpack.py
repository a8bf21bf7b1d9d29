"""Unpacking a tar that is not trusted. Whatever an archive aims at is in the test's own folder."""

import hashlib
import os
import stat
import subprocess
import tarfile
from tarfile import BLKTYPE, CHRTYPE, DIRTYPE, FIFOTYPE, LNKTYPE, REGTYPE, SYMTYPE

import pytest

from spacebox.worker.layers import children
from spacebox.worker.layers import unpack as unpacking
from spacebox.worker.layers.children import Refused

END = bytes(1024)
BLOCK = 4096
NET_RAW = "\x01\0\0\x02\0\x20" + "\0" * 14


def entry(name, kind=REGTYPE, data=b"", **attributes):
    info = tarfile.TarInfo(str(name))
    info.type, info.size, info.mode = kind, len(data), 0o755
    for key, value in attributes.items():
        setattr(info, key, value)
    return info.tobuf() + data + bytes(-len(data) % 512)


def xattrs(values):
    return {f"SCHILY.xattr.{name}": value for name, value in values.items()}


@pytest.fixture
def target(sealed, tmp_path):
    (tmp_path / "target").mkdir()
    return tmp_path / "target"


@pytest.fixture
def unpack(target, tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "_SECONDS", 30)

    def run(*entries, end=END, most=1 << 24):
        (tmp_path / "layer.tar").write_bytes(b"".join(entries) + end)
        with (tmp_path / "layer.tar").open("rb") as archive:
            return unpacking.unpack(archive, target, most)

    return run


@pytest.fixture
def outside(tmp_path):
    """A folder beside the target, which the test must leave as it was."""
    folder = tmp_path / "outside"
    folder.mkdir()
    (folder / "file").write_text("ours")

    def state():
        return [
            (path, path.lstat().st_ctime_ns, path.lstat().st_nlink) for path in (folder, *folder.iterdir())
        ]

    before = state()
    yield folder
    assert state() == before
    assert (folder / "file").read_text() == "ours"
    assert {path.name for path in tmp_path.iterdir()} == {"outside", "target", "layer.tar"}


def test_the_digest_covers_the_whole_file_with_its_padding(unpack, target):
    file, padding = entry("a", data=b"abc"), bytes(3 << 20)
    unpacked = unpack(file, end=padding)
    assert unpacked.digest == "sha256:" + hashlib.sha256(file + padding).hexdigest()
    assert (unpacked.size_bytes, (target / "a").read_bytes()) == (3 + BLOCK, b"abc")


@pytest.mark.parametrize("name", ["./", "/", ".."])
def test_an_entry_for_the_root_describes_the_target(unpack, target, outside, name):
    unpack(entry(name, DIRTYPE, mode=0o751), entry("./a"))
    assert (stat.S_IMODE(target.stat().st_mode), os.listdir(target)) == (0o751, ["a"])


def test_dots_and_absolute_paths_stay_in_the_target(unpack, target, outside):
    unpack(
        entry("../outside/file", data=b"1"), entry("a/../../b", data=b"2"), entry(outside / "file", data=b"3")
    )
    landed = ["outside/file", "b", outside.relative_to("/") / "file"]
    assert [(target / path).read_text() for path in landed] == ["1", "2", "3"]


def test_symlinks_that_point_outside_are_kept_and_resolve_inside(unpack, target, outside):
    unpack(
        entry("outside", DIRTYPE),
        entry(outside, DIRTYPE),
        entry("relative", SYMTYPE, linkname="../outside"),
        entry("absolute", SYMTYPE, linkname=str(outside), uid=7),
        entry("relative/file", data=b"1"),
        entry("absolute/file", data=b"2"),
        entry("direct", SYMTYPE, linkname=str(outside / "file")),
        entry("direct", data=b"3"),
    )
    assert (target / "absolute").readlink() == outside
    landed = ["outside/file", outside.relative_to("/") / "file", "direct"]
    assert [(target / path).read_text() for path in landed] == ["1", "2", "3"]


@pytest.mark.parametrize("link", ["../outside/file", "{}/file", "door/file"])
def test_a_hard_link_to_the_outside_is_refused(unpack, target, outside, link):
    with pytest.raises(Refused, match="No such file"):
        unpack(
            entry("door", SYMTYPE, linkname=str(outside)), entry("a", LNKTYPE, linkname=link.format(outside))
        )
    assert os.listdir(target) == ["door"]


def test_devices_are_dropped_and_so_are_hard_links_to_them(unpack, target):
    unpack(
        entry("null", CHRTYPE, devmajor=1, devminor=3),
        entry("disk", BLKTYPE),
        entry("again", LNKTYPE, linkname="./null"),
        entry("kept"),
    )
    assert os.listdir(target) == ["kept"]


def test_type_bits_in_the_mode_do_not_turn_a_whiteout_into_a_device(unpack, target):
    header = bytearray(entry("gone", CHRTYPE))
    header[100:108], header[148:156] = b"0060644\0", b" " * 8
    header[148:156] = b"%06o\0 " % sum(header)
    unpack(header)
    assert stat.S_ISCHR((target / "gone").lstat().st_mode)


def test_whiteouts_and_opaque_folders_are_kept_and_other_overlay_attributes_dropped(unpack, target):
    kept = {"trusted.overlay.opaque": "y", "user.note": "n"}
    dropped = {"trusted.overlay.redirect": "/etc", "user.overlay.opaque": "y", "trusted.other": "x"}
    unpack(entry("gone", CHRTYPE), entry("folder", DIRTYPE, pax_headers=xattrs(kept | dropped)))
    whiteout, folder = (target / "gone").lstat(), target / "folder"
    assert (stat.S_ISCHR(whiteout.st_mode), whiteout.st_rdev) == (True, 0)
    found = [name for name in os.listxattr(folder) if not name.startswith("security.")]
    assert {name: os.getxattr(folder, name).decode() for name in found} == kept


def test_a_file_below_a_whiteout_of_its_own_layer_makes_the_folder_anew(unpack, target):
    unpack(entry(".wh.folder"), entry("folder/inner/file"))
    assert (target / "folder/inner/file").is_file()
    assert os.getxattr(target / "folder", "trusted.overlay.opaque") == b"y"


def test_owners_modes_capabilities_and_hard_links_are_kept(unpack, target):
    capable = xattrs({"security.capability": NET_RAW})
    unpack(
        entry("tmp", DIRTYPE, mode=0o1777, uid=5, gid=6),
        entry("su", data=b"x", mode=0o6755, uid=1000, gid=42, uname="root", mtime=86400, pax_headers=capable),
        entry("same", LNKTYPE, linkname="su", mode=0o6755, uid=1000, gid=42),
        entry("link", SYMTYPE, linkname="su", uid=7, gid=8),
    )
    found = [(target / name).lstat() for name in ("tmp", "su", "link")]
    assert [(stat.S_IMODE(each.st_mode), each.st_uid, each.st_gid) for each in found] == [
        (0o1777, 5, 6),
        (0o6755, 1000, 42),
        (0o777, 7, 8),
    ]
    assert (found[1].st_mtime, found[1].st_ino) == (86400, (target / "same").stat().st_ino)
    assert os.getxattr(target / "su", "security.capability") == NET_RAW.encode()


def test_the_callers_umask_and_locale_do_not_shape_the_layer(unpack, target, monkeypatch):
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    umask = os.umask(0o077)
    try:
        unpack(entry("café/file"))
    finally:
        os.umask(umask)
    assert stat.S_IMODE((target / "café").stat().st_mode) == 0o755


@pytest.mark.parametrize("name", ["pipe", "pipe/"])
def test_a_file_replaces_an_earlier_fifo_without_opening_it(unpack, target, name):
    unpack(entry("pipe", FIFOTYPE), entry(name, data=b"x"))
    assert (target / "pipe").is_file()


def test_the_cap_is_exact_and_applies_before_the_write(unpack, target):
    file = entry("a", data=bytes(10000))
    with pytest.raises(Refused, match=f"more than {9999 + BLOCK} bytes"):
        unpack(file, most=9999 + BLOCK)
    assert os.listdir(target) == []
    assert unpack(file, most=10000 + BLOCK).size_bytes == 10000 + BLOCK


@pytest.mark.parametrize(
    "entries",
    [
        pytest.param([entry(number) for number in range(11)], id="empty files"),
        pytest.param([entry("a/" * 10 + "file")], id="parents left out"),
        pytest.param(
            [
                entry(
                    "a",
                    data=bytes(50000),
                    pax_headers={"GNU.sparse.map": "0,50000", "GNU.sparse.realsize": "1"},
                )
            ],
            id="sparse map",
        ),
    ],
)
def test_what_claims_no_size_counts_against_the_cap_too(unpack, entries):
    with pytest.raises(Refused, match="unpacks to more than"):
        unpack(*entries, most=10 * BLOCK)


def test_empty_files_do_not_take_the_last_inodes(target, tmp_path):
    (tmp_path / "layer.tar").write_bytes(b"".join(map(entry, range(300))) + END)
    job = {"target": target, "most_bytes": 1 << 24, "spared_bytes": 1 << 20}
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m,nr_inodes=200", "small", target], check=True)
    try:
        with (tmp_path / "layer.tar").open("rb") as archive, pytest.raises(Refused, match="inodes left"):
            children.run_blocking(unpacking.__name__, job, 30, archive)
        assert os.statvfs(target).f_favail > 10
    finally:
        subprocess.run(["umount", target], check=True)


def test_a_negative_size_buys_no_room(unpack, target):
    credit = entry("folder", DIRTYPE, pax_headers={"size": "-1000000"})
    with pytest.raises(Refused):
        unpack(credit, entry("a", data=bytes(50000)), most=10 * BLOCK)
    assert not (target / "a").exists()


def test_an_enormous_header_is_refused(unpack):
    with pytest.raises(Refused, match="a header of more than"):
        unpack(entry("a", pax_headers={"comment": "x" * (2 << 20)}))


@pytest.mark.parametrize("length", [0, 700, 1536, 1600, 3072], ids=str)
def test_a_truncated_archive_is_refused_wherever_it_was_cut(unpack, length):
    whole = entry("a", data=bytes(1000)) + entry("b", data=bytes(1000))
    with pytest.raises(Refused, match=r"cut short|unexpected end"):
        unpack(whole[:length], end=b"")


def test_a_damaged_header_is_not_taken_for_the_end(unpack):
    with pytest.raises(Refused, match="damaged"):
        unpack(entry("a"), b"?" + entry("b")[1:])
