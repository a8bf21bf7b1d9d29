"""Reads this process's mount table."""

import os
import re
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Mount:
    root: str
    point: Path
    options: frozenset[str]
    kind: str
    kind_options: frozenset[str]


def _unescape(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), text)


def mounts() -> list[Mount]:
    """The last mount on each mount point."""
    found = {}
    for line in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]:
        head, _, tail = line.partition(" - ")
        _, _, _, root, point, options, *_ = head.split(" ")
        kind, *_, kind_options = tail.split(" ")
        found[point] = Mount(
            _unescape(root),
            Path(_unescape(point)),
            frozenset(options.split(",")),
            kind,
            frozenset(kind_options.split(",")),
        )
    return list(found.values())


def mount_of(path: Path) -> Mount | None:
    holding = [mount for mount in mounts() if path.resolve().is_relative_to(mount.point)]
    return max(holding, key=lambda mount: len(mount.point.parts), default=None)
