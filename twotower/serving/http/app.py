"""The server's routes."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version as installed
from weakref import WeakKeyDictionary

import fastapi
from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import BaseModel
from pydantic_core import to_json

from twotower.errors import InputError
from twotower.serving.audience import Audience
from twotower.serving.http.body import (
    AudienceBody,
    Batch,
    BatchReply,
    Body,
    Reply,
    in_request,
    parse,
    parse_batch,
    parse_request,
)
from twotower.serving.http.limits import MAX_BYTES, QUICK_BYTES, UPLOAD_SECONDS, Bodies, Lane
from twotower.serving.http.metrics import Metrics
from twotower.serving.request import Request, Result, Scorer
from twotower.serving.retriever import Retriever
from twotower.serving.version import Version
from twotower.version.freshness import Freshness, freshness

log = logging.getLogger("twotower")
QUICK_K = 1000
REFUSALS: dict[int | str, dict[str, str]] = {
    408: {"description": f"The body took over {UPLOAD_SECONDS} seconds to arrive."},
    413: {"description": f"The body is over {MAX_BYTES:,} bytes."},
    422: {"description": "A bad request. `detail` starts with the field."},
    503: {"description": "No version is open yet, or too much is under way."},
}
Answer = Callable[[bytes], Awaitable[bytes]]
"""From a request's JSON to the reply's."""


def create_app(
    store: str, scorer: Scorer | None = None, poll_seconds: float = 1, version: str | None = None
) -> FastAPI:
    service = Service(store, scorer, poll_seconds, version)
    app = FastAPI(
        title="twotower", version=installed("twotower"), lifespan=service.running, redoc_url=None
    )

    def post(path: str, answer: Answer, body: type[BaseModel], reply: type) -> None:
        async def handle(request: fastapi.Request) -> Response:
            return await service.respond(request, answer)

        # The first route answers, with none of FastAPI's work per request. The second documents it.
        app.add_route(path, handle, ["POST"])
        schema = body.model_json_schema(ref_template=_REFERENCE)
        content = {"application/json": {"schema": schema}}
        app.post(
            path,
            name=answer.__name__,
            description=answer.__doc__,
            response_model=reply,
            openapi_extra={"requestBody": {"required": True, "content": content}},
            responses=REFUSALS,
        )(handle)

    post("/recommend", service.recommend, Body, Reply)
    post("/recommend/batch", service.recommend_batch, Batch, BatchReply)
    post("/audience", service.audience, AudienceBody, Audience)
    app.get("/health", responses={503: {"description": "Not ready."}})(service.health)
    app.get("/metrics", response_class=Response)(service.metrics)
    return app


# A batch's schema refers to that of one request, which stands under its path.
_REFERENCE = "#/paths/~1recommend/post/requestBody/content/application~1json/schema"


class Service:
    def __init__(
        self, store: str, scorer: Scorer | None, poll_seconds: float, version: str | None
    ) -> None:
        self._store, self._version, self._poll_seconds = store, version, poll_seconds
        self._scorer, self._bodies, self._metrics = scorer, Bodies(), Metrics()
        self._slow, self._batches = Lane("slow requests", 2), Lane("batches", 1)
        self._audiences = Lane("audiences", 1)
        self._retriever: Retriever | None = None
        self._waiting = "starting"
        # Each update is served by a new Version, and an old one must be free to go.
        self._known: WeakKeyDictionary[Version, Freshness] = WeakKeyDictionary()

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
                Retriever, self._store, self._version, self._poll_seconds
            )
            log.info("Serving version %s", self._retriever.version)
        except Exception as error:  # whatever it was, the next release may open
            if str(error) != self._waiting:
                log.warning("Not ready: %s", error)
            self._waiting = str(error)
        return max(min(self._poll_seconds, 1), 3 * (time.monotonic() - started))

    def _ready(self) -> Retriever:
        if not self._retriever:
            raise HTTPException(503, f"Not ready: {self._waiting}", {"Retry-After": "1"})
        return self._retriever

    async def respond(self, request: fastapi.Request, answer: Answer) -> Response:
        started, status = time.perf_counter(), 500
        try:
            async with self._bodies.read(request) as content:
                reply = await answer(content)
            status = 200
            return Response(reply, media_type="application/json")
        except InputError as error:
            status = 422
            raise HTTPException(status, str(error)) from None
        except HTTPException as refusal:
            status = refusal.status_code
            raise
        finally:
            self._metrics.seconds.labels(status).observe(time.perf_counter() - started)

    async def recommend(self, content: bytes) -> bytes:
        """The top k items, all from one version."""
        small = parse_request(content, self._scorer) if len(content) <= QUICK_BYTES else None

        def work() -> bytes:
            asked = small or parse_request(content, self._scorer)
            return to_json(self._answer([asked])[0].as_dict())

        # Quick work is not worth a thread.
        return work() if small and _is_quick(small) else await self._slow.run(work)

    async def recommend_batch(self, content: bytes) -> bytes:
        """An answer for each of several requests, in their order. One bad request fails all."""

        def work() -> bytes:
            requests = parse_batch(content, self._scorer)
            try:
                return to_json({"results": [each.as_dict() for each in self._answer(requests)]})
            except InputError:
                for number, request in enumerate(requests):
                    with in_request(number):
                        self._ready().served.version_for(request.user_id).resolve(request)
                raise

        return await self._batches.run(work)

    async def audience(self, content: bytes) -> bytes:
        """The k users most likely to take an item, from the live version."""

        def work() -> bytes:
            return to_json(self._ready().audience(**vars(parse(AudienceBody, content))).as_dict())

        return await self._audiences.run(work)

    def _answer(self, requests: list[Request]) -> list[Result]:
        results = self._ready().recommend_batch(requests)
        self._metrics.count(results)
        return results

    async def health(self) -> Response:
        """The version and the update being served, and how old its stock and its events are."""
        if not self._retriever:
            return JSONResponse({"ready": False, "version": None, "detail": self._waiting}, 503)
        live, canary, share = self._retriever.served
        state = {"ready": True, "version": live.name, "ranker": live.ranker is not None}
        state["canary"] = canary and {"version": canary.name, "share": share}
        return JSONResponse(state | (await self._freshness(live)).as_dict())

    async def metrics(self) -> Response:
        """In Prometheus's text format."""
        served = self._retriever.served if self._retriever else None
        state = (served, await self._freshness(served.live)) if served else None
        return Response(self._metrics.text(state), media_type=CONTENT_TYPE_LATEST)

    async def _freshness(self, current: Version) -> Freshness:
        """From what is in memory, and not the store: this reader may lag behind that."""
        if current not in self._known:
            assert current.manifest, "a Retriever opens only sealed versions"
            self._known[current] = await asyncio.to_thread(
                freshness, current.manifest, current.update, current.changes
            )
        return self._known[current]


def _is_quick(request: Request) -> bool:
    """Whether it needs one search of the index, and no more."""
    searches_more = request.exact or request.max_per or request.boost or request.explore
    ranks_more = request.scorer or request.diversity
    return not (searches_more or ranks_more) and request.k <= QUICK_K
