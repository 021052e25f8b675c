"""Where the users' tables are, and which columns mean what."""

from typing import Any

from pydantic import PositiveInt

from twotower.config.section import Location, Section


class Source(Section):
    path: Location | None = None
    table: str | None = None
    separator: str | None = None
    columns: list[str] | None = None
    encoding: str = "utf-8"


class Events(Source):
    user: str = "user_id"
    item: str = "item_id"
    time: str = "timestamp"
    time_format: str | None = None
    timezone: str = "UTC"
    context: list[str] = []
    where: dict[str, Any] = {}
    window_days: PositiveInt | None = None


class Catalog(Source):
    id: str = "item_id"
    text: list[str] = []
    categorical: list[str] = []
    numeric: list[str] = []
    filterable: list[str] = []
    image: str | None = None
    vector: str | None = None


class Users(Source):
    id: str = "user_id"
    categorical: list[str] = []
    numeric: list[str] = []
