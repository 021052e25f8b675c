"""Lists for every user. With this table, each night's promotion is followed by an export."""

from typing import Any

from pydantic import Field, PositiveInt

from twotower.config.section import Location, Section


class Export(Section):
    path: Location = Field("exports", validate_default=True)
    """The folder or URL that gets a folder for each exported version."""
    keep: PositiveInt = 3
    """How many exports stay. They hold users' data, so each new one deletes the older ones."""
    k: PositiveInt = 100
    """How many items each user gets."""
    where: dict[str, Any] = {}
    """A filter, as in a request."""
    max_per: dict[str, PositiveInt] = {}
    """For each column, the most items with any one value, as in a request."""
    diversity: float = Field(0, ge=0, le=1)
    """The weight of being unlike the items above, as in a request."""
    reasons: bool = False
    """Whether each item comes with a reason."""
