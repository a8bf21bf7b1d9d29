"""What the benchmark asks of the two things that it compares."""

from typing import Protocol

from spacebox.worker.cgroups import Cgroup

ECHO = ("/bin/echo", "hello")
EXPECTED = b"hello\n"


class Subject(Protocol):
    def create(self) -> str: ...

    def echo(self, name: str) -> float:
        """Runs ECHO to its end and checks it. Returns the time of its first output, by perf_counter."""

    def suspend(self, name: str) -> None:
        """Durably."""

    def tidy(self, name: str) -> None:
        """What is left to do after a suspend, and is not timed."""

    def wake(self, name: str) -> None: ...

    def fork(self, name: str) -> str:
        """A running copy, beside the original."""

    def delete(self, name: str) -> None: ...

    def cgroups(self) -> list[Cgroup]:
        """Of the sandboxes that are running."""


class Bare(Subject, Protocol):
    facts: dict[str, str]

    def copy(self, name: str) -> str:
        """A restore of one that is suspended, as another sandbox. It then uses no CPU."""
