"""Create, command and delete, sustained; and where the host's CPUs go meanwhile."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from spacebox.bench.figures import Row, begin
from spacebox.bench.ours import Ours, cpu_seconds, roles
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError


def _host_seconds() -> tuple[float, float]:
    """Busy, and in all."""
    ticks = list(map(int, Path("/proc/stat").read_text().split()[1:9]))
    idle = ticks[3] + ticks[4]
    return (sum(ticks) - idle) / os.sysconf("SC_CLK_TCK"), sum(ticks) / os.sysconf("SC_CLK_TCK")


def run(ours: Ours, count: int, slots: int) -> Row:
    clients = 2 * (os.cpu_count() or 1)

    def task(_: int) -> bool:
        try:
            name = ours.create_with(ours.disk_mib)
            try:
                ours.echo(name)
            finally:
                ours.delete(name)
        except (SpaceError, OSError) as error:
            say(f"  one failed: {error}")
            return False
        return True

    # An idle sandbox keeps the cgroup alive that counts for all of them.
    keeper, server = ours.create_with(ours.disk_mib), roles()
    shared = ours.cgroups()[0].parent

    ours.size_pool(slots, ours.disk_mib)

    def used() -> dict[str, float]:
        own = {"sandboxes": shared.cpu_seconds(), "client": time.process_time()}
        return own | {role: cpu_seconds(process) for role, process in server.items()}

    began, before, host = begin(), used(), _host_seconds()
    with ThreadPoolExecutor(clients) as threads:
        done = sum(threads.map(task, range(count)))
    seconds, after = time.perf_counter() - began, used()
    busy, total = (now - then for now, then in zip(_host_seconds(), host, strict=True))
    ours.size_pool(0, ours.disk_mib)
    ours.delete(keeper)
    parts = {name: after[name] - before[name] for name in after}
    parts["the kernel and the rest"] = max(0.0, busy - sum(parts.values()))
    return {
        "throughput": {
            "tasks": count,
            "failures": count - done,
            "clients": clients,
            "per_second": round(done / seconds, 2),
            "host_busy_percent": round(100 * busy / total),
            "cpu_milliseconds_per_task": {
                name: round(1000 * part / count, 1) for name, part in parts.items()
            },
        }
    }
