"""One sandbox at a time, from its create to its delete. The subjects take turns, so noise hits both."""

import statistics
from collections import defaultdict
from functools import partial
from pathlib import Path

from spacebox.bench.figures import Row, begin, compare, timed
from spacebox.bench.ours import Ours
from spacebox.bench.subject import Bare, Subject
from spacebox.model.pools import StartPath
from spacebox.model.shapes import RuntimeName

COMMANDS_EACH = 10

_HIT, _MISS = "create to first output, from a pool", "the same on a pool miss"
_COLD, _COMMAND = "the same, cold", "command in a running sandbox"
_SUSPEND, _WAKE, _DELETE = "suspend", "wake to first output", "delete"
_FORK = "fork to the copy's first output"
# The bare measure that each is held against, and the target. Firecracker has not been timed on hardware.
_MEASURES = {
    _HIT: (_COLD, 0.167),
    _MISS: (_WAKE, 1.25),
    _COLD: (_COLD, 2.0),
    _COMMAND: (_COMMAND, 0.5),
    _FORK: (_FORK, 1.3),
    _SUSPEND: (_SUSPEND, 1.3),
    _WAKE: (_WAKE, 1.25),
    _DELETE: (_DELETE, None),
}
_WRITE_FILES = """
import os, sys
for number in range(int(sys.argv[1])):
    os.makedirs(folder := f"files/{number // 100}", exist_ok=True)
    with open(f"{folder}/{number}", "wb") as file:
        file.write(os.urandom(1024))
"""

Samples = dict[str, list[float]]


def _fork_suspend_wake(subject: Subject, name: str, samples: Samples) -> None:
    began = begin()
    samples[_FORK].append(1000 * (subject.echo(copy := subject.fork(name)) - began))
    subject.delete(copy)
    samples[_SUSPEND].append(timed(partial(subject.suspend, name)))
    subject.tidy(name)
    began = begin()
    subject.wake(name)
    samples[_WAKE].append(1000 * (subject.echo(name) - began))


def _lifecycle(subject: Subject, samples: Samples) -> None:
    began = begin()
    name = subject.create()
    samples[_COLD].append(1000 * (subject.echo(name) - began))
    samples[_COMMAND] += [timed(partial(subject.echo, name)) for _ in range(COMMANDS_EACH)]
    _fork_suspend_wake(subject, name, samples)
    samples[_DELETE].append(timed(partial(subject.delete, name)))


def first_output(ours: Ours, disk_mib: int, path: StartPath) -> tuple[float, dict[str, float]]:
    """With the server's own account of the create."""
    began = begin()
    took = 1000 * (ours.echo(name := ours.create_with(disk_mib)) - began)
    phases = ours.start_of(name, path)["milliseconds"]
    ours.delete(name)
    return took, phases


def run(ours: Ours, bare: Bare, count: int) -> Row:
    mine: Samples = defaultdict(list)
    theirs: Samples = defaultdict(list)
    accounts: dict[StartPath, list[dict[str, float]]] = defaultdict(list)
    warm = (_HIT, ours.disk_mib + 1, StartPath.POOL), (_MISS, ours.disk_mib, StartPath.SNAPSHOT)
    for _ in range(count):
        for measure, disk_mib, path in warm:
            ours.size_pool(1, ours.disk_mib + 1)
            took, phases = first_output(ours, disk_mib, path)
            mine[measure].append(took)
            accounts[path].append(phases)
        _lifecycle(ours, mine)
        _lifecycle(bare, theirs)
    ours.size_pool(0, ours.disk_mib + 1)
    targets = ours.runtime is RuntimeName.GVISOR
    return {
        "measures": [
            compare(name, "ms", mine[name], theirs[against], target if targets else None)
            for name, (against, target) in _MEASURES.items()
        ],
        "phases": {
            path: {phase: round(statistics.median(each[phase] for each in found), 2) for phase in found[0]}
            for path, found in accounts.items()
        },
    }


def run_used(ours: Ours, wheels: Path | None, files: int, count: int) -> Row:
    """Against a fresh sandbox."""
    used, fresh = (ours.client.sandbox(ours.create_with(ours.disk_mib)) for _ in range(2))
    if wheels:
        used.files.upload(wheels, "wheels")
        used.run(
            "pip install -q --no-index wheels/*.whl && rm -r wheels && python3 -c 'import pandas'", check=True
        )
    used.run(["python3", "-c", _WRITE_FILES, str(files)], check=True)
    samples: dict[str, Samples] = {box.id: defaultdict(list) for box in (used, fresh)}
    for _ in range(count):
        for name, its in samples.items():
            _fork_suspend_wake(ours, name, its)
    for name in samples:
        ours.delete(name)
    measures = [
        compare(name, "ms", its, samples[fresh.id][name], None) for name, its in samples[used.id].items()
    ]
    return {"used": {"files": files, "pandas": bool(wheels), "measures": measures}}
