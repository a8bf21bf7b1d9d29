"""Bash's kernel, which is given each cell as a script."""

import os
import sys
from typing import Any

from bash_kernel.kernel import BashKernel
from ipykernel.kernelapp import IPKernelApp


class ShellKernel(BashKernel):
    def do_execute(self, code: str, silent: bool, *_: Any, **__: Any) -> Any:
        """If it were typed, a tab would complete a name, and an open `if` would take in the next cell."""
        shell = self.bashwrapper.child
        with open(os.memfd_create("cell"), "wb") as script:
            script.write(code.encode(errors="replace"))
            script.flush()
            reply = super().do_execute(f". /proc/{os.getpid()}/fd/{script.fileno()} </dev/null", silent)
        if shell is not self.bashwrapper.child:  # it has ended, and the status that was read is the new one's
            shell.close()
            if status := shell.exitstatus if shell.signalstatus is None else 128 + shell.signalstatus:
                failure = {"ename": "", "evalue": str(status), "traceback": []}
                self.send_response(self.iopub_socket, "error", failure)
                return {"status": "error", "execution_count": self.execution_count, **failure}
        return reply


def main() -> None:
    IPKernelApp.launch_instance(sys.argv[1:], kernel_class=ShellKernel)
