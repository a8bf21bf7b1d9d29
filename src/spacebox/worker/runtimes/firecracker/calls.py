"""Every call to Firecracker's API, as a value. A field that a version lacks is an error there."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from spacebox.host.settings import Settings
from spacebox.model.limits import MIB
from spacebox.model.volumes import Mount
from spacebox.worker import network
from spacebox.worker.runtimes.firecracker import versions

# Names inside the jail. A snapshot's state holds those of the drives.
KERNEL, INITRAMFS = "kernel", "initramfs"
STATE, MEMORY = "state", "memory"
NEW_STATE, NEW_MEMORY = "state.new", "memory.new"
# The guest sees them in this order, from /dev/vda on.
ROOT, PROGRAMS, DISK, VOLUME = DRIVES = ("template", "programs", "disk", "volume")

# Firecracker's own arguments have `nomodule`, with which a distribution's kernel finds no drive.
_ARGUMENTS = "reboot=k panic=1 pci=off quiet i8042.noaux i8042.nomux i8042.dumbkbd"
_INTERFACE = "eth0"

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    method: str
    path: str
    body: Json | None = None


DESCRIBE = Call("GET", "/")
START = Call("PUT", "/actions", {"action_type": "InstanceStart"})
PAUSE = Call("PATCH", "/vm", {"state": "Paused"})
RESUME = Call("PATCH", "/vm", {"state": "Resumed"})


def _each_second(amount: int) -> Json:
    """A bucket of size 0 is no limit, and also lifts the one that a snapshot brings along."""
    return {"size": amount, "refill_time": 1000}


def _drive_rates(drive: str, settings: Settings) -> Json:
    bandwidth, ops = settings.disk_mib_per_second * MIB, settings.disk_operations_per_second
    return {
        "drive_id": drive,
        "rate_limiter": {"bandwidth": _each_second(bandwidth), "ops": _each_second(ops)},
    }


def _network_rates(settings: Settings) -> Json:
    limiter = {"bandwidth": _each_second(settings.network_mib_per_second * MIB)}
    return {"iface_id": _INTERFACE, "rx_rate_limiter": limiter, "tx_rate_limiter": limiter}


def volume_drive(number: int) -> str:
    return f"{VOLUME}{number or ''}"


def drives(mounts: Sequence[Mount]) -> dict[str, bool]:
    """With whether the guest can only read each. That is fixed at boot, and so are their number and order."""
    volumes = {volume_drive(number): not mount.writable for number, mount in enumerate(mounts)}
    return {name: name in (ROOT, PROGRAMS) for name in DRIVES} | volumes


def _drive(name: str, shared: bool, settings: Settings) -> Call:
    body = {"path_on_host": f"/{name}", "is_root_device": False, "is_read_only": shared}
    # With the default, `Unsafe`, a guest's fsync does nothing.
    body |= {} if shared else {"cache_type": "Writeback"}
    return Call("PUT", f"/drives/{name}", body | _drive_rates(name, settings))


def configure(
    version: versions.Version, vcpu: int, memory_mib: int, settings: Settings, mounts: Sequence[Mount] = ()
) -> list[Call]:
    tracked = versions.diffs_are_safe(version, memory_mib)
    arguments = f"{_ARGUMENTS} {'console=ttyS0' if settings.firecracker_console else '8250.nr_uarts=0'}"
    source = {"kernel_image_path": f"/{KERNEL}", "initrd_path": f"/{INITRAMFS}", "boot_args": arguments}
    link = {"host_dev_name": network.LINK, "guest_mac": network.GUEST_MAC}
    machine = {"vcpu_count": vcpu, "mem_size_mib": memory_mib, "smt": False, "track_dirty_pages": tracked}
    return [
        Call("PUT", "/machine-config", machine),
        Call("PUT", "/boot-source", source),
        *(_drive(name, shared, settings) for name, shared in drives(mounts).items()),
        Call("PUT", f"/network-interfaces/{_INTERFACE}", link | _network_rates(settings)),
    ]


def load(version: versions.Version, memory_mib: int) -> Call:
    """It leaves the guest paused."""
    body = {
        "snapshot_path": f"/{STATE}",
        "mem_backend": {"backend_type": "File", "backend_path": f"/{MEMORY}"},
        versions.tracking_field_on_load(version): versions.diffs_are_safe(version, memory_mib),
    }
    return Call("PUT", "/snapshot/load", body)


def limit_rates(settings: Settings, mounts: Sequence[Mount] = ()) -> list[Call]:
    """For a loaded guest, which comes with the limits of the day of its boot."""
    return [
        *(Call("PATCH", f"/drives/{name}", _drive_rates(name, settings)) for name in drives(mounts)),
        Call("PATCH", f"/network-interfaces/{_INTERFACE}", _network_rates(settings)),
    ]


def save(*, diff: bool) -> Call:
    paths = {"snapshot_path": f"/{NEW_STATE}", "mem_file_path": f"/{NEW_MEMORY}"}
    return Call("PUT", "/snapshot/create", {"snapshot_type": "Diff" if diff else "Full", **paths})
