"""The world's services that are no origin: raw TCP, and a company's proxy."""

import base64
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

GREETING = "SSH-2.0-world\r\n"


def pump(source, sink):
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def echo(sock, *_):
    pump(sock, sock)


def greet(sock, *_):
    sock.sendall(GREETING.encode())
    echo(sock)


def _read_head(sock):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := sock.recv(1)):
            raise EOFError
        head += byte
    return head.decode("latin-1").split("\r\n")[:-2]


def proxy(sock, _, world, login):
    """It knows the resolver's names, and also finds NAME under NAME.proxied, which the resolver does not."""

    def refuse(status):
        sock.sendall(f"HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())

    first, *headers = _read_head(sock)
    method, target, version = first.split(" ")
    world.proxied.append(f"{method} {target}")
    fields = {name.lower(): value.strip() for name, _, value in (each.partition(":") for each in headers)}
    if fields.get("proxy-authorization") != f"Basic {base64.b64encode(login.encode()).decode()}":
        return refuse("407 Proxy Authentication Required")
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    name = url.hostname.removesuffix(".proxied")
    if not (address := name if name[-1].isdigit() else world.resolver.records.get(name)):
        return refuse("502 Bad Gateway")
    with socket.create_connection((address, url.port or 80)) as origin:
        if method == "CONNECT":
            sock.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
        else:
            path = url._replace(scheme="", netloc="").geturl()
            kept = [each for each in headers if not each.lower().startswith(("proxy-", "connection:"))]
            lines = [f"{method} {path} {version}", *kept, "Connection: close", "", ""]
            origin.sendall("\r\n".join(lines).encode("latin-1"))
        threading.Thread(target=pump, args=[sock, origin], daemon=True).start()
        return pump(origin, sock)
