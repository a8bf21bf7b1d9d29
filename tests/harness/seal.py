"""Prepares what needs the network, then runs pytest in namespaces and a capped cgroup of its own."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from spacebox.host import packages, preflight, settings, tasks
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError
from spacebox.model.limits import MIB
from spacebox.wire import codec
from spacebox.worker.cgroups import Cgroup

MEMORY_CAP = 8192 * MIB
TASK_CAP = 16000
PYTHON = [sys.executable, "-B"]
SELF = [*PYTHON, __file__]
# What the tests that install spacebox afresh need, to reach the same package indexes as their user.
PASSED_ON = (
    "CI",
    "TERM",
    "COLUMNS",
    "HOME",
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    *packages.PROXY_VARIABLES,
)


def pytest_command(arguments):
    if "--all" in arguments:
        arguments = [argument for argument in arguments if argument != "--all"]
    elif not any(argument.startswith("-m") for argument in arguments):
        arguments = ["-m", "not slow", *arguments]
    return [*PYTHON, "-m", "pytest", *arguments]


def descendants(cgroup):
    """Deepest first."""
    names = {
        entry.name
        for path in cgroup.paths
        if os.path.isdir(path)
        for entry in os.scandir(path)
        if entry.is_dir()
    }
    return [*(deeper for name in names for deeper in descendants(cgroup.child(name))), cgroup]


def as_user(arguments):
    chosen = settings.load(os.environ)
    try:
        preflight.insist(preflight.findings(chosen))
    except SpaceError as error:
        say(f"{error}; the tests that need a sandbox cannot run")
        os.execve(sys.executable, pytest_command(arguments), os.environ | {"SPACEBOX_TEST_UNFIT": str(error)})
    passed = {
        name: value for name, value in os.environ.items() if name in PASSED_ON or name.startswith("PIP_")
    }
    with tasks.Task.of(chosen, pytest=arguments, environment=passed).as_file() as file:
        os.dup2(file.fileno(), 0)
    argv = [*(["sudo"] if os.geteuid() else []), "env", f"PATH={packages.SYSTEM_PATH}", *SELF, "--as-root"]
    os.execvp(argv[0], argv)


def set_up(task, scratch):
    """Into a home that the tests copy. Packages go on the list of the user's own home."""
    base = replace(task.settings, home=scratch / "base")
    wanted = packages.FOR_SERVING | packages.FOR_BUILDING | {name: name for name in ("sudo", "git", "curl")}
    packages.install(packages.missing(wanted), Home(task.settings.home), task.owner)
    if tasks.run("setup", replace(task, settings=base, arguments={"templates": []})).returncode:
        sys.exit(1)


def as_root():
    task = tasks.Task.read(sys.stdin.read())
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scratch = Path(tempfile.mkdtemp(prefix="spacebox-tests-", dir="/var/tmp"))
    scratch.chmod(0o755)
    cgroup = Cgroup.base(task.settings.cgroup_parent).child(scratch.name)
    try:
        set_up(task, scratch)
        runner = cgroup.child("runner")
        runner.create()
        cgroup.limit_memory(MEMORY_CAP)
        cgroup.limit_tasks(TASK_CAP)
        facts = {
            "scratch": str(scratch),
            "cache": str(task.settings.cache),
            "outside": os.open("/proc/self/ns/net", os.O_RDONLY),
        }
        facts |= {"cgroup": codec.encode(cgroup).decode(), "passed_on": task.arguments["environment"]}
        facts["settings"] = {
            **({"SPACE_CGROUP_PARENT": cgroup.oci_path} if cgroup.v2 else {}),
            **({"SPACE_RUNSC": str(runsc)} if (runsc := task.settings.runsc) else {}),
            "SPACE_GVISOR_PLATFORM": task.settings.gvisor_platform,
        }
        environment = {
            name: value for name, value in facts["passed_on"].items() if name in ("CI", "TERM", "COLUMNS")
        }
        environment |= {"PATH": packages.SYSTEM_PATH, "LC_ALL": "C.UTF-8", "PYTHONDONTWRITEBYTECODE": "1"}
        environment |= {
            "HOME": str(scratch),
            "TMPDIR": str(scratch),
            "HYPOTHESIS_STORAGE_DIRECTORY": str(scratch / "hypothesis"),
        }
        seal = [
            "unshare",
            "--net",
            "--mount",
            "--pid",
            "--ipc",
            "--uts",
            "--fork",
            "--mount-proc",
            "--kill-child",
        ]
        argv = runner.enter([*seal, *SELF, "--sealed", *task.arguments["pytest"]])
        child = subprocess.Popen(
            argv, env=environment | {"SPACEBOX_TEST": json.dumps(facts)}, pass_fds=[facts["outside"]]
        )
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # pytest gets it too, and reports
        return child.wait()
    finally:
        for each in descendants(cgroup):
            asyncio.run(each.destroy())
        shutil.rmtree(scratch)


def sealed(arguments):
    """The first process of the namespace. Its network has loopback and nothing else."""
    facts = json.loads(os.environ["SPACEBOX_TEST"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    command = pytest_command([f"--basetemp={facts['scratch']}/tests", *arguments])
    # A shell's background job inherits it ignored, and the CLI would then rightly not pass Ctrl-C on.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pytest = subprocess.Popen(command, pass_fds=[facts["outside"]])
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    while (ended := os.wait())[0] != pytest.pid:
        pass
    for each in descendants(codec.decode(Cgroup, facts["cgroup"]))[:-1]:
        if each.exists():
            each.thaw()  # the namespace cannot end while a process in it is frozen
    return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--as-root"]:
        sys.exit(as_root())
    if sys.argv[1:2] == ["--sealed"]:
        os._exit(sealed(sys.argv[2:]))
    as_user(sys.argv[1:])
