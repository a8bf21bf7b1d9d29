"""The short cut through a tar header."""

import tarfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spacebox.guest.unpacking import _Member

FIELDS = ("name", "mode", "uid", "gid", "size", "mtime", "type")
NAMES = st.lists(st.text("ab\xe9 .", min_size=1, max_size=45), min_size=1, max_size=3).map("/".join)
NUMBERS = st.integers(0, 2**40)


def read(kind, header):
    member = kind.frombuf(header, "utf-8", "surrogateescape")
    return [getattr(member, name) for name in FIELDS]


@settings(max_examples=60, deadline=None)
@given(NAMES, NUMBERS, NUMBERS, st.sampled_from([tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]))
def test_a_header_reads_as_it_does_to_tarfile(name, size, mtime, form):
    member = tarfile.TarInfo(name)
    member.size, member.mtime, member.uid = size, mtime, size % 70_000
    header = member.tobuf(form)[-tarfile.BLOCKSIZE :]
    assert read(_Member, header) == read(tarfile.TarInfo, header)


def test_a_header_with_a_wrong_checksum_is_refused():
    with pytest.raises(tarfile.HeaderError):
        read(_Member, b"x" + tarfile.TarInfo("name").tobuf()[1:])
