"""Unpacks a tar that is not trusted, in a child that is chrooted to the target and has no network."""

import hashlib
import json
import math
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from spacebox.worker import linux

_ENTRY_BYTES = 4096
_HEADER_BYTES = 1024 * 1024
_SECONDS = 1800
_XATTR = "SCHILY.xattr."
_OPAQUE = "trusted.overlay.opaque"


class BadArchive(Exception):
    pass


@dataclass(frozen=True)
class Unpacked:
    digest: str
    size_bytes: int


def unpack(archive: IO[bytes], target: Path, most_bytes: int) -> Unpacked:
    python = [sys.executable, "-B", "-P", "-X", "utf8"]
    argv = [*python, "-m", __name__, str(target), str(most_bytes), str(os.getpid())]
    child = subprocess.run(argv, stdin=archive, capture_output=True, timeout=_SECONDS)
    if child.returncode:
        raise BadArchive(child.stderr.decode(errors="replace").strip()[-500:])
    return Unpacked(**json.loads(child.stdout))


class _Source:
    """Hashes all that is read."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self.hash = hashlib.sha256()
        self.allowance: float = _HEADER_BYTES
        """tarfile reads a header into memory whole, whatever size it claims."""

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        self.hash.update(data)
        self.allowance -= len(data)
        if self.allowance < 0:
            raise BadArchive(f"the archive has a header of more than {_HEADER_BYTES} bytes")
        return data


class _Entry(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        """tarfile would take a missing or damaged header for the archive's end."""
        try:
            return super().fromtarfile(tar)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise BadArchive(f"the archive is cut short or damaged: {error}") from None


def _kept(attribute: str) -> bool:
    if attribute.startswith("user."):
        return not attribute.startswith("user.overlay.")
    return attribute in (_OPAQUE, "security.capability")


def _absolute(name: str) -> str:
    path = os.path.normpath("/" + name.lstrip("/"))
    return "/." if path == "/" else path  # tarfile strips a last slash


def _cost(entry: tarfile.TarInfo) -> int:
    """The bytes that it writes, and a block for itself and for each parent that has to be made."""
    pieces: Any = entry.sparse or []
    sizes: list[int] = [size for _, size in pieces]
    if min([entry.size, *sizes]) < 0:
        raise BadArchive("the archive has an entry of negative size")
    made, parent = 1, entry.name
    while not os.path.lexists(parent := os.path.dirname(parent)):
        made += 1
    return max(entry.size, sum(sizes)) + made * _ENTRY_BYTES


def _link(entry: tarfile.TarInfo) -> None:
    """Where a link fails, tarfile would extract the entry that it names instead, be that a device."""
    os.makedirs(os.path.dirname(entry.name), exist_ok=True)
    if entry.islnk():
        os.link(_absolute(entry.linkname), entry.name, follow_symlinks=False)
    else:
        os.symlink(entry.linkname, entry.name)
        os.lchown(entry.name, entry.uid, entry.gid)


def _extract(source: Any, most_bytes: int) -> int:
    size = 0
    devices: set[str] = set()

    def dropped(entry: tarfile.TarInfo) -> bool:
        whiteout = entry.ischr() and (entry.devmajor, entry.devminor) == (0, 0)
        device = (entry.ischr() or entry.isblk()) and not whiteout
        if device or (entry.islnk() and _absolute(entry.linkname) in devices):
            devices.add(entry.name)
        else:
            devices.discard(entry.name)
        return entry.name in devices

    def entries(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        nonlocal size
        for entry in tar:
            path = entry.name = _absolute(entry.name)
            entry.mode &= 0o7777  # type bits here would turn a whiteout into a block device
            if (size := size + _cost(entry)) > most_bytes:
                raise BadArchive(f"the archive unpacks to more than {most_bytes} bytes")
            source.allowance = math.inf
            if not dropped(entry):
                # Never write through what an earlier entry left there: opening a FIFO would wait for ever.
                if os.path.islink(path) or (os.path.lexists(path) and not os.path.isdir(path)):
                    os.unlink(path)
                if entry.islnk() or entry.issym():
                    _link(entry)
                else:
                    yield entry
                for key, value in entry.pax_headers.items():
                    if key.startswith(_XATTR) and _kept(name := key.removeprefix(_XATTR)):
                        os.setxattr(path, name, os.fsencode(value), follow_symlinks=False)
            source.allowance = _HEADER_BYTES

    with tarfile.open(fileobj=source, mode="r|", errorlevel=2, tarinfo=_Entry) as tar:
        tar.extraction_filter = lambda entry, _: entry  # the chroot is the guard
        tar.extractall("/", entries(tar), numeric_owner=True)
    source.allowance = math.inf
    return size


def _main() -> None:
    linux.end_with(int(sys.argv[3]))
    linux.unshare(linux.CLONE_NEWNET)
    # From here on an import would run the archive's own files.
    sys.path.clear()
    sys.meta_path.clear()
    os.chroot(sys.argv[1])
    os.chdir("/")
    os.umask(0o022)  # for the parents that the archive leaves out
    source = _Source(sys.stdin.buffer)
    try:
        size = _extract(source, int(sys.argv[2]))
    except (BadArchive, tarfile.TarError, OSError, ValueError, OverflowError) as error:
        sys.exit(str(error))
    while source.read(1 << 20):
        pass
    print(json.dumps({"digest": f"sha256:{source.hash.hexdigest()}", "size_bytes": size}))


if __name__ == "__main__":
    _main()
