"""Hands a task that needs root to `python -m spacebox.roles`, through sudo if need be."""

import json
import os
import shutil
import site
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, NoReturn

import spacebox
from spacebox.host import files, package_sources, packages, settings
from spacebox.host.settings import Settings


@dataclass(frozen=True)
class Task:
    """It travels on stdin, since sudo drops variables and a command line would show secrets."""

    settings: Settings
    owner: files.Owner
    arguments: Mapping[str, Any]
    proxies: Mapping[str, str]
    on_path: Mapping[str, str]
    """The runtimes' programs that the user's PATH has, which root's may lack."""
    client_variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Those of the user's that pip, npm and apt heed."""
    secret_variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Those that config.toml declares as secrets."""
    store_variables: Mapping[str, str] = field(default_factory=dict, repr=False)
    """Those by which control finds S3, PostgreSQL, Kubernetes and a collector of traces."""

    @classmethod
    def of(cls, chosen: Settings, **arguments: object) -> "Task":
        proxies = {name: os.environ[name] for name in packages.PROXY_VARIABLES if name in os.environ}
        owner = settings.invoking_user(os.environ)
        found = {name: path for name in ("runsc", "firecracker", "jailer") if (path := shutil.which(name))}
        on_path = {name: os.path.abspath(path) for name, path in found.items()}
        named = {each.variable for each in chosen.declared_secrets.values()}
        secret = {name: value for name, value in os.environ.items() if name in named}
        clients = package_sources.client_environment(os.environ)
        used = {
            "AWS_": chosen.blob_url,
            "PG": chosen.database_url,
            "KUBERNETES_": chosen.placement != "direct",
            "OTEL_": True,
        }
        stores = {
            name: value
            for name, value in os.environ.items()
            if name.startswith(tuple(filter(used.get, used)))
        }
        return cls(
            replace(chosen, api_token=None), owner, arguments, proxies, on_path, clients, secret, stores
        )

    @classmethod
    def read(cls, text: str) -> "Task":
        content = json.loads(text)
        return cls(
            **content | {"settings": settings.parse(content["settings"]), "owner": tuple(content["owner"])}
        )

    def as_file(self) -> IO[bytes]:
        file = open(os.memfd_create("task"), "w+b")  # noqa: SIM115
        file.write(json.dumps(vars(self) | {"settings": self.settings.as_text()}).encode())
        file.seek(0)
        return file


def command_line(name: str, *, privileged: bool = True) -> list[str]:
    # Root writes no bytecode into the user's checkout (-B), and imports nothing from the current folder (-P).
    path = [str(Path(spacebox.__file__).parent.parent)]
    path += [site.getusersitepackages()] if site.getusersitepackages() in sys.path else []
    path += [entry for entry in os.environ.get("PYTHONPATH", "").split(":") if entry.startswith("/")]
    variables = [
        f"PATH={packages.SYSTEM_PATH}",
        f"PYTHONPATH={':'.join(dict.fromkeys(path))}",
        "LC_ALL=C.UTF-8",
    ]
    argv = ["env", "-i", *variables, sys.executable, "-B", "-P", "-m", "spacebox.roles", name]
    return argv if os.geteuid() == 0 or not privileged else ["sudo", *argv]


def run(name: str, task: Task, *, privileged: bool = True) -> "subprocess.CompletedProcess[bytes]":
    """Progress shows on stderr, and the result is the task's stdout."""
    with (
        task.as_file() as file,
        subprocess.Popen(
            command_line(name, privileged=privileged), stdin=file, stdout=subprocess.PIPE
        ) as child,
    ):
        try:
            output, _ = child.communicate()
        except KeyboardInterrupt:
            child.terminate()
            child.wait()
            raise
    return subprocess.CompletedProcess(child.args, child.returncode, output)


def become(name: str, task: Task, *, privileged: bool = True) -> NoReturn:
    with task.as_file() as file:
        os.dup2(file.fileno(), 0)
    argv = command_line(name, privileged=privileged)
    os.execvp(argv[0], argv)
