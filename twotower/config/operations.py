"""Settings that judge, keep or place a build without changing it."""

from pydantic import Field, NonNegativeFloat, NonNegativeInt

from twotower.config.section import Section


class Gate(Section):
    tolerance: float = Field(default=0.05, ge=0, le=1)
    """The share of the live version's recall that a candidate may lose, beyond noise."""
    shift: float = Field(default=0.2, ge=0, le=1)
    """The share that the input may lose: of a day's users, the items, or a column's values."""
    lag_hours: NonNegativeInt = 0
    """How long before the as-of's midnight, in UTC, the log may always end."""


class Prune(Section):
    keep: NonNegativeInt = 3
    """How many rollback targets stay."""
    grace_hours: NonNegativeFloat = 48
    """How long any other version stays after it left service, or after it was built."""


class Spark(Section):
    master: str = "local[*]"
    """Spark's master URL. If it is not set, a DAG uses its Spark connection's."""
    conf: dict[str, str | int | float | bool] = {}
    """Spark properties, with their names in quotes. They never reach the store or a log."""
