"""The JSON of the HTTP interface, and its limits. The body's fields are those of `Request`."""

from collections.abc import Mapping
from typing import Any, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from twotower.errors import InputError
from twotower.serving.request import MAX_CANDIDATES, OPTIONS, Reason, Request, Scorer, ValueKind

MAX_BYTES = 8 << 20
# A function cannot be sent, so a request's scorer is the server's own.
JSON_TYPES: dict[ValueKind, Any] = {
    ValueKind.ID: str,
    ValueKind.IDS: list[str],
    ValueKind.ID_SET: list[str],
    ValueKind.TIME: str,
    ValueKind.TIMES: list[str],
    ValueKind.TYPES: list[str | float],
    ValueKind.FLAG_OR_TYPES: bool | list[str | float],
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


def parse_request(content: bytes, scorer: Scorer | None) -> Request:
    """Raises InputError, whose message starts with the field's name."""
    try:
        given = vars(Body.model_validate_json(content))
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        name = ".".join(map(str, problem["loc"])) or "body"
        if problem["type"] == "extra_forbidden":
            known = ", ".join(Body.model_fields)
            raise InputError(f"{name:.60}: no such field. The fields are {known}.") from None
        raise InputError(f"{name:.60}: {problem['msg']}.") from None
    for name, value in given.items():
        limit = OPTIONS[name].http_limit
        if limit and isinstance(value, dict | list) and (count := _count_values(value)) > limit:
            raise InputError(f"{name}: found {count:,} values. Give {limit:,} at most.")
    request = Request(**given, scorer=scorer)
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
