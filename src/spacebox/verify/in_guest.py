"""Runs in a sandbox: makes the connections that its first argument lists, and prints what came of each."""

import json
import socket
import ssl
import sys
import time
from typing import Any


def _connect(wanted: dict[str, Any], seconds: float) -> socket.socket:
    if "path" in wanted:
        family, kind, address = socket.AF_UNIX, socket.SOCK_STREAM, wanted["path"]
    else:
        kind = socket.SOCK_DGRAM if wanted.get("udp") else socket.SOCK_STREAM
        family, _, _, _, address = socket.getaddrinfo(wanted["host"], wanted["port"], type=kind)[0]
    sock = socket.socket(family, kind)
    sock.settimeout(seconds)
    sock.connect(address)
    if "sni" not in wanted:
        return sock
    context = ssl.create_default_context()
    if not wanted.get("verify"):
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context.wrap_socket(sock, server_hostname=wanted["sni"])


def _attempt(wanted: dict[str, Any], seconds: float) -> dict[str, Any]:
    began, replies, fault = time.monotonic(), b"", None
    try:
        with _connect(wanted, seconds) as sock:
            for text in wanted["send"]:
                sock.sendall(text.encode())
                reply = b""
                while not reply.endswith(b"<end>") and b" 403 " not in reply and (more := sock.recv(65536)):
                    reply += more
                replies += reply
    except OSError as error:
        fault = type(error).__name__
    return {"reply": replies.decode(errors="replace"), "error": fault, "seconds": time.monotonic() - began}


if __name__ == "__main__":
    print(json.dumps([_attempt(each, float(sys.argv[2])) for each in json.loads(sys.argv[1])]))
