"""The CLI's one-off tasks that need root. Each prints its result as JSON."""

import json
from collections.abc import Iterator
from dataclasses import replace

from spacebox.host import files, packages, preflight
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model.errors import SpaceError, unmet
from spacebox.provision import checks, setup
from spacebox.provision import uninstall as removal
from spacebox.worker.installed import Installed


def set_up(task: Task) -> None:
    installed = setup.run(task, task.arguments["templates"])
    templates = {name: template.release.image.digest for name, template in installed.templates.items()}
    print(
        json.dumps(
            {"home": str(task.settings.home), "runsc": installed.runsc_version, "templates": templates}
        )
    )


def _findings(task: Task) -> Iterator[preflight.Finding]:
    settings = task.settings
    yield from checks.of_ports(settings)
    try:
        setup.own_runsc(task)
    except SpaceError as error:
        yield preflight.Finding(
            "runsc", "failed", error.message, "Point SPACE_RUNSC at a recent runsc, or unset it"
        )
    with setup.turn(task) as home:
        installed = Installed.load(home)
        yield from checks.of_kernel(settings)
        yield from checks.of_sandboxes(settings, installed)
        yield from checks.of_templates(installed)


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
    from spacebox.bench import bare

    scratch = _bench_task(task).settings
    bare.clear(scratch)
    removal.destroy_instances(scratch)
    files.remove(scratch.home)


def bench(task: Task) -> None:
    """In a home of its own, so that it neither disturbs nor counts the user's sandboxes."""
    from spacebox.bench import suite

    def refuse() -> None:
        raise unmet("another benchmark of this home is running")

    setup.run(task, thorough=False)
    with files.lock(Home(task.settings.home).run / "bench.lock", refuse):
        _remove_bench(task)
        try:
            print(json.dumps(suite.run(_bench_task(task))))
        finally:
            _remove_bench(task)
