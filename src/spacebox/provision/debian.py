"""Runs mmdebstrap."""

import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from spacebox.host import packages
from spacebox.host.progress import say
from spacebox.model.errors import unmet
from spacebox.worker import linux, subprocesses

SUITE = "trixie"

_SECONDS = 3600
_REASSURE_SECONDS = 30
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"


@dataclass(frozen=True)
class Debian:
    mirror: str | None
    proxies: Mapping[str, str]

    def _environment(self) -> dict[str, str]:
        """mmdebstrap's apt does not read the host's apt.conf, where a company's proxy often is."""
        environment = {"PATH": packages.SYSTEM_PATH, "LC_ALL": "C.UTF-8"}
        for scheme in ("http", "https"):
            query = ["apt-config", "dump", "--format", "%v", "--no-empty", f"Acquire::{scheme}::Proxy"]
            if (proxy := subprocess.run(query, capture_output=True, text=True).stdout).count("://") == 1:
                environment[f"{scheme}_proxy"] = proxy
        return environment | dict(self.proxies)

    def bootstrap(self, options: Sequence[str], target: Path, scratch: Path) -> None:
        # In namespaces of its own: however it ends, no mount or process of its chroot stays behind.
        argv = ["unshare", "--mount", "--pid", "--uts", "--fork", "--mount-proc", "--kill-child"]
        argv += [
            "mmdebstrap",
            "--mode=root",
            f"--keyring={_KEYRING}",
            '--aptopt=Acquire::Retries "3"',
            *options,
        ]
        argv += [SUITE, str(target), *([self.mirror] if self.mirror else [])]
        parent, began = os.getpid(), time.monotonic()
        with (
            open(os.memfd_create("mmdebstrap"), "a+b") as log,
            subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=self._environment() | {"TMPDIR": str(scratch)},
                umask=0o022,
                preexec_fn=lambda: linux.end_with(parent),
            ) as child,
        ):
            try:
                while child.returncode is None and time.monotonic() - began < _SECONDS:
                    try:
                        child.wait(_REASSURE_SECONDS)
                    except subprocess.TimeoutExpired:
                        say(f"  still at it, after {time.monotonic() - began:.0f} s")
            finally:
                child.kill()
            if child.wait():
                raise unmet(
                    f"mmdebstrap failed:\n{subprocesses.tail(log.fileno())}\n"
                    "Set-up needs to reach a Debian mirror: set http_proxy or SPACE_DEBIAN_MIRROR if this "
                    f"host needs them, and check that debian-archive-keyring is recent enough for {SUITE}"
                )
