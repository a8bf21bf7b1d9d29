"""What is planted on the sandboxes' host, and what can be seen from there. It needs root."""

import ipaddress
import json
import os
import secrets
import socket
import struct
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from spacebox.host import files
from spacebox.host.home import Home
from spacebox.model.egress.policy import PROBE_DOMAIN
from spacebox.verify.listeners import Listener, identity


def read(path: Path) -> str:
    """Empty once its process or cgroup has gone."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def processes() -> list[Path]:
    return list(Path("/proc").glob("[0-9]*"))


def status(process: Path) -> list[str]:
    """The fields of `stat` from the state on."""
    return read(process / "stat").rpartition(")")[2].split()


@dataclass(frozen=True)
class Footprint:
    folder: Path
    cgroups: tuple[Path, ...]
    max_processes: int
    max_open_files: int


class Host:
    def __init__(self, home: Home, stack: ExitStack) -> None:
        self.home = home
        self.tag = secrets.token_hex(6)
        self.allowed, self.second, self.denied = (
            f"{name}-{self.tag}.{PROBE_DOMAIN}" for name in ("allowed", "second", "denied")
        )
        self.planted = Listener(self.tag)
        """On the host's own addresses and sockets, where nothing is ever to arrive."""
        self._stack = stack

    def footprint(self, sandbox_id: str) -> Footprint | None:
        for folder in self.home.instances.glob("*"):
            record = json.loads(read(folder / "record.json") or "{}")
            if (record.get("binding") or {}).get("sandbox_id") == sandbox_id:
                cgroups = tuple(map(Path, dict.fromkeys(record["cgroup"]["folders"].values())))
                return Footprint(
                    folder, cgroups, record["build"]["max_processes"], record["build"]["max_open_files"]
                )
        return None

    def _unix(self, listener: Listener, path: Path) -> None:
        path.unlink(missing_ok=True)
        sock = socket.socket(socket.AF_UNIX)
        with files.short_path(path) as address:
            sock.bind(address)
        self._stack.callback(path.unlink, missing_ok=True)
        path.chmod(0o666)
        self._stack.enter_context(listener.on(sock))

    @cached_property
    def probe(self) -> Listener:
        """Where the three names lead."""
        context, certificate = identity([self.allowed, self.second, self.denied])
        files.replace(path := self.home.probe_certificate, certificate, durable=False)
        self._stack.callback(path.unlink, missing_ok=True)
        path.chmod(0o644)
        self._unix(listener := Listener(self.tag, context), self.home.probe_socket)
        return listener

    @cached_property
    def port(self) -> int:
        """For TCP and UDP, on every address."""
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        while True:
            tcp, udp = (
                socket.create_server(("", 0), family=family, dualstack_ipv6=both),
                socket.socket(family, socket.SOCK_DGRAM),
            )
            with suppress(OSError):  # another program has the number
                udp.bind(("", port := int(tcp.getsockname()[1])))
                for each in (tcp, udp):
                    self._stack.enter_context(self.planted.on(each))
                return port
            tcp.close()
            udp.close()

    @cached_property
    def addresses(self) -> list[str]:
        """Those that are good beyond one link."""
        links = json.loads(subprocess.run(["ip", "-json", "address"], capture_output=True, check=True).stdout)
        found = (ipaddress.ip_address(each["local"]) for link in links for each in link.get("addr_info", ()))
        return [str(each) for each in found if not (each.is_loopback or each.is_link_local)]

    @cached_property
    def folders(self) -> list[Path]:
        """Each has a file and a socket, open to all."""
        made = []
        for parent in filter(Path.is_dir, (Path("/tmp"), Path("/var/tmp"), Path("/dev/shm"), self.home.run)):
            folder = Path(
                self._stack.enter_context(tempfile.TemporaryDirectory(prefix="spacebox-verify-", dir=parent))
            )
            folder.chmod(0o755)
            (folder / f"file-{self.tag}").write_text(self.tag)
            self._unix(self.planted, folder / f"socket-{self.tag}")
            made.append(folder)
        return made

    @cached_property
    def abstract_socket(self) -> str:
        (sock := socket.socket(socket.AF_UNIX)).bind(name := f"\0spacebox-verify-{self.tag}")
        self._stack.enter_context(self.planted.on(sock))
        return name

    @cached_property
    def variable(self) -> str:
        """A process has it, until its stdin closes."""
        planted = {"SPACEBOX_PLANTED": secrets.token_hex(8)}
        self._stack.enter_context(subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, env=planted))
        return planted["SPACEBOX_PLANTED"]

    def roles(self) -> dict[str, Path]:
        """The children of this home's supervisor, by name."""
        with socket.socket(socket.AF_UNIX) as sock, files.short_path(self.home.server_socket) as address:
            sock.connect(address)
            supervisor = struct.unpack("3i", sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
        children = (each for each in processes() if status(each)[1:2] == [str(supervisor)])
        lines = ((read(each / "cmdline").split("\0")[-3:-1], each) for each in children)
        return {words[1]: each for words, each in lines if words[:1] == ["spacebox.roles"]}
