"""The MCP server, with the client of MCP's own SDK."""

import base64
import json
import re
import signal
import subprocess
from contextlib import asynccontextmanager

import httpx
import httpx2
import pytest
from harness.api import Box, bearer
from harness.contract import refused
from harness.egress import asking, policy
from harness.server import SPACEBOX
from harness.waiting import until
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def server(shared_server, world):
    terms = {"mcp_template": "seed", "mcp_memory_mib": 256, "mcp_sandboxes": 2, "mcp_command_seconds": 20}
    document = json.dumps(asking(policy("origin.test"), "cdn.test"))
    return shared_server(mcp_network_policy=document, **terms, **world.settings)


@asynccontextmanager
async def over_http(server, api, query="", **options):
    async with (
        httpx2.AsyncClient(headers={"Authorization": api.headers["authorization"]}, timeout=120) as http,
        Client(streamable_http_client(f"{server.api_url}/mcp{query}", http_client=http), **options) as client,
    ):
        yield client


def over_stdio(server, *options):
    return Client(
        StdioServerParameters(
            command=SPACEBOX[0], args=[*SPACEBOX[1:], "mcp", *options], env=server.environment
        )
    )


async def say(client, tool, *, fails=False, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == fails, result.content
    return result.content[0].text


def listed(api):
    return api.get("/v1/sandboxes").json()["data"]


async def test_a_model_works_checkpoints_forks_and_serves(server, api):
    async with over_http(server, api) as client:
        tools = (await client.list_tools()).tools
        assert (len(tools), listed(api)) == (10, []) and all(each.description for each in tools)
        await say(client, "write_file", path="site/index.html", content="first")
        assert await say(client, "run_command", command="cat index.html", cwd="site") == "first\nExit code 0."
        assert "site/index.html 5" in await say(client, "list_files", depth=2)
        await say(client, "checkpoint", label="clean")
        await say(client, "write_file", path="site/index.html", content=" and more", append=True)
        fork = (await say(client, "fork")).split()[-1]
        await say(client, "roll_back", checkpoint="clean")
        assert await say(client, "read_file", path="site/index.html") == "first"
        assert await say(client, "read_file", path="site/index.html", sandbox=fork) == "first and more"
        assert "may have 2 sandboxes" in await say(client, "fork", fails=True)
        await say(client, "delete_sandbox", sandbox=fork)

        started = await say(client, "run_command", command="python3 -m http.server -d site", background=True)
        link = (await say(client, "open_port", port=8000)).split()[-1]
        host, _, token = re.match(r"http://([^/]+)/\?(\w+)=(.*)", link).groups()
        assert httpx.get(server.api_url, headers={"Host": host}).status_code == 401
        until(lambda: httpx.get(server.api_url, headers={"Host": host} | bearer(token)).text == "first")
        assert "GET / " in await say(client, "read_file", path=started.split()[-1].rstrip("."))
    assert [each["resources"]["memory_mib"] for each in listed(api)] == [256]


async def test_what_goes_wrong_is_said_in_words(server, api):
    async with over_http(server, api, mode="legacy") as client:

        async def failing(command, **more):
            return await say(client, "run_command", fails=True, command=command, **more)

        assert await failing("echo no >&2; exit 3") == "no\nExit code 3."
        assert "did not finish within 1 s" in await failing("sleep 60", timeout_seconds=1)
        assert "ran out of memory" in await failing("python3 -c 'x = [bytearray(2**20) for _ in range(999)]'")
        assert "access to other.test was denied" in await failing("curl -sS http://other.test/")
        assert "denied" not in await say(client, "run_command", command="curl -sS http://origin.test/")
        assert "no kernels" in await say(client, "run_code", fails=True, code="1")
        assert "missing" in await say(client, "read_file", fails=True, path="missing")
        assert "binary" in await say(client, "read_file", fails=True, path="/bin/sh")

        cut = await say(client, "run_command", command="seq 100000")
        assert cut.startswith("1\n2\n") and cut.endswith("100000\nExit code 0.") and len(cut) < 17000
        path = re.search(r"/tmp/\S+txt", cut)[0]
        assert await say(client, "run_command", command=f"seq 100000 | cmp - {path}") == "Exit code 0."
        await say(client, "write_file", path="wide", content="a" + "é" * 9000)
        first = await say(client, "read_file", path="wide")
        rest = await say(client, "read_file", path="wide", offset=int(re.search(r"offset=(\d+)", first)[1]))
        assert first.partition("\n")[0] + rest == "a" + "é" * 9000
        assert "cdn.test is waiting for a person" in await failing("curl http://cdn.test/", timeout_seconds=8)


async def test_it_reaches_only_its_own_sandboxes_and_cannot_widen_its_terms(server, api, tenant):
    bystander = api.create()
    snapshot = bystander.checkpoint()
    async with over_http(server, api, "?workspace=a") as first:
        wider = await say(
            first, "run_command", fails=True, command="true", network_policy=policy(default="allow")
        )
        assert "has no argument 'network_policy'" in wider and "timeout_seconds" in wider
        await say(first, "run_command", command="touch mine")
        own = listed(api)[0]
        assert (
            own["template"],
            api.get(f"/v1/sandboxes/{own['id']}/network-policy").json()["egress"]["default_action"],
        ) == ("seed", "deny")
        for tool, more in (("run_command", {"command": "true"}), ("delete_sandbox", {}), ("fork", {})):
            assert "there is no sandbox" in await say(first, tool, fails=True, sandbox=bystander.id, **more)
        await say(first, "roll_back", fails=True, checkpoint=snapshot)
        await say(first, "run_command", command="true", timeout_seconds=9999)
    for key, query in ((api, "?workspace=b"), (tenant.api, "?workspace=a")):
        async with over_http(server, key, query) as other:
            await say(other, "read_file", fails=True, path="mine", sandbox=own["id"])
    async with over_http(server, api, "?workspace=a") as again:
        await say(again, "read_file", path="mine")

    token = api.post(f"{bystander.path}/tokens", json={"abilities": ["commands"]}).json()["token"]
    refused(httpx.post(f"{server.api_url}/mcp"), 401, "unauthorized")
    refused(api.post("/mcp", headers=bearer(token)), 403, "forbidden")
    refused(api.post("/mcp", headers={"Origin": "http://evil.test"}), 403, "forbidden")
    assert Box(api, bystander.id).state == "running"


async def test_on_stdio_the_options_are_the_terms_and_the_sandboxes_end_with_it(server, api):
    async with over_stdio(server, "--allow", "other.test", "-m", "192") as client:
        assert "denied" not in await say(client, "run_command", command="curl -sSf http://other.test/")
        await say(client, "run_command", fails=True, command="curl -sSf http://origin.test/")
        await say(client, "fork")
        assert [each["resources"]["memory_mib"] for each in listed(api)] == [192, 192]
    until(lambda: not listed(api))


async def test_a_kept_workspace_loses_the_network_that_the_operator_has_taken_away(server):
    async with over_stdio(server, "--workspace=work", "--allow=other.test") as client:
        await say(client, "run_command", command="curl -sSf http://other.test/ > page")
    async with over_stdio(server, "--workspace=work") as client:
        said = await say(client, "run_command", fails=True, command="ls; curl -sSf http://other.test/")
    assert said.startswith("page") and "access to other.test was denied" in said


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_sandboxes_on_a_remote_server_too(server, api, tmp_path, number):
    remote = {"SPACE_HOME": str(tmp_path), "SPACE_API_URL": server.api_url}
    remote["SPACE_API_TOKEN"] = server.home.tenant_key.read_text().strip()
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "", "version": ""}}
    call = {"name": "run_command", "arguments": {"command": "true"}}
    options = {"env": server.environment | remote, "stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*SPACEBOX, "mcp"], text=True, **options) as mcp:
        for place, (method, params) in enumerate((("initialize", hello), ("tools/call", call))):
            message = {"jsonrpc": "2.0", "id": place, "method": method, "params": params}
            print(json.dumps(message), file=mcp.stdin, flush=True)
            assert "result" in json.loads(mcp.stdout.readline())
        assert len(listed(api)) == 1
        mcp.send_signal(number)
        assert (mcp.wait(30), listed(api)) == (-number, [])


@pytest.mark.slow
async def test_a_workspace_is_found_again_with_no_server_running(new_server):
    own = new_server(mcp_template="seed")
    for command in ("echo kept > note", "grep kept note"):
        async with over_stdio(own, "--workspace", "work") as client:
            await say(client, "run_command", command=command)
    own.start()


@pytest.mark.slow
@pytest.mark.e2b
async def test_code_keeps_its_variables_and_a_plot_comes_back_as_an_image(workbench):
    async with over_http(workbench, workbench.api) as client:
        await say(client, "run_code", code="import matplotlib.pyplot as plt; x = 6")
        assert await say(client, "run_code", code="print('so'); x * 7") == "so\n42"
        plot = await client.call_tool(
            "run_code", {"code": "plt.plot([1, x]); plt.savefig('/tmp/p.png'); plt.show()"}
        )
        saved = await client.call_tool("read_file", {"path": "/tmp/p.png"})
        for result in (plot, saved):
            assert base64.b64decode(result.content[1].data).startswith(b"\x89PNG")
        assert "ZeroDivisionError" in await say(client, "run_code", fails=True, code="1 / 0")
        late = await say(
            client,
            "run_code",
            fails=True,
            code="print('so far', flush=True)\nwhile 1: pass",
            timeout_seconds=8,
        )
        assert late.startswith("so far\nIt did not finish within 8 s")
        assert await say(client, "run_code", code="x") == "6"
