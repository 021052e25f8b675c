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
from twotower.tables.values import fits, keep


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
        texts, lines = texts.take(filled), first + filled
        if not len(texts):
            continue
        keys = _keys(texts, lines, part.path)
        columns, strings, numbers = {}, set(), {}
        for name, (text, types) in _values(texts, keys, keys if every_column else names).items():
            columns[name], numbers[name] = _typed(text, types), pc.equal(types, "DOUBLE")
            is_numeral = pc.and_(pc.equal(types, "VARCHAR"), fits(text, r"[-+]?\d.*"))
            if pc.any(pc.or_(is_numeral, pc.starts_with(text, '["'))).as_py():
                strings.add(name)
        yield Batch(part, lines, keys, columns, strings=strings, json_numbers=numbers)


def _keys(texts: pa.Array, lines: np.ndarray, path: str) -> list[str]:
    """The keys of all the objects, once it is checked that each line is one."""
    own_keys = select("CASE WHEN text[1] = '{' THEN try(json_keys(text)) END", texts)
    if (at := pc.index(own_keys.is_null(), True).as_py()) >= 0:
        raise InputError(
            f"{path}, line {lines[at]}: {quote(texts[at].as_py())} is not one whole JSON object.\n"
            "JSON Lines has one object on each line: no array, commas or comments around them."
        )
    if (too_deep := ~fits(texts, _nested(MAX_JSON_DEPTH))).any():
        raise InputError(
            f"{path}, line {lines[too_deep][0]}: the JSON is nested more than {MAX_JSON_DEPTH} "
            "deep.\nWrite each row as an object of plain values and lists."
        )
    keys: list[str] = pc.unique(own_keys.flatten()).to_pylist()
    check_width(keys, path)
    return keys


def _nested(depth: int) -> str:
    """A pattern for JSON whose brackets, outside its strings, are at most this deep."""
    deeper = rf"|[\[{{]{_nested(depth - 1)}[\]}}]" if depth else ""
    return rf'(?:"(?:[^"\\]|\\.)*"|[^"\[\]{{}}]{deeper})*'


def _values(
    texts: pa.Array, keys: list[str], names: Sequence[str]
) -> dict[str, tuple[pa.Array, pa.Array]]:
    """For each name that some key matches, its values as text and their JSON types."""
    matched = [(name, keys[at]) for name in names for at in matches(name, keys)]
    if not matched:
        return {}
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for _, key in matched]
    both = "[json_extract_string(text, $pointers), json_type(text, $pointers)]"
    found = select(both, texts, pointers=pointers)
    all_texts, all_types = pc.list_element(found, 0), pc.list_element(found, 1)
    values: dict[str, tuple[pa.Array, pa.Array]] = {}
    for at, (name, _) in enumerate(matched):
        text, types = pc.list_element(all_texts, at), pc.list_element(all_types, at)
        if name in values:  # "User ID" in some rows, and "USER_ID" in others
            earlier, its_types = values[name]
            types = pc.if_else(earlier.is_valid(), its_types, types)
            text = pc.coalesce(earlier, text)
        values[name] = text, types
    return values


def _typed(text: pa.Array, types: pa.Array) -> pa.Array:
    """Doubles, if the values are numbers that doubles can hold. Otherwise text."""
    kinds = set(pc.unique(types).to_pylist()) - {"BIGINT", "UBIGINT", "NULL", None}
    if kinds == {"DOUBLE"} and not fits(text, r"-?\d{16,}").any():
        return text.cast(pa.float64())
    # Python writes a missing number as a bare NaN.
    return keep(text, pc.or_(pc.not_equal(text, "NaN"), pc.equal(types, "VARCHAR")))
