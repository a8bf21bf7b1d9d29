"""An upload's body as it streams in: unpacked from gzip, and split into its parts."""

import asyncio
import re
import zlib
from collections.abc import AsyncIterator

from spacebox.model import limits
from spacebox.model.errors import invalid

_PIECE_BYTES = 256 * limits.KIB
_HEAD_BYTES = 4 * limits.PATH_BYTES
_PARAMETER = re.compile(rb';\s*([\w*]+)=(?:"((?:[^"\\]|\\.)*)"|([^;\s]*))', re.DOTALL)
_ESCAPES = {b"%22": b'"', b"%0D": b"\r", b"%0A": b"\n", b"\\\\": b"\\", b'\\"': b'"'}
_ESCAPE = re.compile(b"|".join(map(re.escape, _ESCAPES)))


async def gunzipped(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
    try:
        async for data in chunks:
            while True:
                if inflater.eof:  # another member follows
                    inflater = zlib.decompressobj(zlib.MAX_WBITS | 16)
                if piece := inflater.decompress(data, _PIECE_BYTES):
                    yield piece
                data = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
                await asyncio.sleep(0)
                if not data and (inflater.eof or len(piece) < _PIECE_BYTES):
                    break
    except zlib.error:
        raise invalid("the body is not valid gzip") from None
    if not inflater.eof:
        raise invalid("the body's gzip stream is cut off")


def parameters(header: bytes) -> dict[bytes, bytes]:
    return {
        name.lower(): _ESCAPE.sub(lambda match: _ESCAPES[match[0]], quoted) or bare
        for name, quoted, bare in _PARAMETER.findall(header)
    }


class Multipart:
    """Libraries keep a part whole, or drop the folders from its name."""

    def __init__(self, chunks: AsyncIterator[bytes], boundary: bytes) -> None:
        self._chunks = chunks
        self._delimiter = b"\r\n--" + boundary
        self._unread = b"\r\n"
        self._in_part = True

    async def _read(self) -> None:
        if (chunk := await anext(self._chunks, None)) is None:
            raise invalid("the multipart body is cut off")
        self._unread += chunk

    async def content(self) -> AsyncIterator[bytes]:
        """Of the part that `next_part` has opened."""
        while self._in_part:
            if (end := self._unread.find(self._delimiter)) >= 0:
                piece, self._unread = self._unread[:end], self._unread[end + len(self._delimiter) :]
                self._in_part = False
            else:
                piece, self._unread = (
                    self._unread[: -len(self._delimiter)],
                    self._unread[-len(self._delimiter) :],
                )
                await self._read()
            if piece:
                yield piece

    async def next_part(self) -> dict[bytes, bytes] | None:
        """The parameters of its Content-Disposition, or None after the last."""
        async for _ in self.content():
            pass
        while (
            not self._unread.startswith(b"--") and (end := self._unread.find(b"\r\n\r\n", 0, _HEAD_BYTES)) < 0
        ):
            if len(self._unread) >= _HEAD_BYTES:
                raise invalid(f"a part's headers take more than {_HEAD_BYTES} bytes")
            await self._read()
        if self._unread.startswith(b"--"):
            return None
        head, self._unread, self._in_part = self._unread[:end], self._unread[end + 4 :], True
        lines = (line.partition(b":") for line in head.split(b"\r\n"))
        return parameters(
            next((value for name, _, value in lines if name.lower() == b"content-disposition"), b"")
        )
