"""What a column of the user's input is used for, and what kind of values it holds."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

LISTED = "listed"
"""In the `catalog` table and in a file of changes: false for an item that is withdrawn."""


class Role(StrEnum):
    """One column may have several roles: a price is often both numeric and a filter."""

    TEXT = "text"
    CATEGORICAL = "categorical"
    NUMERIC = "numeric"
    FILTER = "filter"
    IMAGE = "image"
    VECTOR = "vector"
    CONTEXT = "context"
    """Describes the moment of an event, such as the device."""
    ENCODED = "encoded"
    """The output of a pretrained encoder, named "text" or "image" for what it read."""


class ColumnType(StrEnum):
    """The type of a filterable column's values. A cell may hold one value or a list of them."""

    TEXT = "text"
    NUMBER = "number"
    BOOLEAN = "boolean"
    TIME = "time"


class InputColumn(NamedTuple):
    """A column of the user's input, in one of its roles."""

    role: Role
    name: str

    @property
    def stored(self) -> str:
        """Its name in a version's tables, such as "numeric:price". Part of the store's format."""
        return f"{self.role}:{self.name}"


def input_columns(stored_names: Iterable[str], *roles: Role) -> list[InputColumn]:
    """The input columns among a table's column names, in order: all, or those of some roles."""
    pairs = (stored.split(":", 1) for stored in stored_names if ":" in stored)
    found = (InputColumn(Role(role), name) for role, name in pairs)
    return [column for column in found if not roles or column.role in roles]
