"""What a guest can see and reach."""

import json
import os
import re
import socket
from pathlib import Path

from harness.facts import PATIENCE, only_on
from harness.server import processes

from spacebox.wire import frames
from spacebox.worker import network

# The tests' own namespace has no uplink, and 192.0.2.0/24 is reserved for documentation.
REFUSED = """
import json, socket, sys
def attempt(family, kind, address):
    try:
        with socket.socket(family, kind) as s:
            s.settimeout(20)
            s.connect(address)
            s.send(b"?\\n")
            s.recv(1)
    except OSError as error:
        return type(error).__name__
    return "answered"
port = int(sys.argv[1])
print(json.dumps([attempt(socket.AF_INET, kind, (host, number))
    for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM)
    for host in ("192.0.2.1", "10.200.0.1", "127.0.0.1")
    for number in [port] * 10]))
"""


def test_no_host_file_variable_or_process_is_visible(server, box, runtime, tmp_path):
    (tmp_path / "planted-file").write_text("planted-secret")
    assert server.environment["PLANTED"] == "planted-secret"
    assert box.run(f"ls {tmp_path} || ls {server.home.root}", user="root").code != 0
    assert box.sh("find / -name 'planted-*' -not -path '/proc/*' 2>/dev/null; true", user="root") == ""
    seen = box.sh(
        "env; cat /proc/[0-9]*/{environ,cmdline} /proc/self/mount* /etc/host* /etc/resolv.conf; true",
        user="root",
    )
    assert not any(word in seen for word in ("planted", str(server.home.root), "SPACE_", "spacebox.roles"))
    assert box.sh("hostname") == "spacebox"
    own_drives = ["vda", "vdb", "vdc", "vdd"] if runtime == "firecracker" else []
    assert box.sh("find /dev -type b -printf '%f ' | xargs -rn1 | sort", user="root").split() == own_drives


def test_connections_and_look_ups_are_refused_and_never_time_out(box):
    with socket.create_server(("0.0.0.0", 0)) as planted:
        result = box.run(["python3", "-c", REFUSED, str(planted.getsockname()[1])])
    # The gateway takes a TCP connection first, to learn what it was for.
    assert set(json.loads(result.stdout)) == {"ConnectionRefusedError", "ConnectionResetError"}
    # The resolver would wait 30 s for an answer that does not come.
    lookups = box.run(
        "for i in $(seq 20); do getent hosts example.invalid; done",
        env={"RES_OPTIONS": "timeout:30"},
        timeout="25s",
    )
    assert (lookups.code, lookups.exit["status"]) == (2, "exited")


def test_a_hosts_abstract_socket_is_out_of_reach(box):
    with socket.socket(socket.AF_UNIX) as planted:
        planted.bind("\0planted")
        planted.listen()
        result = box.python("import socket; socket.socket(socket.AF_UNIX).connect('\\0planted')", user="root")
    assert "ConnectionRefusedError" in result.stderr


def test_sandboxes_share_nothing_and_cannot_change_their_template(api, box, runtime):
    box.sh(
        "echo mine > /tmp/note; echo mine > /dev/shm/note; rm /usr/bin/curl; echo x >> /etc/passwd",
        user="root",
    )
    box.start(["python3", "-m", "http.server", "8000"])
    other = api.create(runtime=runtime)
    assert (
        other.sh(
            "cat /{tmp,dev/shm}/note 2>/dev/null; pgrep -f http[.]server; tail -1 /etc/passwd | cut -c-4"
        )
        == "user"
    )
    assert box.sh("until (: > /dev/tcp/10.200.0.2/8000) 2>/dev/null; do sleep 0.05; done; echo up") == "up"
    assert other.run("curl -s http://10.200.0.2:8000").code == 7


@only_on("gvisor")
def test_the_shared_programs_and_layers_are_read_only_on_the_host_too(server, box):
    script = "for part in /.spacebox/{agent,interpreter}; do mount -o remount,rw $part; touch $part/x; done"
    box.run(script, user="root")
    assert list(server.home.programs.glob("*/x")) == []
    gofer = next(
        pid for pid in server.instance(box).cgroup.pids() if processes()[pid][1][:1] == ["runsc-gofer"]
    )
    writable = [
        line.split()[1] for line in Path(f"/proc/{gofer}/mounts").read_text().splitlines() if " rw" in line
    ]
    assert writable == ["/volumes"]


def test_the_hosts_own_network_is_untouched(api, runtime):
    before = socket.if_nameindex()
    api.create(runtime=runtime)
    assert socket.if_nameindex() == before


def test_an_ordinary_user_cannot_reach_harm_or_replace_the_agent(server, box):
    key = server.instance(box).record.key
    assert box.run("cat /.spacebox/boot/boot.json").code == 1
    assert key not in box.sh("cat /proc/1/{environ,cmdline}; true")
    assert box.run("head -c1 /proc/1/mem").stderr.endswith("Permission denied\n")
    request = frames.pack(frames.KEY, key.encode()) + frames.pack(frames.REQUEST, b'{"call": "ping"}')
    address = (frames.GUEST_ADDRESS, frames.AGENT_PORT)
    asked = box.python(
        f"import socket; s = socket.create_connection({address}); s.send({request!r}); print(s.recv(9))"
    )
    assert asked.stdout == "b''\n" or "ConnectionReset" in asked.stderr or "BrokenPipe" in asked.stderr
    for host in (frames.GUEST_ADDRESS, "0.0.0.0"):
        taken = box.python(
            f"import socket; socket.create_server(({host!r}, {frames.AGENT_PORT}), reuse_port=True)"
        )
        assert "Address already in use" in taken.stderr
    box.run("kill -9 1; kill -9 -1")
    box.run("kill 1; kill -INT 1; pkill -9 python; pkill -9 -f python", user="root")
    assert box.sh("echo alive") == "alive"


def test_the_agent_answers_only_its_current_key(server, box):
    def answers(instance, key):
        with network.new_socket(instance.netns) as sock:
            sock.settimeout(30 * PATIENCE)
            sock.connect((frames.GUEST_ADDRESS, frames.AGENT_PORT))
            sock.sendall(
                frames.pack(frames.KEY, key.encode()) + frames.pack(frames.REQUEST, b'{"call": "ping"}')
            )
            try:
                return sock.recv(1) == bytes([frames.OK])
            except ConnectionResetError:
                return False

    before = server.instance(box)
    booted = (*before.folder.glob("boot/boot.json"), *before.folder.glob("**/initramfs"))
    earlier = [
        re.search(rb'"key": ?"(\w+)"', file.read_bytes())[1].decode()
        for file in (*booted, *server.home.bases.glob("*/manifest.json"))
    ]
    assert earlier and answers(before, before.record.key)
    assert not any(answers(before, key) for key in ("", *earlier))
    box.act("suspend", "wake")
    after = server.instance(box)
    assert (answers(after, after.record.key), answers(after, before.record.key)) == (True, False)


def test_control_has_no_privileges_and_sees_only_its_own_folder(server):
    proc = Path(f"/proc/{server.pid('control')}")
    status = dict(
        line.split(":\t", 1) for line in (proc / "status").read_text().splitlines() if ":\t" in line
    )
    assert "0" not in (status["Uid"] + " " + status["Gid"] + " " + status["Groups"]).split()
    assert (int(status["CapEff"], 16), int(status["CapPrm"], 16), status["NoNewPrivs"]) == (0, 0, "1")
    home = proc / "root" / server.home.root.relative_to("/")
    assert sorted(os.listdir(home)) == ["control", "run"]
    assert os.listdir(home / "run") == ["worker"]
    assert not (proc / "root/etc/shadow").exists()
