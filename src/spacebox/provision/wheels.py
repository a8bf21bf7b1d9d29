"""A layer of Python packages. The host's own pip fetches them, and the template's installs them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from spacebox.host.package_clients import pip
from spacebox.host.package_clients.asking import NoAnswerError, User
from spacebox.host.tasks import Task
from spacebox.model.errors import unmet
from spacebox.worker import subprocesses

_SECONDS = 3600
_NOBODY = 65534
_GLIBC_MINORS = range(17, 42)

# The packages' code runs here, so with no privilege and no network.
# The layer below is shared, and must not change.
_INSTALL = """
root=$1 wheels=$2 out=$3 finish=$4 uid=$5; shift 5
mount --bind -o ro "$root" "$root"
mount -t tmpfs tmp "$root/tmp"
mount -t proc proc "$root/proc"
mount -t tmpfs dev "$root/dev"
for name in null urandom; do touch "$root/dev/$name"; mount --bind "/dev/$name" "$root/dev/$name"; done
chmod -R a+rX "$wheels"
chown -R "$uid:$uid" "$out"
mount --bind -o ro "$wheels" "$root/media"
mount --bind -o nosuid,nodev "$out" "$root/mnt"
inside() { setpriv --no-new-privs chroot --userspec="$uid:$uid" --groups="$uid" "$root" env "$@"; }
inside HOME=/tmp python3 -m pip install -q --no-index --find-links=/media --root=/mnt \
    --ignore-installed --no-warn-script-location "$@"
mount -t overlay -o "lowerdir=$out/usr/local:$root/usr/local" overlay "$root/usr/local"
inside HOME=/mnt/root sh -ec "$finish"
"""


def _download(user: User, base: Path, names: Sequence[str], folder: str) -> None:
    version, machine = os.readlink(base / "usr/bin/python3").removeprefix("python"), os.uname().machine
    platforms = ("manylinux2014", *(f"manylinux_2_{minor}" for minor in _GLIBC_MINORS))
    options = ["--quiet", "--disable-pip-version-check", "--no-input", "--only-binary=:all:"]
    options += [f"--python-version={version}", *(f"--platform={each}_{machine}" for each in platforms)]
    try:
        output = user.run(
            [*pip.command(user), "download", *options, f"--dest={folder}", *names], None, _SECONDS
        )
    except NoAnswerError as error:
        raise unmet(f"the host's pip is needed to fetch Python packages: {error}") from None
    if output.status:
        words = re.sub(r"://[^/ ]*@", "://", output.err.strip()[-2000:])
        raise unmet(f"the host's pip could not fetch the packages:\n{words}")


def build(task: Task, base: Path, names: Sequence[str], finish: str, archive: Path, scratch: Path) -> None:
    """`finish` is a script that sees the packages. What it writes into its home is kept as root's."""
    user, out = User(task.client_variables, task.owner), scratch / "layer"
    (out / "root").mkdir(0o700, parents=True)
    with user.scratch() as wheels:
        _download(user, base, names, wheels)
        seal = ["unshare", "--mount", "--net", "--ipc", "--pid", "--fork", "--kill-child"]
        subprocesses.run(
            [*seal, "sh", "-ec", _INSTALL, "sh", base, wheels, out, finish, str(_NOBODY), *names],
            _SECONDS,
            name="pip",
        )
    # In a layer, a folder hides the mode that it has below.
    for folder in (out / "usr/local", *(out / "usr/local").rglob("*/")):
        if not folder.is_symlink() and (below := base / folder.relative_to(out)).is_dir():
            folder.chmod(below.stat().st_mode)
    subprocesses.run(
        ["tar", "--numeric-owner", "--owner=0", "--group=0", "--mode=ug-s", "-cf", archive, "-C", out, "."],
        _SECONDS,
    )
