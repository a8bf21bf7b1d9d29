"""One server that logs in JSON, sends traces, and may post to loopback."""

import pytest
from harness.receivers import receiver

METRICS_TOKEN = "only-for-the-metrics"


@pytest.fixture(scope="session")
def collector(sealed):
    with receiver() as made:
        yield made


@pytest.fixture
def server(collector, shared_server, world):
    tracing = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "100"}
    return shared_server(
        variables=tracing | {"OTEL_EXPORTER_OTLP_HEADERS": "x-team=boxes"},
        log_format="json",
        log_level="debug",
        metrics_token=METRICS_TOKEN,
        webhook_ranges="127.0.0.1/32",
        **world.settings,
    )
