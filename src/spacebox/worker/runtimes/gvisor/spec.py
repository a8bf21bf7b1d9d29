"""The config.json that runsc gets."""

from pathlib import Path
from typing import Any

from spacebox.model.limits import MIB
from spacebox.worker.guest_root import AGENT, AGENT_VARIABLES, BASE
from spacebox.worker.records import Instance

# They count inside gVisor's kernel only.
_CAPABILITIES = [
    f"CAP_{name}"
    for name in (
        *(
            "CHOWN",
            "DAC_OVERRIDE",
            "DAC_READ_SEARCH",
            "FOWNER",
            "FSETID",
            "KILL",
            "SETGID",
            "SETUID",
            "SETPCAP",
        ),
        *("NET_BIND_SERVICE", "SYS_CHROOT", "SYS_PTRACE", "SYS_ADMIN", "MKNOD", "AUDIT_WRITE", "SETFCAP"),
    )
]


def _bind(source: Path, destination: str, *options: str) -> dict[str, Any]:
    return {"destination": destination, "type": "bind", "source": str(source), "options": list(options)}


def config(instance: Instance, interpreter: Path, agent: Path) -> dict[str, Any]:
    build, folder = instance.build, instance.folder
    size = build.shape.size
    limits = {"RLIMIT_NOFILE": build.max_open_files, "RLIMIT_NPROC": build.max_processes, "RLIMIT_CORE": 0}
    disk = {
        "source": str(folder / "disk"),
        "type": "tmpfs",  # a tmpfs that is backed by a host file is the only disk whose size runsc can limit
        "share": "container",
        "options": f"rw,size={size.disk_mib * MIB}",
    }
    return {
        "ociVersion": "1.0.0",
        "root": {"path": str(folder / "root"), "readonly": True},
        "process": {
            "args": AGENT,
            "cwd": "/",
            "env": AGENT_VARIABLES,
            "user": {"uid": 0, "gid": 0},
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), _CAPABILITIES),
            "rlimits": [{"type": name, "hard": value, "soft": value} for name, value in limits.items()],
        },
        "mounts": [
            {"destination": "/tmp", "type": "tmpfs", "source": "tmpfs"},
            {
                "destination": "/dev/shm",
                "type": "tmpfs",
                "source": "shm",
                "options": ["mode=1777", f"size={size.memory_mib * MIB // 2}"],
            },
            _bind(interpreter, f"{BASE}/interpreter", "ro"),
            _bind(agent, f"{BASE}/agent", "ro"),
            _bind(folder / "boot", f"{BASE}/boot", "ro"),
            _bind(folder / "disk", f"{BASE}/disk", "rw"),
            # A snapshot cannot gain a mount, so every one has the slot that volumes are attached under.
            _bind(folder / "volumes", "/volumes", "rbind", "rw", "rslave"),
        ],
        "annotations": {f"dev.gvisor.spec.mount.disk.{key}": value for key, value in disk.items()},
        "linux": {
            "namespaces": [
                *({"type": kind} for kind in ("pid", "ipc", "uts", "mount")),
                {"type": "network", "path": str(instance.netns)},
            ],
            "cgroupsPath": instance.cgroup.oci_path,
            "rootfsPropagation": "rslave",
        },
    }
