"""What this replica counts as it works. Every label has a fixed set of values."""

import logging

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from spacebox.model import occasions
from spacebox.model.limits import MIB
from spacebox.model.operations import OPEN, Operation
from spacebox.model.pools import PHASES, Started
from spacebox.model.shapes import RuntimeName
from spacebox.model.states import Action

log = logging.getLogger(__name__)

disable_created_metrics()  # type: ignore[no-untyped-call]
REGISTRY = CollectorRegistry()

_SECONDS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
_BYTES = tuple(MIB * 4**power for power in range(9))


def _counter(name: str, meaning: str, *labels: str) -> Counter:
    return Counter(f"spacebox_{name}", meaning, labels, registry=REGISTRY)


def _histogram(name: str, meaning: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
    return Histogram(f"spacebox_{name}", meaning, labels, registry=REGISTRY, buckets=buckets)


requests = _counter("requests_total", "Replies that have begun.", "route", "status")
deliveries = _counter("webhook_attempts_total", "Attempts to deliver a message.", "outcome")
for _outcome in ("delivered", "failed", "given_up"):  # or the first would show no increase
    deliveries.labels(_outcome)
snapshots = _histogram("snapshot_bytes", "The size of each new snapshot.", _BYTES, "action", "runtime")
_starts = _counter("starts_total", "Instances that sandboxes have got.", "action", "path", "runtime")
_phases = _histogram("start_seconds", "Of a create, by phase and in total.", _SECONDS, "path", "phase")
_operations = _counter("operations_total", "Operations that have ended.", "action", "outcome")
_lengths = _histogram("operation_seconds", "From acceptance to the end.", _SECONDS, "action")


def count_start(operation: Operation, runtime: RuntimeName, started: Started) -> None:
    _starts.labels(operation.action, started.path, runtime).inc()
    for phase in PHASES if operation.action is Action.CREATE else ():
        if phase in started.milliseconds:
            _phases.labels(started.path, phase).observe(started.milliseconds[phase] / 1000)


def hear(news: object) -> None:
    if isinstance(news, Operation) and news.state not in OPEN:
        seconds = (news.updated_at - news.created_at).total_seconds()
        _operations.labels(news.action, news.fault.code if news.fault else "succeeded").inc()
        _lengths.labels(news.action).observe(seconds)
        cause = f": {news.fault.message}" if news.fault else ""
        with occasions.during(
            occasions.Occasion(news.arguments.request_id, news.id, news.sandbox_id, news.arguments.trace)
        ):
            log.info("%s %s after %.0f ms%s", news.action, news.state, 1000 * seconds, cause)
