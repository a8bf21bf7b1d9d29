"""The CLI's one-off tasks that need root. Each prints its result as JSON."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

from spacebox.host import files, packages, preflight
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model.errors import SpaceError, unmet
from spacebox.model.shapes import RUNTIME_SPELLINGS, RuntimeName
from spacebox.provision import checks, flow, microvms, scratch, setup
from spacebox.provision import uninstall as removal
from spacebox.provision.parts import Parts
from spacebox.worker.installed import Installed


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


def provide(task: Task) -> None:
    setup.add_template(task, task.arguments["template"])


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
    findings = list(_findings(task))
    if any(each.verdict == "failed" and each.check != "ports" for each in findings):
        findings.append(preflight.Finding("egress", "not run", "it needs what has failed above"))
    else:
        findings.append(flow.finding(task, Installed.load(Home(task.settings.home))))
    print(json.dumps([vars(finding) for finding in findings]))


def uninstall(task: Task) -> None:
    home = Home(task.settings.home)
    paths = [str(path) for path in removal.paths(task)]
    report = {"paths": paths, "sandboxes": removal.sandbox_count(home), "packages": packages.added(home)}

    def refuse() -> None:
        raise unmet("a server or a set-up of this home is running; stop it first")

    if not task.arguments["dry_run"]:
        if home.setup_lock.exists():
            with files.lock(home.server_lock, refuse), files.lock(home.setup_lock, refuse):
                _remove_bench(scratch.task_for(task, home.bench))
                scratch.remove(scratch.task_for(task, home.doctor))
                removal.remove(task)
        else:
            removal.remove(task)
    print(json.dumps(report))


def _remove_bench(own: Task) -> None:
    from spacebox.bench.baselines import Baselines

    Baselines(own.settings).clear()
    scratch.remove(own)


def bench(task: Task) -> None:
    from spacebox.bench import suite

    def refuse() -> None:
        raise unmet("another benchmark of this home is running")

    lacking = setup.run(task, task.arguments["templates"], thorough=False).lacking(task.settings.runtimes)
    asked = RUNTIME_SPELLINGS.get(task.arguments["runtime"])
    runtime = asked or next(name for name in task.settings.runtimes if name not in lacking)
    if runtime in lacking:
        raise unmet(f"this host cannot run {runtime}: {lacking[runtime]}")
    home = Home(task.settings.home)
    own = scratch.task_for(task, home.bench)
    with files.lock(home.run / "bench.lock", refuse):
        _remove_bench(own)
        try:
            scratch.fill(task, own)
            counts = suite.Counts(**task.arguments["counts"])
            paths = (
                task.arguments[name] and Path(task.arguments[name])
                for name in ("wheels", "sdk", "postgresql")
            )
            print(json.dumps(suite.run(own, runtime, counts, task.arguments["only"], *paths)))
        finally:
            _remove_bench(own)


def verify(task: Task) -> None:
    from spacebox.client.link import Server
    from spacebox.verify import suite

    def refuse() -> None:
        raise unmet("another `spacebox verify` of this home is running")

    with files.lock(Home(task.settings.home).run / "verify.lock", refuse):
        server, plan = Server(**task.arguments["server"]), suite.Plan(**task.arguments["plan"])
        print(json.dumps(suite.run(task.settings, server, plan, on_host=True)))
