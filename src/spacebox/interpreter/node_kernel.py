"""A Jupyter kernel for JavaScript and TypeScript, which runs its cells in one process of Node."""

import codecs
import json
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

from ipykernel.kernelapp import IPKernelApp
from ipykernel.kernelbase import Kernel
from traitlets import Unicode

from spacebox.interpreter.lines import Json


class NodeKernel(Kernel):
    implementation, implementation_version, banner = "node", "1", ""
    dialect = Unicode("javascript").tag(config=True)

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.language_info = {"name": self.dialect, "mimetype": f"text/{self.dialect}"}
        self._link, theirs = socket.socketpair()
        with theirs:
            self._node = subprocess.Popen(
                ["node", Path(__file__).with_name("cells.js"), self.dialect, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
            )
        assert self._node.stdout and self._node.stderr
        decoder = codecs.getincrementaldecoder("utf-8")
        self._streams = {
            self._node.stdout.fileno(): ("stdout", decoder("replace")),
            self._node.stderr.fileno(): ("stderr", decoder("replace")),
        }

    def _publish(self, kind: str, content: Json) -> None:
        self.send_response(self.iopub_socket, kind, content)

    def _end_as_node_did(self) -> NoReturn:
        if (code := self._node.wait()) == -signal.SIGKILL:
            signal.raise_signal(signal.SIGKILL)
        os._exit(code if code >= 0 else 128 - code)

    def _receive(self) -> Json:
        """The outcome, after all that was written before it. An interrupt reaches Node by itself."""
        reply, link = b"", self._link.fileno()
        while True:
            try:
                ready = select.select([*self._streams, link], [], [], 0 if reply.endswith(b"\n") else None)[0]
                for fd in ready:
                    if not (data := os.read(fd, 65536)):
                        self._end_as_node_did()
                    if fd == link:
                        reply += data
                    else:
                        name, decoder = self._streams[fd]
                        self._publish("stream", {"name": name, "text": decoder.decode(data)})
                if not ready:
                    outcome: Json = json.loads(reply)
                    return outcome
            except KeyboardInterrupt:
                continue

    async def do_execute(self, code: str, silent: bool, *_: Any, **__: Any) -> Json:
        self._link.sendall(json.dumps(code).encode() + b"\n")
        outcome, reply = self._receive(), {"execution_count": self.execution_count}
        if "ename" in outcome:
            self._publish("error", outcome)
            return {"status": "error", **reply, **outcome}
        if outcome and not silent:
            self._publish("execute_result", {"data": outcome, "metadata": {}, **reply})
        return {"status": "ok", "payload": [], "user_expressions": {}, **reply}


def main() -> None:
    IPKernelApp.launch_instance(sys.argv[1:], kernel_class=NodeKernel)
