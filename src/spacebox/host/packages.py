"""The host's own packages: which are missing, installing them, and the list of those added."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.model.errors import unmet

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")

FOR_SERVING = {"nft": "nftables", "ip": "iproute2"}
FOR_PULLING = {"skopeo": "skopeo"}
FOR_FIRECRACKER = {"mkfs.erofs": "erofs-utils", "mkfs.ext4": "e2fsprogs"}
FOR_BUILDING = {
    "mmdebstrap": "mmdebstrap",
    "gpg": "gpg",
    "/usr/share/keyrings/debian-archive-keyring.gpg": "debian-archive-keyring",
}


def has(name: str) -> bool:
    return Path(name).exists() if name.startswith("/") else shutil.which(name, path=SYSTEM_PATH) is not None


def missing(wanted: dict[str, str]) -> list[str]:
    return [package for name, package in wanted.items() if not has(name)]


def _installed() -> set[str]:
    listing = subprocess.run(
        ["dpkg-query", "-W", "-f", "${db:Status-Status} ${Package}\n"],
        capture_output=True,
        text=True,
        check=True,
    )
    return {line.split()[1] for line in listing.stdout.splitlines() if line.startswith("installed ")}


def added(home: Home) -> list[str]:
    return sorted(set(home.added_packages.read_text().split())) if home.added_packages.exists() else []


def install(packages: Sequence[str], home: Home, owner: files.Owner) -> None:
    if not packages:
        return
    names = " ".join(packages)
    if not has("apt-get"):
        raise unmet(
            f"this host lacks {names}, and has no apt-get to install that with. Install it and try again"
        )
    say(f"installing on this host, with apt-get: {names}")
    proxies = [f"{name}={os.environ[name]}" for name in PROXY_VARIABLES if name in os.environ]
    as_root = ["sudo", f"--preserve-env={','.join(PROXY_VARIABLES)}"] if proxies else ["sudo"]
    prefix = [
        *(as_root if os.geteuid() else []),
        "env",
        f"PATH={SYSTEM_PATH}",
        "DEBIAN_FRONTEND=noninteractive",
    ]
    apt = [*prefix, "apt-get", "-qq", "-o", "DPkg::Lock::Timeout=600"]
    installation = [*apt, "install", "-y", "--no-install-recommends", *packages]

    def run(argv: list[str]) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    # dpkg's folder is one that every user can lock, so set-ups of different homes take turns too.
    with files.lock(Path("/var/lib/dpkg"), lambda: say("waiting for another set-up's packages")):
        before = _installed()
        try:
            run([*apt, "update"])  # one broken source must not stop us; the installation decides
            result = run(installation)
            if result.returncode and "dpkg --configure -a" in result.stdout:
                run([*prefix, "dpkg", "--configure", "-a"])  # an earlier set-up was interrupted
                result = run(installation)
        finally:
            files.make_folder(home.root, owner=owner)
            listing = sorted({*added(home), *(_installed() - before)})
            files.replace(home.added_packages, "".join(f"{name}\n" for name in listing).encode(), owner=owner)
    if result.returncode:
        print(result.stdout[-3000:], file=sys.stderr)
        raise unmet(f"apt-get could not install {names}. Mend what it reports above and try again")
