"""The catalogue and the users: one row for each id, with a column for each role of a column."""

import json
import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import ColumnType, InputColumn, Role
from twotower.config.inputs import Catalog, Users
from twotower.errors import InputError
from twotower.tables import values
from twotower.tables.batch import Batch, Part, place
from twotower.tables.files import InputFile
from twotower.tables.names import quote
from twotower.tables.reader import Findings, Formats, Reader
from twotower.tables.spelling import ColumnFormat, Spelling, column_type, read_as, survey
from twotower.tables.values import Reading, to_mask

PLACE = ("file", "unit", "line")
"""Columns that say where each row was read, kept until repeated ids have been compared."""


class AttributeReader(Reader):
    """Reads items or users. `known_types` are those of the live version's filter columns."""

    source: Catalog | Users

    def __init__(
        self, source: Catalog | Users, known_types: Mapping[str, ColumnType] | None = None
    ) -> None:
        roles = {Role.CATEGORICAL: source.categorical, Role.NUMERIC: source.numeric}
        self.source, self.noun, self.types = source, "user", dict[str, ColumnType]()
        if isinstance(source, Catalog):
            self.noun = "item"
            self.types = {source.id: ColumnType.TEXT, **(known_types or {})} | source.declared_types
            roles = {Role.TEXT: source.text, **roles, Role.FILTER: source.filterable}
            roles[Role.IMAGE] = [source.image] if source.image else []
            roles[Role.VECTOR] = [source.vector] if source.vector else []
        self.key = f"{self.noun}_id"
        self.columns = [InputColumn(role, name) for role, names in roles.items() for name in names]
        self.names = list(dict.fromkeys([source.id, *(name for _, name in self.columns)]))

    def formats(self, findings: Findings) -> Formats:
        found = super().formats(findings)
        return {n: replace(form, type=self.types.get(n, form.type)) for n, form in found.items()}

    def read(self, batch: Batch, formats: Formats) -> tuple[pa.Table, Findings]:
        found, size, key = Findings(), len(batch.lines), self.source.id
        for name in {name for role, name in self.columns if role in (Role.NUMERIC, Role.FILTER)}:
            found.surveys[name] = survey(batch.columns[name], name in batch.strings)
        ids = values.ids(batch.columns[key])
        blank = f"is a blank id.\nGive the {self.noun} an id, or remove the row."
        readings = [(key, ids), (key, Reading(ids.values, to_mask(ids.values.is_null()), blank))]
        columns = {self.key: ids.values}
        for column in self.columns:
            name, form = column.name, formats[column.name]
            reading = self._read_column(batch.columns[name], column, form)
            columns[column.stored] = reading.values
            readings.append((name, reading))
            if column.role is Role.VECTOR:
                lengths = values.keep(reading.values.value_lengths(), ~reading.bad)
                found.surveys[name].vector_lengths = Counter(lengths.drop_null().to_pylist())
                usual = form.vector_length or 0
                advice = f"does not have {usual} numbers, as the others do.\nGive all one length."
                odd = to_mask(pc.not_equal(lengths, usual))
                readings.append((name, Reading(lengths, odd, advice)))
        found.note_bad(batch, readings, np.ones(size, bool))
        where = pa.repeat(batch.file, size), pa.repeat(batch.unit, size), batch.lines
        return pa.table(columns | dict(zip(PLACE, where, strict=True))), found

    def _read_column(self, cells: pa.Array, column: InputColumn, form: ColumnFormat) -> Reading:
        match column.role:
            case Role.TEXT:
                return values.prose(cells)
            case Role.CATEGORICAL:
                return values.read_lists(cells, values.labels)
            case Role.IMAGE:
                return Reading.sound(values.as_text(cells))
            case Role.VECTOR:
                return values.vectors(cells)
            case Role.NUMERIC:
                return values.numbers(cells, form.decimal, self.source.section)
        read = partial(read_as, form.type, form=form, source=self.source)
        reading = values.read_lists(cells, read) if form.is_list else read(cells)
        name = json.dumps(column.name, ensure_ascii=False)
        return reading._replace(
            advice=f'{reading.advice} This filter column has the type "{form.type}". To change '
            f'that, declare another in [catalog], such as types = {{ {name} = "text" }}.'
        )

    def no_rows(self, findings: Findings) -> InputError:
        return InputError(f"{self.source.name}: there are no {self.noun}s in it.\nCheck the input.")

    def warn_of_stray_text(self, findings: Findings) -> None:
        """A few words among numbers or dates make a filter column text, which is rarely meant."""
        for name, found in findings.surveys.items():
            words, total = found.spellings[Spelling.TEXT], found.spellings.total()
            is_free = name not in self.types and Spelling.CODE not in found.spellings
            if is_free and 0 < 10 * words <= total:
                logging.getLogger("twotower").warning(
                    "%s: the filter column %s is read as text, because %d of its values are.",
                    *(self.source.name, quote(name), words),
                )

    def read_files(self, files: Sequence[InputFile]) -> pa.Table:
        """Rows that repeat an id with the same values are merged."""
        rows = super().read_files(files)
        ids = rows[self.key].combine_chunks().dictionary_encode().indices.to_numpy()
        _, firsts = np.unique(ids, return_index=True)
        repeats = np.flatnonzero(firsts[ids] != np.arange(len(rows)))
        earlier, later = (rows.take(at).to_pylist() for at in (firsts[ids[repeats]], repeats))
        pairs = [pair for pair in zip(earlier, later, strict=True) if self._difference(*pair)]
        if pairs:
            raise self.conflict(len({one[self.key] for one, _ in pairs}), *pairs[0])
        return rows.take(firsts).drop_columns(list(PLACE))

    def conflict(self, count: int, one: dict[str, Any], other: dict[str, Any]) -> InputError:
        """The error for `count` ids with several different rows, of which these are two."""
        column = self._difference(one, other)
        assert column
        first, second = (
            f"{json.dumps(row[column.stored], ensure_ascii=False, default=str)[:80]} at "
            + place(*(row[name] for name in PLACE))
            for row in (one, other)
        )
        return InputError(
            f"{self.source.name}: {count:,} {self.noun} id{'s appear' if count > 1 else ' appears'}"
            f" twice with different values. First: {quote(one[self.key])}, whose "
            f"{quote(column.name)} is {first} and {second}.\nKeep one row for each {self.noun}."
        )

    def _difference(self, one: dict[str, Any], other: dict[str, Any]) -> InputColumn | None:
        return next((c for c in self.columns if one[c.stored] != other[c.stored]), None)


def filter_types(
    source: Catalog, files: Sequence[InputFile], names: Collection[str]
) -> dict[str, ColumnType]:
    """The types of these filter columns, as the config declares or else the files show them.

    An undeclared column is left out if it has no values, or belongs to a table, which needs Spark.
    """
    unused = {"text": (), "categorical": (), "numeric": (), "image": None, "vector": None}
    types = AttributeReader(source).types
    if not source.table and (unknown := [name for name in names if name not in types]):
        reader = AttributeReader(source.model_copy(update=unused | {"filterable": unknown}))
        surveys = reader.survey([Part(file.path, file.size) for file in files]).surveys
        types |= {name: kind for name in unknown if (kind := column_type(surveys[name]))}
    return {name: types[name] for name in names if name in types}
