"""Mounts layers on top of each other, read-only."""

import os
from collections.abc import Sequence
from pathlib import Path

from spacebox.worker import linux


def mount(layers: Sequence[Path], target: Path) -> None:
    """Lowest first. Of a layer that is there twice, which the kernel would refuse, the upper one counts."""
    # By descriptor, as a comma or a colon in SPACE_HOME would break the options.
    handles = [os.open(path, os.O_PATH) for path in dict.fromkeys(reversed(layers))]
    try:
        lower = ":".join(f"/proc/self/fd/{handle}" for handle in handles)
        flags = linux.MS_RDONLY | linux.MS_NODEV | linux.MS_NOSUID
        linux.mount("overlay", target, "overlay", flags, f"lowerdir={lower}")
    finally:
        for handle in handles:
            os.close(handle)


def open_all(stacks: Sequence[Sequence[str]], scratch: Path) -> list[int]:
    """For a child, which is left with no network and with mounts of its own."""
    linux.unshare(linux.CLONE_NEWNET)
    linux.private_mounts()
    linux.mount("stacks", scratch, "tmpfs")
    padding = scratch / "first", scratch / "second"  # an overlay needs two
    for folder in padding:
        folder.mkdir()
    roots = []
    for number, stack in enumerate(stacks):
        (root := scratch / str(number)).mkdir()
        mount([*padding, *map(Path, stack)], root)
        roots.append(os.open(root, os.O_PATH))
    return roots
