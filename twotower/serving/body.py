"""The JSON of the HTTP interface, and its limits."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from twotower.errors import InputError
from twotower.serving.request import Reason, Request

MAX_BYTES = 8 << 20
MAX_K = 100_000
MAX_IDS = 100_000
MAX_CANDIDATES = 2000
"""Also the largest k with the stages whose work grows faster than k."""
MAX_VALUES = 10_000

Texts = Annotated[list[str], Field(max_length=MAX_IDS, fail_fast=True)]


class Body(BaseModel):
    """Give one of history, user_id and similar_to. With none, the history is empty."""

    model_config = ConfigDict(
        extra="forbid",
        strict=True,
        use_attribute_docstrings=True,
        json_schema_extra={"examples": [{"user_id": "42", "k": 10}]},
    )

    history: Texts | None = None
    """Item ids, oldest first."""
    user_id: str | None = None
    """A user, with their history as of the build."""
    similar_to: str | None = None
    """An item id, for the items most like it."""
    times: Texts | None = None
    """An ISO time for each item of the history."""
    context: dict[str, Any] | None = None
    """Values of the user and context columns."""
    at: str | None = None
    """Now, as an ISO time; by default the version's as-of."""
    k: int = Field(Request.k, ge=0, le=MAX_K)
    where: dict[str, Any] | None = None
    """For each filterable column: a value, a list (any of), or lt, lte, gt and gte."""
    exclude: Texts | None = None
    exclude_seen: bool | None = None
    """By default as the version was configured."""
    exact: bool = False
    """Score every stored vector instead of searching the index."""
    rank: bool = True
    """False gives plain retrieval."""
    candidates: int | None = Field(None, ge=1, le=MAX_CANDIDATES)
    """How many retrieved items ranking and diversity choose from."""
    max_per: dict[str, int] | None = None
    """For each column, the most items with any one value."""
    diversity: float = Field(0, ge=0, le=1)
    """The weight of being unlike the items above, against the score."""
    reasons: bool = False


class Reply(BaseModel):
    version: str
    item_ids: list[str]
    scores: list[float]
    unknown_user: bool = False
    unknown_items: list[str] = []
    reasons: list[Reason | None] | None = None


def arguments(content: bytes) -> dict[str, Any]:
    """A body as the arguments of a Request, or InputError naming the field."""
    try:
        body = Body.model_validate_json(content)
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        name = ".".join(map(str, problem["loc"])) or "body"
        if problem["type"] == "extra_forbidden":
            known = ", ".join(Body.model_fields)
            raise InputError(f"{name:.60}: no such field. The fields are {known}.") from None
        raise InputError(f"{name:.60}: {problem['msg']}.") from None
    if body.k > MAX_CANDIDATES and (body.max_per or body.diversity or body.reasons):
        raise InputError(
            f"k: found {body.k:,}. With max_per, diversity or reasons, "
            f"ask for {MAX_CANDIDATES:,} at most."
        )
    for name, columns in (("where", body.where), ("context", body.context)):
        if columns and (count := _values(columns)) > MAX_VALUES:
            raise InputError(f"{name}: found {count:,} values. Give {MAX_VALUES:,} at most.")
    return vars(body)


def _values(columns: Mapping[str, Any]) -> int:
    return sum(len(cell) if isinstance(cell, list) else 1 for cell in columns.values())
