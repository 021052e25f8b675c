"""Text, categories and numbers as tokens. A token is a 64-bit key that every process agrees on."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import BaseModel

from twotower.columns import InputColumn, Role

PAIR_MULTIPLIER = 1_000_003  # combines two characters' keys; stored vocabularies depend on it


class TextRules(BaseModel, frozen=True):
    """How text is split into words. Trained towers keep the rules that they were trained with."""

    max_characters: int
    """The rest of a longer text is ignored."""
    unspaced_scripts: str
    """A regular expression's character class: the scripts that put no spaces between words.
    They are read as characters and pairs of characters."""


DEFAULT_TEXT_RULES = TextRules(
    max_characters=2000,
    unspaced_scripts=r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー",
)


class Tokens(NamedTuple):
    """Three arrays of one length: each token's row, its key and its weight."""

    rows: np.ndarray
    keys: np.ndarray
    weights: np.ndarray


def words(column: pa.Array, rules: TextRules = DEFAULT_TEXT_RULES) -> Tokens:
    """All text columns share their words, so a word in a title matches one in a description."""
    text = pc.utf8_slice_codeunits(column, 0, rules.max_characters)
    text = pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))
    text = pc.replace_substring_regex(text, r"[^\pL\pN\pM ]+", " ")
    text = pc.replace_substring_regex(text, f"[{rules.unspaced_scripts}]", r" \0 ")
    split = pc.ascii_split_whitespace(text)
    found = split.flatten()
    real = pc.not_equal(found, "")
    rows, found = pc.list_parent_indices(split).filter(real).to_numpy(), found.filter(real)
    keys, distinct, codes = _hash(Role.TEXT, found)
    unspaced = pc.match_substring_regex(distinct, f"^[{rules.unspaced_scripts}]").to_numpy(False)[
        codes
    ]
    pairs = np.flatnonzero(unspaced[:-1] & unspaced[1:] & (rows[:-1] == rows[1:]))
    rows = np.concatenate([rows, rows[pairs]])
    keys = np.concatenate([keys, keys[pairs] * PAIR_MULTIPLIER + keys[pairs + 1]])
    return Tokens(rows, keys, np.ones(len(keys), np.float32))


def categories(source: InputColumn, column: pa.Array) -> Tokens:
    """One token for each value of a column of strings, or of lists of strings."""
    rows = np.arange(len(column))
    if column.type.num_fields:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        rows, column = np.repeat(rows, lengths), column.flatten()
    rows = rows[column.is_valid().to_numpy(False)]
    keys = _hash(source.stored, pc.utf8_lower(pc.utf8_normalize(column.drop_null(), "NFKC")))[0]
    return Tokens(rows, keys, np.ones(len(rows), np.float32))


def numbers(source: InputColumn, column: pa.Array, knots: np.ndarray) -> Tokens:
    """A number is shared between the two knots around it, so near values get near vectors.

    With knots [10, 20], the value 12 gives 0.8 of the first knot's token and 0.2 of the second's.
    """
    values = column.cast(pa.float64()).to_numpy(False)
    rows = np.flatnonzero(np.isfinite(values) & (len(knots) > 0))
    position = np.interp(values[rows], knots, np.arange(len(knots))) if len(rows) else rows
    below = position.astype(np.int64)
    keys = np.concatenate([below, below + 1]) + (
        xxhash.xxh32_intdigest(source.stored.encode()) << 16
    )
    weights = np.concatenate([below + 1 - position, position - below]).astype(np.float32)
    return Tokens(np.tile(rows, 2), keys, weights)


def _hash(namespace: str, values: pa.Array) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """Return each value's key, the distinct values, and each value's position among those."""
    encoded = values.dictionary_encode()
    digest = partial(xxhash.xxh64_intdigest, seed=xxhash.xxh32_intdigest(namespace.encode()))
    distinct = encoded.dictionary.cast(pa.large_binary()).to_pylist()
    codes = encoded.indices.to_numpy()
    keys = np.fromiter(map(digest, distinct), np.uint64, len(distinct)).view(np.int64)
    return keys[codes], encoded.dictionary, codes
