"""The SDK, against a real server."""

import asyncio
import inspect
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from harness.ports import SERVICE
from harness.server import CHECKOUT
from harness.waiting import until

import spacebox
from spacebox import AsyncSandbox, CommandFailed, FileEvent, Mount, Sandbox, SpaceError, Volume


def where(server):
    return {"api_url": server.api_url, "token": server.home.tenant_key.read_text().strip()}


def left(server):
    return server.api.get("/v1/sandboxes").json()["data"]


def test_a_days_work(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SPACE_HOME", str(server.home.root))
    (repo := tmp_path / "repo").mkdir()
    (repo / os.fsdecode(b"odd\xff")).write_bytes(data := os.urandom(3_000_000))
    with Sandbox.create(allow=["api.example.com:443"], name="work", env={"A": "1"}, idle_timeout=600) as box:
        policy = server.api.get(f"/v1/sandboxes/{box.id}/network-policy").json()
        assert policy["egress"]["allow"] == [{"domain": "api.example.com", "ports": [443]}]
        steps = []
        box.files.upload(repo, "/home/user/repo", progress=lambda *step: steps.append(step))
        assert steps[-1][0] == steps[-1][1] > len(data)
        (info,) = box.files.list("repo")
        assert (box.files.read(info.path), [each.path for each in box.diff("/home/user/repo")][1:]) == (
            data,
            [info.path],
        )
        result = box.run(
            "echo $A; wc -c; echo bad >&2; exit 3", cwd="/home/user/repo", input=data, timeout=300
        )
        assert (result.stdout, result.stderr, result.exit_code, result.ok) == (
            "1\n3000000\n",
            "bad\n",
            3,
            False,
        )
        assert box.run(["cat"], input=data).stdout_bytes == data
        assert box.run(["sleep", "100"], timeout=0.2).status == "timed_out"
        cut = [box.run(line, max_output=4) for line in ("yes", "printf 12345", "printf 1234")]
        assert [(each.stdout, each.cause) for each in cut] == [
            ("y\ny\n", "output_limit"),
            ("1234", "output_limit"),
            ("1234", None),
        ]
        with pytest.raises(CommandFailed, match="No such file") as failure:
            box.run(["ls", "absent"], check=True)
        assert failure.value.result.exit_code == 2

        with box.files.watch("repo") as watch:
            box.files.write("repo/note", "one")
            assert next(iter(watch)) == FileEvent("/home/user/repo/note", "created")
        snapshot = box.checkpoint("one")
        box.files.write("repo/note", " two", append=True)
        with box.fork(1)[0] as copy:
            assert copy.files.read_text("repo/note") == "one two"
        box.rollback(snapshot)
        box.files.download("repo", tmp_path / "back")
        assert {each.name: each.read_bytes() for each in (tmp_path / "back").iterdir()} == {
            info.name: data,
            "note": b"one",
        }
        with pytest.raises(SpaceError, match="max_bytes"):
            box.files.download(info.path, tmp_path / "back/note", max_bytes=1000)
        assert (tmp_path / "back/note").read_bytes() == b"one"

        next(iter(box.spawn(["python3", "-c", SERVICE, "tcp", "127.0.0.1", "7000"])))
        with (
            Sandbox.connect(box.id, token=box.token("ports")) as scoped,
            scoped.ports.connect(7000) as tunnel,
        ):
            tunnel.send(b"abc")
            tunnel.send_end()
            assert b"".join(iter(tunnel.receive, b"")) == b"cba"
        terminal = box.terminal()
        terminal.write("status=7\n")
        terminal.detach()
        rejoined = Sandbox.connect("work").process(terminal.id)
        rejoined.write("exit $status\n")
        assert rejoined.wait().exit_code == 7
    assert left(server) == []


def test_the_same_on_asyncio(server, tmp_path):
    data = os.urandom(2_000_000)
    (tmp_path / "in").write_bytes(data)

    async def one(number):
        async with await AsyncSandbox.create(queue_timeout="5m", **where(server)) as box:
            await box.files.upload(tmp_path / "in", "folder/file")
            await box.files.download("folder", tmp_path / str(number))
            process = await box.spawn(["cat"], stdin=True)

            async def feed():
                await process.write(data)
                await process.close_stdin()

            result, _ = await asyncio.gather(process.wait(), feed())
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(box.run("sleep 1000"), 2)
            assert [
                each for each in await box.processes() if (await (await box.process(each.id)).wait()).ok
            ] == []
            return result.stdout_bytes, (tmp_path / str(number) / "file").read_bytes()

    async def main():
        return await asyncio.gather(*map(one, range(2)))

    assert (asyncio.run(main()), left(server)) == ([(data, data)] * 2, [])


def test_a_create_or_a_fork_that_fails_leaves_nothing(server, tenant):
    given = {"api_url": server.api_url, "token": tenant.api.headers["authorization"].split()[1]}
    server.operator.put(f"{tenant.path}/quotas", json={"sandboxes": 2}).raise_for_status()
    with pytest.raises(SpaceError, match="'absent' was not found"):
        Sandbox.create("absent", **given)
    with pytest.raises(TypeError, match="'memory'"):
        Sandbox.create(memory=1, **given)
    volume = Volume.create("data", 16, **given)
    with Sandbox.create(volumes=[Mount(volume.name, "/data", read_only=True)], **given) as box:
        with pytest.raises(SpaceError, match="1 of 2 forks did not start") as refusal:
            box.fork(2)
        assert (refusal.value.code, Volume.get("data", **given).readers) == ("quota_exceeded", [box.id])
    assert Sandbox.find(**given) == []


@pytest.mark.slow
def test_streams_and_calls_carry_on_through_a_crash_of_the_server(new_server):
    server = new_server().start()
    with Sandbox.create(**where(server)) as box, box.files.watch(".") as watch:
        counter = box.spawn("for n in $(seq 100); do echo $n; sleep 0.05; done")
        echo, lines = box.spawn(["cat"], stdin=True), iter(counter)
        seen = next(lines).data
        echo.write("before ")
        server.crash("control")
        echo.write("after")
        echo.close_stdin()
        assert echo.wait().stdout == "before after"
        assert (seen + b"".join(each.data for each in lines)).split() == [b"%d" % n for n in range(1, 101)]
        changes = iter(watch)
        assert next(changes).kind == "resync"
        box.files.write("new", "")
        assert next(changes).path == "/home/user/new"


@pytest.mark.parametrize("name", ["Sandbox", "Files", "Ports", "Process", "Tunnel", "Watch", "Volume"])
def test_the_blocking_and_the_asynchronous_class_have_the_same_methods(name):
    def methods(kind):
        found = {key: each for key, each in inspect.getmembers(kind, callable) if key[0] != "_"}
        plain = (
            found.keys()
            - {"requested", "named", "made", "listed"}
            - ({"begin"} if name == "Watch" else set())
        )
        return {key: list(inspect.signature(found[key]).parameters) for key in plain}

    assert methods(getattr(spacebox, name)) == methods(getattr(spacebox, f"Async{name}"))


@pytest.mark.slow
def test_the_sdk_is_typed(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from spacebox import Sandbox\n"
        "box = Sandbox.create(allow=['a'])\n"
        "reveal_type(box.fork(2)[0].run('true', timeout=1).stdout)\n"
        "box.files.upload(1, 'path')\n"
        "Sandbox.create(memory=1)\n"
    )
    argv = [sys.executable, "-m", "mypy", "--strict", f"--cache-dir={tmp_path}", script]
    lines = subprocess.run(argv, capture_output=True, text=True, cwd=tmp_path).stdout.splitlines()
    assert [line.split(":")[1] for line in lines if ": error:" in line] == ["4", "5"]
    assert lines[0].endswith('str"')


WITHOUT = """
import importlib.abc, importlib.metadata, re, sys, tomllib

needs = tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]
absent = {re.match(r"[\\w-]+", each)[0] for each in needs if "linux" in each} - {"h11"}  # which httpx needs
owners = importlib.metadata.packages_distributions()
modules = {top for top, names in owners.items() if absent & {*map(str.lower, names)}}
assert {"fastapi", "pydantic", "cryptography", "dns"} <= modules

class Absent(importlib.abc.MetaPathFinder):
    def find_spec(self, name, *_):
        if name in modules:
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Absent())
from spacebox import Sandbox
from spacebox.cli.main import run

with Sandbox.create() as box:
    box.files.upload("examples", "examples")
    print(box.run("cat", input="from the SDK").stdout)
sys.platform, sys.argv = "darwin", ["spacebox", "run", "--in", "examples", "echo", "from the CLI"]
run()
"""


def test_the_client_needs_none_of_the_linux_only_dependencies(server, tmp_path):
    variables = {
        "SPACE_HOME": str(tmp_path),
        "SPACE_API_URL": server.api_url,
        "SPACE_API_TOKEN": where(server)["token"],
    }
    options = {
        "env": variables,
        "cwd": CHECKOUT,
        "stdin": subprocess.DEVNULL,
        "capture_output": True,
        "text": True,
    }
    result = subprocess.run([sys.executable, "-u", "-c", WITHOUT], **options)
    assert result.stdout == "from the SDK\nfrom the CLI\n", result.stderr


@pytest.fixture
def listener():
    """Makes a server on loopback, which gives `answer(handler)` and keeps each request's Authorization."""
    started = []

    def make(answer):
        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_GET(self):
                made.tokens.append(self.headers["authorization"])
                self.rfile.read(int(self.headers.get("content-length", 0)))
                status, headers, body = answer(self)
                self.send_response(status)
                for header in (*({"Content-Length": len(body)} | headers).items(), ("Connection", "close")):
                    self.send_header(*header)
                self.end_headers()
                self.wfile.write(body)

            do_POST = do_GET

        started.append(made := HTTPServer(("127.0.0.1", 0), Handler))
        made.tokens, made.url = [], f"http://127.0.0.1:{made.server_port}"
        threading.Thread(target=made.serve_forever, args=[0.01], daemon=True).start()
        return made

    yield make
    for each in started:
        each.shutdown()
        each.server_close()


@pytest.mark.parametrize("lure", ["{url}/attach", "@{host}/attach", "/redirected"])
def test_no_reply_leads_a_token_to_another_origin(listener, lure):
    other = listener(lambda _: (500, {}, b""))
    url = lure.format(url=other.url, host=other.url[7:])
    session = {"id": "proc_1", "attach": {"url": url, "events_url": url, "token": "dpt_secret"}}

    def answer(request):
        if request.command == "GET":
            return (
                307,
                {"Location": other.url.replace("http", "ws" if "upgrade" in request.headers else "http")},
                b"",
            )
        return 201, {"Content-Type": "application/json"}, json.dumps(session).encode()

    home = listener(answer)
    box = Sandbox.connect(f"sbx_{'0' * 36}", api_url=home.url, token="key")
    for attempt in (
        box.info,
        lambda: box.run("true"),
        lambda: box.run("cat", input="x"),
        lambda: box.ports.connect(1),
        lambda: box.files.watch("."),
    ):
        with pytest.raises(SpaceError, match=r"not at|answered 307"):
            attempt()
    assert (other.tokens, "Bearer key" in home.tokens) == ([], True)


def test_a_download_that_breaks_off_is_not_repeated_into_a_pipe(listener, tmp_path, monkeypatch):
    async def stat(*_, **__):
        return SimpleNamespace(type="file", mode=0o644)

    monkeypatch.setattr(spacebox.AsyncFiles, "stat", stat)
    home = listener(lambda _: (200, {"Content-Length": 8}, b"half"))
    box = Sandbox.connect(f"sbx_{'0' * 36}", api_url=home.url, token="key")
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with pytest.raises(SpaceError, match="cannot be taken back"):
            box.files.download("file", pipe)
        assert reader.read() == b"half"


@pytest.mark.slow
def test_a_fork_that_is_given_up_leaves_no_child(server):
    async def main():
        async with await AsyncSandbox.create(restore_hook=["sleep", "3"], **where(server)) as box:
            forking = asyncio.create_task(box.fork(3))
            await asyncio.to_thread(until, lambda: len(left(server)) == 4)
            forking.cancel()
            await asyncio.wait([forking])
            return forking.cancelled(), len(left(server))

    assert asyncio.run(main()) == (True, 1)


@pytest.mark.slow
def test_new_connections_do_not_open_a_port_that_has_been_closed_since_the_first(server, monkeypatch):
    monkeypatch.setattr("spacebox.client.ports._SESSION_SECONDS", -1)
    with Sandbox.create(**where(server)) as box:
        next(iter(box.spawn(["python3", "-c", SERVICE, "tcp", "127.0.0.1", "7000"])))
        for _ in range(2):
            box.ports.connect(7000).close()
        box.ports.close(7000)
        with pytest.raises(SpaceError, match="has been closed"):
            box.ports.connect(7000)


@pytest.mark.slow
def test_a_file_with_no_size_is_uploaded_whole(server):
    with Sandbox.create(**where(server)) as box:
        box.files.upload("/proc/version", "version")
        assert box.files.read_text("version").startswith("Linux")


@pytest.mark.slow
def test_output_does_not_pile_up_while_input_waits(server, monkeypatch):
    monkeypatch.setattr("spacebox.client.process.KEPT_BYTES", 100_000)
    with Sandbox.create(**where(server)) as box:
        process = box.spawn("head -c 5M /dev/zero; cat > /dev/null", stdin=True)
        process.write(bytes(10_000_000))
        process.close_stdin()
        assert sum(len(each.data) for each in process) < 1_000_000
        assert process.wait().truncated
