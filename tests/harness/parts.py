"""Fetches what only some tests need: Node and Vite for guests, and servers and Chromium for the host."""

import os
import subprocess
from functools import partial

from spacebox.host import packages
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.provision.cache import Cache, is_whole, recipe_of
from spacebox.provision.debian import SUITE, Debian

_PACKAGES = "nodejs,npm"
_PACK = """
cd "$1"
tar -cf "$2" usr/bin/node* usr/bin/np[mx] usr/share/node* \\
    usr/lib/x86_64-linux-gnu/*.so.* $(ls -d usr/lib/nodejs usr/lib/x86_64-linux-gnu/nodejs 2>/dev/null)
"""
_VITE = "vite@7"


def _node(task, archive, scratch):
    say(f"fetching Node and npm from Debian {SUITE}, for the guests of some tests")
    debian = Debian(task.settings.debian_mirror, task.proxies)
    debian.bootstrap(["--variant=extract", f"--include={_PACKAGES}"], scratch / "root", scratch)
    subprocess.run(["sh", "-ec", _PACK, "sh", scratch / "root", archive], check=True)


def _vite(task, archive, scratch):
    say("fetching Vite with npm, for the guest of a test")
    environment = os.environ | task.proxies | task.client_variables | task.arguments["environment"]
    install = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund", "--force"]
    subprocess.run(
        [*install, f"--cache={scratch}/cache", f"--prefix={scratch}", _VITE], env=environment, check=True
    )
    subprocess.run(["tar", "-cf", archive, "-C", scratch, "node_modules"], check=True)


def _cached(task, name, recipe, build):
    cache = Cache(task.settings.cache, task.owner)
    while not is_whole(archive := cache.obtain(name, recipe_of(name, *recipe), partial(build, task))):
        say(f"{archive} is damaged; making it again")
        archive.unlink(missing_ok=True)
    return str(archive)


def _server(scratch, package, program):
    """Unpacked and not installed, which would start it as a service of this host."""
    (folder := scratch / package).mkdir()
    script = 'apt-get -qq -o APT::Sandbox::User=root download "$1" && dpkg-deb -x "$1"_*.deb .'
    subprocess.run(["sh", "-c", script, "sh", package], cwd=folder, check=True)
    return str(folder / program)


def obtain(task, fixtures, scratch):
    """The facts that those fixtures need."""
    facts = {}
    if "node_archive" in fixtures:
        facts["node"] = _cached(task, "node", (SUITE, _PACKAGES, _PACK), _node)
    if "vite_archive" in fixtures:
        facts["vite"] = _cached(task, "vite", (_VITE,), _vite)
    if "chromium" in fixtures:
        packages.install(packages.missing({"chromium": "chromium"}), Home(task.settings.home), task.owner)
    if "nginx" in fixtures:
        facts["nginx"] = _server(scratch, "nginx", "usr/sbin/nginx")
    if "registry" in fixtures:
        facts["registry"] = _server(scratch, "docker-registry", "usr/bin/docker-registry")
    return facts
