"""Which interpreter the commands in bin/ make their environment with."""

import shlex
import subprocess
import sys

from harness.server import CHECKOUT


def test_one_that_cannot_serve_is_taken_only_if_there_is_no_other(tmp_path):
    def offer(name, change):
        program = tmp_path / name
        script = f'exec {shlex.quote(sys.executable)} -c "import os; {change}; $2"'
        program.write_text(f"#!/bin/sh\n{script}\n")
        program.chmod(0o755)

    def chosen():
        finder = (CHECKOUT / "bin/find-python.sh").read_text().replace(" /usr/bin/python3 ", " ")
        environment = {"PATH": str(tmp_path), "bin": str(tmp_path / "bin")}
        return subprocess.check_output(["/bin/sh", "-c", f"{finder}echo $python"], env=environment, text=True)

    offer("python3", "del os.pidfd_open")
    assert chosen() == "python3\n"
    offer("python3.12", "pass")
    assert chosen() == "python3.12\n"
