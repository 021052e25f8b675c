"""The JSON of the HTTP interface, and its limits. The body's fields are those of `Request`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar, get_origin

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from twotower.errors import InputError
from twotower.event_types import MAX_TYPES
from twotower.serving.request import (
    MAX_CANDIDATES,
    MAX_K,
    MAX_VALUES,
    OPTIONS,
    Reason,
    Request,
    Scorer,
    ValueKind,
)

MAX_BATCH, MAX_BATCH_ITEMS = 1000, 500_000
MAX_SLOW_BATCH = 10
# Parsing holds the interpreter's lock, and an object takes far more memory than its text.
MAX_SYNTAX = {
    "keys": (b":", 30_000),
    "lists and objects": (b"[{", 30_000),
    "values": (b",", 600_000),
}
Model = TypeVar("Model", bound=BaseModel)
# A function cannot be sent, so a request's scorer is the server's own.
JSON_TYPES: dict[ValueKind, Any] = {
    ValueKind.ID: str,
    ValueKind.IDS: list[str],
    ValueKind.ID_SET: list[str],
    ValueKind.TIME: str,
    ValueKind.TIMES: list[str],
    ValueKind.TYPES: list[str | float],
    ValueKind.FLAG_OR_TYPES: bool | Annotated[list[str | float], Field(fail_fast=True)],
    ValueKind.COUNT: int,
    ValueKind.POSITIVE: int,
    ValueKind.SHARE: float,
    ValueKind.FLAG: bool,
    ValueKind.COLUMNS: dict[str, Any],
    ValueKind.CAPS: dict[str, int],
    ValueKind.BOOSTS: list[dict[str, Any]],
}


def _field(name: str) -> Any:
    option, default = OPTIONS[name], getattr(Request, name)
    json_type = JSON_TYPES[option.kind]
    limits: dict[str, Any] = {}
    if json_type is int:
        limits = {"le": option.http_limit}
    elif get_origin(json_type) is list:
        limits = {"max_length": option.http_limit, "fail_fast": True}
    described = Field(default, description=option.help, **limits)
    return (json_type | None if default is None else json_type), described


Body = create_model(
    "Body",
    __doc__=Request.__doc__,
    __config__=ConfigDict(
        extra="forbid", strict=True, json_schema_extra={"examples": [{"user_id": "42", "k": 10}]}
    ),
    **{name: _field(name) for name, o in OPTIONS.items() if o.kind is not ValueKind.FUNCTION},
)


class Reply(BaseModel):
    version: str
    item_ids: list[str]
    scores: list[float]
    unknown_user: bool = False
    unknown_items: list[str] = []
    reasons: list[Reason | None] | None = None
    update: int = 0
    shortfall: str | None = None


class Batch(BaseModel, extra="forbid", strict=True):
    requests: list[Body] = Field(max_length=MAX_BATCH, fail_fast=True)  # type: ignore[valid-type]


class BatchReply(BaseModel):
    results: list[Reply]


class AudienceBody(BaseModel, extra="forbid", strict=True):
    item_id: str = Field(description="The item. It may have no events.")
    k: int = Field(Request.k, le=MAX_K, description="How many users.")
    exclude_seen: bool | Annotated[list[str | float], Field(max_length=MAX_TYPES)] | None = Field(
        None,
        description="Leave out the users who have had the item: all, none, or those with an event "
        "of these types; by default as [serve] says.",
    )


def parse_request(content: bytes, scorer: Scorer | None) -> Request:
    """Raises InputError, whose message starts with the field's name."""
    return _request(parse(Body, content), scorer)


def parse_batch(content: bytes, scorer: Scorer | None) -> list[Request]:
    requests = []
    for number, body in enumerate(parse(Batch, content).requests):
        with in_request(number):
            requests.append(_request(body, scorer))
    if (items := sum(max(r.k, r.candidates or 0) for r in requests)) > MAX_BATCH_ITEMS:
        raise InputError(
            f"requests: they ask for {items:,} items. Ask for {MAX_BATCH_ITEMS:,} at most."
        )
    if sum(request.exact for request in requests) > MAX_SLOW_BATCH:
        raise InputError(f"requests: give at most {MAX_SLOW_BATCH} with `exact`.")
    return requests


@contextmanager
def in_request(number: int) -> Iterator[None]:
    """Have an error name its request's place in a batch."""
    try:
        yield
    except InputError as error:
        raise InputError(f"requests.{number}.{error}") from None


def parse(model: type[Model], content: bytes) -> Model:
    _check_syntax(content)
    try:
        return model.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors(include_input=False, include_url=False)[0]
        name = ".".join(map(str, problem["loc"])) or "body"
        if problem["type"] == "extra_forbidden":
            known = ", ".join((model if len(problem["loc"]) == 1 else Body).model_fields)
            raise InputError(f"{name:.60}: no such field. The fields are {known}.") from None
        raise InputError(f"{name:.60}: {problem['msg']}.") from None


def _check_syntax(content: bytes) -> None:
    """Count JSON's punctuation outside its strings, before anything is built from it."""
    if len(content) <= min(most for _, most in MAX_SYNTAX.values()):
        return
    text = np.frombuffer(content.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    outside = text[~np.logical_xor.accumulate(text == ord('"'))]
    for what, (marks, most) in MAX_SYNTAX.items():
        if (count := sum(np.count_nonzero(outside == mark) for mark in marks)) > most:
            raise InputError(f"body: it has {count:,} {what}. Give {most:,} at most.")


def _request(body: BaseModel, scorer: Scorer | None) -> Request:
    """The server's scorer stands in for the ranker, so it applies where that would."""
    given = vars(body)
    for name, value in given.items():
        limit = OPTIONS[name].http_limit
        if limit and isinstance(value, dict | list) and (count := _count_values(value)) > limit:
            raise InputError(f"{name}: found {count:,} values. Give {limit:,} at most.")
    if (count := sum(map(_count_values, given["boost"] or ()))) > MAX_VALUES:
        raise InputError(f"boost: found {count:,} values. Give {MAX_VALUES:,} at most.")
    is_ranked = given["rank"] and given["similar_to"] is None and given["goes_with"] is None
    request = Request(**given, scorer=scorer if is_ranked else None)
    # The work of these stages grows faster than k.
    if request.k > MAX_CANDIDATES and (request.max_per or request.diversity or request.reasons):
        raise InputError(
            f"k: found {request.k:,}. With max_per, diversity or reasons, "
            f"ask for {MAX_CANDIDATES:,} at most."
        )
    return request


def _count_values(value: Any) -> int:
    if isinstance(value, Mapping):
        return sum(map(_count_values, value.values()))
    return len(value) if isinstance(value, list) else 1
