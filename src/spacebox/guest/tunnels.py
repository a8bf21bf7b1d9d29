"""Connects the host to a port of the guest, also to one that listens on loopback alone."""

import _thread
import socket
from contextlib import suppress

from spacebox.guest import threads
from spacebox.guest.link import Link
from spacebox.guest.refusal import Refusal
from spacebox.wire import frames

_DIAL_SECONDS = 10


def _dial(port: int) -> socket.socket:
    for host in ("127.0.0.1", "::1", frames.GUEST_ADDRESS):
        with suppress(OSError), socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as sock:
            sock.settimeout(_DIAL_SECONDS)
            sock.connect((host.encode(), port))  # as text, it would load the idna codec
            if sock.getsockname() != sock.getpeername():  # a port that is free can connect to itself
                sock.settimeout(None)
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                return socket.socket(fileno=sock.detach())
    raise Refusal("port_closed", f"nothing in the sandbox listens on port {port}")


def _pump(source: socket.socket, sink: socket.socket) -> bool:
    """Whether the source ended in good order."""
    try:
        while data := source.recv(frames.CHUNK_BYTES):
            sink.sendall(data)
        return True
    except OSError:
        return False
    finally:
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)


def serve(port: int, link: Link) -> None:
    """After the reply, the link carries the connection's own bytes."""
    host, done = link.socket, _thread.allocate_lock()

    def outward() -> None:
        _pump(service, host)
        done.release()

    with _dial(port) as service:
        done.acquire()
        link.send(frames.OK, {})
        threads.run(outward)
        if _pump(host, service):
            # The service may go on answering for long, and only a reset says that the host has gone.
            while done.locked() and not host.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                if done.acquire(timeout=1):
                    done.release()
        elif done.acquire(timeout=1):  # a service that has stopped reading may still have answered
            done.release()
        with suppress(OSError):
            service.shutdown(socket.SHUT_RDWR)
        done.acquire()
        with suppress(OSError):
            while host.recv(frames.CHUNK_BYTES):
                pass
