"""Each check asks a small sandbox for a bounded amount past its limit, so a missing one does no harm."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from spacebox.client.sync import Sandbox
from spacebox.client.values import Result
from spacebox.model.errors import SpaceError
from spacebox.model.limits import MIB
from spacebox.verify import host
from spacebox.verify.checks import Breach, NotRun, eventually, require
from spacebox.verify.stage import DISK_MIB, MEMORY_MIB, Stage

_NEIGHBOUR_SECONDS = 5
_KEPT_MIB = 16
_COUNTING = """
import os, sys, threading
threading.stack_size(65536)
never, count = threading.Event(), 0
try:
    for count in range(1, int(sys.argv[1]) + 1):
        {}
finally:
    print(count, flush=True)
    os._exit(0)
"""


@contextmanager
def _watched(stage: Stage) -> Iterator[Sandbox]:
    """A sandbox to strain, while a neighbour has to keep answering. Afterwards it has to answer itself."""
    neighbour, box, done = stage.neighbour, stage.create(), Event()

    def ask() -> float:
        slowest = 0.0
        while True:
            began = time.monotonic()
            stage.sh(neighbour, "true")
            slowest = max(slowest, time.monotonic() - began)
            if done.wait(0.3):
                return slowest

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield box
        finally:
            done.set()
    try:
        slowest = asking.result()
    except SpaceError as error:
        raise Breach(f"the neighbour stopped answering: {error.message}") from None
    require(slowest <= _NEIGHBOUR_SECONDS * stage.patience, f"the neighbour took {slowest:.1f} s to answer")
    stage.sh(box, "true")


def _python(stage: Stage, box: Sandbox, program: str, *arguments: object) -> Result:
    return box.run(["python3", "-c", program, *map(str, arguments)], timeout=60 * stage.patience)


def memory(stage: Stage) -> str:
    """A command cannot hold more memory than its sandbox has."""
    program = "import time; held = [b'x' * 2**22 for _ in range({} // 4)]; time.sleep({})"
    with _watched(stage) as box:
        result = _python(stage, box, program.format(wanted := MEMORY_MIB * 3 // 2, 3 * stage.patience))
        require(
            result.cause == "out_of_memory",
            f"it took {wanted} of {MEMORY_MIB} MiB, and ended with {result.exit_code}",
        )
    return f"killed on its way past {MEMORY_MIB} MiB"


def cpu(stage: Stage) -> str:
    """A sandbox gets no more than its CPUs."""
    with _watched(stage) as box:
        if footprint := stage.footprint(box):  # a busy host would hide that there is no quota
            quotas = "".join(
                host.read(each / name)
                for each in footprint.cgroups
                for name in ("cpu.max", "cpu.cfs_quota_us")
            )
            require(quotas[:1].isdigit(), "its cgroup has no quota")
        began, before = time.monotonic(), box.stats()["cpu_usage_usec"] / 1e6
        stage.sh(box, "for i in 1 2 3; do timeout 3 sh -c 'while :; do :; done' & done; wait")
        used = (box.stats()["cpu_usage_usec"] / 1e6 - before) / (time.monotonic() - began)
        require(used <= 1.15, f"it used {used:.2f} CPUs of 1")
        if not footprint and used < 0.8:
            raise NotRun(f"its host had only {used:.2f} CPUs to give")
    return f"three busy loops got {used:.2f} CPUs of 1"


def disk(stage: Stage) -> str:
    """It cannot write more than its disk holds."""
    script = "head -c 1M /dev/urandom > a; cat $(yes a | head -$1) > b 2>/dev/null; du -m b | cut -f1; rm b"
    with _watched(stage) as box:
        written = int(stage.sh(box, script, str(DISK_MIB * 3 // 2)))
        require(written <= DISK_MIB + 1, f"it wrote {written} MiB to a disk of {DISK_MIB}")
        require(written >= DISK_MIB // 2, f"writing failed at {written} of {DISK_MIB} MiB")
    return f"stopped at {written} of {DISK_MIB} MiB"


def _counted(stage: Stage, limit: str, step: str) -> str:
    with _watched(stage) as box:
        stage.host_of(box)  # whose record has the limit
        most = getattr(stage.footprint(box), limit)
        result = _python(stage, box, _COUNTING.format(step), most + 32)
        if result.cause == "process_limit":
            return f"killed at the limit of {most}"
        reached = int(result.stdout) if result.stdout.strip().isdigit() else 0
        require(reached <= most + 1, f"it got {reached}, and SPACE_{limit.upper()} is {most}")
        if reached < most // 2:
            raise NotRun(
                f"the command got no further than {reached} of {most}: {result.cause or result.exit_code}"
            )
    return f"refused at {reached} of {most}"


def processes(stage: Stage) -> str:
    """It cannot start processes and threads without end."""
    return _counted(stage, "max_processes", "threading.Thread(target=never.wait).start()")


def descriptors(stage: Stage) -> str:
    """A process cannot open files without end."""
    return _counted(stage, "max_open_files", "os.dup(1)")


def timeout(stage: Stage) -> str:
    """A timeout ends a command, and the children that have left its session."""
    with _watched(stage) as box:
        script = f"setsid sleep 987 > /dev/null 2>&1 & echo $!; sleep {8 * stage.patience}"
        result = box.run(script, timeout=math.ceil(stage.patience))
        require(result.status == "timed_out", "the command ran past its timeout")
        require(child := result.stdout.strip(), "the command did not get to start its child")
        left = 'cat "/proc/$1/cmdline" 2>/dev/null; true'
        require(
            eventually(lambda: not stage.sh(box, left, child), 3 * stage.patience),
            "a child outlived the timeout",
        )
    return "both ended"


def output(stage: Stage) -> str:
    """Output that nobody reads is kept only up to a limit."""
    with _watched(stage) as box:
        process = box.spawn(
            f"until test -e go; do sleep 0.05; done; head -c {2 * _KEPT_MIB}M /dev/zero; touch over"
        )
        stage.sh(box, "touch go; until test -e over; do sleep 0.1; done")
        kept = len(box.process(process.id).wait().stdout_bytes) / MIB
        require(_KEPT_MIB / 2 <= kept <= _KEPT_MIB + 1, f"{kept:.0f} MiB were kept")
    return f"{kept:.0f} of {2 * _KEPT_MIB} MiB were kept"


TRIALS = (memory, cpu, disk, processes, descriptors, timeout, output)
