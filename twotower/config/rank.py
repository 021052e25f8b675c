"""The second stage. With this table, even an empty one, each night trains a ranker."""

from pydantic import Field

from twotower.config.section import Section


class Rank(Section):
    candidates: int = Field(default=500, ge=10, le=2000)
    """How many retrieved items the ranker puts in a new order."""
