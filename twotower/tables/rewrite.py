"""Text files become Parquet of text with line numbers, which Spark can then split among tasks."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from twotower.config.inputs import Source
from twotower.store.folder import Folder
from twotower.tables.delimited import read_rows
from twotower.tables.header import find_header
from twotower.tables.names import matches, position
from twotower.tables.partitions import partition_values
from twotower.tables.text import numbered_lines


def schema_of(texts: list[str]) -> pa.Schema:
    strings = [(name, pa.string()) for name in (*texts, "flaw", "file")]
    return pa.schema([*strings, ("line", pa.int64())])


def slots(wanted: list[str]) -> list[str]:
    """What the wanted columns are called inside this layer, where users' names never appear."""
    return [f"c{i}" for i in range(len(wanted))]


@dataclass(frozen=True)
class Rewrite:
    """Pickles, so that executors can each take some of the files."""

    source: Source
    wanted: list[str]

    def csv(self, path: str, target: Folder) -> str:
        """Write the wanted columns, and return the file's separator."""
        folders = partition_values(path)
        header = find_header(path, self.source, self.wanted)
        picks: list[int | str] = []
        for name in self.wanted:
            if not matches(name, header.names) and (keys := matches(name, list(folders))):
                picks.append(list(folders.values())[keys[0]])
            else:
                picks.append(position(name, header.names, path, self.source))
        schema = schema_of(slots(self.wanted))
        with _writer(target, schema) as writer:
            for rows in read_rows(path, self.source, header):
                size = len(rows)
                cells = [rows[p] if isinstance(p, int) else pa.repeat(p, size) for p in picks]
                place = [pa.repeat(path, size), rows["line"]]
                writer.write_table(pa.table([*cells, rows["flaw"], *place], schema=schema))
        return header.separator

    def json(self, path: str, target: Folder) -> str:
        """Write the lines as they are. Spark parses them, since it allows mixed types in a key."""
        schema = schema_of(["text"])
        with _writer(target, schema) as writer:
            for rows in numbered_lines(path, self.source):
                flaws, files = pa.nulls(len(rows), pa.string()), pa.repeat(path, len(rows))
                writer.write_table(pa.table([rows[0], flaws, files, rows[1]], schema=schema))
        return ""


def _writer(target: Folder, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(target.path, schema, filesystem=target.filesystem)
