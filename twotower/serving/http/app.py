"""The server's routes and metrics."""

import asyncio
import logging
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version as installed
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import fastapi
from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import JSONResponse
from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Gauge,
    Histogram,
    Info,
    ProcessCollector,
    generate_latest,
)
from pydantic_core import to_json
from starlette.requests import ClientDisconnect

from twotower.errors import InputError
from twotower.serving.http.body import MAX_BYTES, Body, Reply, parse_request
from twotower.serving.request import Request, Scorer
from twotower.serving.retriever import Retriever
from twotower.serving.version import Version
from twotower.version.freshness import Freshness, freshness

log = logging.getLogger("twotower")
BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)
QUICK_BYTES, QUICK_K = 16_384, 1000
GAUGES = {
    "age_seconds": "The time since the version's as-of. It grows while no night goes live.",
    "event_age_seconds": "The time since the newest event, of the version or an update.",
    "stock_age_seconds": "The time since the catalogue last changed. NaN if there is none.",
    "update": "The number of the update being served, or 0.",
    "changed_items": "How many items have changes that the version has not taken over.",
    "reembed_due": "1 if a re-embed is due.",
}
"""The fields of /health that /metrics has too, as twotower_NAME."""
T = TypeVar("T")


def create_app(store: str, scorer: Scorer | None = None, poll_seconds: float = 1) -> FastAPI:
    service = Service(store, scorer, poll_seconds)
    app = FastAPI(
        title="twotower", version=installed("twotower"), lifespan=service.running, redoc_url=None
    )
    # The first route answers, with none of FastAPI's work per request. The second documents it.
    app.add_route("/recommend", service.recommend, ["POST"])
    schema = {"application/json": {"schema": Body.model_json_schema()}}
    app.post(
        "/recommend",
        response_model=Reply,
        openapi_extra={"requestBody": {"required": True, "content": schema}},
        responses={
            413: {"description": f"The body is over {MAX_BYTES:,} bytes."},
            422: {"description": "A bad request. `detail` starts with the field."},
            503: {"description": "No version is open yet."},
        },
    )(service.recommend)
    app.get("/health", responses={503: {"description": "Not ready."}})(service.health)
    app.get("/metrics", response_class=Response)(service.metrics)
    return app


class Service:
    def __init__(self, store: str, scorer: Scorer | None, poll_seconds: float) -> None:
        self._store, self._scorer, self._poll_seconds = store, scorer, poll_seconds
        self._retriever: Retriever | None = None
        self._waiting = "starting"
        # Each update is served by a new Version, and an old one must be free to go.
        self._known: WeakKeyDictionary[Version, Freshness] = WeakKeyDictionary()
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._seconds = Histogram(
            "twotower_request_seconds",
            "The time to answer POST /recommend.",
            ["status"],
            buckets=BUCKETS,
            registry=registry,
        )
        self._ready = Gauge("twotower_ready", "1 once a version is open.", registry=registry)
        self._gauges = {
            name: Gauge(f"twotower_{name}", text, registry=registry)
            for name, text in GAUGES.items()
        }
        self._version = Info("twotower_version", "The version being served.", registry=registry)

    @asynccontextmanager
    async def running(self, app: FastAPI) -> AsyncIterator[None]:
        pause = await self._open()  # so that a store with a release is ready from the start
        waiting = asyncio.create_task(self._await_release(pause))
        yield
        waiting.cancel()
        if self._retriever:
            self._retriever.close()

    async def _await_release(self, pause: float) -> None:
        while not self._retriever:
            await asyncio.sleep(pause)
            pause = await self._open()

    async def _open(self) -> float:
        """Try once, and say how long to pause: finding a version damaged reads all of it."""
        started = time.monotonic()
        try:
            self._retriever = await asyncio.to_thread(
                Retriever, self._store, poll_seconds=self._poll_seconds
            )
            log.info("Serving version %s", self._retriever.version)
        except Exception as error:  # whatever it was, the next release may open
            if str(error) != self._waiting:
                log.warning("Not ready: %s", error)
            self._waiting = str(error)
        return max(self._poll_seconds, 3 * (time.monotonic() - started))

    async def recommend(self, request: fastapi.Request) -> Response:
        """The top k items, all from one version."""
        started, status = time.perf_counter(), 500
        try:
            content = await _content(request)
            asked = await _run(len(content) <= QUICK_BYTES, self._request, content)
            reply = await _run(
                len(content) <= QUICK_BYTES and _is_quick(asked), self._answer, asked
            )
            status = 200
            return Response(reply, media_type="application/json")
        except InputError as error:
            status = 422
            raise HTTPException(status, str(error)) from None
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        finally:
            self._seconds.labels(status).observe(time.perf_counter() - started)

    def _request(self, content: bytes) -> Request:
        return parse_request(content, self._scorer)

    def _answer(self, request: Request) -> bytes:
        if not self._retriever:
            raise HTTPException(503, f"Not ready: {self._waiting}", {"Retry-After": "1"})
        return to_json(self._retriever.recommend_batch([request])[0].as_dict())

    async def health(self) -> Response:
        """The version and the update being served, and how old its stock and its events are."""
        if not self._retriever:
            return JSONResponse({"ready": False, "version": None, "detail": self._waiting}, 503)
        current = self._retriever.current
        served = {"ready": True, "version": current.name, "ranker": current.ranker is not None}
        return JSONResponse(served | (await self._freshness(current)).as_dict())

    async def metrics(self) -> Response:
        """In Prometheus's text format."""
        if self._retriever:
            current = self._retriever.current
            fresh = await self._freshness(current)
            values = fresh.as_dict() | {"reembed_due": fresh.reembed_due is not None}
            for name, gauge in self._gauges.items():
                gauge.set(math.nan if values[name] is None else values[name])
            self._ready.set(1)
            self._version.info({"version": current.name})
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    async def _freshness(self, current: Version) -> Freshness:
        """From what is in memory, and not the store: this reader may lag behind that."""
        if current not in self._known:
            assert current.manifest, "a Retriever opens only sealed versions"
            self._known[current] = await asyncio.to_thread(
                freshness, current.manifest, current.update, current.changes
            )
        return self._known[current]


def _is_quick(request: Request) -> bool:
    slow = request.exact or request.scorer or request.max_per or request.diversity
    return not slow and request.k <= QUICK_K


async def _run(quick: bool, work: Callable[[Any], T], argument: object) -> T:
    """Slow work goes to a thread, so that others need not wait. Quick work is not worth that."""
    return work(argument) if quick else await asyncio.to_thread(work, argument)


async def _content(request: fastapi.Request) -> bytes:
    """The body. One that is too large is refused unread if it says so, or else at the limit."""
    size, chunks = int(request.headers.get("content-length", 0)), bytearray()
    if size <= MAX_BYTES:
        with suppress(ClientDisconnect):  # nobody is left to hear that it was cut short
            async for chunk in request.stream():
                chunks += chunk
                if len(chunks) > MAX_BYTES:
                    break
    if max(size, len(chunks)) > MAX_BYTES:
        raise HTTPException(413, f"body: it is over the limit of {MAX_BYTES:,} bytes. Send less.")
    return bytes(chunks)
