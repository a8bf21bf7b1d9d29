"""Keeps for a day what took the network to learn: the hosts from which an index serves its files."""

import hashlib
import json
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from spacebox.host import files
from spacebox.host.package_clients import urls
from spacebox.host.package_clients.asking import Findings, NoAnswerError
from spacebox.host.package_clients.urls import Origin, Url

_SECONDS = 24 * 3600


@dataclass(frozen=True)
class Trial:
    """Of fetching a small package from an index that answered."""

    origins: list[Origin]
    has_package: bool


class Memory:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._trials: dict[str, tuple[float, Trial]] = {}
        self._changed = False
        with suppress(OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError):
            for key, entry in json.loads(path.read_bytes()).items():
                found = urls.origins([f"http://{each}" for each in entry["origins"]])
                if time.time() - _SECONDS < entry["time"] <= time.time():
                    self._trials[key] = entry["time"], Trial(found, entry["has_package"] is True)

    def file_hosts(self, client: str, index: Url, package: str, fetch: Callable[[], Trial]) -> Findings:
        # Some indexes have a token in their path.
        key = hashlib.sha256(f"{client} {index}".encode()).hexdigest()
        doubt = f"It is not known from which hosts {client}'s index at {index.origin} serves its files"
        if key not in self._trials:
            try:
                self._trials[key] = time.time(), fetch()
            except NoAnswerError as error:
                return Findings(doubts=[f"{doubt}: asked for the package {package}, {error}."])
            self._changed = True
        trial = self._trials[key][1]
        doubts = [] if trial.has_package else [f"{doubt}: it lacks {package}, the package that was tried."]
        return Findings(list(trial.origins), doubts=doubts)

    def save(self) -> None:
        if self._changed:
            content = {
                key: {"time": at, "origins": list(map(str, trial.origins)), "has_package": trial.has_package}
                for key, (at, trial) in self._trials.items()
            }
            files.make_folder(self._path.parent)
            files.replace(self._path, json.dumps(content).encode(), durable=False)
