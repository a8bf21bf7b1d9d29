"""The world's web server. The first segment of a path picks what it does, under any name; the rest echoes."""

import base64
import gzip
import hashlib
import json
import random
import ssl
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from harness.facts import PATIENCE

_WEBSOCKET_SALT = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
MIB_BLOCK = random.Random(0).randbytes(1 << 20)


@dataclass
class Request:
    connection: object
    tls: bool
    method: str
    target: str
    headers: dict
    """By names in lower case. The values of a repeated one are joined with commas."""
    body: bytearray
    """As much as has come."""

    @property
    def host(self):
        return self.headers.get("host")


class Origin(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, sock, connection, world):
        self._connection, self._world = connection, world
        super().__init__(sock, (connection.peer, 0), None)

    def log_message(self, *_):
        pass

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._answer
        raise AttributeError(name)

    def _read_body(self, body):
        if "chunked" not in self.headers.get("Transfer-Encoding", ""):
            body += self.rfile.read(int(self.headers.get("Content-Length", 0)))
            return
        while line := self.rfile.readline():
            size = int(line, 16)
            body += self.rfile.read(size + 2)[:-2]
            if not size:
                return
        raise EOFError

    def _answer(self):
        headers = {name.lower(): ", ".join(self.headers.get_all(name)) for name in self.headers}
        tls = isinstance(self.request, ssl.SSLSocket)
        request = Request(self._connection, tls, self.command, self.path, headers, bytearray())
        self._world.requests.append(request)
        self._read_body(request.body)
        url = urlsplit(self.path)
        first = url.path.split("/")[1]
        if shelved := self._world.shelves.answer(first, request):
            self._send(*shelved)
        else:
            getattr(self, f"_serve_{first}", self._serve_echo)(request, dict(parse_qsl(url.query)))

    def _begin(self, status, headers, phrase=None):
        self.send_response(status, phrase)
        for name, value in headers.items():
            self.send_header(name, str(value))
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()

    def _send(self, status, headers, body, phrase=None):
        self._begin(status, {"Content-Length": len(body), **headers}, phrase)
        if self.command != "HEAD":
            self.wfile.write(body)

    def _send_chunks(self, chunks):
        self._begin(200, {"Transfer-Encoding": "chunked"})
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def _echo(self, request):
        seen = {
            "address": request.connection.address,
            "method": request.method,
            "target": request.target,
            "headers": request.headers,
            "sha256": hashlib.sha256(request.body).hexdigest(),
        }
        return json.dumps(seen).encode()

    def _serve_echo(self, request, _):
        self._send(200, {"Content-Type": "application/json"}, self._echo(request))

    def _serve_reflect(self, request, _):
        """Gives the login back in every place that it can, and decoded too."""
        login = request.headers.get("authorization", "")
        decoded = base64.b64decode(login[6:]).decode() if login.startswith("Basic ") else ""
        self._send(200, {"X-Login": login, "X-Decoded": decoded}, f"{login}\n{decoded}".encode(), login)

    def _serve_split(self, request, _):
        self._send_chunks(bytes([byte]) for byte in self._echo(request))

    def _serve_gzip(self, request, _):
        """Whether or not the client accepts it."""
        self._send(200, {"Content-Encoding": "gzip"}, gzip.compress(self._echo(request)))

    def _serve_partial(self, request, _):
        whole = self._echo(request)
        self._send(206, {"Content-Range": f"bytes 1-{len(whole) - 1}/{len(whole)}"}, whole[1:])

    def _serve_redirect(self, _, query):
        self._send(302, {"Location": query["to"]}, b"")

    def _serve_held(self, *_):
        def chunks(released):
            yield b"first\n"
            released.wait(120 * PATIENCE)
            yield b"last\n"

        self._send_chunks(chunks(self._world.released))

    def _serve_big(self, _, query):
        self._begin(200, {"Content-Length": int(query["mib"]) << 20})
        for _ in range(int(query["mib"])):
            self.wfile.write(MIB_BLOCK)

    def _serve_websocket(self, request, _):
        """Echoes frames of up to 125 bytes."""
        proof = hashlib.sha1((request.headers["sec-websocket-key"] + _WEBSOCKET_SALT).encode()).digest()
        headers = {"Upgrade": "websocket", "Connection": "Upgrade"}
        self._begin(101, headers | {"Sec-WebSocket-Accept": base64.b64encode(proof).decode()})
        self.close_connection = True
        while head := self.rfile.read(6):
            payload = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(payload)]) + payload)
