"""Further servers, for the parts that compare spacebox with itself under other settings."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from spacebox.bench.figures import begin
from spacebox.bench.ours import Ours
from spacebox.client.api import Client
from spacebox.host.home import Home
from spacebox.host.tasks import Task
from spacebox.model.pools import StartPath
from spacebox.provision import scratch


@contextmanager
def beside(task: Task, first: Ours, name: str, **changes: Any) -> Iterator[Ours]:
    settings = replace(task.settings, home=task.settings.home / name, **changes)
    with ExitStack() as stack:
        stack.callback(scratch.remove, own := replace(task, settings=settings))
        scratch.fill(task, own)
        client = stack.enter_context(scratch.served(own))
        key = Home(settings.home).operator_key.read_text().strip()
        yield Ours(
            client, stack.enter_context(Client(client.link.server.api_url, key)), settings, first.runtime
        )


def warm_create(ours: Ours) -> tuple[str, float]:
    """The sandbox, and the milliseconds that it took."""
    ours.size_pool(1, ours.disk_mib)
    began = begin()
    name = ours.create_with(ours.disk_mib)
    length = 1000 * (time.perf_counter() - began)
    ours.size_pool(0, ours.disk_mib)
    ours.start_of(name, StartPath.POOL)
    return name, length
