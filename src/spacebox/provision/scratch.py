"""A second home inside the user's, whose server neither disturbs nor counts the user's sandboxes."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from spacebox.client.api import Client
from spacebox.host import files, tasks
from spacebox.host.home import Home
from spacebox.host.lease import Lease
from spacebox.host.tasks import Task
from spacebox.model.errors import unmet
from spacebox.provision import setup, uninstall
from spacebox.worker import subprocesses


def task_for(task: Task, root: Path) -> Task:
    """It has none of the operator's secrets and profiles, and nobody logs in to it."""
    settings = replace(
        task.settings,
        home=root,
        max_lifetime_seconds=None,
        secrets=None,
        egress_profiles=None,
        database_url=None,
        blob_url=None,
        master_key=None,
        placement="direct",
        console_password=secrets.token_hex(16),
    )
    return replace(
        task, settings=settings, arguments={"as_it_is": True}, secret_variables={}, store_variables={}
    )


def remove(scratch: Task) -> None:
    uninstall.destroy_instances(scratch.settings)
    files.remove(scratch.settings.home)


def fill(source: Task, scratch: Task) -> None:
    """With all that set-up has made, by hard links: no part is ever changed in place."""
    with setup.turn(source) as old, setup.turn(scratch) as new:
        subprocesses.run(["cp", "-al", old.layers, old.programs, old.drives, old.installed, new.worker], 600)


@contextmanager
def served(scratch: Task) -> Iterator[Client]:
    home = Home(scratch.settings.home)
    if tasks.run("serve-temporarily", scratch).returncode or not (lease := Lease.take(home)):
        raise unmet("a server with a home of its own did not start")
    with lease, Client(lease.api_url, home.tenant_key.read_text().strip(), lease.data_plane_url) as client:
        yield client
