"""Bash's kernel, which is given each cell as a script."""

import os
import sys
from typing import Any

from bash_kernel.kernel import BashKernel
from ipykernel.kernelapp import IPKernelApp


class ShellKernel(BashKernel):
    def do_execute(self, code: str, silent: bool, *_: Any, **__: Any) -> Any:
        """If it were typed, a tab would complete a name, and an open `if` would take in the next cell."""
        with open(os.memfd_create("cell"), "wb") as script:
            script.write(code.encode(errors="replace"))
            script.flush()
            return super().do_execute(f". /proc/{os.getpid()}/fd/{script.fileno()} </dev/null", silent)


def main() -> None:
    IPKernelApp.launch_instance(sys.argv[1:], kernel_class=ShellKernel)
