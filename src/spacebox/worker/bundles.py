"""Sparse files as one compressed stream: snapshots, drives and volumes on their way."""

import os
import re
import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO

import zstandard

from spacebox.host import files
from spacebox.worker import disks
from spacebox.worker.layers.archives import Hashed

_MAGIC = b"spacebox bundle 1\n"
# A file is its name and size, and then pieces up to an empty one. An empty name ends the bundle.
_FILE, _PIECE = struct.Struct(">64sQ"), struct.Struct(">QI")
_PIECE_BYTES = 256 * 1024
_ZEROS = bytes(_PIECE_BYTES)
_MOST_FILES = 32


def write(sources: Mapping[str, IO[bytes]], out: IO[bytes]) -> None:
    with zstandard.ZstdCompressor(level=1).stream_writer(out, closefd=False) as packed:
        packed.write(_MAGIC)
        for name, source in sources.items():
            packed.write(_FILE.pack(name.encode(), os.fstat(fd := source.fileno()).st_size))
            for start, end in disks.extents(fd):
                for place in range(start, end, _PIECE_BYTES):
                    if not _ZEROS.startswith(piece := os.pread(fd, min(_PIECE_BYTES, end - place), place)):
                        packed.write(_PIECE.pack(place, len(piece)) + piece)
            packed.write(_PIECE.pack(0, 0))
        packed.write(_FILE.pack(b"", 0))


def _unpack(exactly: Callable[[int], bytes], folder: Path, require_disk: Callable[[int], None]) -> None:
    if exactly(len(_MAGIC)) != _MAGIC:
        raise ValueError("it is no bundle, or one of a newer spacebox")
    for _ in range(_MOST_FILES):
        padded, size = _FILE.unpack(exactly(_FILE.size))
        if not (name := padded.rstrip(b"\0").decode()):
            return
        if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise ValueError("a file in it has a wrong name")
        with (folder / name).open("xb") as file:
            file.truncate(size)
            while (piece := _PIECE.unpack(exactly(_PIECE.size)))[1]:
                if piece[1] > _PIECE_BYTES or sum(piece) > size:
                    raise ValueError("a piece of it lies outside its file")
                require_disk(piece[1])
                file.seek(piece[0])
                file.write(exactly(piece[1]))
        files.sync(folder / name)
    raise ValueError("it has too many files")


def read(source: IO[bytes], checksum: str, folder: Path, require_disk: Callable[[int], None]) -> None:
    """Raises ValueError unless it is whole. The files are on disk afterwards."""
    packed = Hashed(source)
    plain = zstandard.ZstdDecompressor().stream_reader(packed, closefd=False)  # type: ignore[arg-type]

    def exactly(size: int) -> bytes:
        if len(data := plain.read(size)) < size:
            raise ValueError("it is cut short")
        return data

    try:
        _unpack(exactly, folder, require_disk)
    except (zstandard.ZstdError, OverflowError) as error:
        raise ValueError(str(error)) from None
    if packed.digest(_PIECE_BYTES) != checksum:
        raise ValueError("it does not match its checksum")
