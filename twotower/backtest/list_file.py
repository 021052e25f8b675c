"""A file of the lists that another system recommends.

It has a row for each user and item, or a row for each user with a list of items, as an export has.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import ColumnType
from twotower.config.inputs import Events, Source
from twotower.config.section import resolve
from twotower.errors import InputError
from twotower.tables import values
from twotower.tables.batch import Batch, Part
from twotower.tables.files import list_files
from twotower.tables.formats import read_batches
from twotower.tables.inference import TableSchema, cells_to_parse, profile
from twotower.tables.names import matches, quote
from twotower.tables.reader import ReadStats, SourceReader
from twotower.times import now

ORDERS = {"rank": "ascending", "position": "ascending", "score": "descending"}
"""The columns that may order a user's rows. With none, the file's own order does."""


class ListFile(Source):
    @property
    def section(self) -> str:
        return "--lists"


@contextmanager
def _with_advice_for_lists() -> Iterator[None]:
    """Errors of reading tell people to set a key of the config, and this file has none."""
    try:
        yield
    except InputError as error:
        found, _, advice = str(error).partition("\n")
        sentences = [each for each in re.split(r"(?<=\.) ", advice) if "--lists" not in each]
        advice = (
            " ".join(sentences) or "Give --lists a Parquet file, or CSV in UTF-8 with a header."
        )
        raise InputError(f"{found}\n{advice}") from None


class ListReader(SourceReader):
    """Keeps the rows of the wanted users only, so the file may be of any size."""

    @_with_advice_for_lists()
    def __init__(self, name: str, events: Events) -> None:
        """Find the file's columns, so that a wrong file is refused before any training."""
        try:
            self.source = ListFile(path=resolve(name, Path()))
        except ValueError as error:
            raise InputError(f"--lists: {error}.") from None
        self._files = list_files(self.source, now())
        users, items = [events.user, "user_id"], [events.item, "item_id", "item_ids"]
        first = Part(self._files[0].path, self._files[0].size, max_rows=1)
        batch = next(read_batches(first, self.source, [*users, *items], every_column=True), None)
        if batch is None:
            raise self.no_rows(ReadStats())
        user, item, self._order = (
            next((name for name in names if matches(name, batch.header)), None)
            for names in (users, items, ORDERS)
        )
        if not (user and item):
            raise InputError(
                f"{self.source.name}: its columns are {', '.join(map(quote, batch.header[:40]))}.\n"
                f"Give it a header with {events.user}, {events.item} and, unless each user's rows "
                "are best first, rank or score."
            )
        self._user, self._item, self._wanted = user, item, pa.array([], pa.string())
        self.names = [user, item, *filter(None, [self._order])]
        self.types = dict.fromkeys(self.names[2:], ColumnType.NUMBER)

    @_with_advice_for_lists()
    def lists(self, user_ids: Sequence[str]) -> dict[str, list[str]]:
        """The lists of those of these users that the file has, best first and with no id twice."""
        self._wanted = pa.array(user_ids, pa.string())
        table = self.read_files(self._files)
        if self._order:
            table = table.sort_by([("order", ORDERS[self._order])])
        rows = table.group_by("user_id", use_threads=False).aggregate([("item_id", "list")])
        pairs = zip(rows["user_id"].to_pylist(), rows["item_id_list"].to_pylist(), strict=True)
        return {user: list(dict.fromkeys(items)) for user, items in pairs}

    def read(self, batch: Batch, schema: TableSchema) -> tuple[pa.Table, ReadStats]:
        found, cells = ReadStats(), batch.columns
        users, item_cells = values.ids(cells[self._user]), cells[self._item]
        if self._item == "item_ids" or pa.types.is_list(item_cells.type):
            items = values.read_lists(item_cells, values.ids)
        else:
            items = values.ids(item_cells)
        results = [(self._user, users), (self._item, items)]
        item_ids = values.elements(items.values)
        sizes = values.count_by_row(items.values, np.ones(len(item_ids), bool))
        rows = np.arange(len(sizes)).repeat(sizes)
        columns = {"user_id": users.values.take(rows), "item_id": item_ids}
        if name := self._order:
            found.profiles[name] = profile(cells[name])
            column = cells_to_parse(batch, name, schema[name])
            order = values.numbers(column, schema[name].decimal, self.source.section)
            results.append((name, order))
            columns["order"] = order.values.take(rows)
        found.note_bad(batch, results, np.ones(len(batch.lines), bool))
        is_wanted = pc.and_(pc.is_in(columns["user_id"], self._wanted), item_ids.is_valid())
        return pa.table(columns).filter(is_wanted), found

    def no_rows(self, stats: ReadStats) -> InputError:
        return InputError(
            f"{self.source.name}: it has no list for any user with hidden events.\n"
            "Ids are compared as text. Write them as the log does, leading zeros included."
        )
