"""The settings of logs, metrics, the audit log, webhooks and MCP."""

from dataclasses import dataclass

from spacebox.host import egress_values, values
from spacebox.host.declaring import setting
from spacebox.host.egress_values import Parsed
from spacebox.model import built_ins, limits
from spacebox.model.egress.policy import Policy


def _metrics_token(text: str) -> str:
    if len(values.token(text)) < 16:
        raise ValueError("at least 16 characters, as from `openssl rand -hex 16`")
    return text


@dataclass(frozen=True, kw_only=True)
class OversightSettings:
    log_format: str = setting("text", values.choice("text", "json"), "How the server logs: `text` or `json`.")
    metrics_token: str | None = setting(
        None, _metrics_token, "A bearer token that opens `/metrics` and nothing else.", secret=True
    )
    audit_days: int = setting(
        90, values.whole(0, 36500), "How long the audit log keeps an entry. With 0 it takes no new one."
    )
    webhook_ranges: tuple[str, ...] | None = setting(
        None, egress_values.ranges, "Private or loopback ranges that every tenant's webhooks may reach."
    )
    mcp_template: str = setting(built_ins.INTERPRETER, str, "The template of the MCP server's sandboxes.")
    mcp_network_policy: Parsed[Policy] | None = setting(
        None, egress_values.policy, "Their network policy, as JSON. Else the template's."
    )
    mcp_vcpu: int | None = setting(None, values.whole(1, 1024), "Their CPUs. Else the template's.")
    mcp_memory_mib: int | None = setting(None, values.whole(limits.MIN_MEMORY_MIB), "Their memory, likewise.")
    mcp_disk_mib: int | None = setting(None, values.whole(1), "Their disk, likewise.")
    mcp_sandboxes: int = setting(8, values.whole(1, 100), "How many one workspace may have, forks included.")
    mcp_command_seconds: int = setting(
        600, values.whole(1, 86400), "The longest timeout that a model may give a command or code."
    )
