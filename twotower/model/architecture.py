"""towers.json: the sizes and constants that give stored weights their meaning. No torch.

Stored towers run with the values in their own file, so `DEFAULTS` may change freely. A new field
also needs a value in `FORMAT_1`: the one that towers saved without the field were trained with.
"""

import json
from pathlib import Path

from pydantic import BaseModel, Field

from twotower.features.tokens import DEFAULT_TEXT_RULES, TextRules

ARCHITECTURE = "towers.json"
SECOND = 1_000_000  # in microseconds


class Hyperparameters(BaseModel, frozen=True):
    """The part of an architecture that a warm start inherits."""

    event_layers: int
    """In how many layers events read the events before them. One more layer reads the result."""
    attention_width: int
    """The size of the user tower's hidden vectors: a multiple of 8 and of the heads."""
    attention_heads: int
    feed_forward_width: int
    dropout: float
    """In the user tower, while it trains."""
    age_edges: tuple[int, ...]
    """Where each bucket of time differences after the first starts, in microseconds."""
    step_edges: tuple[int, ...]
    """The same for distances in baskets. A basket is a user's events of one time."""
    masked_logit: float
    """The attention bias of an event that may not be read."""
    sharpness_scale: float
    """The inverse temperature before training. A query learns its own, up to twice this."""
    popularity_scale: float
    """The largest weight that a query can give to popularity."""
    popularity_offset: float
    """Subtracted before that weight's sigmoid. 0.7 starts it at a third of the largest."""
    item_popularity_scale: float
    """Multiplies an item's log popularity, to keep it in the range of the other dimensions."""
    item_popularity_smoothing: float
    """Added to each item's expected share of the events, as a multiple of the mean share."""
    dislike_scale: float
    """The most by which a user's dislikes lower an item's score."""
    text: TextRules


class Architecture(Hyperparameters, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """The contents of towers.json."""

    dim: int
    """The length of a vector, including the last dimension, which carries popularity."""
    max_history: int
    """How many of a user's newest events are read."""
    vector_widths: dict[str, int] = Field(validation_alias="widths", serialization_alias="widths")
    """The length of each of the catalogue's vector columns, by its stored name."""
    event_types: dict[str, float] = {}
    """The weight of each type of event that the user tower reads."""


# For towers that are trained from scratch. `training.sizing` adapts them to the log.
DEFAULTS = Hyperparameters(
    event_layers=1,
    attention_width=64,
    attention_heads=2,
    feed_forward_width=128,
    dropout=0.05,
    age_edges=(1, *(SECOND * 3**power for power in range(1, 18))),  # up to 4 years
    step_edges=(1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64),
    masked_logit=-1e4,
    sharpness_scale=10.0,
    popularity_scale=15.0,
    popularity_offset=0.7,
    item_popularity_scale=0.1,
    item_popularity_smoothing=0.1,
    dislike_scale=6.0,
    text=DEFAULT_TEXT_RULES,
)

# A towers.json of format 1 lacks these fields. Its weights were trained with these values,
# so they must never change.
FORMAT_1 = Hyperparameters(
    event_layers=1,
    attention_width=64,
    attention_heads=2,
    feed_forward_width=128,
    dropout=0.2,
    age_edges=(1, *(SECOND * 3**power for power in range(1, 18))),
    step_edges=(1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64),
    masked_logit=-1e4,
    sharpness_scale=10.0,
    popularity_scale=15.0,
    popularity_offset=0.7,
    item_popularity_scale=0.1,
    item_popularity_smoothing=0.1,
    dislike_scale=6.0,
    text=TextRules(
        max_characters=2000,
        unspaced_scripts=r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー",
    ),
)


def default_hyperparameters() -> Hyperparameters:
    return DEFAULTS


def default_dim(rows: int) -> int:
    """Longer vectors tell more words apart. A small catalogue has few, and a large one's vectors
    must fit in memory.
    """
    return 256 if 5000 < rows <= 50_000 else 128 if rows <= 500_000 else 64


def write_architecture(folder: Path, architecture: Architecture) -> None:
    (folder / ARCHITECTURE).write_text(architecture.model_dump_json(indent=1), encoding="utf-8")


def read_architecture(folder: Path) -> Architecture:
    stored = json.loads((folder / ARCHITECTURE).read_bytes())
    return Architecture.model_validate(FORMAT_1.model_dump() | stored)
