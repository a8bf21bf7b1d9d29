"""Whether ten times the input costs at most ten times as much. The larger size is near its limit."""

import base64
from collections.abc import Callable
from functools import partial

from spacebox.bench.figures import Row, compare, timed
from spacebox.bench.ours import Ours
from spacebox.client import builds
from spacebox.client.link import new_key
from spacebox.client.transports import complete
from spacebox.model.limits import MIB

_FACTOR = 10


def run(ours: Ours, count: int) -> Row:
    client = ours.client
    box = client.sandbox(ours.create_with(ours.disk_mib))
    box.run("for n in 900 9000; do mkdir $n; (cd $n; seq $n | xargs touch); done", check=True)

    def verb(name: str, **body: object) -> None:
        client.call("POST", f"/v1/sandboxes/{box.id}/files:{name}", body, headers=new_key())

    def write(size: int) -> None:
        verb("write", path="one", data_base64=base64.b64encode(bytes(size * MIB)).decode())

    def build(size: int) -> None:
        lines = "FROM seed\n" + "".join(f"ENV A=$A{number % 10}\n" for number in range(size))
        request = {"template": "scaling", "dockerfile": lines}
        if (made := complete(builds.perform(client.link, request, lambda _: None)))["state"] != "succeeded":
            raise OSError(f"the build {made['id']} has {made['state']}")

    works: dict[str, tuple[int, Callable[[int], object]]] = {
        "entries of a policy": (100, lambda n: box.update(allow=[f"host{each}.test" for each in range(n)])),
        "entries of metadata": (
            6,
            lambda n: box.update(metadata={f"k{each}": "v" * 200 for each in range(n)}),
        ),
        "variables": (
            25,
            lambda n: box.run(["true"], env={f"K{each}": "v" * 200 for each in range(n)}, check=True),
        ),
        "arguments": (400, lambda n: box.run(["true", *["a" * 50] * n], check=True)),
        "MiB of output": (10, lambda n: box.run(f"head -c {n}M /dev/zero", check=True)),
        "MiB of a file in JSON": (1, write),
        "files in a batch": (
            25,
            lambda n: verb(
                "write_batch", entries=[{"path": f"f{each}", "data_base64": "AAAA"} for each in range(n)]
            ),
        ),
        "listed files": (900, lambda n: box.files.list(str(n))),
        "instructions": (99, build),
    }
    measures = []
    for name, (usual, work) in works.items():
        pairs = [[timed(partial(work, size)) for size in (usual * _FACTOR, usual)] for _ in range(count)]
        large, small = map(list, zip(*pairs, strict=True))
        measures.append(compare(f"{usual * _FACTOR} {name}", "ms", large, small, _FACTOR))
    box.delete()
    client.call("DELETE", "/v1/templates/scaling")
    return {"scaling": measures}
