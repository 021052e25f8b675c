"""JSON Lines. Values come out as text, like a CSV file's, so one key may mix types."""

import codecs
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.config.inputs import Source
from twotower.errors import InputError
from twotower.tables.batch import Batch, Part
from twotower.tables.formats.text import compression_of, open_bytes, read_blocks, split_lines
from twotower.tables.limits import MAX_JSON_DEPTH
from twotower.tables.names import check_width, matches, quote
from twotower.tables.sql import select
from twotower.tables.values import fits, keep, to_mask


def split(whole: Part, source: Source, size: int) -> Iterator[Part]:
    """Cut at line ends, which can be found in the bytes only where they are plain UTF-8."""
    start, end, line = 0, 0, 1
    if not compression_of(whole.path) and codecs.lookup(source.encoding).name == "utf-8":
        with open_bytes(whole.path) as (stream, _):
            while data := stream.read(size):
                if b"\n" in data:
                    cut = end + data.rindex(b"\n") + 1
                    yield Part(whole.path, cut - start, range(start, cut), line)
                    start, line = cut, line + data.count(b"\n")
                end += len(data)
    if start < whole.size:
        yield Part(whole.path, whole.size - start, range(start, end) if start else None, line)


def read(part: Part, source: Source, names: Sequence[str], every_column: bool) -> Iterator[Batch]:
    for first, block in read_blocks(part, source):
        texts = pc.utf8_trim_whitespace(split_lines(block))
        filled = np.flatnonzero(pc.binary_length(texts))[: part.max_rows]
        if not len(filled):
            continue
        objects = _objects(texts.take(filled), first + filled, part.path)
        keys = pc.unique(objects.keys).to_pylist()
        check_width(keys, part.path)
        columns, strings, numbers = {}, set(), {}
        for name in keys if every_column else names:
            # A key may be "User ID" in some rows, and "USER_ID" in others.
            if found := [pc.map_lookup(objects, keys[at], "first") for at in matches(name, keys)]:
                columns[name], numbers[name] = _cells(pc.coalesce(*found))
                if any(fits(written, r'"[-+]?\d.*|\[".*').any() for written in found):
                    strings.add(name)
        yield Batch(part, first + filled, keys, columns, strings=strings, json_numbers=numbers)


def _objects(texts: pa.Array, lines: np.ndarray, path: str) -> pa.Array:
    """Each line as a map from its keys to their values, which are still written in JSON."""
    objects = select("""try(from_json(text, '"MAP(VARCHAR, JSON)"'))""", texts)
    if (at := pc.index(objects.is_null(), True).as_py()) >= 0:
        raise InputError(
            f"{path}, line {lines[at]}: {quote(texts[at].as_py())} is not one whole JSON object.\n"
            "JSON Lines has one object on each line, with no key twice, and no array, commas or "
            "comments around them."
        )
    if (too_deep := ~fits(texts, _nested(MAX_JSON_DEPTH))).any():
        raise InputError(
            f"{path}, line {lines[too_deep][0]}: the JSON is nested more than {MAX_JSON_DEPTH} "
            "deep.\nWrite each row as an object of plain values and lists."
        )
    return objects


def _nested(depth: int) -> str:
    """A pattern for JSON whose brackets, outside its strings, are at most this deep."""
    deeper = rf"|[\[{{]{_nested(depth - 1)}[\]}}]" if depth else ""
    return rf'(?:"(?:[^"\\]|\\.)*"|[^"\[\]{{}}]{deeper})*'


def _cells(written: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values as text, or as doubles if all suit that; and which of them are numbers."""
    written = keep(written, pc.not_equal(written, "NaN"))  # how Python writes a missing number
    is_number = fits(written, r"-?(?:\d.*|infinity)")
    if (to_mask(written.is_valid()) & ~is_number).any():
        return select("text ->> '$'", written), is_number
    is_exact = fits(written, r"-?\d+").sum() == is_number.sum() or fits(written, r"-?\d{16,}").any()
    return written if is_exact else written.cast(pa.float64()), is_number
