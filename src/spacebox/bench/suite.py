"""The benchmark's parts, on a server with a home of its own. No sample is dropped."""

import os
import platform
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from pathlib import Path

from spacebox.bench import arrivals, crowds, e2b, lifecycles, oversight, scaling, throughput, transfers
from spacebox.bench.bare_firecracker import BareFirecracker
from spacebox.bench.bare_gvisor import BareGvisor
from spacebox.bench.egress import EgressBench
from spacebox.bench.figures import Row
from spacebox.bench.ours import Ours
from spacebox.client.api import Client
from spacebox.host import tasks
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.host.settings import Settings
from spacebox.model.limits import MIB
from spacebox.model.shapes import RuntimeName
from spacebox.provision import scratch
from spacebox.worker import linux
from spacebox.worker.capacity import Capacity


@dataclass(frozen=True)
class Counts:
    lifecycles: int
    arrivals: int
    at_once: int
    tasks: int
    used_files: int
    downloads: int
    download_mib: int
    transfers: int
    transfer_mib: int
    files: int
    stored: int


def _stores(task: tasks.Task, ours: Ours, programs: Path, counts: Counts) -> Row:
    from spacebox.bench import stores  # which needs the extra

    return stores.run(task, ours, programs, counts.stored, counts.lifecycles)


def run(
    task: tasks.Task,
    runtime: RuntimeName,
    counts: Counts,
    only: Collection[str],
    wheels: Path | None,
    sdk: Path | None,
    postgresql: Path | None,
) -> Row:
    home, egress = Home(task.settings.home), EgressBench(task.settings)
    # Each part sets the pools that it needs, so none is filled while another part is timed.
    settings = replace(egress.settings, pool_slots=0, base_snapshots_mib=Settings.base_snapshots_mib)
    settings = replace(settings, runtimes=(runtime,), runtime_fallback=None)  # E2B's API cannot name one
    settings = replace(settings, max_disk_mib=settings.max_disk_mib + 2 + counts.lifecycles)
    promised = (max(counts.at_once, counts.arrivals) + 64) * settings.default_memory_mib * MIB
    overcommit = max(settings.memory_overcommit, promised / Capacity(settings).total_memory)
    settings = replace(settings, memory_overcommit=overcommit)
    say("starting a server with a home of its own")
    warm = replace(task, settings=settings, arguments={**task.arguments, "keeps_warm": True})
    with (
        scratch.served(warm) as client,
        Client(client.link.server.api_url, home.operator_key.read_text().strip()) as operator,
    ):
        linux.adopt_orphans()
        ours = Ours(client, operator, settings, runtime)
        bare = (BareGvisor if runtime is RuntimeName.GVISOR else BareFirecracker)(task.settings)
        for slots in (1, 0):  # which leaves a base snapshot
            ours.size_pool(slots, ours.disk_mib)
        parts: dict[str, Callable[[], Row]] = {
            "lifecycles": lambda: lifecycles.run(ours, bare, counts.lifecycles),
            "used": lambda: lifecycles.run_used(ours, wheels, counts.used_files, counts.transfers),
            "arrivals": lambda: arrivals.run(ours, bare, counts.arrivals, task.settings.pool_slots),
            "idle": lambda: crowds.run(ours, bare, counts.at_once),
            "throughput": lambda: throughput.run(ours, counts.tasks, task.settings.pool_slots),
            "egress": lambda: {"egress": egress.run(client, runtime, counts.downloads, counts.download_mib)},
            "files": lambda: transfers.run(
                client, home, runtime, counts.transfers, counts.transfer_mib, counts.files
            ),
            "e2b": lambda: e2b.run(ours, sdk, counts.lifecycles) if sdk else {},
            "scaling": lambda: scaling.run(ours, counts.transfers),
            "oversight": lambda: oversight.run(warm, ours, 5 * counts.lifecycles),
            "stores": lambda: _stores(warm, ours, postgresql, counts) if postgresql else {},
        }
        report = {
            "runtime": runtime,
            "host": {"cores": os.cpu_count(), "linux": platform.release(), **bare.facts},
        }
        for name, part in parts.items():
            if not only or name in only:
                say(f"timing: {name}")
                report |= part()
    return report
