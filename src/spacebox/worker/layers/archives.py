"""Reads a tar that is not trusted, compressed or not."""

import bz2
import gzip
import hashlib
import io
import lzma
import math
import os
import stat
import tarfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any, Self

import zstandard

from spacebox.worker.layers.children import Refused

XATTR = "SCHILY.xattr."
FAULTS = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)

_HEADER_BYTES = 1024 * 1024
_CHUNK_BYTES = 256 * 1024
_WATCHED_BYTES = 4 * 1024 * 1024
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b\x08": gzip.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda file: zstandard.ZstdDecompressor().stream_reader(
        file, read_across_frames=True
    ),
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
}


def open_regular(path: str) -> io.BufferedReader:
    """Opening a FIFO would wait for ever."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise Refused(f"{path!r} is not a regular file")
    return open(path, "rb")


class Hashed:
    """Hashes all that is read, and refuses to read more than it is allowed."""

    def __init__(self, file: Any) -> None:
        self._file: IO[bytes] = file
        self._hash = hashlib.sha256()
        self._ahead = b""
        self.count = 0
        self.allowance = math.inf
        self.now_and_then: Callable[[], None] = lambda: None

    def starts(self, size: int) -> bytes:
        self._ahead = self._file.read(size)
        return self._ahead

    def read(self, size: int) -> bytes:
        data, self._ahead = self._ahead[:size], self._ahead[size:]
        data += self._file.read(size - len(data))
        self._hash.update(data)
        if (self.count + len(data)) // _WATCHED_BYTES > self.count // _WATCHED_BYTES:
            self.now_and_then()
        self.count += len(data)
        self.allowance -= len(data)
        if self.allowance < 0:
            raise Refused(f"the archive has a header of more than {_HEADER_BYTES} bytes")
        return data

    def digest(self, most_bytes: int) -> str:
        """With what follows the tar's end."""
        most = self.count + most_bytes
        while self.read(_CHUNK_BYTES):
            if self.count > most:
                raise Refused(f"the archive has more than {most_bytes} bytes after its end")
        return f"sha256:{self._hash.hexdigest()}"


class _Tar(tarfile.TarFile):
    may_lack_end = False


class _CheckedElsewhere(_Tar):
    may_lack_end = True


class _Entry(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        """tarfile would take a missing or damaged header for the archive's end."""
        assert isinstance(tar, _Tar)
        try:
            return super().fromtarfile(tar)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            if tar.may_lack_end and isinstance(error, tarfile.EmptyHeaderError):  # type: ignore[attr-defined]
                raise tarfile.EOFHeaderError from None  # type: ignore[attr-defined]
            raise Refused(f"the archive is cut short or damaged: {error}") from None


class Archive:
    """`may_lack_end` is for one whose digest shows whether it is whole."""

    def __init__(self, file: IO[bytes], *, may_lack_end: bool = False) -> None:
        self.packed = self.plain = Hashed(file)
        start = self.packed.starts(10)
        for magic, decompress in _DECOMPRESSORS.items():
            if start.startswith(magic):
                self.plain = Hashed(decompress(self.packed))
        self.plain.allowance = _HEADER_BYTES  # tarfile reads a header whole, whatever size it claims
        kind: Any = _CheckedElsewhere if may_lack_end else _Tar
        self.tar: tarfile.TarFile = kind.open(fileobj=self.plain, mode="r|", errorlevel=2, tarinfo=_Entry)

    def __iter__(self) -> Iterator[tarfile.TarInfo]:
        while entry := self.tar.next():
            self.plain.allowance = math.inf
            yield entry
            self.tar.members.clear()  # type: ignore[attr-defined]
            self.plain.allowance = _HEADER_BYTES + max(0, self.tar.offset - self.plain.count)
        self.plain.allowance = math.inf
