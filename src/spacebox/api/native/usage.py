"""Routes that show what sandboxes use and do: stats, quotas and lifecycle events."""

import asyncio
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel

from spacebox.api.gate import caller_of
from spacebox.api.native.operations import event_chunks
from spacebox.api.requests import Route, errors, target
from spacebox.control.service import Control
from spacebox.dataplane import sse
from spacebox.model import sandboxes, times
from spacebox.model.errors import Code, SpaceError
from spacebox.model.quotas import Quotas, Usage

_PERIOD_MICROSECONDS = 100_000


class Stats(BaseModel):
    sandbox_id: str
    cpu_max: str
    cpu_usage_usec: int
    memory_max: int
    memory_current: int
    pids_max: int
    pids_current: int
    disk_max: int
    disk_free: int
    network_tx_bytes: int
    network_rx_bytes: int
    net_gateway_reachable: bool
    tcp_active_connections: int
    tcp_total_connections: int
    tcp_denied_connections: int
    udp_active_mappings: int = 0
    bytes_forwarded: int


class QuotasAndUsage(BaseModel):
    quotas: Quotas
    usage: Usage


def _show(sandbox_id: str, stats: sandboxes.Stats) -> Stats:
    return Stats(
        sandbox_id=sandbox_id,
        cpu_max=f"{stats.cpus * _PERIOD_MICROSECONDS} {_PERIOD_MICROSECONDS}",
        cpu_usage_usec=stats.cpu_microseconds,
        memory_max=stats.memory_limit,
        memory_current=stats.memory,
        pids_max=stats.task_limit,
        pids_current=stats.tasks,
        disk_max=stats.disk_limit,
        disk_free=stats.disk_free,
        network_tx_bytes=stats.bytes_sent,
        network_rx_bytes=stats.bytes_received,
        net_gateway_reachable=stats.gateway_reachable,
        tcp_active_connections=stats.open_connections,
        tcp_total_connections=stats.connections,
        tcp_denied_connections=stats.denied_connections,
        bytes_forwarded=stats.bytes_forwarded,
    )


def router(control: Control) -> APIRouter:
    routes = APIRouter(prefix="/v1", route_class=Route)
    streaming: dict[str, Any] = {
        "response_class": Response,
        "responses": errors(404) | {200: {"content": sse.OPENAPI_CONTENT}},
    }

    @routes.get("/quotas", operation_id="getQuotas", responses=errors())
    async def get_quotas(request: Request) -> QuotasAndUsage:
        """Read the organization's quotas, and what counts against them."""
        limit, used = await control.administration.quotas(caller := caller_of(request), caller.org_id)
        return QuotasAndUsage(quotas=limit, usage=used)

    @routes.get(
        "/sandboxes/{sandbox_id}/stats", operation_id="getSandboxStats", responses=errors(404, 409, 429, 503)
    )
    async def get_stats(request: Request, sandbox_id: str) -> Stats:
        """Read what a running sandbox uses. This does not count as use."""
        org_id, sandbox_id = target(request, sandbox_id)
        return _show(sandbox_id, await control.statistics.of(org_id, sandbox_id))

    @routes.get("/sandboxes/{sandbox_id}/metrics-stream", operation_id="streamSandboxMetrics", **streaming)
    async def stream_metrics(request: Request, sandbox_id: str) -> Response:
        """Stream what a sandbox uses, every second while it runs, until it is deleted."""
        await control.sandboxes.get(*(place := target(request, sandbox_id)))

        async def chunks() -> sse.Chunks:
            while not control.closing:
                try:
                    yield sse.encode(
                        "metrics", _show(place[1], await control.statistics.of(*place)).model_dump()
                    )
                except SpaceError as error:
                    if error.code is Code.NOT_FOUND:
                        return
                    yield sse.HEARTBEAT
                await asyncio.sleep(1)

        return sse.EventStream.of(chunks)

    @routes.get("/sandboxes/{sandbox_id}/lifecycle-events", operation_id="streamLifecycleEvents", **streaming)
    async def stream_lifecycle_events(request: Request, sandbox_id: str) -> Response:
        """The events of a sandbox's operations from now on, until it is deleted."""
        sandbox = await control.sandboxes.get(*target(request, sandbox_id))
        since = times.now()
        return sse.EventStream.of(lambda: event_chunks(control.operations.follow_sandbox(sandbox.id, since)))

    return routes
