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
from twotower.tables.values import as_text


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
        spelled = {
            n: [keys[i] for i in matches(n, keys)] for n in (keys if every_column else names)
        }
        values, strings = _values(texts, sorted(set().union(*spelled.values())))
        columns = {name: _merged([values[k] for k in own]) for name, own in spelled.items() if own}
        as_strings = {name for name, own in spelled.items() if strings.intersection(own)}
        yield Batch(part.path, lines, keys, columns, strings=as_strings)


def _merged(columns: list[pa.Array]) -> pa.Array:
    """One column from keys that are spelled in several ways, such as "User ID" and "user_id"."""
    return columns[0] if len(columns) == 1 else pc.coalesce(*map(as_text, columns))


def _keys(texts: pa.Array, lines: np.ndarray, path: str) -> list[str]:
    """The keys of all the objects, once it is checked that each line is one."""
    brackets = pc.add(pc.count_substring(texts, "["), pc.count_substring(texts, "{"))
    for at in np.flatnonzero(brackets.to_numpy() > MAX_JSON_DEPTH):
        codes = np.frombuffer(texts[at].as_buffer(), np.uint8)
        steps = np.isin(codes, list(b"[{")).astype(int) - np.isin(codes, list(b"]}"))
        if steps.cumsum().max() > MAX_JSON_DEPTH:
            raise InputError(
                f"{path}, line {lines[at]}: the JSON is nested more than {MAX_JSON_DEPTH} deep.\n"
                "Write each row as an object of plain values and lists."
            )
    own_keys = select("CASE WHEN text[1] = '{' THEN try(json_keys(text)) END", texts)
    if (at := pc.index(own_keys.is_null(), True).as_py()) >= 0:
        raise InputError(
            f"{path}, line {lines[at]}: {quote(texts[at].as_py())} is not one whole JSON object.\n"
            "JSON Lines has one object on each line: no array, commas or comments around them."
        )
    keys: list[str] = pc.unique(own_keys.flatten()).to_pylist()
    check_width(keys, path)
    return keys


def _values(texts: pa.Array, keys: list[str]) -> tuple[dict[str, pa.Array], set[str]]:
    """Each key's values, and the keys under which numerals are written in quotes."""
    if not keys:
        return {}, set()
    pointers = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
    both = "[json_extract_string(text, $pointers), json_type(text, $pointers)]"
    found = select(both, texts, pointers=pointers)
    all_values, all_types = pc.list_element(found, 0), pc.list_element(found, 1)
    values, strings = {}, set()
    for at, key in enumerate(keys):
        text, types = pc.list_element(all_values, at), pc.list_element(all_types, at)
        is_string = pc.equal(types, "VARCHAR")
        # Python writes a missing number as a bare NaN.
        values[key] = pc.if_else(pc.and_not(pc.equal(text, "NaN"), is_string), None, text)
        # As text, 1.234 could be taken for thousands. As a double, a long id would lose digits.
        kinds = set(pc.unique(types).to_pylist()) - {"BIGINT", "UBIGINT", "NULL", None}
        if (
            kinds == {"DOUBLE"}
            and not pc.any(pc.match_substring_regex(text, r"^-?\d{16,}$")).as_py()
        ):
            values[key] = text.cast(pa.float64())
        numerals = pc.and_(is_string, pc.match_substring_regex(text, r"^[-+]?\d"))
        if pc.any(pc.or_(numerals, pc.starts_with(text, '["'))).as_py():
            strings.add(key)
    return values, strings
