"""The CLI's one-off tasks that need root. Each prints its result as JSON."""

import json
import os
from collections.abc import Iterator
from dataclasses import replace

from spacebox.host import files, packages, preflight
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model.errors import SpaceError, unmet
from spacebox.model.shapes import RUNTIME_SPELLINGS, RuntimeName
from spacebox.provision import checks, microvms, setup
from spacebox.provision import uninstall as removal
from spacebox.provision.parts import Parts


def set_up(task: Task) -> None:
    installed = setup.run(task, task.arguments["templates"], fetch_again=True)
    lacking = installed.lacking(task.settings.runtimes)
    programs = {RuntimeName.FIRECRACKER: "firecracker", RuntimeName.GVISOR: "runsc"}
    report = {
        "home": str(task.settings.home),
        **{
            name: None if runtime in lacking else installed.parts[name].version
            for runtime, name in programs.items()
        },
        "templates": {name: each.release.image.digest for name, each in installed.templates.items()},
    }
    print(json.dumps(report))


def _of_gvisor(parts: Parts) -> Iterator[preflight.Finding]:
    try:
        setup.own_runsc(parts.task)
    except SpaceError as error:
        yield preflight.Finding(
            "runsc", "failed", error.message, "Point SPACE_RUNSC at a recent runsc, or unset it"
        )
    yield from checks.of_gvisor(parts.task.settings, parts.installed)


def _findings(task: Task) -> Iterator[preflight.Finding]:
    settings = task.settings
    yield from checks.of_ports(settings)
    os.umask(0o022)
    with setup.turn(task):
        parts = Parts(task)
        yield from checks.of_kernel(settings)
        yield from checks.of_network(settings)
        if RuntimeName.GVISOR in settings.runtimes:
            yield from _of_gvisor(parts)
        if RuntimeName.FIRECRACKER in settings.runtimes:
            yield from microvms.findings(parts, again=task.arguments["again"])
        yield from checks.of_templates(parts.installed)


def doctor(task: Task) -> None:
    print(json.dumps([vars(finding) for finding in _findings(task)]))


def uninstall(task: Task) -> None:
    home = Home(task.settings.home)
    paths = [str(path) for path in removal.paths(task)]
    report = {"paths": paths, "sandboxes": removal.sandbox_count(home), "packages": packages.added(home)}

    def refuse() -> None:
        raise unmet("a server or a set-up of this home is running; stop it first")

    if not task.arguments["dry_run"]:
        if home.setup_lock.exists():
            with files.lock(home.server_lock, refuse), files.lock(home.setup_lock, refuse):
                _remove_bench(task)
                removal.remove(task)
        else:
            removal.remove(task)
    print(json.dumps(report))


def _bench_task(task: Task) -> Task:
    return replace(task, settings=replace(task.settings, home=Home(task.settings.home).bench))


def _remove_bench(task: Task) -> None:
    from spacebox.bench.baselines import Baselines

    scratch = _bench_task(task).settings
    Baselines(scratch).clear()
    removal.destroy_instances(scratch)
    files.remove(scratch.home)


def bench(task: Task) -> None:
    """In a home of its own, so that it neither disturbs nor counts the user's sandboxes."""
    from spacebox.bench import suite

    def refuse() -> None:
        raise unmet("another benchmark of this home is running")

    lacking = setup.run(task, thorough=False).lacking(task.settings.runtimes)
    asked = RUNTIME_SPELLINGS.get(task.arguments["runtime"])
    runtime = asked or next(name for name in task.settings.runtimes if name not in lacking)
    if runtime in lacking:
        raise unmet(f"this host cannot run {runtime}: {lacking[runtime]}")
    with files.lock(Home(task.settings.home).run / "bench.lock", refuse):
        _remove_bench(task)
        try:
            setup.copy_home(task, _bench_task(task))
            counts = task.arguments["lifecycles"], task.arguments["at_once"]
            print(json.dumps(suite.run(_bench_task(task), runtime, *counts)))
        finally:
            _remove_bench(task)
