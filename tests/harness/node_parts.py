"""Fetches Debian's Node and npm for guests, as one tar in the cache. The seed template has neither."""

import subprocess
from functools import partial

from spacebox.host.progress import say
from spacebox.provision.cache import Cache, is_whole, recipe_of
from spacebox.provision.debian import SUITE, Debian

_PACKAGES = "nodejs,npm"
_PACK = """
cd "$1"
tar -cf "$2" usr/bin/node* usr/bin/np[mx] usr/share/node* \\
    usr/lib/x86_64-linux-gnu/*.so.* $(ls -d usr/lib/nodejs usr/lib/x86_64-linux-gnu/nodejs 2>/dev/null)
"""
_RECIPE = recipe_of("node", SUITE, _PACKAGES, _PACK)


def _build(task, archive, scratch):
    say(f"fetching Node and npm from Debian {SUITE}, for the guests of some tests")
    debian = Debian(task.settings.debian_mirror, task.proxies)
    debian.bootstrap(["--variant=extract", f"--include={_PACKAGES}"], scratch / "root", scratch)
    subprocess.run(["sh", "-ec", _PACK, "sh", scratch / "root", archive], check=True)


def obtain(task):
    cache = Cache(task.settings.cache, task.owner)
    while not is_whole(archive := cache.obtain("node", _RECIPE, partial(_build, task))):
        say(f"{archive} is damaged; making it again")
        archive.unlink(missing_ok=True)
    return archive
