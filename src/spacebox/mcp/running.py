"""Runs a command or a cell for a model."""

import asyncio
import base64
import binascii
from contextlib import suppress

from mcp.types import CallToolResult, ImageContent, TextContent

from spacebox.client import code as kernels
from spacebox.client.link import Json
from spacebox.client.sandbox import AsyncSandbox
from spacebox.mcp import wording
from spacebox.mcp.wording import Network, Transcript
from spacebox.mcp.workspace import Workspace
from spacebox.model.errors import Code, SpaceError
from spacebox.model.limits import MIB

_MOST_IMAGES = 8  # Limit on commands and ports: Images in an MCP result
IMAGE_BYTES = 2 * MIB  # Limit on commands and ports: Each of them
_CELL_BYTES = 32 * MIB
_SIGNATURES = {b"\x89PNG\r\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


def image_of(data: bytes) -> ImageContent | None:
    kind = next((kind for start, kind in _SIGNATURES.items() if data.startswith(start)), None)
    if kind is None or len(data) > IMAGE_BYTES:
        return None
    return ImageContent(type="image", data=base64.b64encode(data).decode(), mime_type=kind)


def result(*lines: str, images: list[ImageContent] | None = None, failed: bool = False) -> CallToolResult:
    text = "\n".join(line.removesuffix("\n") for line in lines if line)
    return CallToolResult(content=[TextContent(type="text", text=text), *(images or ())], is_error=failed)


async def command(workspace: Workspace, box: AsyncSandbox, request: Json, seconds: int) -> CallToolResult:
    transcript, network = Transcript(), Network(workspace.link, box.id)
    process = box.prepare(request | {"timeout": f"{seconds}s"})
    await network.begin()
    try:
        async for output in process:
            transcript.add(output.data)
    except asyncio.CancelledError:
        with suppress(SpaceError):  # else its timeout ends it
            await asyncio.shield(process.kill())
        raise
    ended = await process.wait()
    last = wording.ending(ended, seconds, workspace.terms.command_seconds)
    return result(await transcript.shown(box), last, *await network.sentences(), failed=not ended.ok)


class _Cell:
    def __init__(self) -> None:
        self.transcript = Transcript()
        self.images: list[ImageContent] = []
        self.failed = False

    def _say(self, text: object) -> None:
        self.transcript.add(f"{text}".encode(errors="replace"))

    def _display(self, formats: Json) -> None:
        if not (encoded := formats.get("png") or formats.get("jpeg")):
            self._say(f"{formats.get('text') or formats.get('markdown') or '[a result that has no text]'}\n")
            return
        with suppress(binascii.Error, TypeError, ValueError):
            if len(self.images) < _MOST_IMAGES and (image := image_of(base64.b64decode(encoded))):
                self.images.append(image)
                return
        self._say(
            f"[An image is left out: a result takes {_MOST_IMAGES}, of {IMAGE_BYTES // MIB} MiB each.]\n"
        )

    def take(self, event: Json) -> None:
        if event["type"] == "result":
            self._display(event)
        elif event["type"] == "error":
            self.failed = True
            summary = f"{event['name']}: {event['value']}"
            trace = wording.text_of(f"{event['traceback']}".encode(errors="replace"))
            self._say(f"{trace}\n" if summary in trace else f"{trace}\n{summary}\n".lstrip())
        else:
            self._say(event["text"])


async def cell(
    workspace: Workspace, box: AsyncSandbox, code: str, language: str, seconds: int
) -> CallToolResult:
    link, outcome, last = workspace.link, _Cell(), ""
    await (network := Network(link, box.id)).begin()
    try:
        async with asyncio.timeout(seconds):  # hanging up interrupts it
            await kernels.run(
                link, f"/v1/sandboxes/{box.id}", code, language, None, None, outcome.take, _CELL_BYTES
            )
    except TimeoutError:
        last = wording.timed_out(seconds, workspace.terms.command_seconds)
    except SpaceError as error:
        if error.details.get("reason") == "no_interpreter":
            raise SpaceError(
                Code.FAILED_PRECONDITION, "this sandbox has no kernels; use run_command"
            ) from None
        last = f"It was stopped: {error.message}."
    text = await outcome.transcript.shown(box) or (
        "" if last or outcome.images else "It ran, with no output."
    )
    return result(
        text, last, *await network.sentences(), images=outcome.images, failed=outcome.failed or bool(last)
    )
