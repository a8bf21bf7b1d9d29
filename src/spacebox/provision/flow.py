"""Sends one flow from a sandbox through the gateway, to a listener of our own."""

import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.host.preflight import Finding
from spacebox.host.tasks import Task
from spacebox.model import limits
from spacebox.model.egress.policy import PROBE_DOMAIN
from spacebox.model.errors import Code, SpaceError, excerpt
from spacebox.provision import checks, scratch, seed
from spacebox.worker.installed import Installed

_ALLOWED, _OTHER = f"allowed.{PROBE_DOMAIN}", f"other.{PROBE_DOMAIN}"
_SECONDS = 30
_REMEDY = "See whether a security module or a sysctl for new network namespaces stops NAT or Unix sockets"


@contextmanager
def _answering(path: Path, text: str) -> Iterator[None]:
    def answer() -> None:
        with suppress(OSError):
            while True:
                with listener.accept()[0] as sock:
                    sock.settimeout(_SECONDS)
                    sock.recv(limits.HEADER_BYTES)
                    sock.sendall(f"HTTP/1.1 200 OK\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode())

    with socket.socket(socket.AF_UNIX) as listener:
        with files.short_path(path) as address:
            listener.bind(address)
        path.chmod(0o666)
        listener.listen()
        (thread := threading.Thread(target=answer)).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def _try(own: Task) -> str:
    proof = secrets.token_hex(8)
    request = {
        "template": seed.NAME,
        "resources": {"memory_mib": limits.MIN_MEMORY_MIB},
        "network_policy": {"egress": {"default_action": "deny", "allow": [{"domain": _ALLOWED}]}},
    }
    with scratch.served(own) as client, _answering(Home(own.settings.home).probe_socket, proof):
        box = client.create(request)
        script = f'for host; do curl -sS -m {_SECONDS} "http://$host/" 2>&1; echo; done'
        shown = box.run(["sh", "-c", script, "sh", _ALLOWED, _OTHER], check=True).stdout
        runtime = box.info()["runtime"]
        box.delete()
    first, _, rest = shown.partition("\n")
    if first != proof:
        raise OSError(f"an allowed flow did not arrive: {excerpt(first)}")
    if proof in rest:
        raise OSError("a flow that the policy does not allow has arrived")
    return f"from a sandbox on {runtime}, an allowed flow passed the gateway and another was refused"


def finding(task: Task, installed: Installed) -> Finding:
    """Call it without the set-up's turn."""
    home, runtimes = Home(task.settings.home), task.settings.runtimes
    if seed.NAME not in installed.templates or installed.lacking(runtimes).keys() >= set(runtimes):
        return Finding("egress", "not run", "no sandbox can be made in this home yet", checks.SET_UP)
    own = scratch.task_for(task, home.doctor)
    with files.lock(home.run / "doctor.lock"):
        try:
            scratch.remove(own)
            scratch.fill(task, own)
            return Finding("egress", "ok", _try(own))
        except (OSError, SpaceError) as error:
            if isinstance(error, SpaceError) and error.code is Code.CAPACITY_UNAVAILABLE:
                return Finding("egress", "not run", error.message, "Free memory or disk")
            return Finding("egress", "failed", f"egress: {error}", _REMEDY)
        finally:
            scratch.remove(own)
