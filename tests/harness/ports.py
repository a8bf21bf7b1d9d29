"""A service for a guest's port, and a client that reaches it by its host name."""

import httpx

from harness.api import read_until
from harness.facts import PATIENCE

SERVICE = r"""
import base64, hashlib, json, os, socket, socketserver, struct, sys, time
from http.server import BaseHTTPRequestHandler

class Web(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def reply(self, body, status=200, *headers):
        self.send_response(status)
        for header in (*headers, ("Content-Length", len(body))):
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def body(self):
        if "transfer-encoding" not in self.headers:
            return self.rfile.read(int(self.headers["content-length"]))
        data = b""
        while size := int(self.rfile.readline(), 16):
            data += self.rfile.read(size + 2)[:-2]
        return data

    def frame(self, kind, data):
        size = bytes([len(data)]) if len(data) < 126 else b"\x7f" + struct.pack(">Q", len(data))
        if 126 <= len(data) < 65536:
            size = b"\x7e" + struct.pack(">H", len(data))
        self.wfile.write(bytes([128 | kind]) + size + data)

    def converse(self, seen):
        proof = hashlib.sha1(seen["sec-websocket-key"].encode() + b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11")
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(proof.digest()).decode())
        if "sec-websocket-protocol" in seen:
            self.send_header("Sec-WebSocket-Protocol", "chat")
        self.end_headers()
        self.frame(1, json.dumps(seen).encode())
        while len(head := self.rfile.read(2)) == 2 and head[0] & 15 != 8:
            size = head[1] & 127
            size = int.from_bytes(self.rfile.read(2 if size == 126 else 8)) if size > 125 else size
            mask = int.from_bytes((self.rfile.read(4) * (size // 4 + 1))[:size])
            data = (int.from_bytes(self.rfile.read(size)) ^ mask).to_bytes(size)
            self.frame(*((8, struct.pack(">H", 4001)) if data == b"close" else (head[0] & 15, data)))

    def do_GET(self):
        seen, route = {name.lower(): value for name, value in self.headers.items()}, self.path.split("/")
        if route[1] == "socket":
            self.converse(seen)
        elif route[1] == "echo":
            self.reply(self.body())
        elif route[1] == "status":
            self.reply(b"", int(route[2]), ("Location", f"http://{seen['host']}/next"))
        elif route[1] in ("drip", "cut"):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n")
            while route[1] == "drip" and not os.path.exists("/tmp/go"):
                time.sleep(0.02)
            self.wfile.write(b"7\r\nsecond\n\r\n0\r\n\r\n" if route[1] == "drip" else b"")
        else:
            names = self.headers.keys()
            self.reply(json.dumps({"path": self.path, "headers": seen, "names": names}).encode())

    do_HEAD = do_POST = do_PUT = do_GET

class Reverse(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read()[::-1])

kind, host, port = sys.argv[1:]
socketserver.ThreadingTCPServer.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
server = socketserver.ThreadingTCPServer((host, int(port)), Web if kind == "http" else Reverse)
print("ready", flush=True)
server.serve_forever()
"""


def serve(box, port, kind="http", host="127.0.0.1"):
    with box.attach(box.command(["python3", "-c", SERVICE, kind, host, str(port)])) as frames:
        read_until(frames, b"ready")


def link(box, port, **body):
    response = box.api.post(f"{box.path}/ports/{port}/links", json=body)
    assert response.status_code == 201, response.text
    return response.json()


def host_of(box, port):
    return f"{port}-{box.id[4:].replace('-', '')}.localhost:{box.api.base_url.port}"


def at(box, port, headers=None):
    """With no credential but those in `headers`."""
    headers = {"Host": host_of(box, port), **(headers or {})}
    return httpx.Client(base_url=box.api.base_url, headers=headers, timeout=60 * PATIENCE, verify=False)
