"""What the held-out users' lists look like, as a verdict keeps it for the report."""

from pydantic import BaseModel


class PopularityBand(BaseModel, frozen=True):
    """Items of about the same popularity, such as the top 1%."""

    name: str
    items: int
    targets: int
    """How many held-out events are on these items."""
    recall: float | None
    """The share of those events whose item was recommended."""
    events: float
    """These items' share of all held-out events."""
    shown: float
    """Their share of the users' top tens."""


class ExampleUser(BaseModel, frozen=True):
    """Items by their titles. It has no user id."""

    history: list[str]
    recommended: list[str]
    next: list[str]


class ListStats(BaseModel, frozen=True):
    """What the held-out users' lists look like, for the report."""

    k: int
    users: int
    bands: list[PopularityBand]
    covered: int
    """How many distinct items the lists hold."""
    changed: float | None = None
    """The share of a top ten that is not in the live version's."""
    examples: list[ExampleUser]
