"""The one feature encoder of training, embedding and queries: rows to weighted bags of tokens."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
from safetensors import safe_open
from safetensors.numpy import save_file

from twotower.arrays import find, padded
from twotower.columns import Role, input_columns
from twotower.features.tokens import (
    DEFAULT_TEXT_RULES,
    TextRules,
    Tokens,
    categories,
    numbers,
    words,
)

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_TOKENS = 200_000
KNOTS = 12  # quantiles of a numeric column


@dataclass(frozen=True)
class Vocabulary:
    """The tokens that a tower has embeddings for, with their inverse document frequencies."""

    keys: np.ndarray
    """The known tokens, sorted. Others are ignored."""
    idf: np.ndarray
    knots: dict[str, list[float]]
    """The quantiles of each numeric column, by its stored name."""
    text_rules: TextRules

    @classmethod
    def fit(
        cls,
        sample: pa.RecordBatch,
        parent: "Vocabulary | None" = None,
        text_rules: TextRules = DEFAULT_TEXT_RULES,
    ) -> "Vocabulary":
        """Keep the commonest tokens. One that a single row has would only be a noisy second id.

        A warm start keeps its parent's knots, because the inherited embeddings stand for those.
        """
        numeric = [column.stored for column in input_columns(sample.schema.names, Role.NUMERIC)]
        inherited = parent.knots if parent else {}
        knots = {name: inherited.get(name) or _quantiles(sample[name]) for name in numeric}
        found = _tokens(sample, knots, text_rules)
        keys, columns = np.unique(found.keys, return_inverse=True)
        bags = _sparse(found.weights, found.rows, columns, (len(sample), len(keys)))
        row_counts = np.bincount(bags.indices, minlength=len(keys))
        kept = np.sort(np.argsort(-row_counts, kind="stable")[:MAX_TOKENS])
        kept = kept[row_counts[kept] > 1]
        idf = 1 + np.log((1 + len(sample)) / (1 + row_counts[kept]))
        return cls(keys[kept], idf.astype(np.float32), knots, text_rules)

    def __len__(self) -> int:
        return len(self.keys)

    def bags(self, batch: pa.RecordBatch) -> "csr_array":
        """TF-IDF [rows, tokens], each row of unit length or empty. Any column may be absent."""
        rows, columns, counts = self._known_tokens(batch)
        bags = _sparse(counts, rows, columns, (len(batch), len(self)))
        rows = np.repeat(np.arange(len(batch)), np.diff(bags.indptr))
        bags.data = self._tf_idf(rows, bags.indices, bags.data)
        return bags

    def padded_bags(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
        """The same as each row's tokens and their weights, padded with 0. It needs no SciPy."""
        rows, columns, counts = self._known_tokens(batch)
        cells, positions = np.unique(rows.astype(np.int64) << 32 | columns, return_inverse=True)
        rows, columns = cells >> 32, cells & 0xFFFFFFFF
        weights = self._tf_idf(rows, columns, np.bincount(positions, counts))
        lengths = np.bincount(rows, minlength=len(batch))
        present = np.arange(lengths.max()) < lengths[:, None]
        return padded(columns, present, np.int64), padded(weights, present, np.float32)

    def _known_tokens(self, batch: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each one's row, position among `keys` and weight. A row may have one twice."""
        found = _tokens(batch, self.knots, self.text_rules)
        columns = find(self.keys, found.keys)
        known = (columns >= 0) & (found.weights > 0)
        return (
            found.rows[known].astype(np.int32),
            columns[known].astype(np.int32),
            found.weights[known],
        )

    def _tf_idf(self, rows: np.ndarray, columns: np.ndarray, counts: np.ndarray) -> np.ndarray:
        weights = np.minimum(counts, 1) * self.idf[columns]
        return (weights / np.sqrt(np.bincount(rows, weights**2))[rows]).astype(np.float32)

    def save(self, file: Path) -> None:
        save_file({"keys": self.keys, "idf": self.idf}, file, {"knots": json.dumps(self.knots)})

    @classmethod
    def load(cls, file: Path, text_rules: TextRules) -> "Vocabulary":
        with safe_open(file, "numpy") as stored:
            knots = json.loads(stored.metadata()["knots"])
            return cls(stored.get_tensor("keys"), stored.get_tensor("idf"), knots, text_rules)


def _sparse(
    values: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]
) -> "csr_array":
    """Values in one cell add up."""
    from scipy.sparse import csr_array  # readers do not install it

    return csr_array((values, (rows, columns)), shape)


def _quantiles(column: pa.Array) -> list[float]:
    values = column.to_numpy(False)
    values = values[np.isfinite(values)]
    if not len(values):
        return []
    return np.unique(np.quantile(values, np.linspace(0, 1, KNOTS), method="nearest")).tolist()


def _tokens(batch: pa.RecordBatch, knots: dict[str, list[float]], text_rules: TextRules) -> Tokens:
    parts = [Tokens(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))]
    for column in input_columns(batch.schema.names):
        values = batch[column.stored]
        if values.null_count == len(values):
            continue
        if column.role is Role.TEXT:
            parts.append(words(values, text_rules))
        elif column.role in (Role.CATEGORICAL, Role.CONTEXT):
            parts.append(categories(column, values))
        elif column.role is Role.NUMERIC:
            parts.append(numbers(column, values, np.array(knots.get(column.stored, []))))
    return Tokens(*map(np.concatenate, zip(*parts, strict=True)))
