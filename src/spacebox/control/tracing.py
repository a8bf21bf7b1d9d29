"""Traces, over OTLP. Control sends them all, so that no role on a worker needs a way to the collector."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from spacebox.model import occasions
from spacebox.model.errors import invalid

if TYPE_CHECKING:
    from spacebox.control.otlp import Exporter, Span

Kind = Literal["SERVER", "CLIENT", "INTERNAL"]

_exporter: "Exporter | None" = None


def _variable(name: str) -> str:
    found = (os.environ.get(f"OTEL_EXPORTER_OTLP_{part}{name}", "").strip() for part in ("TRACES_", ""))
    return next(filter(None, found), "")


@contextmanager
def exporting() -> Iterator[None]:
    """If the standard variables name a collector."""
    global _exporter
    off = os.environ.get("OTEL_SDK_DISABLED", "").lower() == "true"
    if off or os.environ.get("OTEL_TRACES_EXPORTER") == "none" or not (endpoint := _variable("ENDPOINT")):
        yield
        return
    if _variable("PROTOCOL") not in ("", "http/protobuf") or not endpoint.startswith(("http://", "https://")):
        raise invalid(
            "traces go by http/protobuf: leave OTEL_EXPORTER_OTLP_PROTOCOL unset, and set "
            "OTEL_EXPORTER_OTLP_ENDPOINT to a URL such as http://collector:4318"
        )
    from spacebox.control.otlp import Exporter  # slow to import

    _exporter = Exporter()
    try:
        yield
    finally:
        _exporter.close()
        _exporter = None


@contextmanager
def leading(name: str, kind: Kind, parent: str | None) -> Iterator["Span | None"]:
    """The span of the current occasion, which gives it its ids."""
    if _exporter is None:
        yield None
        return
    occasion = occasions.current()
    with _exporter.span(name, kind, parent) as span:
        occasion.trace = span.header
        try:
            yield span
        finally:
            span.set({f"spacebox.{key}": each for key, each in occasion.ids.items() if key != "trace_id"})


@contextmanager
def step(name: str, attributes: Mapping[str, str] | None = None) -> Iterator["Span | None"]:
    """A call to a worker or a guest. One that no occasion has asked for begins no trace."""
    if _exporter is None or not (parent := occasions.current().trace):
        yield None
        return
    with _exporter.span(name, "CLIENT", parent) as span:
        span.set(attributes or {})
        yield span
