"""Sandboxes as E2B shows them."""

from datetime import UTC, datetime, timedelta
from urllib.parse import urlsplit

from starlette.requests import Request

from spacebox.api.e2b import names, networks
from spacebox.api.e2b.requests import Json
from spacebox.control.derived_tokens import Purpose
from spacebox.control.service import Control
from spacebox.host.settings import Settings
from spacebox.model import ids, limits, states
from spacebox.model.idle import Source
from spacebox.model.limits import MIB
from spacebox.model.ports import LOCAL_DOMAIN
from spacebox.model.sandboxes import Sample, Sandbox
from spacebox.model.states import Action, State
from spacebox.model.times import timestamp

STATES = {
    "running": {State.STARTING, State.RUNNING, State.RESUMING, State.RESTORING},
    "paused": states.AT_REST | states.HALTED,
}
_NEVER = timedelta(days=36500)


def state_of(sandbox: Sandbox) -> str | None:
    return next((name for name, among in STATES.items() if sandbox.state in among), None)


def domain(settings: Settings, data_plane: tuple[str, int], request: Request) -> str:
    """An SDK puts `https://PORT-ID.` before it.

    Python's clients take what stands before an @ for a user's name, and send that, so they need no DNS.
    """
    public, (host, port) = urlsplit(settings.public_url or ""), data_plane
    port = public.port or 443 if public.scheme == "https" else port
    host = public.hostname or ("127.0.0.1" if host in ("0.0.0.0", "::") else host)
    ending = "" if port == 443 else f":{port}"
    if settings.preview_domain != "localhost":
        return settings.preview_domain + ending
    if request.headers.get("lang") == "python":
        return f"{LOCAL_DOMAIN.partition('.')[0]}@{f'[{host}]' if ':' in host else host}{ending}"
    return LOCAL_DOMAIN + ending


def _plain(sandbox: Sandbox) -> Json:
    assert sandbox.shape
    template = sandbox.spec.template_name or sandbox.spec.image or ""
    return {
        "sandboxID": ids.bare(sandbox.id),
        "templateID": template,
        "alias": template,
        "clientID": "spacebox",
        "envdVersion": names.ENVD_VERSION,
        "cpuCount": sandbox.spec.resources.vcpu or sandbox.shape.size.vcpu,
        "memoryMB": sandbox.shape.size.memory_mib,
    }


def opened(control: Control, sandbox: Sandbox, its_domain: str) -> Json:
    """A public one gets a traffic token too, since that is all that some calls to the interpreter carry."""
    return _plain(sandbox) | {
        "domain": its_domain,
        "envdAccessToken": control.derived_tokens.issue(Purpose.ACCESS, sandbox.id),
        "trafficAccessToken": control.derived_tokens.issue(Purpose.TRAFFIC, sandbox.id),
    }


def listed(sandbox: Sandbox) -> Json:
    assert sandbox.shape
    spec, due = sandbox.spec, sandbox.upcoming
    ends = next((each.moment for each in due if each.action is not Action.CHECKPOINT), None)
    expiry = next((each.moment for each in due if each.reason == "suspended_retention"), None)
    if state_of(sandbox) == "paused":
        ends = sandbox.clocks.moved if sandbox.clocks else sandbox.updated_at
    return _plain(sandbox) | {
        "startedAt": timestamp(sandbox.created_at),
        "endAt": timestamp(ends or sandbox.created_at + _NEVER),
        "diskSizeMB": sandbox.shape.size.disk_mib,
        "state": state_of(sandbox),
        "metadata": {key: limits.metadata_text(value) for key, value in spec.metadata.items()},
        "pausedRetentionSeconds": spec.lifetime.at_rest,
        "expiresAt": expiry and timestamp(expiry),
        "volumeMounts": [{"name": each.name, "path": each.path} for each in spec.mounts],
    }


def detailed(control: Control, sandbox: Sandbox, its_domain: str) -> Json:
    spec, policy = sandbox.spec, sandbox.egress.policy
    mode = "filesystem" if sandbox.state in states.HALTED else "full"
    return {
        **listed(sandbox),
        **opened(control, sandbox, its_domain),
        **({"pauseMode": mode} if state_of(sandbox) == "paused" else {}),
        "allowInternetAccess": policy.allow_by_default,
        "network": networks.show(policy, spec.ingress),
        "lifecycle": {
            "autoResume": bool(spec.idle and spec.idle.wakes(Source.ACCESS)),
            "onTimeout": "kill" if spec.lifetime.at_deadline is Action.DELETE else "pause",
        },
    }


def metric(sandbox: Sandbox, sample: Sample) -> Json:
    assert sandbox.shape
    memory, disk = sandbox.shape.size.memory_mib * MIB, sandbox.shape.size.disk_mib * MIB
    return {
        "timestamp": timestamp(datetime.fromtimestamp(sample.time, UTC)),
        "timestampUnix": sample.time,
        "cpuCount": sample.cpus,
        "cpuUsedPct": round(100 * sample.cpu_share, 2),
        "memUsed": min(sample.memory, memory),
        "memTotal": memory,
        "memCache": min(sample.cache, memory),
        "diskUsed": min(sample.disk, disk),
        "diskTotal": disk,
    }
