"""The units of deploy/systemd, under a real systemd that is the first process of a stand-in machine."""

import json
import shutil
import subprocess
import sys
import uuid
from contextlib import closing
from pathlib import Path

import pytest
from harness.facts import FACTS
from harness.kubernetes import eventually
from harness.kubernetes_machines import Machine, require_cgroup_v1
from harness.server import CHECKOUT

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

SYSTEMD = Path("/usr/lib/systemd")
# Of the host's units it gets only these, without what they usually pull in.
TARGETS = ("sysinit", "local-fs", "basic", "multi-user", "network-online", "shutdown", "umount", "final")
SYSTEM = (*(f"{name}.target" for name in TARGETS), "exit.target", "systemd-exit.service")
BOOT = [
    "env",
    "container=other",
    "SYSTEMD_UNIT_PATH=/etc/systemd/system",
    "SYSTEMD_GENERATOR_PATH=/nowhere",
    "SYSTEMD_ENVIRONMENT_GENERATOR_PATH=/nowhere",
    str(SYSTEMD / "systemd"),
    "--unit=multi-user.target",
]
LAUNCHER = '#!/bin/sh\nPYTHONPATH=/opt/src exec /opt/spacebox/bin/python -m spacebox "$@"\n'
FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\n",
    "etc/group": "root:x:0:\n",
    "etc/hosts": "127.0.0.1 localhost\n",
    "etc/resolv.conf": "",
    "etc/systemd/system/service.d/log.conf": "[Service]\nStandardOutput=append:/var/units.log\n",
    "etc/spacebox/host.env": "SPACE_RUNTIMES=gvisor\nSPACE_POOL_SLOTS=0\nSPACE_BASE_SNAPSHOTS_MIB=0\n",
}
COUNTER = (
    "setsid sh -c 'n=0; while :; do echo $((n += 1)) > /tmp/n; sleep 0.1; done' >/dev/null 2>&1 & echo $!"
)


class Host(Machine):
    def __init__(self, folder):
        root, commands = folder / "root", folder / "commands"
        commands.mkdir()
        (commands / "spacebox").write_text(LAUNCHER)
        (commands / "spacebox").chmod(0o755)
        # Control's user may be unable to see the checkout where it is, or to read it.
        subprocess.run(["cp", "-r", "--no-preserve=mode", CHECKOUT / "src", folder], check=True)
        shown = {
            **{path: path for path in ("/usr", sys.base_prefix)},
            "/opt/spacebox": sys.prefix,
            "/opt/src": folder / "src",
            "/usr/local/sbin": commands,
            "/var/cache/spacebox": FACTS["cache"],
            # A real one's last act is to unmount and to halt.
            SYSTEMD / "systemd-shutdown": "/usr/bin/true",
        }
        super().__init__("systemd", root, shown)
        for path, text in (FILES | {"etc/machine-id": uuid.uuid4().hex}).items():
            self.add(path, text)
        if runsc := FACTS["settings"].get("SPACE_RUNSC"):
            shutil.copy(runsc, commands / "runsc")
        for unit in (
            *(SYSTEMD / "system" / name for name in SYSTEM),
            *(CHECKOUT / "deploy/systemd").iterdir(),
        ):
            shutil.copy(unit, root / "etc/systemd/system")
        for name in ("ld.so.cache", "os-release"):
            shutil.copy(f"/etc/{name}", root / "etc")
        self.home = "/var/lib/spacebox"

    def add(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / path).open("a") as file:
            file.write(text)

    def power_on(self):
        self.boot(BOOT)
        eventually(Path(f"/proc/{self.pid}/root/run/systemd/private").exists)

    def shut_down(self):
        self.run("systemctl", "--no-block", "start", "--job-mode=replace-irreversibly", "exit.target")
        self.first.wait(120)
        self.close()

    def spacebox(self, *arguments):
        return self.run("env", f"SPACE_HOME={self.home}", "spacebox", *arguments).strip()

    def once_up(self, *arguments):
        def attempt():
            argv = ["env", f"SPACE_HOME={self.home}", "spacebox", *arguments]
            return self.try_run(*argv).returncode == 0

        eventually(attempt)

    def await_worker(self):
        self.once_up("fleet", "ls")
        eventually(
            lambda: any(each["reachable"] for each in json.loads(self.spacebox("fleet", "ls", "--json")))
        )

    def state(self):
        (box,) = json.loads(self.spacebox("ls", "--json"))
        return box["state"]

    def pid_of(self, unit):
        return int(self.run("systemctl", "show", "--value", "--property=MainPID", unit))

    def is_counting(self, pid):
        script = f'kill -0 {pid} && n=$(cat /tmp/n) && while [ "$n" = "$(cat /tmp/n)" ]; do sleep 0.1; done'
        self.once_up("exec", "box", "--", "sh", "-c", script)
        return True


@pytest.fixture
def systemd(sealed, tmp_path):
    require_cgroup_v1()
    with closing(Host(tmp_path)) as host:
        yield host
    log = (host.root / "var/units.log").read_text()
    print(log)
    assert "Traceback" not in log
    shutil.rmtree(host.root)


def test_a_restart_leaves_sandboxes_running_and_a_shutdown_suspends_them(systemd):
    systemd.power_on()
    systemd.run("systemctl", "enable", "--now", "spacebox")
    systemd.once_up("ls")
    systemd.spacebox("create", "--name", "box")
    pid = systemd.spacebox("exec", "box", "--", "sh", "-c", COUNTER)
    cgroups = systemd.sandbox_cgroups()

    systemd.run("systemctl", "daemon-reload")
    systemd.run("systemctl", "restart", "spacebox")
    assert systemd.is_counting(pid)
    systemd.run("systemctl", "kill", "--signal=KILL", "spacebox")
    assert systemd.is_counting(pid)
    assert systemd.sandbox_cgroups() == cgroups != []

    for before in ([], ["systemctl", "stop", "spacebox"]):
        if before:
            systemd.run(*before)
        systemd.shut_down()
        systemd.power_on()
        systemd.once_up("ls")
        assert systemd.state() == "suspended"
        systemd.spacebox("wake", "box")
        assert systemd.is_counting(pid)


def test_control_and_a_worker_restart_apart_and_a_shutdown_suspends(systemd):
    systemd.home = "/var/lib/spacebox-control"
    systemd.add("etc/spacebox/control.env", "SPACE_BLOB_URL=file:///var/lib/spacebox-control/blobs\n")
    systemd.power_on()
    systemd.run("systemctl", "enable", "--now", "spacebox-control")
    systemd.once_up("fleet", "ls")
    status = systemd.run("cat", f"/proc/{systemd.pid_of('spacebox-control')}/status")
    assert "Uid:\t0\t" not in status and "CapBnd:\t0000000000000000" in status
    joining = (
        f"SPACE_CONTROL_URL=http://127.0.0.1:8080\nSPACE_JOIN_TOKEN={systemd.spacebox('fleet', 'token')}\n"
    )
    systemd.add("etc/spacebox/host.env", joining)
    systemd.run("systemctl", "enable", "--now", "spacebox-worker")
    systemd.await_worker()
    systemd.spacebox("create", "--name", "box")
    pid = systemd.spacebox("exec", "box", "--", "sh", "-c", COUNTER)
    cgroups = systemd.sandbox_cgroups()

    for unit in ("spacebox-worker", "spacebox-control"):
        systemd.run("systemctl", "restart", unit)
        assert systemd.is_counting(pid)
    assert systemd.sandbox_cgroups() == cgroups != []

    systemd.shut_down()
    systemd.power_on()
    systemd.await_worker()
    assert systemd.state() == "suspended"
    systemd.once_up("wake", "box")
    assert systemd.is_counting(pid)
