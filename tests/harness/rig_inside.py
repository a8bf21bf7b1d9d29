"""The rig's first process: runs the job, and keeps the host informed."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

HEARTBEAT_SECONDS = 1


def open_port(name):
    """A port gets its name a moment after its driver is loaded, and there is no udev to wait for that."""
    while True:
        for label in Path("/sys/class/virtio-ports").glob("*/name"):
            if label.read_text().strip() == name:
                return os.open(f"/dev/{label.parent.name}", os.O_RDWR)
        time.sleep(0.05)


def prepare(facts, environment, output):
    """Returns the set-up that puts the tests' Firecracker into the base home."""
    # Nothing but udev would load these when their device is first opened.
    subprocess.run(["modprobe", "-a", "kvm-amd", "tun", "loop"], env=environment, check=True)
    Path("/sys/fs/cgroup/tests").mkdir()
    for program in Path(facts["settings"]["SPACE_FIRECRACKER"]).parent.iterdir():
        program.chmod(0o755)
    home = {"SPACE_HOME": f"{facts['scratch']}/base", "SPACE_CACHE": facts["cache"]}
    variables = environment | facts["settings"] | home | {"SPACE_RUNTIMES": "firecracker"}
    setup = [sys.executable, "-m", "spacebox", "setup"]
    return subprocess.Popen(setup, env=variables, stdout=output, stderr=output, start_new_session=True)


def watch(child, control):
    """Reaps orphans at once, as tests wait for processes to vanish."""
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child.pid:
                return os.waitstatus_to_exitcode(ended[1])
        os.write(control, b".")
        ready, _, _ = select.select([control, woken], [], [], HEARTBEAT_SECONDS)
        if woken in ready:
            os.read(woken, 4096)
        if control in ready and os.read(control, 1):
            os.killpg(child.pid, signal.SIGINT)


def main(job):
    control, output = open_port("control"), open_port("output")
    facts, environment = job["facts"], job["environment"]
    facts["outside"] = os.open("/proc/self/ns/net", os.O_RDONLY)
    facts["claims_fd"] = open_port("claims")
    os.chdir(job["folder"])
    os.environ.update(PATH=environment["PATH"])
    environment["SPACEBOX_TEST"] = json.dumps(facts)
    if not (code := watch(prepare(facts, environment, output), control)):
        pytest = subprocess.Popen(
            job["argv"],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            pass_fds=[facts["outside"], facts["claims_fd"]],
            start_new_session=True,
        )
        code = watch(pytest, control)
    os.write(control, b"%d\n" % code)
    time.sleep(60)  # the host ends the rig


if __name__ == "__main__":
    main(json.loads(Path(sys.argv[1]).read_text()))
