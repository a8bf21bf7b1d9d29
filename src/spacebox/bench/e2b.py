"""What E2B's SDK costs over ours, and what the warm kernel saves."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import metadata
from pathlib import Path

from spacebox.bench.figures import Row, begin, compare
from spacebox.bench.ours import Ours
from spacebox.model import built_ins
from spacebox.model.accounts import E2B_PREFIX
from spacebox.model.pools import StartPath

_AS_ENVD_RUNS_IT = ("/bin/bash", "-l", "-c", "echo hello")
_PLAIN_KERNEL = """
from jupyter_client.manager import start_new_kernel
manager, client = start_new_kernel(kernel_name="python3")
assert client.execute_interactive("import pandas")["content"]["status"] == "ok"
print(flush=True)
manager.shutdown_kernel(now=True)
"""


def _from_a_snapshot(ours: Ours, template: str, work: Callable[[str], object]) -> float:
    began = begin()
    work(name := ours.client.create({"template": template}).id)
    took = 1000 * (time.perf_counter() - began)
    ours.start_of(name, StartPath.SNAPSHOT)
    ours.delete(name)
    return took


def _first_command(ours: Ours, sdk: Path, variables: dict[str, str], count: int) -> Row:
    def command(name: str) -> None:
        ours.client.sandbox(name).run(_AS_ENVD_RUNS_IT, check=True)

    theirs, native = [], []
    with subprocess.Popen(
        [sys.executable, "-SPB", Path(__file__).with_name("e2b_client.py")],
        env=variables | {"PYTHONPATH": str(sdk)},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as client:
        assert client.stdin and client.stdout
        for _ in range(count):
            begin()
            print(built_ins.SEED, file=client.stdin, flush=True)
            if not (line := client.stdout.readline()):
                raise OSError("E2B's SDK has failed")
            theirs.append(float(line))
            native.append(_from_a_snapshot(ours, built_ins.SEED, command))
    return compare("create to a first command's result", "ms", theirs, native, 1.5)


def _import_pandas(ours: Ours, name: str) -> None:
    if error := ours.client.sandbox(name).run_code("import pandas").error:
        raise OSError(f"pandas was not imported: {error}")


def _without_a_warm_kernel(ours: Ours) -> float:
    """In two parts, since a cold sandbox of that template would be busy with its own kernel."""
    began = begin()
    cold = ours.echo(name := ours.create()) - began
    ours.delete(name)
    box, moments = ours.client.create({"template": built_ins.INTERPRETER}), []
    began = begin()
    box.run(
        ["python3", "-c", _PLAIN_KERNEL], check=True, on_output=lambda _: moments.append(time.perf_counter())
    )
    box.delete()
    return 1000 * (cold + moments[-1] - began)


def _pandas(ours: Ours, count: int) -> Row:
    for slots in (1, 0):  # which leaves a base snapshot
        ours.size_pool(slots, ours.disk_mib, built_ins.INTERPRETER)
    warm, cold = [], []
    for _ in range(count):
        warm.append(_from_a_snapshot(ours, built_ins.INTERPRETER, partial(_import_pandas, ours)))
        cold.append(_without_a_warm_kernel(ours))
    return compare("create to `import pandas` answered", "ms", warm, cold, 0.25)


def run(ours: Ours, sdk: Path, count: int) -> Row:
    server = ours.client.link.server
    variables = {
        "E2B_API_KEY": E2B_PREFIX + server.token,
        "E2B_API_URL": server.api_url,
        "E2B_SANDBOX_URL": server.data_plane_url or server.api_url,
        "E2B_DOMAIN": "localhost",
    }
    (version,) = (each.version for each in metadata.distributions(name="e2b", path=[str(sdk)]))
    measures = [_first_command(ours, sdk, variables, count), _pandas(ours, count)]
    return {"e2b": {"sdk": version, "measures": measures}}
