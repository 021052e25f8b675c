"""Bounds on what requests may hold, so that none blocks the others or keeps memory without end."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import fastapi
from fastapi import HTTPException
from starlette.requests import ClientDisconnect

MAX_BYTES = 8 << 20
QUICK_BYTES = 16_384
"""A body up to this size is parsed on the event loop, and is never turned away for lack of room."""
HELD_BYTES = 64 << 20
"""Of all larger bodies together, from their first byte until they are answered."""
UPLOAD_SECONDS = 10
MAX_WAITING = 256
Result = TypeVar("Result")


class Bodies:
    """Reads one worker's request bodies. Only its event loop uses it."""

    def __init__(self) -> None:
        self._held = 0

    @asynccontextmanager
    async def read(self, request: fastapi.Request) -> AsyncIterator[bytes]:
        """One that is too large is refused unread if it says so, or else at the limit."""
        content, held = bytearray(), 0
        try:
            _check_size(int(request.headers.get("content-length", 0)))
            try:
                async with asyncio.timeout(UPLOAD_SECONDS):
                    with suppress(ClientDisconnect):  # nobody is left to hear that it was cut short
                        async for chunk in request.stream():
                            content += chunk
                            _check_size(len(content))
                            if len(content) > QUICK_BYTES:
                                self._held, held = self._held + len(content) - held, len(content)
                                if self._held > HELD_BYTES:
                                    raise _busy("large bodies")
            except TimeoutError:
                detail = f"body: it did not arrive within {UPLOAD_SECONDS} seconds."
                raise HTTPException(408, detail, {"Connection": "close"}) from None
            yield bytes(content)
        finally:
            self._held -= held
            content.clear()  # an error's traceback would keep it until the next garbage collection


class Lane:
    """Work of one kind, on threads of its own, so that other kinds need not wait for it."""

    def __init__(self, kind: str, threads: int) -> None:
        self._kind, self._threads, self._waiting = kind, asyncio.Semaphore(threads), 0

    async def run(self, work: Callable[[], Result]) -> Result:
        if self._waiting >= MAX_WAITING:
            raise _busy(self._kind)
        self._waiting += 1
        try:
            async with self._threads:
                return await asyncio.to_thread(work)
        except asyncio.CancelledError:
            raise HTTPException(503, "The server is shutting down.") from None
        finally:
            self._waiting -= 1


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise HTTPException(413, f"body: it is over the limit of {MAX_BYTES:,} bytes. Send less.")


def _busy(what: str) -> HTTPException:
    return HTTPException(503, f"Too many {what} are under way. Try again.", {"Retry-After": "1"})
