"""The units of deploy/systemd, under a real systemd that is the first process of a stand-in machine."""

import json
import shlex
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
from harness.server import CHECKOUT, SPACEBOX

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
        (commands / "spacebox").write_text(f'#!/bin/sh\nexec {shlex.join(SPACEBOX)} "$@"\n')
        (commands / "spacebox").chmod(0o755)
        # The checkout may be for its owner's eyes only.
        subprocess.run(["cp", "-r", "--no-preserve=mode", CHECKOUT / "src", folder], check=True)
        shown = {
            **{path: path for path in ("/usr", sys.base_prefix, sys.prefix)},
            CHECKOUT / "src": folder / "src",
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
