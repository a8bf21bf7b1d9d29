"""The calls that the host can make: one connection each."""

import json
import os
import socket
import time
from _operator import _compare_digest

from spacebox.guest import equipment, identity, sudo, volumes
from spacebox.guest.link import Link, message
from spacebox.guest.refusal import Refusal
from spacebox.guest.table import Table
from spacebox.wire import frames

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from spacebox.guest.boot import Layers
    from spacebox.guest.command import Command, Json
    from spacebox.guest.groups import Groups

_PAGE_BYTES = 2 * 1024 * 1024


class Agent:
    def __init__(self, boot: "Json", groups: "Groups", layers: "Layers") -> None:
        self._groups = groups
        self._layers = layers
        self._unmounted: list[Json] = boot["volumes"]
        self.table = Table(boot["output_bytes"], boot["max_processes"], groups)
        self._key: bytes = boot["key"].encode()
        self._on_linux: bool = boot["on_linux"]
        self._sudo_stand_in = not self._on_linux
        self._defaults: Json = {}
        self._bound_env: Json = {}
        self._links: set[Link] = set()

    def serve(self, sock: socket.socket) -> None:
        link = Link(sock)
        self._links.add(link)
        with sock:
            try:
                if not _compare_digest(link.receive(frames.KEY, frames.KEY_BYTES), self._key):
                    return
                request = link.receive_json(frames.REQUEST)
                try:
                    handler = getattr(self, f"call_{request['call']}", None)
                    if handler is None:
                        raise Refusal("failed_precondition", "this sandbox's agent is too old for that")
                    if (reply := handler(request, link)) is not None:
                        link.send(frames.OK, reply)
                except Refusal as refusal:
                    link.refuse(refusal)
            except OSError:
                return
            finally:
                self._links.remove(link)

    def call_ping(self, request: "Json", link: Link) -> "Json":
        return {"version": frames.VERSION}

    def call_idle(self, request: "Json", link: Link) -> "Json":
        """Agrees if nothing can happen in the guest until the host's next call."""
        if self.table.alive() or self.table.apps or len(self._links) > 1:
            raise Refusal("conflict", "the sandbox is busy")
        return {}

    def call_bind(self, request: "Json", link: Link) -> "Json":
        identity.reseed(bytes.fromhex(request["entropy"]), self._on_linux)
        self._key = request["key"].encode()
        self.table.renew_holds()
        # They led to the host of an earlier instance, which will never answer.
        for stale in self._links - {link}:
            try:
                stale.socket.shutdown(socket.SHUT_RDWR)
            except OSError:
                continue
        self._defaults = request["defaults"]
        self._bound_env = self._defaults["env"]
        if "equipment" in request:
            self.call_equip(request["equipment"], link)
        # gVisor follows the host's clock by itself, and refuses to set it.
        if self._on_linux:
            self.call_set_clock(request, link)
        identity.publish(request["sandbox_id"])
        volumes.mount(self._unmounted, self._defaults["user"])
        self._unmounted = []
        if self._sudo_stand_in and self._defaults["sudo"]:
            self._sudo_stand_in = False
            sudo.offer(self._defaults["user"], self.table)
        return {"version": frames.VERSION}

    def call_equip(self, request: "Json", link: Link) -> "Json":
        equipment.install(request)
        self._defaults = self._defaults | {"env": request["env"] | self._bound_env}
        identity.publish_variables(self._defaults["env"])
        return {}

    def call_set_clock(self, request: "Json", link: Link) -> "Json":
        time.clock_settime(time.CLOCK_REALTIME, request["time"])
        self.table.renew_holds()
        return {}

    def call_sync(self, request: "Json", link: Link) -> "Json":
        self.table.renew_holds()
        os.sync()
        volumes.settle()
        self.table.renew_holds()
        return {}

    def call_run_hook(self, request: "Json", link: Link) -> "Json":
        identity.run_hook(request, self.table, self._defaults)
        return {}

    def call_end_all(self, request: "Json", link: Link) -> "Json":
        self.table.end_all(request["grace"])
        return {}

    def call_usage(self, request: "Json", link: Link) -> "Json":
        commands, processes = self.table.idle_seconds()
        disk = os.statvfs("/")
        return {
            "command_idle": max(0.0, commands),
            "process_idle": max(0.0, processes),
            "memory": self._groups.memory_bytes(),
            "tasks": max(0, self._groups.task_count()),
            "disk_free": disk.f_bavail * disk.f_frsize,
        }

    # These modules are loaded when they are first needed, which spares every boot their time and memory.

    def call_files(self, request: "Json", link: Link) -> None:
        from spacebox.guest import files

        files.serve(request, link, self._defaults)

    def call_root_files(self, request: "Json", link: Link) -> None:
        from spacebox.guest import root_files

        root_files.serve(request, link, self._defaults)

    def call_diff(self, request: "Json", link: Link) -> "Json":
        from spacebox.guest import differences

        return differences.serve(request, link, self._layers)

    def call_dial(self, request: "Json", link: Link) -> None:
        from spacebox.guest import tunnels

        tunnels.serve(request["port"], link)

    def _export(self, link: Link, left_out: "Callable[[str], bool] | None") -> "Json":
        from spacebox.guest import accounts, flows, packing, paths

        with paths.acting_as(accounts.ROOT):
            os.fchdir(self._layers.upper)
            packing.pack(flows.Outflow(link), exact=True, left_out=left_out)
        return {}

    def call_export(self, request: "Json", link: Link) -> "Json":
        return self._export(link, None)

    def call_export_layer(self, request: "Json", link: Link) -> "Json":
        from spacebox.guest import differences

        def left_out(path: str) -> bool:
            return differences.is_no_change(path, self._layers) or equipment.is_a_link_to_ours(f"/{path}")

        bundles = equipment.withdraw()
        try:
            return self._export(link, left_out)
        finally:
            equipment.put_back(bundles)

    def call_start_apps(self, request: "Json", link: Link) -> "Json":
        from spacebox.guest import apps

        apps.start_all(request["apps"], self.table, self._defaults | {"env": request["env"]})
        return {}

    def call_put_script(self, request: "Json", link: Link) -> "Json":
        with open(os.open(frames.SCRIPT, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o755), "wb") as file:
            file.write(request["text"].encode())
        return {}

    def call_free_memory(self, request: "Json", link: Link) -> "Json":
        self.table.free_memory(request["excess"])
        return {}

    def call_list(self, request: "Json", link: Link) -> "Json":
        running = [c for c, _ in self.table.alive() if c.exit is None and c.id > request["after"]]
        page: list[Json] = []
        size = 0
        for command in sorted(running, key=lambda command: command.id)[: request["limit"]]:
            if size > _PAGE_BYTES:
                break
            page.append(command.describe())
            size += len(json.dumps(page[-1]))
        return {"processes": page, "more": len(page) < len(running)}

    def _process(self, request: "Json") -> "Command":
        command = self.table.find(request["id"])
        if command.refusal:
            raise Refusal("unknown_process", "the process never started")
        return command

    def call_get(self, request: "Json", link: Link) -> "Json":
        return self._process(request).describe()

    def call_select(self, request: "Json", link: Link) -> "Json":
        return self.table.select(request["pid"], request["tag"]).describe()

    def call_signal(self, request: "Json", link: Link) -> "Json":
        self._process(request).signal(request["signal"])
        return {}

    def call_resize(self, request: "Json", link: Link) -> "Json":
        self._process(request).stdio.resize(request["cols"], request["rows"])
        return {}

    def call_close_input(self, request: "Json", link: Link) -> "Json":
        self._process(request).stdio.close_input()
        return {}

    def call_input(self, request: "Json", link: Link) -> None:
        """Each write carries its offset, so one that is sent again after a broken connection is harmless."""
        command = self._process(request)
        link.send(frames.OK, {})
        while True:
            payload = link.receive(frames.INPUT)
            (offset,) = frames.SEQ.unpack_from(payload)
            while not command.feed(request["writer"], offset, payload[frames.SEQ.size :]):
                link.socket.sendall(frames.pack(frames.HEARTBEAT))
            link.send(frames.OK, {})

    def call_detach(self, request: "Json", link: Link) -> "Json":
        self._process(request).log.detach(request["reader"])
        return {}

    def call_hold(self, request: "Json", link: Link) -> "Json":
        self._process(request).log.renew_holds(request["reader"])
        return {}

    def call_attach(self, request: "Json", link: Link) -> None:
        """With `start`, it starts the command first, and no output can slip past the reader."""
        name, after = request["reader"], request["after"]
        reader = None
        if request.get("start"):
            reader = self.table.start(request["id"], request["start"], self._defaults, name)
        command = self.table.find(request["id"], request.get("patience", 0))
        if command.refusal:
            raise Refusal(command.refusal.code, command.refusal.message)
        log = command.log
        misplaced = after > (0 if reader else log.last_seq)
        reader = reader or log.attach(name, 0 if misplaced else after)
        try:
            place = {"after": reader.seq, "misplaced": misplaced, "last": log.last_seq}
            link.send(frames.OK, {"pid": command.pid, **place})
            ended = False
            while not ended:
                batch, ended = log.read(name, reader, frames.HEARTBEAT_SECONDS)
                if ended:
                    batch += message(frames.EXIT, command.exit or {})
                link.socket.sendall(batch or frames.pack(frames.HEARTBEAT))
        except OSError:
            log.hold(reader)
            return
        log.detach(name, reader)
        link.socket.recv(1)  # until the host hangs up, part of the output may still be on this side
