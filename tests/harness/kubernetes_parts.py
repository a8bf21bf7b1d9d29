"""Fetches Kubernetes and a root for its nodes, and builds the image from deploy/Dockerfile."""

import os
import re
import resource
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import conda
from packaging.requirements import Requirement

from spacebox.host import packages
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.model.errors import unmet
from spacebox.provision import programs
from spacebox.provision.cache import Cache, is_whole, recipe_of
from spacebox.provision.debian import SUITE, Debian

CHECKOUT = Path(__file__).parent.parent.parent
IMAGE = "localhost/spacebox:test"

_PROGRAMS = (
    "kubernetes-server=1.34.3",
    "kubernetes-node=1.34.3",
    "kubernetes-client=1.34",
    "kubernetes-helm",
    "etcd",
    "coredns",
)
_NODE_PACKAGES = "containerd,runc,containernetworking-plugins,iptables,conntrack,mount,buildah,netavark"
_SLIM = [f"--dpkgopt=path-exclude=/usr/share/{name}/*" for name in ("doc", "man", "locale")]

# buildah runs in the nodes' root, where it sees the checkout and one folder of its own.
_IN_NODE_ROOT = """
root=$1 checkout=$2 work=$3; shift 3
mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount --rbind /dev "$root/dev"
mount --rbind /sys "$root/sys"
mount -t tmpfs run "$root/run"
mount --bind -o ro "$checkout" "$root/media"
mount --bind "$work" "$root/var/tmp"
cp /etc/resolv.conf /etc/hosts "$root/etc"
cd "$root"
pivot_root . mnt
umount -l /mnt
cd /media
exec "$@"
"""


def _run(*argv, **options):
    result = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    if result.returncode:
        raise unmet(f"the tests' image cannot be built:\n{result.stdout[-2000:]}{result.stderr[-2000:]}")


def _cached(task, name, recipe, build):
    cache = Cache(task.settings.cache, task.owner)
    while not is_whole(archive := cache.obtain(name, recipe, build)):
        say(f"{archive} is damaged; making it again")
        archive.unlink(missing_ok=True)
    return archive


def _node_root(debian, archive, scratch):
    say(f"fetching containerd and buildah from Debian {SUITE}, for the Kubernetes tests")
    debian.bootstrap(["--variant=essential", f"--include={_NODE_PACKAGES}", *_SLIM], archive, scratch)


def _buildah(task, root, work, *arguments):
    seal = ["unshare", "--mount", "--pid", "--uts", "--fork", "--kill-child"]
    buildah = ["buildah", "--root=/var/tmp/storage", "--storage-driver=overlay", *arguments]
    environment = {"PATH": packages.SYSTEM_PATH, "HOME": "/root", **task.proxies}
    _run(*seal, "sh", "-ec", _IN_NODE_ROOT, "sh", root, CHECKOUT, work, *buildah, env=environment)


def _build(task, root, work, *options):
    """Leaves the image in `work`, as image.tar."""
    # buildah's own defaults may be more than this process can grant.
    limits = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    ulimits = [f"--ulimit={name}={resource.getrlimit(kind)[1]}" for name, kind in limits.items()]
    files = ["--file=deploy/Dockerfile", "--ignorefile=deploy/Dockerfile.dockerignore"]
    target = f"--tag=docker-archive:/var/tmp/image.tar:{IMAGE}"
    _buildah(task, root, work, "build", "--isolation=chroot", *ulimits, *files, target, *options, ".")
    shutil.rmtree(work / "storage")


def _wheels(task, folder):
    """With the host's pip, which knows how to reach an index from here."""
    pip = [sys.executable, "-m", "pip", "download", "--no-cache-dir", "--no-deps", "--only-binary=:all:"]
    glibcs = ("2014", *(f"_2_{minor}" for minor in range(17, 42)))
    pip += ["--python-version=3.13", *(f"--platform=manylinux{glibc}_x86_64" for glibc in glibcs)]
    environment = os.environ | task.proxies | task.client_variables | task.arguments["environment"]
    # pip would judge the markers by its own Python. The Dockerfile checks the hashes.
    locked = map(Requirement, re.findall(r"(?m)^(\w.*) \\$", (CHECKOUT / "requirements.lock").read_text()))
    there = {"python_version": "3.13", "python_full_version": "3.13.0"}
    wanted = (
        f"{each.name}{each.specifier}" for each in locked if not each.marker or each.marker.evaluate(there)
    )
    _run(*pip, f"--dest={folder}", *wanted, env=environment)


def _libraries(task, debian, root, archive, scratch):
    """The Dockerfile's first stage. A root from mmdebstrap stands in for Debian's image."""
    say("building the libraries of the image, for the Kubernetes tests")
    (scratch / "pip.conf").write_text("[global]\nno-index = true\nfind-links = /mnt\n")
    hook = f"--customize-hook=copy-in {scratch}/pip.conf /etc"
    debian.bootstrap(["--variant=minbase", hook, *_SLIM], scratch / "base.tar", scratch)
    _wheels(task, scratch / "wheels")
    base = ["--build-arg=BASE=tarball:/var/tmp/base.tar", "--volume=/var/tmp/wheels:/mnt:ro"]
    _build(task, root, scratch, "--target=libraries", *base)
    (scratch / "image.tar").rename(archive)


def _image(task, debian, root, work):
    first_stage = re.match(r"(?s).*(?=\nFROM )", (CHECKOUT / "deploy/Dockerfile").read_text())[0]
    recipe = recipe_of(SUITE, first_stage, (CHECKOUT / "requirements.lock").read_text())
    libraries = _cached(task, "libraries", recipe, partial(_libraries, task, debian, root))
    work.mkdir()
    shutil.copy(libraries, work / "libraries.tar")
    _build(task, root, work, "--build-arg=LIBRARIES=docker-archive:/var/tmp/libraries.tar")
    (work / "libraries.tar").unlink()
    return work / "image.tar"


def obtain(task, fixtures, scratch):
    """The facts that those fixtures need."""
    if "systemd" in fixtures:
        wanted = packages.missing({"/usr/lib/systemd/systemd": "systemd"})
        packages.install(wanted, Home(task.settings.home), task.owner)
    if "kubernetes" not in fixtures or not (found := conda.environment(task, "kubernetes", _PROGRAMS)):
        return {}
    debian, root = Debian(task.settings.debian_mirror, task.proxies), scratch / "node-root"
    # The workers find it there. Set-up has not fetched it if this host has a runsc of its own.
    _cached(task, "runsc", programs.RUNSC_RECIPE, partial(programs.fetch_runsc, debian))
    archive = _cached(task, "noderoot", recipe_of(SUITE, _NODE_PACKAGES), partial(_node_root, debian))
    root.mkdir()
    _run("tar", "-xf", archive, "-C", root)
    image = _image(task, debian, root, scratch / "image")
    return {"kubernetes": str(found), "node_root": str(root), "image": str(image), "image_name": IMAGE}
