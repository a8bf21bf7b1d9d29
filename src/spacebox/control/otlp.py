"""Spans, on OpenTelemetry's SDK. It reads the standard variables by itself."""

import asyncio
import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

import spacebox
from spacebox.model.errors import SpaceError

_LATER_SECONDS = 0.05


class Span:
    def __init__(self, tracer: trace.Tracer, span: trace.Span) -> None:
        self._tracer = tracer
        self._span = span
        self.set = span.set_attributes
        self.rename = span.update_name

    @property
    def header(self) -> str:
        own = self._span.get_span_context()
        return f"00-{own.trace_id:032x}-{own.span_id:016x}-{own.trace_flags:02x}"

    def fail(self, kind: str) -> None:
        """An error's text may quote a guest, so it stays here."""
        self._span.set_attribute("error.type", kind)
        self._span.set_status(trace.StatusCode.ERROR)

    def add_phases(self, milliseconds: Mapping[str, float]) -> None:
        """They have followed each other until now. Their spans are made once the reply has gone."""
        began = time.time_ns() - int(1e6 * sum(milliseconds.values()))
        asyncio.get_running_loop().call_later(_LATER_SECONDS, self._make_phases, began, milliseconds)

    def _make_phases(self, moment: int, milliseconds: Mapping[str, float]) -> None:
        within = trace.set_span_in_context(self._span, Context())
        for name, length in milliseconds.items():
            phase = self._tracer.start_span(name, within, start_time=moment)
            phase.end(moment := moment + int(1e6 * length))


class Exporter:
    def __init__(self) -> None:
        if "service.name=" not in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
            os.environ.setdefault("OTEL_SERVICE_NAME", "spacebox")
        resource = Resource.create({"service.version": spacebox.__version__})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("spacebox")
        self._headers = TraceContextTextMapPropagator()

    @contextmanager
    def span(self, name: str, kind: str, parent: str | None) -> Iterator[Span]:
        context = self._headers.extract({"traceparent": parent}) if parent else Context()
        span = Span(self._tracer, own := self._tracer.start_span(name, context, trace.SpanKind[kind]))
        try:
            yield span
        except Exception as error:
            span.fail(error.code if isinstance(error, SpaceError) else type(error).__name__)
            raise
        finally:
            own.end()

    def close(self) -> None:
        self._provider.shutdown()
