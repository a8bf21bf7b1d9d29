"""The tools. Their docstrings are what a model reads."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Annotated, Any, Literal, ParamSpec

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, ToolAnnotations
from pydantic import Field

import spacebox
from spacebox.client.files import query
from spacebox.mcp import running
from spacebox.mcp.running import result
from spacebox.mcp.wording import SHOWN_BYTES
from spacebox.mcp.workspace import Workspace
from spacebox.model.errors import SpaceError, excerpt

P = ParamSpec("P")

WORKSPACE: ContextVar[Workspace] = ContextVar("workspace")

_LISTED = 300  # Limit on files: Entries in a listing through MCP
_INSTRUCTIONS = (
    "A disposable Linux machine, made at the first call. Files and background processes last from call to "
    "call. Its size and its network are the operator's choice. Take a checkpoint before a risky step, and "
    "fork to try several things side by side."
)

Which = Annotated[str | None, Field(description="The id of a fork. Leave it out for your main sandbox.")]
Path = Annotated[str, Field(description="Absolute, or from the home directory.")]
Seconds = Annotated[int, Field(ge=1, description="It is stopped after this long.")]


def _bounded(seconds: int) -> int:
    return min(seconds, WORKSPACE.get().terms.command_seconds)


async def run_command(
    command: Annotated[str, Field(description="A line or a script for the shell.")],
    cwd: Annotated[str | None, Field(description="Else the home directory.")] = None,
    timeout_seconds: Seconds = 60,
    background: Annotated[
        bool, Field(description="For a server: return at once, and leave it running.")
    ] = False,
    sandbox: Which = None,
) -> CallToolResult:
    """Run a shell command, and get its stdout and stderr with its exit code.

    Each call has a new shell and an empty stdin. Long output is cut in the middle.
    """
    box = await (workspace := WORKSPACE.get()).sandbox(sandbox)
    argv = ["sh", "-c", 'exec "$(command -v bash || echo sh)" -c "$1"', "sh", command]
    if not background:
        return await running.command(workspace, box, {"command": argv, "cwd": cwd}, _bounded(timeout_seconds))
    argv[2] = f"exec > /tmp/background-$$.log 2>&1; {argv[2]}"
    process = await box.spawn(argv, cwd=cwd)
    pid = (await workspace.link.call("GET", f"/v1/sandboxes/{box.id}/processes/{process.id}"))["pid"]
    return result(f"Started, with the pid {pid}. Its output goes to /tmp/background-{pid}.log.")


async def run_code(
    code: str,
    language: Literal["python", "javascript", "typescript", "bash", "r", "java"] = "python",
    timeout_seconds: Seconds = 60,
    sandbox: Which = None,
) -> CallToolResult:
    """Run code in a Jupyter kernel that keeps its variables, and get its output and its last expression.

    Plots come back as images.
    """
    box = await (workspace := WORKSPACE.get()).sandbox(sandbox)
    return await running.cell(workspace, box, code, language, _bounded(timeout_seconds))


async def read_file(
    path: Path, offset: Annotated[int, Field(ge=0, description="In bytes.")] = 0, sandbox: Which = None
) -> CallToolResult:
    """Read a text file, 16,000 bytes at a time. A PNG, JPEG or GIF comes back as an image."""
    box, data = await (workspace := WORKSPACE.get()).sandbox(sandbox), b""
    link, route = workspace.link, f"/v1/sandboxes/{box.id}/files/content{query(path)}&offset={offset}"
    async with link.stream("GET", route) as response:
        async for chunk in link.transport.chunks(response):
            if len(data := data + chunk) > running.IMAGE_BYTES:
                break
    if not offset and (image := running.image_of(data)):
        return result(f"{path} is an image.", images=[image])
    if b"\0" in (shown := data[:SHOWN_BYTES]):
        return result(f"{path} is binary, or too large an image; use run_command on it.", failed=True)
    while len(data) > len(shown) > SHOWN_BYTES - 3 and data[len(shown)] & 0xC0 == 0x80:  # inside a character
        shown = shown[:-1]
    more = f"\n[The file goes on. Call again with offset={offset + len(shown)}.]" * (len(data) > len(shown))
    return result(shown.decode(errors="replace") + more or "[There is nothing to read.]")


async def write_file(path: Path, content: str, append: bool = False, sandbox: Which = None) -> CallToolResult:
    """Write a text file. Missing directories are made."""
    data = content.encode(errors="replace")
    await (await WORKSPACE.get().sandbox(sandbox)).files.write(path, data, append=append)
    return result(f"Wrote {len(data)} bytes to {path}.")


async def list_files(
    path: Path = ".", depth: Annotated[int, Field(ge=1, le=8)] = 1, sandbox: Which = None
) -> CallToolResult:
    """List a directory. A directory's name ends in /, and a file has its size in bytes."""
    found = await (await WORKSPACE.get().sandbox(sandbox)).files.list(path, depth=depth)
    ends = {"directory": "/", "symlink": " -> {0.target}"}
    lines = [each.path + ends.get(each.type, " {0.size}").format(each) for each in found[:_LISTED]]
    text = "\n".join(lines).encode(errors="replace")[: 2 * SHOWN_BYTES].decode(errors="replace")
    more = len(found) - len(text.splitlines())
    return result(text or "It is empty.", f"[{more} more are left out. List less at a time.]" * (more > 0))


async def checkpoint(label: str | None = None, sandbox: Which = None) -> CallToolResult:
    """Save the sandbox's files, memory and processes, so that roll_back can return to them."""
    made = await (await WORKSPACE.get().sandbox(sandbox)).checkpoint(label)
    return result(f"Saved as the checkpoint {made.id}.")


async def roll_back(
    checkpoint: Annotated[str, Field(description="Its id or label.")], sandbox: Which = None
) -> CallToolResult:
    """Put the sandbox back to one of its checkpoints. All that came after that is lost."""
    await (await WORKSPACE.get().sandbox(sandbox)).rollback(checkpoint)
    return result("The sandbox is back at that checkpoint.")


async def fork(count: Annotated[int, Field(ge=1)] = 1, sandbox: Which = None) -> CallToolResult:
    """Make independent copies of the sandbox, with its files, memory and processes."""
    made = await (workspace := WORKSPACE.get()).fork(await workspace.sandbox(sandbox), count)
    return result("Pass one of these as `sandbox` to any tool:", *made)


async def open_port(port: Annotated[int, Field(ge=1, le=65535)], sandbox: Which = None) -> CallToolResult:
    """Get a private link by which the user opens a web server of the sandbox's in a browser."""
    link = await (await WORKSPACE.get().sandbox(sandbox)).ports.link(port)
    return result(f"Give the user this link. It is good for an hour: {link}")


async def delete_sandbox(sandbox: Which = None) -> CallToolResult:
    """Delete a fork. Or delete the main sandbox, so that the next call gets a fresh one."""
    if box := await WORKSPACE.get().find(sandbox):
        await box.delete()
    return result("It is deleted.")


def _in_words(tool: Callable[P, Awaitable[CallToolResult]]) -> Callable[P, Awaitable[CallToolResult]]:
    @functools.wraps(tool)
    async def guarded(*arguments: P.args, **keywords: P.kwargs) -> CallToolResult:
        try:
            return await tool(*arguments, **keywords)
        except SpaceError as error:
            lost = error.details.get("state") in ("failed", "stopped")
            advice = "Use roll_back, or delete_sandbox to start afresh." * lost
            return result(f"Error: {error.message}.", advice, failed=True)

    return guarded


class _Strict(MCPServer):
    """The SDK drops an argument that a tool does not have, and the model would never learn of it."""

    async def call_tool(self, name: str, arguments: dict[str, Any], context: Any = None) -> Any:
        for tool in await self.list_tools():
            known = tool.input_schema["properties"]
            if tool.name == name and (unknown := arguments.keys() - known):
                text = f"Error: {name} has no argument {excerpt(min(unknown))}. It takes {', '.join(known)}."
                return result(text, failed=True)
        return await super().call_tool(name, arguments, context)


def server() -> MCPServer:
    made = _Strict("spacebox", instructions=_INSTRUCTIONS, version=spacebox.__version__, log_level=None)
    tools: dict[Callable[..., Awaitable[CallToolResult]], ToolAnnotations | None] = {
        **dict.fromkeys((run_command, run_code, write_file, roll_back, delete_sandbox)),
        **dict.fromkeys((read_file, list_files), ToolAnnotations(read_only_hint=True)),
        **dict.fromkeys((checkpoint, fork, open_port), ToolAnnotations(destructive_hint=False)),
    }
    for tool, hints in tools.items():
        made.add_tool(_in_words(tool), description=inspect.getdoc(tool), annotations=hints)
    return made
