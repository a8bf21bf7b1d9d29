"""Checksums of large, sparse files."""

import os
from pathlib import Path

import xxhash

from spacebox.worker import disks

_BLOCK_BYTES = 256 * 1024
_ZEROS = bytes(_BLOCK_BYTES)


def of(path: Path) -> str:
    """Covers the size and every block that is not zeros, with its place. So holes may come and go."""
    digest = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        done = 0
        for start, end in disks.extents(file.fileno()):
            for place in range(max(done, start - start % _BLOCK_BYTES), end, _BLOCK_BYTES):
                if not _ZEROS.startswith(block := os.pread(file.fileno(), _BLOCK_BYTES, place)):
                    digest.update(place.to_bytes(8))
                    digest.update(block)
                done = place + _BLOCK_BYTES
        digest.update(os.fstat(file.fileno()).st_size.to_bytes(8))
    return f"xxh3:{digest.hexdigest()}"
