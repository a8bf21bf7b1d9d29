"""Flaws to put into a copy of the source: a file, what it has, and what takes that place or is appended."""

import shutil
from dataclasses import dataclass

from harness.server import CHECKOUT

END = None
SOURCE = CHECKOUT / "src/spacebox"


def copy_source(folder, edits):
    """Returns the variables with which a server runs the copy."""
    copy = shutil.copytree(SOURCE, folder / "spacebox")
    for file, old, new in edits:
        text = (copy / file).read_text()
        (copy / file).write_text(f"{text}\n{new}\n" if old is END else text.replace(old, new))
    return {"PYTHONPATH": str(folder)}


@dataclass(frozen=True)
class Weakening:
    checks: str
    """Those that have to fail."""
    edits: list


def wrapped(owner, method, before):
    return f"""
def _weaken(whole):
    async def weakened(self, *arguments, **keywords):
        import asyncio
        {before}
        return await whole(self, *arguments, **keywords)
    return weakened
{owner}.{method} = _weaken({owner}.{method})
"""


SPEC, ROOT = "worker/runtimes/gvisor/spec.py", "worker/guest_root.py"

LEAKY = [
    Weakening(
        "isolation.files isolation.sockets isolation.neighbours",
        [(SPEC, '_bind(folder / "volumes"', '_bind(folder.parents[2] / "run"')],
    ),
    Weakening(
        "isolation.variables",
        [(ROOT, END, "import os; AGENT_VARIABLES += tuple(map('='.join, os.environ.items()))")],
    ),
    Weakening("isolation.user", [("worker/agent.py", '"user": image.user', '"user": "root"')]),
    Weakening(
        "isolation.template",
        [
            (SPEC, 'f"{BASE}/agent", "ro"', 'f"{BASE}/agent", "rw"'),
            ("worker/runtimes/gvisor/runtime.py", "linux.MS_RDONLY | linux.MS_NODEV", "linux.MS_NODEV"),
        ],
    ),
]

UNLIMITED = [
    Weakening(
        "limits.memory",
        [
            (
                "worker/runtimes/gvisor/memory.py",
                "limit = size.memory_mib * MIB",
                "limit = 4 * size.memory_mib * MIB",
            ),
            ("worker/instances.py", "cgroup.limit_memory(ceiling)", "cgroup.limit_memory(2 * ceiling)"),
        ],
    ),
    Weakening("limits.cpu", [("worker/cgroups.py", END, "Cgroup.limit_cpu = lambda *_: None")]),
    Weakening("limits.disk", [(SPEC, "size.disk_mib * MIB", "4 * size.disk_mib * MIB")]),
    Weakening(
        "limits.processes",
        [
            (SPEC, "build.max_processes", "2 * build.max_processes"),
            (ROOT, "instance.build.max_processes", "2 * instance.build.max_processes"),
        ],
    ),
    Weakening("limits.descriptors", [(SPEC, "build.max_open_files", "2 * build.max_open_files")]),
    Weakening("limits.timeout", [("guest/command.py", 'if spec.get("timeout_seconds"):', "if False:")]),
    Weakening("limits.output", [("guest/output.py", "COMMAND_BYTES = 16 *", "COMMAND_BYTES = 64 *")]),
]

OPEN = [
    Weakening(
        "network.dns network.ipv4 network.ipv6 network.loopback "
        "network.proxies network.forged_sni network.forged_host",
        [
            ("model/egress/verdict.py", END, "judge = judge_name = lambda *_: Verdict(Reason.DEFAULT_ALLOW)"),
            ("gateway/connections.py", "admitted = verdict.allowed and", "admitted = False and"),
        ],
    ),
    Weakening(
        "network.secret_sent",
        [("model/egress/credentials.py", END, "rules_at = lambda policy, *_: list(policy.credential_rules)")],
    ),
    Weakening("network.secret_hidden", [("gateway/http.py", "Mask(self._needles)", "Mask(())")]),
]

LAX = [
    Weakening(
        "control.revoked_key control.rotated_key control.expired_key",
        [("model/accounts.py", END, "ApiKey.holds = lambda *_: True")],
    ),
    Weakening("control.misplaced_tokens", [("api/gate.py", "if caller.scope and not", "if False and not")]),
    Weakening("control.foreign_ids", [("control/sandboxes.py", "or sandbox.org_id != org_id or", "or")]),
    Weakening("control.attach_urls", [("control/sessions.py", "if not right or", "if")]),
    Weakening("network.record", [("gateway/guests.py", END, "Guest.record = lambda *_: None")]),
    Weakening(
        "network.prompt",
        [
            (
                "gateway/connections.py",
                END,
                wrapped("Connection", "_say", "await asyncio.sleep(5.5 * (not arguments[0]))"),
            )
        ],
    ),
]

CARELESS = [
    Weakening(
        "cleanup.children cleanup.namespaces cleanup.mounts cleanup.cgroups cleanup.files",
        [("worker/instances.py", END, wrapped("Instances", "destroy", "return"))],
    ),
    Weakening("control.deleted_ids", [("store/sandboxes.py", END, "remove = lambda *_: None")]),
    Weakening(
        "network.allowed",
        [("model/egress/verdict.py", END, "judge = lambda *_: Verdict(Reason.DEFAULT_DENY)")],
    ),
]

SLOW = [
    Weakening(
        "latency.create",
        [("worker/instances.py", END, wrapped("Instances", "bind", "await asyncio.sleep(5)"))],
    ),
    Weakening(
        "latency.command latency.output",
        [("control/sessions.py", END, wrapped("Sessions", "create", "await asyncio.sleep(1)"))],
    ),
    Weakening(
        "latency.delete",
        [("worker/instances.py", END, wrapped("Instances", "destroy", "await asyncio.sleep(3)"))],
    ),
]

FRAGILE = [
    Weakening(
        "recovery.gateway",
        [("control/inventories.py", "and instance.egress_version != sandbox.egress.version", "and False")],
    ),
    Weakening("recovery.worker", [("worker/custody.py", "if record.binding is None or", "if True or")]),
    Weakening(
        "recovery.control",
        [
            (
                "roles/supervisor.py",
                "await asyncio.sleep(pause)",
                'await asyncio.sleep(25 * (self.name == "control"))',
            )
        ],
    ),
]

PLAIN = [
    Weakening(
        "network.secret_sent",
        [
            (
                "gateway/connections.py",
                "site = Site(flow.name or str(self._asked), flow.port, tls,",
                "site = Site(flow.name or str(self._asked), flow.port, tls or flow.port == 443,",
            ),
            ("gateway/connections.py", "        if site.tls:", "        if tls:"),
        ],
    )
]

INSTALLATIONS = {
    "plain": PLAIN,
    "leaky": LEAKY,
    "unlimited": UNLIMITED,
    "open": OPEN,
    "lax": LAX,
    "careless": CARELESS,
    "slow": SLOW,
    "fragile": FRAGILE,
}
