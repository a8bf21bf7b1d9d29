"""What the audit log, logs, metrics and traces add to a create from a pool."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx

from spacebox.bench.figures import Row, compare
from spacebox.bench.ours import Ours
from spacebox.bench.twins import beside, warm_create
from spacebox.host.tasks import Task

_TOKEN = "of-the-benchmark-alone"


@contextmanager
def _collector(batches: list[int]) -> Iterator[str]:
    class Taking(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            batches.append(len(self.rfile.read(int(self.headers["content-length"]))))
            self.send_response_only(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Taking) as server:
        (thread := threading.Thread(target=server.serve_forever)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
            thread.join()


def run(task: Task, first: Ours, count: int) -> Row:
    """The two take turns at going first. The metrics' counters have no switch, so both pay for those."""
    batches: list[int] = []
    with _collector(batches) as url:
        traced = replace(
            task, store_variables={"OTEL_EXPORTER_OTLP_ENDPOINT": url, "OTEL_BSP_SCHEDULE_DELAY": "1000"}
        )
        with (
            beside(
                traced, first, "on", audit_days=1, log_level="info", log_format="json", metrics_token=_TOKEN
            ) as on,
            beside(task, first, "off", audit_days=0, log_level="warning") as off,
            httpx.Client(headers={"Authorization": f"Bearer {_TOKEN}"}, trust_env=False) as scraper,
        ):
            samples: dict[Ours, list[float]] = {on: [], off: []}
            for number in range(count):
                for ours in (on, off)[:: 1 if number % 2 else -1]:
                    name, length = warm_create(ours)
                    samples[ours].append(length)
                    ours.delete(name)
                for path in ("", "/worker", "/gateway"):
                    scraper.get(f"{on.client.link.server.api_url}/metrics{path}").raise_for_status()
    if not batches:
        raise OSError("the server has sent no traces")
    return {"oversight": [compare("a create from a pool", "ms", samples[on], samples[off], 1.05)]}
