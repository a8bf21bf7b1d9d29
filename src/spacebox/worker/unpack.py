"""Unpacks a tar that is not trusted, in a child that is chrooted to the target and has no network."""

import hashlib
import json
import os
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from spacebox.worker import linux

_ENTRY_BYTES = 4096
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
    argv = [sys.executable, "-B", "-P", "-m", __name__, str(target), str(most_bytes), str(os.getpid())]
    child = subprocess.run(argv, stdin=archive, capture_output=True, timeout=_SECONDS)
    if child.returncode:
        raise BadArchive(child.stderr.decode(errors="replace").strip()[-500:])
    return Unpacked(**json.loads(child.stdout))


class _Hashing:
    def __init__(self, source: IO[bytes]) -> None:
        self._source = source
        self.hash = hashlib.sha256()

    def read(self, size: int) -> bytes:
        data = self._source.read(size)
        self.hash.update(data)
        return data


def _kept(attribute: str) -> bool:
    if attribute.startswith("user."):
        return not attribute.startswith("user.overlay.")
    return attribute in (_OPAQUE, "security.capability")


def _extract(source: Any, most_bytes: int) -> int:
    size = 0

    def members(tar: tarfile.TarFile) -> Iterator[tarfile.TarInfo]:
        nonlocal size
        for member in tar:
            if (size := size + member.size + _ENTRY_BYTES) > most_bytes:
                raise BadArchive(f"the archive unpacks to more than {most_bytes} bytes")
            whiteout = member.ischr() and (member.devmajor, member.devminor) == (0, 0)
            if (member.ischr() or member.isblk()) and not whiteout:
                continue
            path = os.path.join("/", member.name)
            # Never write through what an earlier entry left there: opening a FIFO would wait for ever.
            if os.path.lexists(path) and not (os.path.isdir(path) and not os.path.islink(path)):
                os.unlink(path)
            yield member
            for key, value in member.pax_headers.items():
                if key.startswith(_XATTR) and _kept(name := key.removeprefix(_XATTR)):
                    os.setxattr(path, name, os.fsencode(value), follow_symlinks=False)

    with tarfile.open(fileobj=source, mode="r|", errorlevel=2) as tar:
        tar.extraction_filter = lambda member, _: member  # the chroot is the guard
        tar.extractall("/", members(tar), numeric_owner=True)
    return size


def _main() -> None:
    linux.end_with(int(sys.argv[3]))
    linux.unshare(linux.CLONE_NEWNET)
    # From here on an import would run the archive's own files.
    sys.path.clear()
    sys.meta_path.clear()
    os.chroot(sys.argv[1])
    os.chdir("/")
    source = _Hashing(sys.stdin.buffer)
    try:
        size = _extract(source, int(sys.argv[2]))
    except (BadArchive, tarfile.TarError, OSError, KeyError) as error:
        sys.exit(str(error))
    while source.read(1 << 20):
        pass
    print(json.dumps({"digest": f"sha256:{source.hash.hexdigest()}", "size_bytes": size}))


if __name__ == "__main__":
    _main()
