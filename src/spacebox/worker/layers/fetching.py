"""The child that fetches for a tenant: as a uid of its own, in a root of its own, behind the gateway."""

import base64
import hashlib
import json
import os
import resource
import shutil
import ssl
import sys
import tarfile
import urllib.request
import warnings  # noqa: F401 (execvpe imports it)
from encodings import idna  # noqa: F401 (a name's look-up imports it)
from http.client import HTTPException
from pathlib import Path
from typing import Any

from spacebox.host.packages import SYSTEM_PATH
from spacebox.model import limits
from spacebox.wire.frames import HOST_ADDRESS
from spacebox.worker import confined, linux
from spacebox.worker.layers import children

WORK = "work"
BLOBS = "blobs"

_LOGINS = "logins"
_TASKS = 256


def _confine(scratch: Path, netns: str, uid: int, certificates: str, most_bytes: int) -> None:
    with open(netns, "rb") as namespace:
        linux.setns(namespace.fileno(), linux.CLONE_NEWNET)
    linux.unshare(linux.CLONE_NEWIPC)
    linux.private_mounts()
    confined.lay_out(root := scratch / "root", "/etc/ssl", "/etc/pki")
    for path in (scratch / WORK, *(scratch / WORK).rglob("*")):
        os.chown(path, uid, uid)
    confined.show(scratch / WORK, root, linux.MS_NODEV, f"/{WORK}")
    (root / "etc/resolv.conf").write_text(f"nameserver {HOST_ADDRESS}\n")
    (root / "trusted").mkdir()
    (root / _LOGINS).mkdir(0o700)  # in memory
    os.chown(root / _LOGINS, uid, uid)
    if certificates:
        (root / "trusted/ca.crt").write_text(certificates)
    linux.pivot_to(root)
    for limit, most in ((resource.RLIMIT_FSIZE, most_bytes), (resource.RLIMIT_NPROC, _TASKS)):
        resource.setrlimit(limit, (most, most))
    confined.become(uid)
    children.end_with_parent()
    os.chdir(WORK)


def _skopeo(reference: str, plain: bool, logins: dict[str, str], copies: bool) -> None:
    auths = {name: {"auth": base64.b64encode(login.encode()).decode()} for name, login in logins.items()}
    Path(f"/{_LOGINS}/auth.json").write_text(json.dumps({"auths": auths}))
    side = "src-" if copies else ""
    options = [
        f"--{side}authfile=/{_LOGINS}/auth.json",
        f"--{side}cert-dir=/trusted",
        f"--{side}tls-verify={not plain}",
    ]
    if copies:
        keeping = ["--quiet", "--preserve-digests", "--retry-times=2", f"--dest-shared-blob-dir={BLOBS}"]
        arguments = ["copy", *options, *keeping, f"docker://{reference}", "oci:layout"]
    else:
        arguments = ["inspect", *options, "--raw", f"docker://{reference}"]
    os.dup2(children.answer_fd(), 1)
    argv = ["skopeo", "--insecure-policy", f"--tmpdir=/{WORK}", *arguments]
    os.execvpe("skopeo", argv, {"PATH": SYSTEM_PATH, "HOME": f"/{WORK}", "XDG_RUNTIME_DIR": f"/{WORK}"})


def _opener(certificates: str) -> urllib.request.OpenerDirector:
    """For HTTP alone, also after a redirect."""
    context = ssl.create_default_context()
    if certificates:
        context.load_verify_locations(cadata=certificates.encode("ascii", "ignore").decode())
    opener, kinds = urllib.request.OpenerDirector(), urllib.request
    for handler in (
        *(kinds.HTTPHandler(), kinds.HTTPSHandler(context=context), kinds.HTTPRedirectHandler()),
        *(kinds.HTTPDefaultErrorHandler(), kinds.HTTPErrorProcessor(), kinds.UnknownHandler()),
    ):
        opener.add_handler(handler)
    return opener


def _download(opener: urllib.request.OpenerDirector, url: str, name: str, checksum: str | None) -> None:
    """Writes a tar with the file."""
    with opener.open(url, timeout=limits.STALL_SECONDS) as reply, open("download", "w+b") as file:
        shutil.copyfileobj(reply, file)
        if reply.length:
            raise children.Refused("the download broke off")
        member = tarfile.TarInfo(name)
        member.size, member.mode = file.tell(), 0o600
        file.seek(0)
        if checksum not in (None, found := f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"):
            raise children.Refused(f"its checksum is {found}")
        file.seek(0)
        with tarfile.open(fileobj=sys.stdout.buffer, mode="w|") as tar:
            tar.addfile(member, file)
    sys.stdout.flush()


def _work(scratch: str, netns: str, uid: int, certificates: str, most_bytes: int, **job: Any) -> None:
    opener = _opener(certificates) if "url" in job else None
    _confine(Path(scratch), netns, uid, certificates, most_bytes)
    if opener:
        _download(opener, **job)
    else:
        _skopeo(**job)


if __name__ == "__main__":
    children.serve(_work, HTTPException)
