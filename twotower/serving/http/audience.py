"""POST /audience. An answer reads every event, so they are made one at a time, on a thread."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import fastapi
from fastapi import FastAPI, HTTPException, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic_core import to_json

from twotower.errors import InputError
from twotower.serving.audience import Audience
from twotower.serving.request import MAX_K, Request
from twotower.serving.retriever import Retriever

MAX_BYTES = 16_384  # an id and some types; so little is parsed quickly on the event loop
MAX_PENDING = 16  # requests that are being answered, or wait for their turn
ReadBody = Callable[[fastapi.Request, int], Awaitable[bytes]]


class AudienceBody(BaseModel):
    model_config = ConfigDict(
        extra="forbid", strict=True, json_schema_extra={"examples": [{"item_id": "7", "k": 200}]}
    )

    item_id: str = Field(description="The item. It may have no events.")
    k: int = Field(Request.k, le=MAX_K, description="How many users.")
    exclude_seen: bool | list[str | float] | None = Field(
        None,
        description="Leave out the users who have had the item: all, none, or those with an event "
        "of these types; by default as [serve] says.",
    )


def add_audience_route(app: FastAPI, retriever: Callable[[], Retriever], read: ReadBody) -> None:
    """`retriever` raises a 503 until a version is open, and `read` a 413 beyond its limit."""
    schema = {"application/json": {"schema": AudienceBody.model_json_schema()}}
    responses: dict[int | str, dict[str, Any]] = {
        413: {"description": f"The body is over {MAX_BYTES:,} bytes."},
        422: {"description": "A bad request or an unknown item. `detail` starts with the field."},
        503: {"description": f"No version is open yet, or {MAX_PENDING} audiences are pending."},
    }
    app.post(
        "/audience",
        response_model=Audience,
        openapi_extra={"requestBody": {"required": True, "content": schema}},
        responses=responses,
    )(_Handler(retriever, read).audience)


class _Handler:
    def __init__(self, retriever: Callable[[], Retriever], read: ReadBody) -> None:
        self._retriever, self._read = retriever, read
        self._turn, self._pending = asyncio.Lock(), 0

    async def audience(self, request: fastapi.Request) -> Response:
        """The k users most likely to take an item, all from one version."""
        try:
            reply = await self._in_turn(_parse(await self._read(request, MAX_BYTES)))
        except InputError as error:
            raise HTTPException(422, str(error)) from None
        return Response(reply, media_type="application/json")

    async def _in_turn(self, body: AudienceBody) -> bytes:
        if self._pending >= MAX_PENDING:
            detail = f"Busy: {MAX_PENDING} audiences are pending. Ask again in a second."
            raise HTTPException(503, detail, {"Retry-After": "1"})
        self._pending += 1
        try:
            async with self._turn:
                return await asyncio.to_thread(self._answer, body)
        finally:
            self._pending -= 1

    def _answer(self, body: AudienceBody) -> bytes:
        found = self._retriever().audience(body.item_id, body.k, exclude_seen=body.exclude_seen)
        return to_json(found.as_dict())


def _parse(content: bytes) -> AudienceBody:
    """Raises InputError, whose message starts with the field's name."""
    try:
        return AudienceBody.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        name, known = str(next(iter(problem["loc"]), "body")), ", ".join(AudienceBody.model_fields)
        raise InputError(f"{name:.60}: {problem['msg']}. The fields are {known}.") from None
