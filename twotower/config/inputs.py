"""Where the users' tables are, and which columns mean what."""

import io
import math
from collections.abc import Collection
from datetime import datetime
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import Field, FiniteFloat, PositiveInt, field_validator, model_validator
from pydantic_core import to_jsonable_python

from twotower.columns import ColumnType
from twotower.config.section import Location, Name, Section
from twotower.errors import InputError
from twotower.event_types import MAX_TYPES, type_name
from twotower.where import parse_where

DATE = "{date}"


class Source(Section):
    path: Location | None = None
    """A file, folder or glob of Parquet, CSV or JSON Lines; {date} stands for the as-of date."""
    table: str | None = None
    """A table of Spark's catalogue, in place of `path`."""
    separator: str | None = Field(default=None, pattern=r'^[^"\r\n]+$')
    """What stands between the fields of a text file; found from the file by default."""
    columns: list[str] | None = Field(default=None, min_length=1)
    """The column names of a text file that has no header."""
    encoding: str = "utf-8"
    """The encoding of a text file."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of numbers written as text; found from the values by default."""
    time_format: str | None = Field(default=None, min_length=1)
    """How times are written, as "%d/%m/%Y %H:%M" or "seconds"; found from the values by default."""
    timezone: str = "UTC"
    """The zone of times that name none, such as "Europe/Berlin"."""

    @property
    def name(self) -> str:
        """What messages call this source."""
        return self.path or f"table {self.table}"

    @property
    def is_dated(self) -> bool:
        return DATE in (self.path or "")

    @property
    def section(self) -> str:
        return f"[{type(self).__name__.lower()}]"

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if bool(self.path) == bool(self.table):
            raise ValueError("needs either path or table")
        return self

    @field_validator("separator")
    @classmethod
    def _tab(cls, separator: str | None) -> str | None:
        return "\t" if separator == r"\t" else separator  # TOML's single quotes keep the backslash

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        try:
            io.TextIOWrapper(io.BytesIO(), encoding)
        except LookupError:
            raise ValueError(f'"{encoding}" is not an encoding, as "cp1252" is') from None
        return encoding

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        try:
            ZoneInfo(zone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f'"{zone}" is not a time zone, as "Europe/Berlin" is') from None
        return zone


class Events(Source):
    user: str = "user_id"
    """The column of user ids."""
    item: str = "item_id"
    """The column of item ids."""
    time: str = "timestamp"
    """The column of event times."""
    type: str | None = None
    """A column that says what kind of event each is, such as a view, a purchase or four stars."""
    types: dict[str, FiniteFloat] = {}
    """How much each type is worth predicting, as { view = 1, purchase = 6, return = -6 }. 0 is only
    read as history, a negative weight is a dislike, and a type that is not named is left out."""
    context: list[str] = []
    """Columns that describe the moment of an event, such as the device, for the user tower."""
    where: dict[str, Any] = {}
    """Keeps matching events only: by column, a value, a list, or lt, lte, gt, gte and ne."""
    window_days: PositiveInt | None = None
    """Reads only this many days before the as-of time; all of them by default."""
    guests: list[Name] | None = None
    """User ids that are not one person, to leave out beside those that have far too many events.
    An empty list leaves none out."""

    @field_validator("types", mode="before")
    @classmethod
    def _type_names(cls, types: Any) -> Any:
        if not isinstance(types, dict):
            return types
        named: dict[str, Any] = {}
        for key, weight in types.items():
            if isinstance(weight, dict):  # TOML reads 4.5 = 1 as a table 4 with a key 5
                raise ValueError(
                    f'a type with a dot needs quotes: "{key}.{next(iter(weight), "")}"'
                )
            if (name := type_name(str(key))) in named or not name:
                raise ValueError(f'"{key}" is blank, or another spelling of a type before it')
            named[name] = weight
        return named

    @model_validator(mode="after")
    def _typed_or_not(self) -> Self:
        if self.type and not self.types:
            raise ValueError("type needs types, such as types = { view = 1, purchase = 6 }")
        if self.types and not self.type:
            raise ValueError('types needs type, the column that holds them: type = "event"')
        if self.types and max(self.types.values()) <= 0:
            raise ValueError("types needs a weight over 0, or there is nothing to predict")
        if len(self.types) > MAX_TYPES:
            raise ValueError(f"types names {len(self.types)} types; the most is {MAX_TYPES}")
        return self

    @field_validator("where")
    @classmethod
    def _conditions(cls, where: dict[str, Any]) -> dict[str, Any]:
        """Event columns have no declared types, so each value's own type says how to read one."""
        try:
            conditions = parse_where(where)
        except InputError as error:
            raise ValueError(str(error).removeprefix("where.").rstrip(".")) from None
        for condition in conditions:
            if not condition.values or any(map(_is_blank, condition.values)):
                raise ValueError(f"{condition.column} needs a value that is not blank or infinite")
            for _, bound in condition.bounds:
                if isinstance(bound, str) and not is_iso_time(bound):
                    raise ValueError(
                        f"a range on {condition.column} needs a number or a date, not {bound!r}"
                    )
        # A plan is stored as JSON, so a date is kept as the text that it would come back as.
        return dict(to_jsonable_python(where))


class Catalog(Source):
    id: str = "item_id"
    """The column of item ids."""
    text: list[str] = []
    """Columns of free text, such as the title."""
    categorical: list[str] = []
    """Columns with one label or a list of labels for each item."""
    numeric: list[str] = []
    """Columns of numbers, such as the price."""
    filterable: list[str] = []
    """Columns that a request's `where` may name."""
    types: dict[str, ColumnType] = {}
    """Each filterable column's type, where its values should not decide: "text", "number",
    "boolean" or "time"."""
    image: str | None = None
    """A column with the path or URL of each item's picture."""
    vector: str | None = None
    """A column with a vector of your own for each item, all of one length."""
    changes: Location | None = Field(default=None, exclude=True)
    """Files of changed rows for `twotower update`: a file, folder or glob."""

    def with_only(self, names: Collection[str]) -> Self:
        """The same source, of which only these columns are read."""
        lists = ("text", "categorical", "numeric", "filterable")
        update: dict[str, object] = {k: [n for n in getattr(self, k) if n in names] for k in lists}
        update |= {key: None for key in ("image", "vector") if getattr(self, key) not in names}
        return self.model_copy(update=update)

    @property
    def declared_types(self) -> dict[str, ColumnType]:
        """The types that the config gives to filterable columns."""
        numbers = {name: ColumnType.NUMBER for name in self.numeric if name in self.filterable}
        return numbers | self.types

    @model_validator(mode="after")
    def _types_of_filters(self) -> Self:
        for name, kind in self.types.items():
            if name not in self.filterable:
                raise ValueError(f"types names {name}, which is not in filterable")
            if name in self.numeric and kind is not ColumnType.NUMBER:
                raise ValueError(f'{name} is in numeric, so its type is "number", not "{kind}"')
        return self


class Users(Source):
    id: str = "user_id"
    """The column of user ids."""
    categorical: list[str] = []
    """Columns with one label or a list of labels for each user."""
    numeric: list[str] = []
    """Columns of numbers, such as the age."""


def is_iso_time(text: str) -> bool:
    try:
        return bool(datetime.fromisoformat(text))
    except ValueError:
        return False


def _is_blank(value: object) -> bool:
    return math.isinf(value) if isinstance(value, float) else not str(value).strip()
