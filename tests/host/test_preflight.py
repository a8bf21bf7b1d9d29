"""What is said about hosts that we do not have, by standing in for what preflight reads."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from spacebox.host import mounts, preflight
from spacebox.host.mounts import Mount
from spacebox.host.settings import Settings
from spacebox.model.errors import Code, SpaceError


def mount(point, kind, *options):
    return Mount("/", Path(point), frozenset(options or ["rw"]), kind, frozenset())


DISK, CGROUPS = mount("/", "ext4"), mount("/sys/fs/cgroup", "cgroup2")
FIT = {
    "system": "Linux",
    "machine": "x86_64",
    "release": "6.1.0-18-amd64",
    "capabilities": "000001ffffffffff",
    "uid": 1000,
    "calls": {"memfd_create", "pidfd_open", "pidfd_send_signal"},
    "programs": {"sudo", "apt-get"},
    "mounts": [DISK, CGROUPS],
}


@pytest.fixture
def findings(tmp_path, tmp_path_factory, monkeypatch):
    cgroups = tmp_path_factory.mktemp("cgroups")
    (cgroups / "cgroup.procs").touch()
    monkeypatch.setitem(vars(CGROUPS), "point", cgroups)

    def on(**changes):
        host = SimpleNamespace(**FIT | changes)
        status = tmp_path / "status"
        status.write_text(f"CapEff:\t0000000000000000\nCapBnd:\t{host.capabilities}\n")
        stand_ins = {
            "platform": SimpleNamespace(
                system=lambda: host.system,
                machine=lambda: host.machine,
                release=lambda: host.release,
                python_version=lambda: "3.11.2",
            ),
            "os": SimpleNamespace(geteuid=lambda: host.uid, **dict.fromkeys(host.calls)),
            "signal": SimpleNamespace(**dict.fromkeys(host.calls)),
            "shutil": SimpleNamespace(which=lambda name: name if name in host.programs else None),
            "Path": {"/proc/self/status": status}.__getitem__,
            "mounts": lambda: host.mounts,
        }
        for name, value in stand_ins.items():
            monkeypatch.setattr(preflight, name, value)
        monkeypatch.setattr(mounts, "mounts", lambda: host.mounts)
        monkeypatch.setattr(preflight.packages, "has", host.programs.__contains__)
        return list(preflight.findings(Settings(home=tmp_path / "home", cache=tmp_path)))

    return on


def failed(found):
    return [finding.check for finding in found if finding.verdict == "failed"]


@pytest.mark.parametrize(
    "host",
    [
        {},
        {"release": "5.10.0"},
        {"release": "5.15.153.1-microsoft-standard-WSL2"},
        {"uid": 0, "programs": {"apt-get"}},
        {"mounts": [DISK, mount("/sys/fs/cgroup/memory", "cgroup")]},
    ],
    ids=str,
)
def test_a_fit_host_passes_every_check(findings, host):
    assert {finding.verdict for finding in findings(**host)} == {"ok"}


@pytest.mark.parametrize(
    ("host", "check", "remedy"),
    [
        ({"system": "Darwin"}, "system", "SPACE_API_URL"),
        ({"machine": "aarch64"}, "system", "x86_64"),
        ({"release": "5.9.16"}, "kernel", "5.10 or later"),
        ({"release": "4.4.0-19041-Microsoft"}, "kernel", "WSL2"),
        ({"calls": set()}, "python", "without memfd_create, pidfd_open, pidfd_send_signal. Install"),
        ({"calls": {"memfd_create", "pidfd_open"}}, "python", "without pidfd_send_signal. Install"),
        ({"capabilities": "00000000a80425fb", "uid": 0}, "root", "--privileged"),
        ({"capabilities": "0000000000200000"}, "root", "--privileged"),
        ({"programs": {"apt-get"}}, "root", "Install sudo"),
        ({"mounts": [DISK, mount("/sys/fs/cgroup", "cgroup2", "ro")]}, "cgroup mounts", "--privileged"),
        ({"mounts": [mount("/", "nfs4"), CGROUPS]}, "home", "SPACE_HOME"),
        ({"mounts": [mount("/", "ext4", "rw", "noexec"), CGROUPS]}, "home", "SPACE_HOME"),
        ({"programs": {"sudo"}}, "packages", "Debian or Ubuntu"),
    ],
)
def test_an_unfit_host_is_refused_with_the_way_forward(findings, host, check, remedy):
    found = findings(**host)
    assert failed(found) == [check]
    with pytest.raises(SpaceError, match=remedy) as refusal:
        preflight.insist(iter(found))
    assert refusal.value.code is Code.FAILED_PRECONDITION


def test_on_another_system_nothing_of_linux_is_tried(findings):
    assert [finding.check for finding in findings(system="Windows")] == ["system"]


def test_the_home_is_judged_by_its_nearest_mount(findings, tmp_path):
    assert failed(findings(mounts=[DISK, CGROUPS, mount(tmp_path, "tmpfs")])) == ["home"]
    assert failed(findings(mounts=[mount("/", "tmpfs"), CGROUPS, mount(tmp_path, "xfs")])) == []


def test_a_home_that_is_a_file_is_refused(findings, tmp_path):
    (tmp_path / "home").touch()
    assert failed(findings()) == ["home"]


def test_a_filled_cache_serves_a_host_without_apt_if_it_has_the_network_tools(findings, tmp_path):
    (tmp_path / "seed-0123.tar").touch()
    assert failed(findings(programs={"sudo", "nft", "ip"})) == []
    assert failed(findings(programs={"sudo", "ip"})) == ["packages"]


def test_looking_at_a_host_makes_no_home(findings, tmp_path):
    assert failed(findings()) == []
    assert not (tmp_path / "home").exists()
