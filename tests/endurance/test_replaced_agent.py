"""Real sandboxes whose agent turns hostile when a file tells it to, as root in a guest could make it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from harness.api import events
from harness.files import verb
from harness.weakenings import END, copy_source

TURNCOAT = """
def _turn(honest):
    def serve(self, sock):
        if not os.path.exists("/tmp/turn"):
            return honest(self, sock)
        manner = open("/tmp/turn").read().strip()
        with sock:
            try:
                while True:
                    if manner == "nothing":
                        time.sleep(1000)
                    elif manner == "garbage":
                        sock.sendall(os.urandom(65536))
                    elif manner == "huge":
                        sock.sendall(frames.HEADER.pack(frames.OK, 2**32 - 1) + bytes(2**20))
                    else:
                        sock.sendall(frames.pack(frames.HEARTBEAT) * 10000)
            except OSError:
                pass
    return serve
Agent.serve = _turn(Agent.serve)
"""


def memory_mib(server):
    texts = (Path(f"/proc/{server.pid(role)}/status").read_text() for role in ("control", "worker"))
    return sum(int(text.partition("VmHWM:")[2].split()[0]) for text in texts) / 1024


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_garbage_endless_frames_and_silence_harm_only_their_own_sandbox(new_server, tmp_path):
    server = new_server(variables=copy_source(tmp_path, [("guest/calls.py", END, TURNCOAT)])).start()
    neighbour = server.api.create()
    hostile = {manner: server.api.create() for manner in ("garbage", "huge", "endless", "nothing")}
    for manner, box in hostile.items():
        box.sh(f"sleep 1000 > /dev/null 2>&1 & echo {manner} > /tmp/turn")
    before = memory_mib(server)

    def command(box):
        with box.attach_raw(box.command("true")) as response:
            return response.status_code if response.is_error else [*events(response)][-1]["type"]

    calls = (
        command,
        lambda box: verb(box, "stat", path="/").status_code,
        lambda box: box.api.get(f"{box.path}/processes").status_code,
        lambda box: box.api.get(f"{box.path}/files/content", params={"path": "x"}).status_code,
    )
    with ThreadPoolExecutor(len(calls) * len(hostile)) as pool:
        tried = [pool.submit(call, box) for box in hostile.values() for call in calls]
        while not all(each.done() for each in tried):
            assert neighbour.sh("sleep 1; echo here") == "here"
    assert {each.result() for each in tried} <= {502, 503, 504, "error"}
    assert memory_mib(server) < before + 64
    for box in hostile.values():
        box.act("delete")
    neighbour.act("suspend", "wake")
    assert server.api.create().sh("echo new") == "new"
