"""Starting builds, and following them."""

import os
from collections.abc import Callable
from contextlib import aclosing, suppress

from spacebox.client import archives
from spacebox.client.link import SSE, Json, Link, Patience, new_key
from spacebox.host import typed_files
from spacebox.model import limits
from spacebox.model.builds.patterns import Ignored
from spacebox.model.errors import Code, SpaceError


def read_text(path: str) -> str:
    return typed_files.read_text(path, 4 * limits.DOCKERFILE_BYTES, f"{limits.DOCKERFILE_BYTES} bytes")


def find_dockerfile(folder: str) -> str:
    paths = [os.path.join(folder, name) for name in ("Dockerfile", "dockerfile", "Containerfile")]
    return next(filter(os.path.exists, paths), paths[0])


def ignored_in(folder: str, dockerfile: str) -> Ignored:
    paths = f"{dockerfile}.dockerignore", os.path.join(folder, ".dockerignore")
    return next((Ignored.read(read_text(path)) for path in paths if os.path.exists(path)), Ignored())


async def upload(link: Link, path: str, ignored: Ignored | None = None) -> str:
    """A folder, or a tar."""
    content = archives.pack(path, ignored) if os.path.isdir(path) else archives.contents(path, None)
    headers = {"Content-Type": "application/x-tar"}
    return str((await link.call("POST", "/v1/uploads", content=content, headers=headers))["id"])


async def follow(link: Link, build_id: str, show: Callable[[str], None]) -> Json:
    """The build, once it has ended."""
    patience, last = Patience(link), 0
    while True:
        try:
            headers = {"Accept": SSE, "Last-Event-ID": str(last)}
            async with (
                link.stream("GET", f"/v1/builds/{build_id}/logs", headers=headers) as response,
                aclosing(link.events(response)) as events,
            ):
                patience.regained()
                async for event in events:
                    if event["type"] == "end":
                        return dict(event["build"])
                    show(event["text"])
                    last = event["id"]
            raise SpaceError(Code.SERVICE_UNAVAILABLE, "the server has ended the build's log")
        except SpaceError as error:
            await patience.after(error)


async def perform(link: Link, request: Json, show: Callable[[str], None]) -> Json:
    """A build that is given up here is canceled there."""
    build = await link.call("POST", "/v1/builds", request, headers=new_key())
    try:
        return await follow(link, build["id"], show)
    except BaseException:
        with suppress(SpaceError):
            await link.call("POST", f"/v1/builds/{build['id']}:cancel")
        raise
