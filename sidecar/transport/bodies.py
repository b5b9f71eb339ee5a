"""Reads a request's body, under its limits."""

import asyncio
import contextlib
import mmap
import sys
from collections.abc import AsyncIterator, Iterator

from aiohttp import web

from sidecar.outcomes import Failure, Outcome
from sidecar.transport.buffers import Buffer, Share
from sidecar.transport.client import ClientConnection
from sidecar.transport.compression import decoded
from sidecar.transport.connection import transfer_codings

# Up to this size the heap's warm pages are cheaper than new ones; above it, growing costs more.
LARGEST_ON_THE_HEAP = 16 * 2**20
_LARGEST_JOINED = 2**20
_PLENTY = 16
_HUGE_PAGE = 2 * 2**20
_CAN_RESIZE = sys.platform == "linux"


def too_large(limit: int) -> Failure:
    message = f"The request body is over {limit:,} bytes. Send less, or raise --max-body."
    return Failure(Outcome.BODY_TOO_LARGE, message)


async def _arriving(request: web.BaseRequest, client: ClientConnection) -> AsyncIterator[bytes]:
    if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    try:
        while not request.content.at_eof():
            async with asyncio.timeout(client.patience):
                chunk = await request.content.readany()
            if client.is_deaf:
                raise client.share.buffers.full()
            yield chunk
    except TimeoutError:
        message = f"The request body stopped arriving for {client.patience:g} s. Send it again."
        raise Failure(Outcome.BODY_STALLED, message) from None
    except web.RequestPayloadError:
        message = "The request body is cut short or wrongly framed. Send it again."
        raise Failure(Outcome.BODY_MALFORMED, message) from None


async def read_body(request: web.BaseRequest, client: ClientConnection, limit: int) -> Buffer:
    """With no transfer coding left, but with its Content-Encoding."""
    length = request.content_length
    if length is not None and length > limit:
        raise too_large(limit)
    if length is not None and request.content.is_eof():
        return request.content.read_nowait()  # it came with the headers: no timer is needed
    try:
        if length is None:
            return await _read_chunked(request, client, limit)
        if length > LARGEST_ON_THE_HEAP:
            return await _read_large(request, client, length)
        return await _read_ordinary(request, client, length, limit)
    except MemoryError:
        message = "There is no memory for the request body just now. Send it again shortly."
        raise Failure(Outcome.BUFFERS_FULL, message) from None
    finally:
        client.body_parts.clear()


async def decode_body(data: Buffer, encoding: str, client: ClientConnection, limit: int) -> Buffer:
    if (plain := await decoded(data, encoding, limit)) is None:
        raise too_large(limit)
    if plain is not data:
        client.share.grow_to(len(data) + len(plain))
    return plain


async def _read_chunked(request: web.BaseRequest, client: ClientConnection, limit: int) -> Buffer:
    data = await _read_ordinary(request, client, 0, limit)
    client.body_parts.clear()
    codings = transfer_codings(request.headers)[:-1]
    return await decode_body(data, ", ".join(codings), client, limit)


async def _read_ordinary(
    request: web.BaseRequest, client: ClientConnection, length: int, limit: int
) -> Buffer:
    room = _room_for(length, client.share)
    # Otherwise in parts: thousands of growing buffers leave the heap with as much again in holes.
    parts, size = client.body_parts, 0
    async for chunk in _arriving(request, client):
        start, size = size, size + len(chunk)
        if size > limit:
            raise too_large(limit)
        if room:
            room[start:size] = chunk
        parts.append(room[start:size] if room else chunk)
        client.share.grow_to(size)  # a pipelined body was counted with the request before
    return room[:size] if room else b"".join(parts)


def _room_for(length: int, share: Share) -> memoryview | None:
    """One place for a body, which saves joining its parts."""
    # This is taken before any byte has come, so only while there is plenty.
    has_plenty = (share.buffers.total + length) * _PLENTY < share.buffers.limit
    if length > _LARGEST_JOINED and has_plenty and share.take(length):
        return memoryview(bytearray(length))
    return None


async def _read_large(request: web.BaseRequest, client: ClientConnection, length: int) -> Buffer:
    """Into a mapping, which unlike the heap returns to the system as soon as it is let go."""
    # Anyone can claim a length, and Linux counts even unused addresses under `ulimit -v` or strict
    # overcommit. So there the mapping grows as the bytes arrive. Elsewhere it cannot be resized.
    with _as_memory_error():
        room = mmap.mmap(-1, mmap.PAGESIZE if _CAN_RESIZE else length, mmap.MAP_PRIVATE)
    size = 0
    try:
        async for chunk in _arriving(request, client):
            size += len(chunk)
            client.body_parts.clear()  # a mapping cannot grow while there is a view of it
            if size > len(room):
                next_power_of_two = 1 << size.bit_length()
                _grow(room, min(length, next_power_of_two))
            room.write(chunk)
            client.body_parts.append(memoryview(room)[:size])
            client.share.grow_to(size)
    except BaseException:
        # The exception would keep this frame, and so the mapping, until the next collection.
        client.body_parts.clear()
        room.close()
        raise
    return memoryview(room)[:size]


def _grow(room: mmap.mmap, size: int) -> None:
    with _as_memory_error():
        room.resize(size)  # its pages are moved, and not copied
    # Not from the start, or a body's first byte alone would take a whole huge page.
    if size > _HUGE_PAGE:
        with contextlib.suppress(AttributeError, OSError):  # not every kernel has them
            room.madvise(mmap.MADV_HUGEPAGE)


@contextlib.contextmanager
def _as_memory_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise MemoryError from error


async def streamed(request: web.BaseRequest, client: ClientConnection) -> AsyncIterator[bytes]:
    """A body that is passed on as it arrives, and so is held only for a moment."""
    async for chunk in _arriving(request, client):
        yield chunk
        client.share.release()
