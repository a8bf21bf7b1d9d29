"""The microVMs' kernel, from Debian's package, with the initramfs that holds its drivers."""

import lzma
import re
import struct
import subprocess
from pathlib import Path

from spacebox.host import packages
from spacebox.host.progress import say
from spacebox.model.errors import unmet
from spacebox.provision import programs
from spacebox.provision.cache import recipe_of
from spacebox.provision.debian import SUITE, Debian
from spacebox.worker.runtimes.firecracker import initramfs

_PACKAGES = "linux-image-cloud-amd64,busybox-static"
# crc32c is a soft dependency of ext4 and EROFS, which nothing would load on demand.
_MODULES = ("virtio_mmio", "virtio_blk", "virtio_net", "crc32c_intel", "erofs", "overlay")

RECIPE = recipe_of("kernel", SUITE, _PACKAGES, _MODULES, 1)


def _unpacked(image: bytes) -> bytes:
    """Firecracker boots the ELF file that a bzImage carries; its header says where."""
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = (image[0x1F1] + 1) * 512 + offset
    payload = image[start : start + length - 4]  # the last word is the unpacked size
    zstd = subprocess.run(
        ["zstd", "-dc"], input=payload, capture_output=True, env={"PATH": packages.SYSTEM_PATH}
    )
    if zstd.returncode or not zstd.stdout.startswith(b"\x7fELF"):
        raise unmet(f"Debian's kernel cannot be unpacked: {zstd.stderr.decode(errors='replace').strip()}")
    return zstd.stdout


def _in_loading_order(folder: Path) -> dict[str, bytes]:
    """The package has no modules.dep, but each module names what it needs."""
    paths = {path.name.removesuffix(".ko.xz").replace("-", "_"): path for path in folder.rglob("*.ko.xz")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        if name in paths and name not in ordered:  # else it is built in
            module = lzma.decompress(paths[name].read_bytes())
            for needs in re.findall(rb"\0depends=([\w,-]+)\0", module):
                for needed in needs.decode().replace("-", "_").split(","):
                    add(needed)
            ordered[name] = module

    for name in _MODULES:
        add(name)
    return ordered


def fetch(debian: Debian, archive: Path, scratch: Path) -> None:
    say(f"fetching the microVMs' kernel from Debian {SUITE}")
    root, folder = scratch / "root", scratch / "kernel"
    debian.bootstrap(["--variant=extract", f"--include={_PACKAGES}"], root, scratch)
    (modules,) = (root / "usr/lib/modules").iterdir()
    entries = {"busybox": (root / "usr/bin/busybox").read_bytes(), "modules": None}
    for place, (name, module) in enumerate(_in_loading_order(modules).items()):
        entries[f"modules/{place:02}-{name}.ko"] = module
    folder.mkdir()
    (folder / "version").write_text(modules.name)
    (folder / "vmlinux").write_bytes(_unpacked((root / f"boot/vmlinuz-{modules.name}").read_bytes()))
    (folder / "initramfs").write_bytes(initramfs.archive(entries))
    programs.pack(folder, archive)


def version(folder: Path) -> str:
    return (folder / "version").read_text()
