"""Fetches what only some tests need: Node and Vite for guests, servers, Chromium and E2B's SDKs."""

import os
import subprocess
import sys
from dataclasses import replace
from datetime import date
from functools import partial

import conda
import kubernetes_parts

from spacebox.host import packages, tasks
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.model import built_ins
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


def _client_environment(task):
    return os.environ | task.proxies | task.client_variables | task.arguments["environment"]


def _npm(task, names, archive, scratch):
    say(f"fetching {' and '.join(names)} with npm, for some tests")
    install = ["npm", "install", "--silent", "--ignore-scripts", "--no-audit", "--no-fund"]
    options = [f"--cache={scratch}/cache", f"--prefix={scratch}", *(["--force"] if _VITE in names else [])]
    subprocess.run([*install, *options, *names], env=_client_environment(task), check=True)
    subprocess.run(["tar", "-cf", archive, "-C", scratch, "node_modules"], check=True)


def _pip(task, names, archive, scratch):
    say(f"fetching {' and '.join(names)} with pip, for some tests")
    install = [sys.executable, "-m", "pip", "install", "-q", "--disable-pip-version-check", "--no-cache-dir"]
    options = ["--root-user-action=ignore", "--no-warn-conflicts", f"--target={scratch}/packages"]
    subprocess.run([*install, *options, *names], env=_client_environment(task), check=True)
    subprocess.run(["tar", "-cf", archive, "-C", scratch / "packages", "."], check=True)


def _sdk(task, scratch, name):
    """One that is not pinned is fetched again each month."""
    fetch, *names = E2B_SDKS[name]
    recipe = (*names, sys.version, None if "==" in names[0] else date.today().strftime("%Y-%m"))
    archive = _cached(task, "sdk", recipe, lambda task, *places: fetch(task, names, *places))
    (folder := scratch / name).mkdir()
    subprocess.run(["tar", "-xf", archive, "-C", folder], check=True)
    return str(folder)


def _workbench(task, scratch):
    """A further home for the tests to copy."""
    settings = replace(task.settings, home=scratch / "workbench")
    arguments = {"templates": [built_ins.BASE, built_ins.INTERPRETER]}
    tasks.run("setup", replace(task, settings=settings, arguments=arguments)).check_returncode()


E2B_SDKS = {
    "old_sdk": (_pip, "e2b==2.21.1", "e2b-code-interpreter==2.6.2"),
    "new_sdk": (_pip, "e2b", "e2b-code-interpreter"),
    "js_sdk": (_npm, "e2b", "@e2b/code-interpreter"),
}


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
    facts = {name: _sdk(task, scratch, name) for name in E2B_SDKS if name in fixtures}
    if "workbench_home" in fixtures:
        _workbench(task, scratch)
    if "node_archive" in fixtures:
        facts["node"] = _cached(task, "node", (SUITE, _PACKAGES, _PACK), _node)
    if "vite_archive" in fixtures:
        facts["vite"] = _cached(task, "vite", (_VITE,), lambda task, *places: _npm(task, [_VITE], *places))
    if "chromium" in fixtures:
        packages.install(packages.missing({"chromium": "chromium"}), Home(task.settings.home), task.owner)
    if "nginx" in fixtures:
        facts["nginx"] = _server(scratch, "nginx", "usr/sbin/nginx")
    if "prometheus" in fixtures:
        facts["prometheus"] = _server(scratch, "prometheus", "usr/bin/prometheus")
        beside = f"{scratch}/prometheus/usr/bin/promtool"  # until Debian 13
        facts["promtool"] = (
            beside if os.path.exists(beside) else _server(scratch, "promtool", "usr/bin/promtool")
        )
    if "registry" in fixtures:
        facts["registry"] = _server(scratch, "docker-registry", "usr/bin/docker-registry")
    if {"postgresql", "postgresql_host"} & set(fixtures):
        facts["postgresql"] = str(conda.environment(task, "postgresql", ["postgresql"]) or "")
    if "s3_host" in fixtures:
        facts["seaweedfs"] = str(conda.environment(task, "seaweedfs", ["seaweedfs"]) or "")
    return facts | kubernetes_parts.obtain(task, fixtures, scratch)
