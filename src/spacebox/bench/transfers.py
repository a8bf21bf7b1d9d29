"""What moving files costs, beside the same bytes through a plain relay to the same guest."""

import os
import re
import socket
import subprocess
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from spacebox.bench import far_side
from spacebox.bench.figures import compare
from spacebox.bench.ours import bound_instances, roles
from spacebox.client.api import Client, Json
from spacebox.client.sync import Sandbox
from spacebox.host import files
from spacebox.host.home import Home
from spacebox.model.limits import KIB, MIB
from spacebox.model.shapes import RuntimeName
from spacebox.wire.frames import GUEST_ADDRESS
from spacebox.worker import network

_PORT = 9100
_FILES_PER_FOLDER = 100
# A connection's first byte says what it is for.
_PEER = f"""
import os, socket, subprocess
server, buffer = socket.create_server(("", {_PORT})), memoryview(bytearray(2**20))
print(flush=True)
while True:
    with server.accept()[0] as sock:
        job = sock.recv(1)
        if job == b"u":
            with open("large", "wb", buffering=0) as file:
                while count := sock.recv_into(buffer):
                    file.write(buffer[:count])
        elif job == b"d":
            with open("large", "rb", buffering=0) as file:
                while count := file.readinto(buffer):
                    sock.sendall(buffer[:count])
        else:
            os.mkdir("small")
            subprocess.run(["tar", "-x", "-C", "small"], stdin=sock.fileno(), check=True)
            while sock.recv_into(buffer):
                pass
"""


def _peak_mib(processes: list[Path]) -> float:
    return (
        sum(int(re.findall(r"VmHWM:\s+(\d+)", (each / "status").read_text())[0]) for each in processes) / 1024
    )


class _Ways:
    def __init__(self, box: Sandbox, folder: Path, relay: tuple[str, int]) -> None:
        self._box = box
        self._relay = relay
        self.large, self.copy, self.small = folder / "large", folder / "copy", folder / "small"

    def _plainly(self, job: bytes, send: Callable[[socket.socket], object]) -> None:
        with socket.create_connection(self._relay) as sock, self.copy.open("wb") as file:
            sock.sendall(job)
            send(sock)
            sock.shutdown(socket.SHUT_WR)
            while data := sock.recv(256 * KIB):
                file.write(data)

    def upload(self, ours: bool) -> None:
        if ours:
            self._box.files.upload(self.large, "large")
            return
        with self.large.open("rb") as file:
            self._plainly(b"u", lambda sock: sock.sendfile(file))

    def download(self, ours: bool) -> None:
        if ours:
            self._box.files.download("large", self.copy)
        else:
            self._plainly(b"d", lambda _: None)

    def upload_small(self, ours: bool) -> None:
        if ours:
            self._box.files.upload(self.small, "small")
        else:
            self._plainly(
                b"t",
                lambda sock: subprocess.run(
                    ["tar", "-c", "-C", self.small, "."], stdout=sock.fileno(), check=True
                ),
            )


def _make_files(ways: _Ways, mib: int, count: int) -> None:
    with ways.large.open("wb") as file:
        file.writelines([os.urandom(MIB)] * mib)
    for number in range(count):
        (folder := ways.small / str(number // _FILES_PER_FOLDER)).mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.txt").write_bytes(os.urandom(KIB))


def _seconds(work: Callable[[bool], None], ours: bool) -> float:
    began = time.perf_counter()
    work(ours)
    return time.perf_counter() - began


def run(client: Client, home: Home, runtime: RuntimeName, rounds: int, mib: int, count: int) -> Json:
    box = client.create({"template": "seed", "runtime": runtime, "resources": {"disk_mib": mib + 1024}})
    next(iter(box.spawn(["python3", "-c", _PEER])))
    (instance,) = bound_instances(home)
    samples: dict[tuple[str, bool], list[float]] = defaultdict(list)
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def relay() -> None:
            with network.inside(instance.netns):
                far_side.relay(listener, (GUEST_ADDRESS, _PORT))

        ways = _Ways(box, home.root / "transfers", listener.getsockname())
        ways.large.parent.mkdir()
        _make_files(ways, mib, count)
        for process in (server := [roles()[name] for name in ("control", "worker")]):
            (process / "clear_refs").write_text("5")  # which resets the peak
        before = _peak_mib(server)
        with far_side.in_background(relay):
            for ours in [True, False] * rounds:
                samples["upload", ours].append(mib / _seconds(ways.upload, ours))
                samples["download", ours].append(mib / _seconds(ways.download, ours))
                size = ways.copy.stat().st_size
                ways.copy.unlink()
                samples["small", ours].append(_seconds(ways.upload_small, ours))
                arrived = box.run("find small -type f | wc -l; rm -r small large", check=True).stdout
                if (int(arrived), size) != (count, mib * MIB):
                    raise OSError("a transfer did not arrive whole")
        growth = _peak_mib(server) - before
    box.delete()
    files.remove(ways.large.parent)
    measures = (
        (f"upload of {mib} MiB", "MiB/s", "upload", 0.5),
        (f"download of {mib} MiB", "MiB/s", "download", 0.5),
        (f"upload of {count} files of 1 KiB", "s", "small", 1.5),
    )
    return {
        "transfers": [
            compare(name, unit, samples[key, True], samples[key, False], target)
            for name, unit, key, target in measures
        ],
        "server_memory_growth_mib": round(growth, 1),
    }
