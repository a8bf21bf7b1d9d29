"""A web server on loopback that keeps what is posted to it."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Posted:
    path: str
    headers: dict
    body: bytes


@contextmanager
def receiver():
    """It has `url` and `posted`, and answers with what is in `statuses` before it goes on to 200."""

    class Keeping(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            server.posted.append(Posted(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
            self.send_response_only(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Location", "/moved")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Keeping) as server:
        server.url, server.posted, server.statuses = f"http://127.0.0.1:{server.server_port}", [], []
        (thread := threading.Thread(target=server.serve_forever, args=[0.05])).start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
