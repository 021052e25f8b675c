"""Lists for every user. With this table, each promotion is followed by an export."""

from pydantic import Field, PositiveInt

from twotower.config.section import Location, Section


class Export(Section):
    path: Location = Field("exports", validate_default=True)
    """The folder or URL that gets a folder for each export."""
    k: int = Field(100, ge=1, le=10_000)
    """How many items each user gets."""
    keep: PositiveInt = 3
    """How many exports stay, since they hold users' data. Each new one deletes the older."""
