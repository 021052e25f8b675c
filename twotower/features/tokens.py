"""Text, categories and numbers as tokens. A token is a 64-bit key that no process salts."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

# Scripts that put no spaces between words are read as characters and pairs of characters.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}ー"
MAX_CHARACTERS = 2000


class Tokens(NamedTuple):
    """Three arrays of one length: whose token it is, which one, and how much of it."""

    owners: np.ndarray
    keys: np.ndarray
    amounts: np.ndarray


def words(column: pa.Array) -> Tokens:
    """All text columns share their words, so a word in a title matches one in a description."""
    text = pc.utf8_slice_codeunits(column, 0, MAX_CHARACTERS)
    text = pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))
    text = pc.replace_substring_regex(text, r"[^\pL\pN\pM ]+", " ")
    text = pc.replace_substring_regex(text, f"[{UNSPACED}]", r" \0 ")
    split = pc.ascii_split_whitespace(text)
    found = split.flatten()
    real = pc.not_equal(found, "")
    owners, found = pc.list_parent_indices(split).filter(real).to_numpy(), found.filter(real)
    keys, distinct, codes = _hash("text", found)
    unspaced = pc.match_substring_regex(distinct, f"^[{UNSPACED}]").to_numpy(False)[codes]
    pairs = np.flatnonzero(unspaced[:-1] & unspaced[1:] & (owners[:-1] == owners[1:]))
    owners = np.concatenate([owners, owners[pairs]])
    keys = np.concatenate([keys, keys[pairs] * 1_000_003 + keys[pairs + 1]])
    return Tokens(owners, keys, np.ones(len(keys), np.float32))


def categories(name: str, column: pa.Array) -> Tokens:
    """One token for each value of a column of strings, or of lists of strings."""
    owners = np.arange(len(column))
    if column.type.num_fields:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        owners, column = np.repeat(owners, lengths), column.flatten()
    owners = owners[column.is_valid().to_numpy(False)]
    keys = _hash(name, pc.utf8_lower(pc.utf8_normalize(column.drop_null(), "NFKC")))[0]
    return Tokens(owners, keys, np.ones(len(owners), np.float32))


def numbers(name: str, column: pa.Array, knots: np.ndarray) -> Tokens:
    """A number is shared between the two knots around it, so near values get near vectors."""
    values = column.cast(pa.float64()).to_numpy(False)
    owners = np.flatnonzero(np.isfinite(values) & (len(knots) > 0))
    place = np.interp(values[owners], knots, np.arange(len(knots))) if len(owners) else owners
    below = place.astype(np.int64)
    keys = np.concatenate([below, below + 1]) + (xxhash.xxh32_intdigest(name.encode()) << 16)
    amounts = np.concatenate([below + 1 - place, place - below]).astype(np.float32)
    return Tokens(np.tile(owners, 2), keys, amounts)


def _hash(name: str, values: pa.Array) -> tuple[np.ndarray, pa.Array, np.ndarray]:
    """Return each value's key, the distinct values, and each value's place among those."""
    encoded = values.dictionary_encode()
    digest = partial(xxhash.xxh64_intdigest, seed=xxhash.xxh32_intdigest(name.encode()))
    distinct = encoded.dictionary.cast(pa.large_binary()).to_pylist()
    codes = encoded.indices.to_numpy()
    keys = np.fromiter(map(digest, distinct), np.uint64, len(distinct)).view(np.int64)
    return keys[codes], encoded.dictionary, codes
