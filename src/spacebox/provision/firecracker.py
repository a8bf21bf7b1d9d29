"""Where firecracker and jailer come from: this host, or upstream's release."""

import hashlib
import http.client
import shutil
import tarfile
import time
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import urlsplit

from spacebox.host.progress import say
from spacebox.host.tasks import Task
from spacebox.model.errors import SpaceError, unmet
from spacebox.model.limits import MIB
from spacebox.provision import programs
from spacebox.provision.cache import recipe_of
from spacebox.worker import subprocesses
from spacebox.worker.runtimes.firecracker import versions

RELEASE = "v1.16.1"
SHA256 = "382a02a869e4d6d5cb14c40577f9545e8458021ea8b0b2d3fc10ec14d9c242e6"
RECIPE = recipe_of("firecracker", RELEASE, SHA256)

_NAMES = ("firecracker", "jailer")
_LARGEST_DOWNLOAD = 128 * MIB
_SILENCE_SECONDS, _DOWNLOAD_SECONDS = 15, 900

Pair = tuple[Path, Path]


def _version_of(binary: Path) -> str:
    words = subprocesses.run([str(binary), "--version"], 30).split()
    try:
        versions.parse(words[1])
    except (IndexError, ValueError):
        raise OSError(f"{binary} does not tell its version") from None
    return words[1].removeprefix("v")


def version(folder: Path) -> str:
    return _version_of(folder / "firecracker")


def _checked(firecracker: Path, jailer: Path) -> Pair:
    found, of_jailer = _version_of(firecracker), _version_of(jailer)
    if versions.parse(found) < versions.OLDEST:
        oldest = ".".join(map(str, versions.OLDEST))
        raise OSError(f"{firecracker} is version {found}, and spacebox needs {oldest} or later")
    if of_jailer != found:
        raise OSError(f"{jailer} is version {of_jailer}, and must be of the same release as {firecracker}")
    return firecracker.resolve(), jailer.resolve()


def own(task: Task) -> Pair | None:
    """The host's own, if they are to be preferred to a download."""
    if named := task.settings.firecracker:
        try:
            # Upstream's archive has them as firecracker-v1.2.3-x86_64 and jailer-v1.2.3-x86_64.
            suffix = named.name.removeprefix("firecracker") if named.name.startswith("firecracker") else ""
            return _checked(named, named.with_name(f"jailer{suffix}"))
        except (OSError, ValueError) as error:
            raise unmet(f"SPACE_FIRECRACKER: {error}") from None
    if "firecracker" not in task.on_path:
        return None
    binary = Path(task.on_path["firecracker"])
    try:
        return _checked(binary, Path(task.on_path.get("jailer", binary.with_name("jailer"))))
    except OSError as error:
        say(f"the firecracker on PATH is not used: {error}")
        return None


def own_recipe(pair: Pair) -> str:
    return recipe_of(*((str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in pair))


def pack(pair: Pair, archive: Path, scratch: Path) -> None:
    folder = scratch / "firecracker"
    folder.mkdir()
    for name, source in zip(_NAMES, pair, strict=True):
        shutil.copyfile(source, folder / name)
        (folder / name).chmod(0o755)
    programs.pack(folder, archive)


def _download(task: Task, url: str, target: Path) -> str:
    """Returns the digest."""
    proxies = {name.lower().removesuffix("_proxy"): value for name, value in task.proxies.items()}
    if urllib.request.proxy_bypass_environment(urlsplit(url).netloc, proxies):  # type: ignore[attr-defined]
        proxies = {}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))
    digest, deadline = hashlib.sha256(), time.monotonic() + _DOWNLOAD_SECONDS
    with opener.open(url, timeout=_SILENCE_SECONDS) as response, target.open("wb") as file:
        while chunk := response.read1(MIB):
            digest.update(chunk)
            file.write(chunk)
            if file.tell() > _LARGEST_DOWNLOAD:
                raise OSError(f"it is larger than {_LARGEST_DOWNLOAD // MIB} MiB")
            if time.monotonic() > deadline:
                raise OSError(f"it took more than {_DOWNLOAD_SECONDS} s")
    return digest.hexdigest()


def _failed(url: str, why: object) -> SpaceError:
    return unmet(f"Firecracker {RELEASE} could not be downloaded from {urlsplit(url).hostname}: {why}")


def fetch(task: Task, archive: Path, scratch: Path) -> None:
    url = f"{task.settings.firecracker_mirror}/{RELEASE}/firecracker-{RELEASE}-x86_64.tgz"
    say(f"fetching Firecracker {RELEASE} from {urlsplit(url).hostname}")
    try:
        digest = _download(task, url, scratch / "release.tgz")
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise _failed(url, error.reason if type(error) is urllib.error.URLError else error) from None
    if digest != SHA256:
        raise _failed(url, f"its SHA-256 is {digest}, and must be {SHA256}")
    with tarfile.open(scratch / "release.tgz") as release:
        for name in _NAMES:
            if not (member := release.extractfile(f"release-{RELEASE}-x86_64/{name}-{RELEASE}-x86_64")):
                raise _failed(url, f"it has no {name}")
            (scratch / f"{name}.bin").write_bytes(member.read())
    pack((scratch / "firecracker.bin", scratch / "jailer.bin"), archive, scratch)
