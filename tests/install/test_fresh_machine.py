"""From a clone or a wheel to a running sandbox. The long runs reach this host's package indexes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness.facts import FACTS
from harness.server import CHECKOUT, processes
from harness.waiting import until

ANSWER = ["run", "--", "python3", "-c", "print(6*7)"]
UID = 54321

# The machine's system folders become throw-away copies, on which mmdebstrap is missing and there is one
# more user, with sudo.
THROW_AWAY_MACHINE = f"""
set -e
mount -t tmpfs none "$1"
for folder in /etc /usr /var/lib /var/cache /var/log; do
    mkdir -p "$1$folder/upper" "$1$folder/work"
    mount -t overlay -o "lowerdir=$folder,upperdir=$1$folder/upper,workdir=$1$folder/work" overlay $folder
done
dpkg --remove mmdebstrap >&2
useradd --uid {UID} --no-log-init --home-dir "$2" newcomer
echo 'newcomer ALL=(ALL) NOPASSWD: ALL' > /etc/sudoers.d/newcomer
echo ready
exec cat
"""


def online(*argv):
    """Outside the seal's network, for package clients."""
    return ["nsenter", f"--net=/proc/{os.getpid()}/fd/{FACTS['outside']}", *map(str, argv)]


def index_variables():
    return FACTS["passed_on"] | {
        "PATH": os.environ["PATH"],
        "HOME": os.environ["HOME"],
        "PIP_NO_CACHE_DIR": "1",
    }


def clone(target):
    """Of the work tree as it is, committed or not."""
    git = ["git", "-c", "safe.directory=*", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    listing = subprocess.check_output(
        [*git, "ls-files", "-co", "--exclude-standard", "-z"], cwd=CHECKOUT, text=True
    )
    for name in listing.split("\0")[:-1]:
        if (CHECKOUT / name).exists():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, target / name)
    for step in (["init", "-qb", "main"], ["add", "-A"], ["commit", "-qm", "Snapshot"]):
        subprocess.run([*git, *step], cwd=target, check=True)
    return target


class Newcomer:
    """An ordinary user whose home, and all in it, is closed to others."""

    def __init__(self, home, machine):
        self.home = home
        self.checkout = clone(home / "my clone")
        self.state = home / ".local/share/spacebox"
        self._enter = ["nsenter", f"--mount=/proc/{machine}/ns/mnt"]
        subprocess.run(["chown", "-R", f"{UID}:{UID}", home], check=True)
        subprocess.run(["chmod", "-R", "go=", home], check=True)

    def spawn(self, *arguments, network=True):
        become = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]
        argv = [*self._enter, *become, str(self.checkout / "bin/spacebox"), *arguments]
        return subprocess.Popen(
            online(*argv) if network else argv,
            env=index_variables() | FACTS["settings"] | {"HOME": str(self.home)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            umask=0o077,
            start_new_session=True,
        )

    def ok(self, *arguments):
        with self.spawn(*arguments, network=False) as child:
            out, err = child.communicate()
        assert child.returncode == 0, err
        return out


@contextmanager
def newcomer_on_a_fresh_machine():
    folder = Path(FACTS["scratch"]) / "newcomer"
    for name in ("changes", "home"):
        (folder / name).mkdir(parents=True)
    argv = ["unshare", "--mount", "sh", "-c", THROW_AWAY_MACHINE, "sh", folder / "changes", folder / "home"]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as machine:
        assert machine.stdout.readline() == b"ready\n"
        yield Newcomer(folder / "home", machine.pid)


def is_running(word):
    return any(word in " ".join(argv) for _, argv in processes().values())


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_an_ordinary_user_gets_from_a_clone_to_42_and_back_to_nothing(sealed):
    with newcomer_on_a_fresh_machine() as user:
        with user.spawn(*ANSWER) as first:
            until(lambda: first.poll() is not None or is_running("--variant=minbase"), 900)
            os.killpg(first.pid, signal.SIGKILL)
            out, progress = first.communicate()
        assert (out, "building the seed" in progress) == ("", True), progress
        assert "installing on this host, with apt-get: mmdebstrap" in progress
        until(lambda: not is_running("--variant=minbase"))

        twins = [user.spawn(*ANSWER) for _ in range(2)]
        results = [twin.communicate() for twin in twins]
        assert [out for out, _ in results] == ["42\n", "42\n"], results
        progress = "".join(err for _, err in results)
        assert (progress.count("building the seed"), "fetching" in progress) == (1, False)

        theirs = [
            *user.checkout.rglob("*"),
            *(user.home / ".cache").rglob("*"),
            *(user.state / "credentials").iterdir(),
        ]
        assert [path for path in theirs if path.lstat().st_uid != UID] == []

        shutil.rmtree(user.home / ".cache")
        with user.spawn("serve", "--json", network=False) as serve:
            assert json.loads(serve.stdout.readline())["api_url"] == "http://127.0.0.1:8080"
            user.ok("create", "--name", "mine")
            assert user.ok("exec", "mine", "--", "sudo", "id", "-u") == "0\n"
            user.ok("down")
            assert serve.wait() == 0

        assert "mmdebstrap" in json.loads(user.ok("uninstall", "--dry-run", "--json"))["packages"]
        user.ok("uninstall")
        assert (user.state.exists(), (user.checkout / ".venv").exists()) == (False, False)


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_does_the_same(new_server, tmp_path, source):
    checkout, venv = clone(tmp_path / "clone"), tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    wanted = f"git+file://{checkout}"
    if source == "wheel":
        subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=checkout, check=True)
        (wanted,) = checkout.glob("dist/*.whl")
    subprocess.run(online(venv / "bin/pip", "install", "-q", wanted), env=index_variables(), check=True)
    shutil.rmtree(checkout)
    server = new_server(set_up=False)
    result = subprocess.run(
        [venv / "bin/spacebox", *ANSWER], env=server.environment, capture_output=True, text=True, cwd="/"
    )
    assert result.stdout == "42\n", result.stderr


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_damaged_file_in_the_cache_is_fetched_again(new_server, tmp_path):
    for archive in Path(FACTS["cache"]).glob("*.tar"):
        if archive.name.startswith("interpreter"):
            (tmp_path / archive.name).write_bytes(archive.read_bytes().replace(b"python", b"pithon"))
        else:
            (tmp_path / archive.name).symlink_to(archive)
    server = new_server(set_up=False, cache=tmp_path)
    argv = online(sys.executable, "-m", "spacebox", "setup")
    result = subprocess.run(argv, env=index_variables() | server.environment, capture_output=True, text=True)
    assert (result.returncode, "is damaged" in result.stderr) == (0, True), result.stderr
    assert server.cli(*ANSWER).stdout == "42\n"


def test_with_no_mirror_in_reach_set_up_says_so_and_leaves_no_half_made_file(new_server, tmp_path):
    server = new_server(set_up=False, cache=tmp_path, debian_mirror="http://127.0.0.1:9/debian")
    result = server.cli("setup")
    assert (result.returncode, "SPACE_DEBIAN_MIRROR" in result.stderr, list(tmp_path.iterdir())) == (
        1,
        True,
        [],
    )


@pytest.mark.parametrize(
    ("unfit", "words"),
    [
        (["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/fs/cgroup; exec "$@"', "sh"], "cgroup"),
        (["setpriv", "--bounding-set=-sys_admin"], "--privileged"),
        (["setarch", "i686"], "x86_64 Linux machine"),
        (["env", "SPACE_HOME=/dev/shm/spacebox"], "Set SPACE_HOME"),
    ],
    ids=["no-cgroups", "container", "architecture", "home-in-memory"],
)
def test_an_unfit_host_is_told_the_way_forward_before_anything_is_installed(sealed, tmp_path, unfit, words):
    checkout = clone(tmp_path / "clone")
    environment = {
        "PATH": f"{Path(sys.executable).resolve().parent}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
    }
    result = subprocess.run(
        [*unfit, checkout / "bin/spacebox", *ANSWER], env=environment, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout, words in result.stderr) == (1, "", True), result.stderr
    assert ((checkout / ".venv").exists(), list(tmp_path.iterdir())) == (False, [checkout])
