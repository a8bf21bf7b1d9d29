"""envd's /files, and the signatures that stand in for a token there."""

import base64
import hashlib
import hmac
import mimetypes
import posixpath
import re
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, suppress
from email.utils import format_datetime, parsedate_to_datetime
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from spacebox.api.e2b import bodies
from spacebox.api.e2b.calls import Call
from spacebox.api.e2b.filesystem import text
from spacebox.api.e2b.requests import Json
from spacebox.api.requests import body_chunks
from spacebox.dataplane import sse
from spacebox.model import limits, times
from spacebox.model.errors import Code, SpaceError, excerpt, invalid
from spacebox.model.files import Entry, FileInfo

_METADATA = "x-metadata-"
_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})")
_TYPES = mimetypes.MimeTypes().types_map[True]


def signature_check(request: Request) -> Callable[[str], bool]:
    """Whether it was signed with a token. That may have to be asked for each sandbox."""
    query, verb = request.query_params, "read" if request.method == "GET" else "write"
    given = query.get("signature", "").replace(" ", "+")[:64].encode(errors="replace")
    before = hashlib.sha256(
        f"{query.get('path', '')}:{verb}:{query.get('username', '')}:".encode(errors="replace")
    )
    after = f":{query['signature_expiration'][:16]}" if "signature_expiration" in query else ""

    def fits(token: str) -> bool:
        (digest := before.copy()).update((token + after).encode(errors="replace"))
        return hmac.compare_digest(b"v1_" + base64.b64encode(digest.digest()).rstrip(b"="), given)

    return fits


def check_expiry(request: Request) -> None:
    expiry = request.query_params.get("signature_expiration")
    if expiry is not None and not (
        re.fullmatch(r"[0-9]{1,12}", expiry) and int(expiry) >= times.now().timestamp()
    ):
        raise SpaceError(Code.UNAUTHORIZED, "signature is already expired")


def _span(request: Request, file: FileInfo, stamp: str) -> tuple[int, int] | None:
    """The first byte, and the one after the last."""
    match = _RANGE.fullmatch(request.headers.get("range", ""))
    if not (match and any(match.groups()) and file.size) or request.headers.get("if-range", stamp) != stamp:
        return None
    first = int(match[1]) if match[1] else max(0, file.size - int(match[2]))
    end = min(int(match[2]) + 1, file.size) if match[1] and match[2] else file.size
    if first >= end:
        raise SpaceError(
            Code.INVALID_REQUEST, f"the range lies outside the file's {file.size} bytes", status=416
        )
    return first, end


def _is_unchanged(request: Request, file: FileInfo) -> bool:
    with suppress(ValueError, TypeError):
        since = parsedate_to_datetime(request.headers.get("if-modified-since", ""))
        return file.modified_at is not None and file.modified_at.replace(microsecond=0) <= since
    return False


async def download(call: Call) -> Response:
    request, path = call.request, call.request.query_params.get("path", "").encode(errors="replace")
    file = (entry := await call.files.stat(path)).followed or entry.file
    stamp = format_datetime(file.modified_at or times.now(), usegmt=True)
    if _is_unchanged(request, file):
        return Response(status_code=304)
    span, name = _span(request, file, stamp), text(posixpath.basename(entry.file.path))

    async def source(stack: AsyncExitStack) -> sse.Chunks:
        place = (span[0], span[1] - span[0]) if span else ()
        opened = await stack.enter_async_context(call.files.read(path, *place))
        # A file of /proc or /sys has no size, or a made-up one.
        if opened.size and not file.path.startswith((b"/proc/", b"/sys/")):
            response.headers["content-length"] = str(span[1] - span[0] if span else opened.size)
        return (chunk async for chunk in opened.chunks)

    kind = _TYPES.get(posixpath.splitext(name)[1].lower(), "application/octet-stream")
    response = sse.EventStream(source, 206 if span else 200, media_type=kind)
    response.headers.update(
        {
            "accept-ranges": "bytes",
            "last-modified": stamp,
            "content-disposition": f"inline; filename*=UTF-8''{quote(name, safe='')}",
            # A signed address opens in a browser, on an origin that is not the guest's.
            "content-security-policy": "sandbox",
            "x-content-type-options": "nosniff",
            **({"content-range": f"bytes {span[0]}-{span[1] - 1}/{file.size}"} if span else {}),
        }
    )
    return response


def _written(entry: Entry) -> Json:
    path = text(entry.file.path)
    shown: Json = {"name": posixpath.basename(path), "type": "file", "path": path}
    return shown | ({"metadata": entry.attributes} if entry.attributes else {})


def _content(request: Request) -> AsyncIterator[bytes]:
    if (encoding := request.headers.get("content-encoding", "identity").lower()) not in ("identity", "gzip"):
        raise invalid(f"the encoding {excerpt(encoding)} is not supported; gzip is")
    return bodies.gunzipped(body_chunks(request)) if encoding == "gzip" else body_chunks(request)


async def upload(call: Call) -> Response:
    request, path = call.request, call.request.query_params.get("path", "").encode(errors="replace")
    headers, kind = request.headers, request.headers.get("content-type", "")
    attributes = {
        name.removeprefix(_METADATA): value for name, value in headers.items() if name.startswith(_METADATA)
    }
    if not kind.lower().startswith("multipart/"):
        if not path:
            raise invalid("an upload that is not multipart needs ?path=", "path")
        return JSONResponse([_written(await call.files.write(path, _content(request), attributes))])
    if not (boundary := bodies.parameters(kind.encode("latin-1")).get(b"boundary")):
        raise invalid("the Content-Type has no boundary")
    body, written = bodies.Multipart(_content(request), boundary), dict[bytes, Json]()
    for _ in range(limits.UPLOADED_PARTS + 1):
        if (part := await body.next_part()) is None:
            return JSONResponse(list(written.values()))
        if part.get(b"name") == b"file":
            if not (place := path or part.get(b"filename")) or place in written:
                raise invalid("each file of an upload needs a path of its own", "path")
            written[place] = _written(await call.files.write(place, body.content(), attributes))
    raise invalid(f"an upload has at most {limits.UPLOADED_PARTS} parts")
