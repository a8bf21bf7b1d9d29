"""The options of a new sandbox, and the requests that they become."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from spacebox.client import targets
from spacebox.client.discovery import Where
from spacebox.client.durations import Duration, spell
from spacebox.client.link import Json
from spacebox.client.values import Mount
from spacebox.model.egress import documents
from spacebox.model.egress.policy import Policy
from spacebox.model.errors import invalid

_DURATIONS = ("idle_timeout", "max_lifetime", "suspended_retention", "checkpoint_every", "queue_timeout")
_AS_THEY_ARE = (
    "image",
    "name",
    "runtime",
    "env",
    "metadata",
    "idle_action",
    "auto_lifecycle",
    "restore_hook",
)
_RESOURCES = {"cpus": "vcpu", "memory_mib": "memory_mib", "disk_mib": "disk_mib"}


class Changeable(TypedDict, total=False):
    metadata: Mapping[str, str | int | bool]
    cpus: int
    allow: Sequence[str]
    """Names, *.names, addresses and CIDRs, each with an optional :PORT, as for `--allow`."""
    ask: Sequence[str]
    """The same, for what a person has to allow first; also "POST HOST/PATH", as for `--ask`."""
    internet: bool
    allow_packages: bool
    network_policy: Mapping[str, Any]
    """The four before add to it."""
    auto_lifecycle: Mapping[str, Any]
    max_lifetime: Duration | None
    suspended_retention: Duration | None
    checkpoint_every: Duration | None


class Options(Changeable, Where, total=False):
    image: str
    """In a registry, in the place of a template."""
    name: str
    runtime: Literal["firecracker", "gvisor"]
    env: Mapping[str, str]
    memory_mib: int
    disk_mib: int
    volumes: Sequence[str | Mount]
    idle_timeout: Duration
    idle_action: Literal["suspend", "delete"]
    queue_timeout: Duration
    restore_hook: Sequence[str]


def _policy(given: Mapping[str, Any]) -> Json:
    if not {"allow", "ask", "internet", "allow_packages", "network_policy"} & given.keys():
        return {}
    allow, ask = given.get("allow", ()), given.get("ask", ())
    if isinstance(allow, str) or isinstance(ask, str):
        raise invalid(f"{'allow' if isinstance(allow, str) else 'ask'} takes a list of hosts")
    base = documents.read_policy(dict(given["network_policy"])) if "network_policy" in given else Policy()
    base = targets.asking(base, list(map(targets.read_ask, ask)))
    flags = given.get("internet", False), given.get("allow_packages", False)
    return {"network_policy": documents.show_policy(targets.widened(base, targets.allowed(allow), *flags))}


def _request(given: Mapping[str, Any], known: Any) -> Json:
    if unknown := given.keys() - known.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    request = {
        name: dict(value) if isinstance(value := given[name], Mapping) else value
        for name in _AS_THEY_ARE
        if name in given
    }
    request |= {name: spell(given[name], whole=True) for name in _DURATIONS if name in given}
    resources = {field: given[name] for name, field in _RESOURCES.items() if name in given}
    return request | _policy(given) | ({"resources": resources} if resources else {})


def show_mount(mount: str | Mount) -> Json:
    mount = Mount(mount) if isinstance(mount, str) else mount
    return {
        "volume": mount.volume,
        "mount": mount.path,
        "permissions": "read_only" if mount.read_only else "read_write",
    }


def create_request(template: str | None, given: Options) -> Json:
    if "image" not in given:
        template = template or os.environ.get("SPACE_TEMPLATE", "").strip() or "seed:latest"
    mounts = list(map(show_mount, given.get("volumes", ())))
    return {"template": template, "volume_mounts": mounts, **_request(given, Options)}


def update_request(given: Changeable) -> Json:
    request = _request(given, Changeable)
    wrapped = request.keys() & {"network_policy", "auto_lifecycle"}
    return request | {name: {"mode": "set", "policy": request[name]} for name in wrapped}
