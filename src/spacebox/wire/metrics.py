"""Figures in Prometheus's format. Its library is loaded at the first scrape, which spares every start."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prometheus_client import Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True)
class Family:
    """A counter if its name ends in `_total`, and else a gauge."""

    name: str
    meaning: str
    values: Mapping[tuple[str, ...], float] | float
    labels: tuple[str, ...] = ()


def exposition(families: Iterable[Family], further: "Iterable[Metric]" = ()) -> bytes:
    """With those of the process."""
    from prometheus_client import ProcessCollector, generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
    from prometheus_client.registry import Collector

    class Everything(Collector):
        def collect(self) -> "Iterator[Metric]":
            for each in families:
                kind = CounterMetricFamily if each.name.endswith("_total") else GaugeMetricFamily
                metric = kind(f"spacebox_{each.name}", each.meaning, labels=each.labels)
                values = each.values if isinstance(each.values, Mapping) else {(): each.values}
                for labels, value in values.items():
                    metric.add_metric(labels, value)
                yield metric
            yield from further
            yield from ProcessCollector(registry=None).collect()

    return generate_latest(Everything())
