"""What a guest's read-only root is made of, on either runtime."""

import json
from pathlib import Path

from spacebox.host import files
from spacebox.model.limits import MIB
from spacebox.worker.layers import stacks
from spacebox.worker.records import Instance

BASE = "/.spacebox"

# No part of this says "python", so that a user's `pkill -f python` spares the agent.
INTERPRETER = (
    *(f"{BASE}/interpreter/lib/ld.so", "--inhibit-cache", "--library-path", f"{BASE}/interpreter/lib"),
    *(f"{BASE}/interpreter/bin/interpreter", "-I", "-S", "-B", "-X", "utf8"),
)
AGENT = (*INTERPRETER, f"{BASE}/agent/start")
AGENT_VARIABLES = ("MALLOC_ARENA_MAX=1", "HOME=/")

MOUNT_POINTS = (
    *("/proc", "/sys", "/dev", "/tmp", "/volumes"),
    *(f"{BASE}/{name}" for name in ("interpreter", "agent", "boot", "disk", "run")),
)

_OUTPUT_BYTES = 64 * MIB


def mount(layers: list[Path], folder: Path) -> None:
    """Stack the layers on `folder`/root, under one that holds the mount points, so no layer is written to."""
    top, empty = folder / "mount-points", folder / "empty"
    for point in ("", *MOUNT_POINTS):
        files.make_folder(Path(f"{top}{point}"), 0o1777 if point == "/tmp" else 0o755)
    empty.mkdir()
    (folder / "root").mkdir()
    stacks.mount([*(layers or [empty]), top], folder / "root")


def boot_file(instance: Instance, *, on_linux: bool) -> bytes:
    """What the agent reads first."""
    memory = instance.build.shape.size.memory_mib * MIB
    content = {
        "key": instance.record.key,
        "memory_bytes": memory,
        "output_bytes": min(_OUTPUT_BYTES, memory // 4),
        "max_processes": instance.build.max_processes,
        "on_linux": on_linux,
        # The first takes the place of the empty drive, which is the fourth.
        "volumes": [
            vars(mount) | {"device": f"/dev/vd{chr(ord('d') + number)}" if on_linux else None}
            for number, mount in enumerate(instance.build.mounts)
        ],
    }
    return json.dumps(content).encode()
