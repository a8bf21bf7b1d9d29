"""Runs a package client as the user whose configuration it is, and holds what it said."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from spacebox.host.files import Owner
from spacebox.host.package_clients.urls import Origin
from spacebox.host.packages import SYSTEM_PATH

SECONDS = 30.0
NETWORK_SECONDS = 8
_MOST_BYTES = 16 << 20


class NoAnswerError(Exception):
    """Its text never quotes the client, whose output may hold a credential."""


@dataclass
class Findings:
    origins: list[Origin] = field(default_factory=list)
    configuration: str = ""
    certificate_paths: list[str] = field(default_factory=list)
    certificates: str = ""
    doubts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Output:
    status: int
    out: str
    err: str


def _owner_of(path: str) -> int | None:
    try:
        return os.stat(path).st_uid
    except (OSError, ValueError):
        return None


class User:
    def __init__(self, environment: Mapping[str, str], owner: Owner) -> None:
        uid, gid = self._owner = owner
        # A relative entry would mean another folder than it did for the user.
        folders = filter(os.path.isabs, environment.get("PATH", SYSTEM_PATH).split(os.pathsep))
        self.environment = {**environment, "PATH": os.pathsep.join(folders), "LC_ALL": "C.UTF-8"}
        groups = [gid]
        with suppress(KeyError):
            entry = pwd.getpwuid(uid)
            groups = os.getgrouplist(entry.pw_name, gid)
            home = environment.get("HOME")
            if not home or (uid != os.geteuid() and _owner_of(home) in (0, None)):  # sudo sets it to root's
                self.environment["HOME"] = entry.pw_dir
        same = owner == (os.geteuid(), os.getegid())
        self._identity: dict[str, Any] = {} if same else {"user": uid, "group": gid, "extra_groups": groups}

    def find(self, program: str) -> str | None:
        return shutil.which(program, path=self.environment["PATH"])

    @contextmanager
    def scratch(self) -> Iterator[str]:
        with tempfile.TemporaryDirectory(prefix="spacebox-", ignore_cleanup_errors=True) as folder:
            if self._identity:
                os.chown(folder, *self._owner)
            yield folder

    def run(
        self, argv: Sequence[str], environment: Mapping[str, str] | None = None, seconds: float | None = None
    ) -> Output:
        """In /, since npm reads the configuration of any project above its folder, /tmp included."""
        name, seconds = Path(argv[0]).name, seconds or SECONDS
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            try:
                child = subprocess.Popen(
                    argv,
                    env=self.environment if environment is None else environment,
                    cwd="/",
                    stdin=subprocess.DEVNULL,
                    stdout=out,
                    stderr=err,
                    start_new_session=True,
                    **self._identity,
                )
            except (OSError, ValueError) as error:
                cause = error.strerror if isinstance(error, OSError) else "its settings have a NUL character"
                raise NoAnswerError(f"{name} could not be started: {cause}") from None
            try:
                status = child.wait(seconds)
            except subprocess.TimeoutExpired:
                os.killpg(child.pid, signal.SIGKILL)
                child.wait()
                raise NoAnswerError(f"{name} did not answer within {seconds:g} s") from None
            texts = (os.pread(file.fileno(), _MOST_BYTES, 0).decode(errors="replace") for file in (out, err))
            return Output(status, *texts)

    def ask(self, argv: Sequence[str], environment: Mapping[str, str] | None = None) -> str:
        output = self.run(argv, environment)
        if output.status:
            raise NoAnswerError(f"{Path(argv[0]).name} ended with status {output.status}")
        return output.out

    def read(self, *paths: str) -> str:
        """Those that this user can read. The user names them, so root must not be the one to open them."""
        head = shutil.which("head", path=SYSTEM_PATH) or "head"
        return self.run([head, "-v", "-c", str(_MOST_BYTES), "--", *paths]).out if paths else ""
