"""The one feature encoder of training, embedding and queries: rows to weighted bags of tokens."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from safetensors import safe_open
from safetensors.numpy import save_file
from scipy.sparse import csr_array

from twotower.arrays import find
from twotower.columns import Role, input_columns
from twotower.features.tokens import (
    DEFAULT_TEXT_RULES,
    TextRules,
    Tokens,
    categories,
    numbers,
    words,
)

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
        bags = csr_array((found.weights, (found.rows, columns)), (len(sample), len(keys)))
        row_counts = np.bincount(bags.indices, minlength=len(keys))
        kept = np.sort(np.argsort(-row_counts, kind="stable")[:MAX_TOKENS])
        kept = kept[row_counts[kept] > 1]
        idf = 1 + np.log((1 + len(sample)) / (1 + row_counts[kept]))
        return cls(keys[kept], idf.astype(np.float32), knots, text_rules)

    def __len__(self) -> int:
        return len(self.keys)

    def bags(self, batch: pa.RecordBatch) -> csr_array:
        """TF-IDF [rows, tokens], each row of unit length or empty. Any column may be absent."""
        found = _tokens(batch, self.knots, self.text_rules)
        columns = find(self.keys, found.keys)
        known = (columns >= 0) & (found.weights > 0)
        cells = (found.rows[known].astype(np.int32), columns[known].astype(np.int32))
        bags = csr_array((found.weights[known], cells), (len(batch), len(self)))
        weights = np.minimum(bags.data, 1) * self.idf[bags.indices]
        rows = np.repeat(np.arange(len(batch)), np.diff(bags.indptr))
        bags.data = (weights / np.sqrt(np.bincount(rows, weights**2))[rows]).astype(np.float32)
        return bags

    def save(self, file: Path) -> None:
        save_file({"keys": self.keys, "idf": self.idf}, file, {"knots": json.dumps(self.knots)})

    @classmethod
    def load(cls, file: Path, text_rules: TextRules) -> "Vocabulary":
        with safe_open(file, "numpy") as stored:
            knots = json.loads(stored.metadata()["knots"])
            return cls(stored.get_tensor("keys"), stored.get_tensor("idf"), knots, text_rules)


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
