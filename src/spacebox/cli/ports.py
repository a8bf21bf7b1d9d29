"""`forward` and `preview`."""

import re
import select
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import click

from spacebox.cli import options
from spacebox.cli.sandboxes import opened
from spacebox.client.sync import Sandbox, Tunnel
from spacebox.host.progress import say
from spacebox.model.errors import SpaceError, unmet

_CHUNK_BYTES = 256 * 1024


def _pairs(_: click.Context, __: click.Parameter, entries: Sequence[str]) -> list[tuple[int, int]]:
    pairs = []
    for entry in entries:
        match = re.fullmatch(r"(?:([0-9]{1,5}):)?([0-9]{1,5})", entry)
        if not match or not 0 < int(match[2]) < 2**16 or int(match[1] or 0) >= 2**16:
            raise click.BadParameter(f"{entry!r} is not PORT or LOCAL:PORT, with ports up to 65535")
        pairs.append((int(match[1] or match[2]), int(match[2])))
    return pairs


def _inward(sock: socket.socket, tunnel: Tunnel) -> None:
    with suppress(OSError):
        while data := sock.recv(_CHUNK_BYTES):
            tunnel.send(data)
        tunnel.send_end()


def _carry(box: Sandbox, port: int, sock: socket.socket) -> None:
    with sock, suppress(OSError):
        try:
            with box.ports.connect(port) as tunnel:
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_inward, args=(sock, tunnel), daemon=True).start()
                while data := tunnel.receive():
                    sock.sendall(data)
        except SpaceError as error:
            say(error.message)
        finally:
            sock.shutdown(socket.SHUT_RDWR)


@click.command()
@click.argument("sandbox")
@click.argument("ports", nargs=-1, required=True, metavar="[LOCAL:]PORT...", callback=_pairs)
def forward(sandbox: str, ports: Sequence[tuple[int, int]]) -> None:
    """Make ports of SANDBOX reachable on 127.0.0.1, until Ctrl-C. A LOCAL of 0 takes a free port."""
    with opened(sandbox) as box, ExitStack() as stack:
        listeners = {}
        for local, port in ports:
            try:
                listeners[listener := stack.enter_context(socket.create_server(("127.0.0.1", local)))] = port
            except OSError as error:
                raise unmet(f"cannot listen on port {local} here: {error.strerror}; try 0:{port}") from None
            click.echo(f"127.0.0.1:{listener.getsockname()[1]} -> {port}")
        while True:
            for listener in select.select(list(listeners), [], [])[0]:
                threading.Thread(
                    target=_carry, args=(box, listeners[listener], listener.accept()[0]), daemon=True
                ).start()


@click.command()
@click.argument("sandbox")
@click.argument("port", type=click.IntRange(1, 65535))
@options.of_duration("--expires-in", "The link's lifetime: 1h, or up to 7d.")
@click.option("--public", is_flag=True, help="Open the port to everyone, and print its plain address.")
@click.option("--close", is_flag=True, help="Close the port, and end its links.")
def preview(sandbox: str, port: int, expires_in: str | None, public: bool, close: bool) -> None:
    """Print a signed link that opens PORT of SANDBOX in a browser."""
    if public + close + bool(expires_in) > 1:
        raise click.UsageError("give at most one of --expires-in, --public and --close")
    with opened(sandbox) as box:
        if close:
            box.ports.close(port)
            return
        link = box.ports.link(port, expires_in=expires_in or "1h")  # which fails where a port has no address
        click.echo(box.ports.open(port, public=True) if public else link)


COMMANDS = (forward, preview)
