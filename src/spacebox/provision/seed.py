"""The `seed` template."""

from datetime import UTC, datetime
from email.parser import HeaderParser
from pathlib import Path

from spacebox.host.progress import say
from spacebox.model import built_ins
from spacebox.model.templates import Image, Layer, Release
from spacebox.provision.cache import recipe_of
from spacebox.provision.debian import SUITE, Debian
from spacebox.wire.worker import SystemTemplate
from spacebox.worker.guest_root import BASE

NAME = built_ins.SEED

PACKAGES = (
    "bash,ca-certificates,curl,git,netbase,procps,python3,python3-pip,python3-venv,python-is-python3,sudo"
)
ENV = {
    "PATH": "/home/user/.local/bin:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
    "LANG": "C.UTF-8",
}

FINISH = f"""set -e
cd "$1"
chroot . useradd --create-home --uid 1000 --shell /bin/bash user
install -d -o 1000 -g 1000 home/user/.local home/user/.local/bin
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' > etc/sudoers.d/user
chmod 0440 etc/sudoers.d/user
# Where setuid works this link dangles, and PATH goes on to the real sudo.
ln -s {BASE}/agent/sudo usr/local/bin/sudo
printf '[global]\\nbreak-system-packages = true\\nroot-user-action = ignore\\n' > etc/pip.conf
# Nothing of the building host may stay: its name, its resolver, its mirror's password.
rm -f etc/hostname etc/resolv.conf etc/apt/apt.conf.d/99mmdebstrap
sed -i 's|://[^/ ]*@|://|' etc/apt/sources.list
"""

RECIPE = recipe_of(SUITE, PACKAGES, FINISH)


def build(debian: Debian, archive: Path, scratch: Path) -> None:
    say(f"building the {NAME} template from Debian {SUITE} (about a minute, once)")
    bootstrap(PACKAGES, FINISH, debian, archive, scratch)


def bootstrap(packages: str, finish: str, debian: Debian, archive: Path, scratch: Path) -> None:
    options = ["--variant=minbase", "--format=tar", f"--include={packages}", f"--customize-hook={finish}"]
    debian.bootstrap(options, archive, scratch)


def release_of(layer: Path, image: Image, size_bytes: int) -> Release:
    """`layer` is the one with dpkg's list."""
    status = layer / "var/lib/dpkg/status"
    entries = [HeaderParser().parsestr(block) for block in status.read_text("utf-8").strip().split("\n\n")]
    return Release(
        image=image,
        arch="x86_64",
        size_bytes=size_bytes,
        built_at=datetime.fromtimestamp(status.stat().st_mtime, UTC),
        packages={entry["Package"]: entry["Version"] for entry in entries},
    )


def describe(layer: Path, unpacked: Layer) -> SystemTemplate:
    release = release_of(layer, Image((unpacked.digest,), "user", ENV, sudo=True), unpacked.size_bytes)
    return SystemTemplate(NAME, f"Debian {SUITE} with Python, pip, git and curl", release)
