"""On the template `seed`."""

import asyncio
import io
import os
import urllib.error
import urllib.request

import httpx
from common import equal, raises, until
from e2b import (
    AsyncSandbox,
    AuthenticationException,
    CommandExitException,
    InvalidArgumentException,
    NotFoundException,
    PtySize,
    Sandbox,
    SandboxException,
    SandboxQuery,
    SandboxState,
    TimeoutException,
    Volume,
    VolumeException,
)


def out(box, command, **options):
    return box.commands.run(command, **options).stdout.strip()


def smoke():
    with Sandbox.create("seed", envs={"GREETING": "hello"}) as box:
        box.files.write("a/note.txt", "from a file")
        equal(
            out(box, "echo $GREETING $(cat a/note.txt) $E2B_SANDBOX_ID"),
            f"hello from a file {box.sandbox_id}",
        )
    assert not box.is_running()


def life():
    first, second = (Sandbox.create("seed", metadata={"a b": "c&d", "n": n}, timeout=100) for n in "12")
    pages = Sandbox.list(SandboxQuery(metadata={"a b": "c&d"}), limit=1)
    equal([pages.next_items()[0].sandbox_id for _ in "12"], [second.sandbox_id, first.sandbox_id])
    assert not pages.has_next

    ends = first.get_info().end_at
    equal(Sandbox.connect(first.sandbox_id, timeout=1).get_info().end_at, ends)
    assert Sandbox.connect(first.sandbox_id, timeout=1000).get_info().end_at > ends
    assert until(first.get_metrics)[0].mem_total == 512 * 2**20

    sleeper = first.commands.run("sleep 1000", background=True, timeout=0)
    first.pause()
    assert not first.is_running()
    paused = Sandbox.list(SandboxQuery(state=[SandboxState.PAUSED])).next_items()
    equal([each.sandbox_id for each in paused], [first.sandbox_id])
    with raises(TimeoutException):
        out(first, "true")
    again = Sandbox.connect(first.sandbox_id)
    equal([each.pid for each in again.commands.list()], [sleeper.pid])

    second.set_timeout(0)
    until(lambda: not second.is_running())
    with raises(NotFoundException):
        second.get_info()
    equal((first.kill(), first.kill()), (True, False))
    with raises(AuthenticationException):
        Sandbox.create("seed", api_key="e2b_" + "0" * 40)
    with raises(SandboxException, "not found"):
        Sandbox.create("absent")


def auto_pause():
    box = Sandbox.create("seed", lifecycle={"on_timeout": "pause", "auto_resume": True})
    box.commands.run(
        "echo page > index.html; python3 -m http.server -b 127.0.0.1 8000", background=True, timeout=0
    )
    address = f"https://{box.get_host(8000)}/"
    until(lambda: httpx.get(address).status_code == 200)
    box.set_timeout(0)
    until(lambda: box.get_info().state == SandboxState.PAUSED)
    equal(httpx.get(address, timeout=60).text, "page\n")
    equal(box.get_info().state, SandboxState.RUNNING)


def ports():
    network = {"allow_public_traffic": False, "mask_request_host": "inner.test:${PORT}"}
    box = Sandbox.create("seed", network=network)
    echo = "lambda e, go: (go('200 OK', []), [repr({k: e[k] for k in e if 'HTTP_' in k}).encode()])[1]"
    box.files.write(
        "echo.py", f"from wsgiref.simple_server import *\nmake_server('', 8000, {echo}).serve_forever()"
    )
    address, token = f"https://{box.get_host(8000)}/", {"e2b-traffic-access-token": box.traffic_access_token}
    equal(httpx.get(address).status_code, 403)
    assert "port is not open" in httpx.get(address, headers=token).json()["message"]
    box.commands.run("python3 echo.py", background=True)
    seen = until(lambda: (reply := httpx.get(address, headers=token)).is_success and reply.text)
    assert "'HTTP_HOST': 'inner.test:8000'" in seen and "TOKEN" not in seen and "AUTHORIZATION" not in seen, (
        seen
    )


def commands():
    box = Sandbox.create("seed")
    equal(out(box, "pwd; whoami", cwd="/tmp", user="root"), "/tmp\nroot")
    with raises(CommandExitException, "code 3"):
        out(box, "exit 3")
    with raises(InvalidArgumentException):
        out(box, "true", cwd="/absent")
    with raises(AuthenticationException):
        out(box, "true", user="nobody-at-all")
    equal(out(box, r"printf '\xe2\x82'; sleep 0.3; printf '\xac'"), "\N{EURO SIGN}")

    with raises(TimeoutException):
        out(box, "setsid sleep 1001 & sleep 1002", timeout=2)
    parent = box.commands.run("setsid sleep 1003 & echo up; sleep 1004", background=True)
    next(iter(parent))
    assert parent.kill() and not box.commands.kill(999999)
    until(lambda: not out(box, "pgrep sleep || true"))

    reader = box.commands.run("echo one; head -n 1; exit 7", background=True, stdin=True)
    reader.disconnect()
    box.commands.send_stdin(reader.pid, "two\n")
    until(lambda: not box.commands.list())
    try:
        box.commands.connect(reader.pid).wait()
        raise AssertionError
    except CommandExitException as ended:
        equal((ended.stdout, ended.exit_code), ("one\ntwo\n", 7))
    with raises(CommandExitException, "out of memory"):
        out(box, "python3 -c 'x = [b\"x\" * 2**20 for _ in range(9999)]'")

    terminal, shown = box.pty.create(PtySize(rows=24, cols=80)), []
    box.pty.resize(terminal.pid, PtySize(rows=30, cols=111))
    box.pty.send_stdin(terminal.pid, b"stty size\nexit\n")
    terminal.wait(on_pty=shown.append)
    assert b"30 111" in b"".join(shown)

    waiting = box.commands.run("sleep 1000", background=True)
    box.kill()
    with raises(Exception):
        waiting.wait()


def files():
    box, data = Sandbox.create("seed"), os.urandom(40 * 2**20)
    equal(box.files.write("~/big", io.BytesIO(data)).path, "/home/user/big")
    assert box.files.read("big", format="bytes") == data
    box.files.write_files([{"path": '/etc/new/a "b".txt', "data": "a"}, {"path": "d/\u00e9", "data": ""}])
    equal(out(box, "stat -c '%U %a' /etc/new /etc/new/*"), "user 755\nuser 644")
    equal([each.path for each in box.files.list("d")], ["/home/user/d/\u00e9"])
    equal((box.files.make_dir("e/f"), box.files.make_dir("e/f")), (True, False))
    equal(box.files.rename("d/\u00e9", "g/h").path, "/home/user/g/h")
    with raises(NotFoundException):
        box.files.read("d/\u00e9")

    watch = box.files.watch_dir("e", recursive=True)
    box.files.write("e/f/new", "text")
    equal(
        [(e.name, e.type.value) for e in watch.get_new_events()],
        [("f/new", t) for t in ("create", "chmod", "write")],
    )
    watch.stop()

    with urllib.request.urlopen(box.download_url("e/f/new", use_signature_expiration=60)) as reply:
        equal(reply.read(), b"text")
    for wrong in (
        box.download_url("big", use_signature_expiration=-60),
        box.download_url("big").replace("big", "g/h"),
    ):
        with raises(urllib.error.HTTPError, "401"):
            urllib.request.urlopen(wrong)
    httpx.post(box.upload_url("up"), files={"file": b"sent"}).raise_for_status()
    equal(httpx.get(box.download_url("up"), headers={"Range": "bytes=1-2"}).text, "en")

    box.git.init("/home/user/repo")
    box.files.write("repo/one", "1")
    equal([each.name for each in box.git.status("/home/user/repo").file_status], ["one"])


def streamed_watch():
    async def main():
        box, seen = await AsyncSandbox.create("seed"), asyncio.Queue()
        await box.files.watch_dir("/tmp", seen.put_nowait)
        await box.commands.run("mkdir /tmp/made")
        equal((await asyncio.wait_for(seen.get(), 60)).name, "made")

    asyncio.run(main())


def snapshots():
    box = Sandbox.create("seed")
    box.files.write("state", "before")
    snapshot = box.create_snapshot()
    box.kill()
    equal([each.snapshot_id for each in Sandbox.list_snapshots().next_items()], [snapshot.snapshot_id])
    with Sandbox.create(snapshot.snapshot_id) as copy:
        equal(copy.files.read("state"), "before")
    equal([Sandbox.delete_snapshot(snapshot.snapshot_id) for _ in "12"], [True, False])


def volumes():
    volume = Volume.create("shared")
    volume.write_file("/a", "one", uid=1000, gid=1000)
    with raises(VolumeException):
        volume.write_file("/a", "two")
    with Sandbox.create("seed", volume_mounts={"/data": volume}) as box:
        equal(out(box, "cat /data/a; echo two > /data/b; ln -s /etc/hostname /data/out"), "one")
        equal(volume.read_file("/b"), "two\n")
        with raises(NotFoundException):
            volume.read_file("/out")
    equal(sorted(each.name for each in volume.list("/")), ["a", "b", "out"])
    equal((Volume.destroy(volume.volume_id), Volume.list()), (True, []))


def volume_never_mounted():
    volume = Volume.create("alone")
    equal(volume.list("/"), [])
    volume.make_dir("/a/b", force=True)
    volume.write_file("/a/b/c", "one", mode=0o600)
    equal((volume.read_file("/a/b/c"), volume.get_info("/a/b/c").mode), ("one", 0o600))
    equal(volume.update_metadata("/a/b/c", uid=5).uid, 5)
    equal([each.path for each in volume.list("/", depth=3)], ["/a", "/a/b", "/a/b/c"])
    volume.remove("/a")
    equal((volume.exists("/a"), Sandbox.list().next_items()), (False, []))
    assert Volume.destroy(volume.volume_id)


def newer_calls():
    box = Sandbox.create("seed")
    equal(box.files.write("state", "kept", metadata={"by": "me"}, gzip=True).metadata, {"by": "me"})
    forks = box.fork(count=2, timeout=50)
    equal(
        [out(each, "cat state; echo $E2B_SANDBOX_ID") for each in forks],
        [f"kept{each.sandbox_id}" for each in forks],
    )
    assert all(each.get_info().end_at < box.get_info().end_at for each in forks)

    out(box, "ln -s /tmp link")
    link = box.files.get_info("link")
    equal((link.type.value, link.symlink_target_type.value), ("symlink", "dir"))

    named = box.create_snapshot(name="Named")
    equal(Sandbox.create("named").files.get_info("state").metadata, {"by": "me"})
    assert Sandbox.delete_snapshot(named.names[0])

    reader = box.commands.run("wc -c", background=True, stdin=True)
    box.commands.stream_input(reader.pid, [b"x" * 2**20] * 3)
    reader.close_stdin()
    equal(reader.wait().stdout, f"{3 * 2**20}\n")

    box.commands.run("sleep 1000", background=True)
    box.pause(keep_memory=False)
    equal((box.connect().commands.list(), box.files.read("state")), ([], "kept"))
    with raises(SandboxException, "mcp"):
        Sandbox.create("seed", mcp={"any": {}})
