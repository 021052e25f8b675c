"""The server's routes and metrics."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import lru_cache
from importlib.metadata import version as installed
from typing import Any, TypeVar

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

from twotower.errors import InputError, TwoTowerError
from twotower.serving.http.audience import add_audience_route
from twotower.serving.http.body import MAX_BYTES, Body, Reply, parse_request
from twotower.serving.request import Request, Scorer
from twotower.serving.retriever import Retriever
from twotower.times import from_micros, iso, now
from twotower.version.store import Store

log = logging.getLogger("twotower")
BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)
QUICK_BYTES, QUICK_K = 16_384, 1000
STORE_SECONDS = 0.5  # the longest that /health and /metrics wait for the store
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
    add_audience_route(app, service.retriever, _content)
    app.get("/health", responses={503: {"description": "Not ready."}})(service.health)
    app.get("/metrics", response_class=Response)(service.metrics)
    return app


class Service:
    def __init__(self, store: str, scorer: Scorer | None, poll_seconds: float) -> None:
        self._store, self._scorer, self._poll_seconds = store, scorer, poll_seconds
        self._retriever: Retriever | None = None
        self._waiting = "starting"
        self._last_time = lru_cache(1)(self._read_last_time)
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
        self._age = Gauge("twotower_age_seconds", "The time since the as-of.", registry=registry)
        self._event_age = Gauge(
            "twotower_event_age_seconds", "The time since the newest event.", registry=registry
        )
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

    def retriever(self) -> Retriever:
        if not self._retriever:
            raise HTTPException(503, f"Not ready: {self._waiting}", {"Retry-After": "1"})
        return self._retriever

    def _answer(self, request: Request) -> bytes:
        return to_json(self.retriever().recommend_batch([request])[0].as_dict())

    async def health(self) -> Response:
        """The version being served, and the seconds since its as-of and since its newest event."""
        if not self._retriever:
            return JSONResponse({"ready": False, "version": None, "detail": self._waiting}, 503)
        current = self._retriever.current
        newest = await self._newest_event(current.name)
        return JSONResponse(
            {
                "ready": True,
                "version": current.name,
                "as_of": iso(current.plan.as_of),
                "age_seconds": round((now() - current.plan.as_of).total_seconds()),
                "newest_event": newest and iso(newest),
                "event_age_seconds": newest and round((now() - newest).total_seconds()),
                "ranker": current.ranker is not None,
            }
        )

    async def metrics(self) -> Response:
        """In Prometheus's text format."""
        if self._retriever:
            plan = self._retriever.current.plan
            self._ready.set(1)
            self._age.set((now() - plan.as_of).total_seconds())
            # The as-of stands in for it, so that the age still grows while the store is away.
            newest = await self._newest_event(plan.version) or plan.as_of
            self._event_age.set((now() - newest).total_seconds())
            self._version.info({"version": plan.version})
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_LATEST)

    async def _newest_event(self, version: str) -> datetime | None:
        """Read once for each version. None if the store does not answer: serving goes on anyway."""
        with suppress(TwoTowerError, OSError, TimeoutError):
            reading = asyncio.to_thread(self._last_time, version)
            return from_micros(await asyncio.wait_for(reading, STORE_SECONDS))
        return None

    def _read_last_time(self, version: str) -> int:
        return Store(self._store).manifest(version).stats.prepare.events.last_time


def _is_quick(request: Request) -> bool:
    slow = request.exact or request.scorer or request.max_per or request.diversity
    return not slow and request.k <= QUICK_K


async def _run(quick: bool, work: Callable[[Any], T], argument: object) -> T:
    """Slow work goes to a thread, so that others need not wait. Quick work is not worth that."""
    return work(argument) if quick else await asyncio.to_thread(work, argument)


async def _content(request: fastapi.Request, limit: int = MAX_BYTES) -> bytes:
    """The body. One that is too large is refused unread if it says so, or else at the limit."""
    size, chunks = int(request.headers.get("content-length", 0)), bytearray()
    if size <= limit:
        with suppress(ClientDisconnect):  # nobody is left to hear that it was cut short
            async for chunk in request.stream():
                chunks += chunk
                if len(chunks) > limit:
                    break
    if max(size, len(chunks)) > limit:
        raise HTTPException(413, f"body: it is over the limit of {limit:,} bytes. Send less.")
    return bytes(chunks)
