"""Runs the reading of a source over its parts, in this process or wherever the caller runs them."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import pyarrow as pa

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Batch, Flaw, Part, place
from twotower.tables.files import InputFile
from twotower.tables.formats import read_batches
from twotower.tables.names import matches, missing, quote
from twotower.tables.spelling import ColumnFormat, Survey, column_formats
from twotower.tables.values import Reading, as_text

SAMPLE_ROWS = 20_000
Formats = dict[str, ColumnFormat]


@dataclass
class Findings:
    """What reading some batches found. It is small however many rows they had."""

    rows: int = 0
    """How many were kept."""
    surveys: defaultdict[str, Survey] = field(default_factory=lambda: defaultdict(Survey))
    header: dict[str, None] = field(default_factory=dict)
    """The names of the columns, as an ordered set."""
    semicolons: bool = False
    bad_rows: int = 0
    first_bad: tuple[str, str] | None = None
    """Its place, and what is wrong there."""
    timed_events: int = 0
    nearest_times: list[int] = field(default_factory=list)
    """Of the events that match `where`: the first, and the last before the as-of."""

    def add(self, later: "Findings") -> None:
        self.rows += later.rows
        for name, found in later.surveys.items():
            self.surveys[name].add(found)
        self.header |= later.header
        self.semicolons |= later.semicolons
        self.bad_rows += later.bad_rows
        self.first_bad = self.first_bad or later.first_bad
        self.timed_events += later.timed_events
        self.nearest_times += later.nearest_times

    def note_bad(self, batch: Batch, readings: list[tuple[str, Reading]], kept: np.ndarray) -> None:
        """Count the kept rows that are ragged, or that a reading of a column found bad."""
        flaws = [*batch.flaws, *(_flaw(batch, *named) for named in readings)]
        if (bad := kept & np.logical_or.reduce([flaw.rows for flaw in flaws])).any():
            at = int(bad.argmax())
            explain = next(flaw.explain for flaw in flaws if flaw.rows[at])
            self.bad_rows = int(bad.sum())
            self.first_bad = place(batch.file, batch.unit, batch.lines[at]), explain(at)


def _flaw(batch: Batch, name: str, reading: Reading) -> Flaw:
    def explain(at: int) -> str:
        value = as_text(batch.columns[name][at : at + 1])[0].as_py() or ""
        return f", column {quote(name)}: {quote(value)} {reading.advice}"

    return Flaw(reading.bad, explain)


class Reader(ABC):
    """Types the batches of one source. It pickles, so that executors can each take some parts."""

    source: Source
    names: list[str]
    """The columns that it reads."""

    @abstractmethod
    def read(self, batch: Batch, formats: Formats) -> tuple[pa.Table, Findings]:
        """The rows to keep. Their schema depends on the formats alone."""

    @abstractmethod
    def no_rows(self, findings: Findings) -> InputError: ...

    def formats(self, findings: Findings) -> Formats:
        decimal = self.source.decimal
        return column_formats(findings.surveys, self.names, decimal, findings.semicolons)

    def tables(
        self, parts: Sequence[Part], formats: Formats, total: Findings
    ) -> Iterator[pa.Table]:
        """The typed rows of some parts. What they show is added to `total`."""
        for part in parts:
            for batch in read_batches(part, self.source, self.names):
                rows, found = self.read(batch, formats)
                found.rows, found.semicolons = len(rows), batch.semicolons
                found.header = dict.fromkeys(batch.header)
                total.add(found)
                yield rows

    def survey(self, parts: Sequence[Part], max_batches: int | None = None) -> Findings:
        """What the parts show, with nothing assumed."""
        found = Findings()
        for _ in islice(self.tables(parts, self.formats(Findings()), found), max_batches):
            pass
        return found

    def run(self, first: Part, read_all: Callable[[Formats], Findings]) -> Findings:
        """Read a source with `read_all`, and raise what is wrong with it.

        A column's format depends on all its values, but the first rows nearly always show it. So
        all is read in the formats of a sample, and again only if the whole turns out to differ.
        """
        assumed = self.formats(self.survey([replace(first, max_rows=SAMPLE_ROWS)], max_batches=1))
        found = read_all(assumed)
        while self.formats(found) != assumed:
            assumed = self.formats(found)
            found = read_all(assumed)
        for name in self.names:  # a key of JSON Lines may be missing from any one batch
            if found.header and not matches(name, list(found.header)):
                raise missing(name, list(found.header), self.source.name, self.source)
        if found.first_bad:
            others = f" (the first of {found.bad_rows:,} such rows)" if found.bad_rows > 1 else ""
            raise InputError(others.join(found.first_bad))
        if not found.rows:
            raise self.no_rows(found)
        return found

    def read_files(self, files: Sequence[InputFile]) -> pa.Table:
        """The whole source, in this process and in memory."""
        parts, tables = [Part(file.path, file.size) for file in files], list[pa.Table]()

        def read_all(formats: Formats) -> Findings:
            found = Findings()
            tables[:] = self.tables(parts, formats, found)
            return found

        self.run(parts[0], read_all)
        return pa.concat_tables(tables)
