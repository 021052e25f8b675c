"""Runs the app in one or several worker processes, which share a socket and the mapped files."""

import asyncio
import logging
import os
import pkgutil
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.supervisors import Multiprocess

if TYPE_CHECKING:
    from fastapi import FastAPI

STALL_SECONDS = 12  # longer than the app waits for a body, so that the app gets to answer 408
MAX_HEAD_BYTES = 64 << 10
SHUTDOWN_SECONDS = 3
WORKER_SILENT_SECONDS = 60


@dataclass(frozen=True)
class Worker:
    """What a worker process needs to make its app."""

    store: str
    version: str | None
    poll_seconds: float
    scorer: str | None
    """MODULE:FUNCTION, since a function may not pickle."""
    hosts: Sequence[str] | None
    """The names that it answers to, or None for any."""

    def __call__(self) -> "FastAPI":
        from fastapi.middleware.trustedhost import TrustedHostMiddleware

        from twotower.serving.http.app import create_app

        if not (log := logging.getLogger("twotower")).handlers:  # in a process of its own
            log.addHandler(logging.StreamHandler())
            log.setLevel(logging.INFO)
        scorer = pkgutil.resolve_name(self.scorer) if self.scorer else None
        app = create_app(self.store, scorer, self.poll_seconds, self.version)
        if self.hosts:
            app.add_middleware(TrustedHostMiddleware, allowed_hosts=self.hosts)
        return app


def serve(worker: Worker, listener: socket.socket, workers: int) -> None:
    """Until SIGTERM or SIGINT. A worker that dies is replaced."""
    config = uvicorn.Config(
        worker,
        factory=True,
        workers=workers,
        http=_Connection,
        ws="none",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        timeout_worker_healthcheck=WORKER_SILENT_SECONDS,
    )
    if workers == 1:
        uvicorn.Server(config).run([listener])
        return
    with TemporaryDirectory(prefix="twotower-metrics-") as folder:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder
        Multiprocess(config, sockets=[listener]).run()


class _Connection(HttpToolsProtocol):
    """uvicorn waits for ever, and buffers any amount, for a client that stalls. This drops one.

    A client has STALL_SECONDS to send a whole request, and as long to take more of a reply.
    """

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._deadlines: dict[str, asyncio.TimerHandle] = {}
        self._head_bytes: int | None = 0

    def _expect(self, what: str) -> None:
        if what not in self._deadlines:
            self._deadlines[what] = self.loop.call_later(STALL_SECONDS, self.transport.abort)

    def _done(self, what: str) -> None:
        if deadline := self._deadlines.pop(what, None):
            deadline.cancel()

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._expect("request")

    def data_received(self, data: bytes) -> None:
        self._expect("request")
        super().data_received(data)
        if self._head_bytes is not None and "request" in self._deadlines:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self.transport.abort()

    def on_message_begin(self) -> None:
        self._expect("request")
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        self._done("request")
        super().on_message_complete()

    def pause_writing(self) -> None:
        self._expect("reading")
        super().pause_writing()

    def resume_writing(self) -> None:
        self._done("reading")
        super().resume_writing()

    def connection_lost(self, error: Exception | None) -> None:
        for what in list(self._deadlines):
            self._done(what)
        super().connection_lost(error)
