"""Why a microVM ended, from its process's status."""

import signal

from spacebox.model.states import Failure

UNRESPONSIVE = "unresponsive"

# Firecracker catches these signals, and exits with a code of its own.
_CAUGHT = {
    "148": "made a system call that its seccomp filter forbids",
    "149": "crashed with SIGBUS, as it does when its memory file cannot be read",
    "150": "crashed with SIGSEGV",
    "151": "passed its limit on the size of a file",
    "157": "crashed with SIGILL",
}


def failure_of(status: str) -> Failure:
    # The agent takes the right to reboot from the guest, so that a reset means a panic.
    if status == "0":
        return Failure(
            "guest_panicked",
            "its kernel panicked, as it also does when the agent dies. With SPACE_FIRECRACKER_CONSOLE=true, "
            "the server logs the last lines of a new microVM's console",
        )
    if status == UNRESPONSIVE:
        return Failure(
            "runtime_unresponsive", "it stopped answering, and was killed: its kernel or Firecracker hung"
        )
    if status in _CAUGHT:
        return Failure("runtime_exited", f"Firecracker {_CAUGHT[status]}")
    names = {str(128 + number): number.name for number in signal.Signals}
    if status in names or not status:
        return Failure("runtime_exited", f"Firecracker was killed by {names.get(status, 'SIGKILL')}")
    return Failure("runtime_exited", f"Firecracker crashed with status {status}")
