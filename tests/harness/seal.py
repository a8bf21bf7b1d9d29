"""Prepares what needs the network, then runs pytest in namespaces and a capped cgroup of its own.

On a host where Firecracker does not work, the tests that need it go to further pytests, in rigs.
"""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import parts
import rig_parts
from halves import Halves
from rig import CHECKOUT, Rig, rigs_for

from spacebox.host import packages, preflight, settings, tasks
from spacebox.host.home import Home
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError
from spacebox.model.limits import MIB
from spacebox.provision import microvms, setup
from spacebox.provision.parts import Parts
from spacebox.wire import codec
from spacebox.worker.cgroups import Cgroup
from spacebox.worker.installed import Installed

MEMORY_CAP = 8192 * MIB
TASK_CAP = 16000
POLL_SECONDS = 0.1
NO_MIRROR = "http://127.0.0.1:1"
INTERRUPTED, NO_TESTS = 2, 5  # pytest's exit codes
RUN_NO_TEST = {"--collect-only", "--co", "--fixtures", "--fixtures-per-test", "--setup-plan"}
HOST_PROGRAMS = ("sudo", "git", "curl", "npm")
PYTHON = [sys.executable, "-B"]
SELF = [*PYTHON, __file__]
# What the tests that install spacebox afresh need, to reach the same package indexes as their user.
PASSED_ON = (
    "CI",
    "TERM",
    "COLUMNS",
    "E2B_SUITES",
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
    chosen = replace(settings.load(os.environ), runtimes=settings.Settings.runtimes)
    if not re.search(r"\b(vmx|svm)\b", Path("/proc/cpuinfo").read_text()):
        chosen = replace(chosen, firecracker_mirror=NO_MIRROR)  # it could not run, so nobody is asked for it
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
    wanted = packages.FOR_SERVING | packages.FOR_BUILDING | {name: name for name in HOST_PROGRAMS}
    packages.install(packages.missing(wanted), Home(task.settings.home), task.owner)
    if tasks.run("setup", replace(task, settings=base, arguments={"templates": []})).returncode:
        sys.exit(1)


def facts_of(task, scratch, cgroup):
    verdict = Installed.load(Home(scratch / "base")).firecracker
    own = task.settings.firecracker or task.on_path.get("firecracker")
    return {
        "firecracker": not verdict.cause,
        "scratch": str(scratch),
        "cache": str(task.settings.cache),
        "outside": os.open("/proc/self/ns/net", os.O_RDONLY),
        "cgroup": codec.encode(cgroup).decode(),
        "passed_on": task.arguments["environment"],
        "settings": {
            **({"SPACE_CGROUP_PARENT": cgroup.oci_path} if cgroup.v2 else {}),
            **({"SPACE_RUNSC": str(runsc)} if (runsc := task.settings.runsc) else {}),
            **({"SPACE_FIRECRACKER": str(own)} if own and not verdict.cause else {}),
            "SPACE_FIRECRACKER_MIRROR": task.settings.firecracker_mirror,
            "SPACE_KVM_TRIAL_SECONDS": str(task.settings.kvm_trial_seconds),
            "SPACE_GVISOR_PLATFORM": task.settings.gvisor_platform,
        },
    }


def environment_of(facts):
    return {
        **{name: value for name, value in facts["passed_on"].items() if name in ("CI", "TERM", "COLUMNS")},
        "PATH": packages.SYSTEM_PATH,
        "LC_ALL": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "1",
        "HOME": facts["scratch"],
        "TMPDIR": facts["scratch"],
        "HYPOTHESIS_STORAGE_DIRECTORY": f"{facts['scratch']}/hypothesis",
    }


def share(**content):
    """For selection.py."""
    return {"SPACEBOX_TEST_SHARE": json.dumps(content)}


def run_as_owner(arguments, scratch, variables, fds=()):
    """Python as the checkout's owner, so that it may leave bytecode there for the rig."""
    owner, folder = CHECKOUT.stat(), tempfile.mkdtemp(dir=scratch)
    os.chown(folder, owner.st_uid, owner.st_gid)
    environment = environment_of({"scratch": folder, "passed_on": {}}) | {"PYTHONDONTWRITEBYTECODE": ""}
    become = ["setpriv", f"--reuid={owner.st_uid}", f"--regid={owner.st_gid}", "--clear-groups"]
    argv = ["unshare", "--net", *become, sys.executable, *arguments]
    return subprocess.run(
        argv, env=environment | variables, stdin=subprocess.DEVNULL, capture_output=True, pass_fds=fds
    )


def survey(arguments, scratch):
    """The file of each selected test for the rig, whether the host's pytest has any, and their fixtures."""
    with open(os.memfd_create("survey"), "rb") as answer:
        collect = pytest_command(["--collect-only", "-qq", *arguments])[len(PYTHON) :]
        result = run_as_owner(collect, scratch, share(survey_fd=answer.fileno()), [answer.fileno()])
        answer.seek(0)
        found = answer.read()
    if result.returncode not in (0, NO_TESTS):
        say(f"the tests cannot be collected:\n{(result.stdout + result.stderr).decode(errors='replace')}")
        sys.exit(result.returncode)
    found = json.loads(found) if found else {"rig_files": [], "fixtures": []}  # as after --help
    return found["rig_files"], not found["rig_files"] or found["others"], found["fixtures"]


def start_on_host(arguments, facts, cgroup, variables, **options):
    runner = cgroup.child("runner")
    runner.create()
    cgroup.limit_memory(MEMORY_CAP)
    cgroup.limit_tasks(TASK_CAP)
    seal = ["unshare", "--net", "--mount", "--pid", "--ipc", "--uts"]
    seal += ["--fork", "--mount-proc", "--kill-child"]
    return subprocess.Popen(
        runner.enter([*seal, *SELF, "--sealed", *arguments]),
        env=environment_of(facts) | variables | {"SPACEBOX_TEST": json.dumps(facts)},
        pass_fds=[facts["outside"]],
        **options,
    )


def start_in_halves(task, scratch, cgroups, fetched, shared):
    """One pytest mostly waits, and would leave a core idle."""
    (claims := scratch / "claims").mkdir()

    def start(number, **options):
        facts = facts_of(task, scratch, cgroups[number]) | fetched
        variables = share(claims=str(claims), **shared)
        return start_on_host(
            [f"--basetemp={scratch}/tests{number}"], facts, cgroups[number], variables, **options
        )

    return Halves(start)


def prepare_rigs(task, files, facts, cgroup):
    scratch = Path(facts["scratch"])
    run_as_owner(["-m", "compileall", "-q", CHECKOUT / "src"], scratch, {})
    # The rig has no network, and would be slow at this.
    base = replace(task, settings=replace(task.settings, home=scratch / "base"))
    packages.install(packages.missing(rig_parts.HOST_PACKAGES), Home(task.settings.home), task.owner)
    with setup.turn(base):
        microvms.install_kernel(installed := Parts(base))
        microvms.make_drives(installed)
    options = [f"--basetemp={scratch}/tests", *(["--color=yes"] if sys.stdout.isatty() else [])]
    argv = pytest_command([*options, *task.arguments["pytest"]])
    claimed = set()
    rigs = [Rig(task, scratch, cgroup, number, claimed) for number in range(rigs_for(len(files)))]
    for number, rig in enumerate(rigs):
        # From both ends, since neighbouring tests share their servers.
        its_share = share(firecracker=True, files=sorted(set(files)), backwards=number % 2)
        rig.prepare(argv, environment_of(facts) | its_share, facts)
    return rigs


def wait_for(host, rigs=()):
    """Runs the rigs, beside the host's pytest if there is one. Their outputs are shown one after another."""
    # The last of several would leave the host's pytest no core, so it starts when that has ended.
    rigs, late = (rigs[:-1], rigs[-1]) if host and len(rigs) > 1 else (rigs, None)
    for rig in rigs:
        rig.start()
    # The host's pytest gets Ctrl-C from the terminal, and reports.
    signal.signal(signal.SIGINT, lambda *_: [rig.interrupt() for rig in rigs])

    def rest():
        time.sleep(POLL_SECONDS)
        for rig in rigs:
            rig.poll()

    while host and host.poll() is None:
        rest()
    if late and host.returncode != INTERRUPTED and any(rig.exit_code is None for rig in rigs):
        late.start()
        rigs = [*rigs, late]
    for number, rig in enumerate(rigs, 1):
        say(f"tests that need Firecracker run in rig {number} of {len(rigs)}, an emulated machine")
        while rig.exit_code is None:
            rig.show()
            rest()
        rig.show()
    return [*([host.returncode] if host else []), *(rig.exit_code for rig in rigs)]


def run(task, scratch, cgroup, other_cgroup, rig_cgroup):
    set_up(task, scratch)
    arguments, facts = task.arguments["pytest"], facts_of(task, scratch, cgroup)
    if RUN_NO_TEST & set(arguments):
        return wait_for(start_on_host(arguments, facts, cgroup, {}))[0]
    rig_files, on_host, fixtures = survey(arguments, scratch)
    facts |= (fetched := parts.obtain(task, fixtures, scratch))
    shared = {} if facts["firecracker"] else {"firecracker": False}
    rigs = prepare_rigs(task, rig_files, facts, rig_cgroup) if rig_files and shared else []
    if not arguments and rigs_for(sys.maxsize) > 1:
        host = start_in_halves(task, scratch, (cgroup, other_cgroup), fetched, shared)
    else:
        host = start_on_host(arguments, facts, cgroup, share(**shared)) if on_host or not shared else None
    codes = wait_for(host, rigs)
    if any(codes[:-1]):
        say("a run further up has failed")
    return next(filter(None, codes), 0)


def as_root():
    task = tasks.Task.read(sys.stdin.read())
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    scratch = Path(tempfile.mkdtemp(prefix="spacebox-tests-", dir="/var/tmp"))
    scratch.chmod(0o755)
    base = Cgroup.base(task.settings.cgroup_parent)
    cgroups = [base.child(scratch.name + ending) for ending in ("", "-2", "-rig")]
    try:
        return run(task, scratch, *cgroups)
    except SpaceError as error:
        say(str(error))
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        for cgroup in cgroups:
            for each in descendants(cgroup):
                asyncio.run(each.destroy())
        shutil.rmtree(scratch)


def sealed(arguments):
    """The first process of the namespace. Its network has loopback, and no way out."""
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
