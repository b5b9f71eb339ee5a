"""Bounds the memory that requests take together, from the moment that their bytes are read.

A body is read before the engine can check its key, so without a bound anyone could have the process
killed for its memory, and every open stream cut with it.
"""

from dataclasses import dataclass
from typing import TypeAlias

from msgspec import Raw

from sidecar.outcomes import Failure, Outcome

Buffer: TypeAlias = bytes | bytearray | memoryview | Raw

# About what a connection costs by being open. Health probes are this small.
NEVER_REFUSED = 2**14
# Requests up to this size have a reserve, and are served while large uploads fill the memory.
_ORDINARY = 2**18
_WITH_RESERVE = 1.25


@dataclass(slots=True)
class Buffers:
    limit: int
    total: int = 0

    def full(self) -> Failure:
        return Failure(
            Outcome.BUFFERS_FULL,
            f"The request bodies now under way take over {self.limit:,} bytes together. "
            "Send this one again shortly, or raise --max-buffered.",
        )


@dataclass(slots=True)
class Share:
    """One connection's part. Only bytes that have arrived count, so a claimed length is free."""

    buffers: Buffers
    size: int = 0

    def take(self, more: int) -> bool:
        buffers, size = self.buffers, self.size + more
        limit = buffers.limit * _WITH_RESERVE if size <= _ORDINARY else buffers.limit
        is_alone = buffers.total - self.size < NEVER_REFUSED
        if buffers.total + more > limit and size > NEVER_REFUSED and not is_alone:
            return False
        self.size = size
        buffers.total += more
        return True

    def grow_to(self, size: int) -> None:
        if size > self.size and not self.take(size - self.size):
            raise self.buffers.full()

    def release(self, size: int | None = None) -> None:
        size = self.size if size is None else min(size, self.size)
        self.size -= size
        self.buffers.total -= size
