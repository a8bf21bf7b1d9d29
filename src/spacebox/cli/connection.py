"""Finds the server and the key that a command is to use."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from spacebox.client import discovery
from spacebox.client.api import Client
from spacebox.host import preflight, settings, tasks
from spacebox.host.home import Home
from spacebox.host.lease import Lease
from spacebox.host.progress import say
from spacebox.host.settings import Settings
from spacebox.model.errors import Code, SpaceError, unmet

_STARTS = 5


class TaskFailed(click.ClickException):
    """The task has said why."""

    def show(self, file: Any = None) -> None:
        return


def load_settings() -> Settings:
    return settings.load(os.environ, say)


def fit_settings() -> Settings:
    """For a command that needs this host to be a server."""
    chosen = load_settings()
    preflight.insist(preflight.findings(chosen))
    return chosen


def as_root(name: str, chosen: Settings, *, privileged: bool = True, **arguments: object) -> bytes:
    result = tasks.run(name, tasks.Task.of(chosen, **arguments), privileged=privileged)
    if result.returncode:
        raise TaskFailed(name)
    return result.stdout


def read_key(path: Path) -> str:
    try:
        return path.read_text().strip()
    except FileNotFoundError:
        raise unmet(f"there is no key at {path} yet; `spacebox serve` makes it at its first start") from None
    except OSError as error:
        raise unmet(
            f"cannot read {path}: {error.strerror}. Set SPACE_API_TOKEN to a key of your own"
        ) from None


def start_server(chosen: Settings) -> Lease:
    """A lease on this home's server, which is started for the purpose if none runs."""
    home = Home(chosen.home)
    for _ in range(_STARTS):  # another client's temporary server may end just as we come
        if lease := Lease.take(home):
            return lease
        preflight.insist(preflight.findings(chosen))
        as_root("serve-temporarily", chosen)
    raise unmet(f"the server keeps stopping; see {home.log}")


@dataclass(frozen=True)
class Connection:
    client: Client
    lease: Lease | None
    """None for a server that is not this home's."""


@contextmanager
def connect(chosen: Settings, *, start: bool = False, as_operator: bool = False) -> Iterator[Connection]:
    home = Home(chosen.home)
    with ExitStack() as stack:
        if server := discovery.remote(chosen):
            yield Connection(stack.enter_context(Client(**vars(server))), None)
            return
        lease = start_server(chosen) if start else Lease.take(home)
        if lease is None:
            raise unmet(
                f"no server is running for {home.root}. Start one with `spacebox serve`, or set SPACE_API_URL"
            )
        stack.enter_context(lease)
        if not lease.api_url:
            raise unmet(f"{home.root} is the home of a fleet's worker, which has no API; set SPACE_API_URL")
        key = home.operator_key if as_operator else home.tenant_key
        token = chosen.api_token if chosen.api_token and not as_operator else read_key(key)
        try:
            yield Connection(stack.enter_context(Client(lease.api_url, token, lease.data_plane_url)), lease)
        except SpaceError as error:
            if error.code is Code.UNAUTHORIZED and (as_operator or not chosen.api_token):
                raise unmet(
                    f"{key} has expired or been revoked. Delete it and restart the server to get a new one"
                ) from None
            raise
