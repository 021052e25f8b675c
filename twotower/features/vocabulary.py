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
from twotower.features.tokens import Tokens, categories, numbers, words

MAX_TOKENS = 200_000
KNOTS = 12


@dataclass(frozen=True)
class Vocabulary:
    keys: np.ndarray
    """The known tokens, sorted. Others are ignored."""
    idf: np.ndarray
    knots: dict[str, list[float]]
    """The quantiles of each numeric column."""

    @classmethod
    def fit(cls, sample: pa.RecordBatch, parent: "Vocabulary | None" = None) -> "Vocabulary":
        """Keep the commonest tokens. One that a single row has would only be a noisy second id.

        A warm start keeps its parent's knots, and so their meaning.
        """
        numeric = [name for name in sample.schema.names if name.startswith("numeric:")]
        inherited = parent.knots if parent else {}
        knots = {name: inherited.get(name) or _quantiles(sample[name]) for name in numeric}
        found = _tokens(sample, knots)
        keys, columns = np.unique(found.keys, return_inverse=True)
        bags = csr_array((found.amounts, (found.owners, columns)), (len(sample), len(keys)))
        holders = np.bincount(bags.indices, minlength=len(keys))
        kept = np.sort(np.argsort(-holders, kind="stable")[:MAX_TOKENS])
        kept = kept[holders[kept] > 1]
        idf = 1 + np.log((1 + len(sample)) / (1 + holders[kept]))
        return cls(keys[kept], idf.astype(np.float32), knots)

    def __len__(self) -> int:
        return len(self.keys)

    def bags(self, batch: pa.RecordBatch) -> csr_array:
        """TF-IDF [rows, tokens], each row of unit length or empty. Any column may be absent."""
        found = _tokens(batch, self.knots)
        columns = find(self.keys, found.keys)
        known = (columns >= 0) & (found.amounts > 0)
        places = (found.owners[known].astype(np.int32), columns[known].astype(np.int32))
        bags = csr_array((found.amounts[known], places), (len(batch), len(self)))
        weights = np.minimum(bags.data, 1) * self.idf[bags.indices]
        owners = np.repeat(np.arange(len(batch)), np.diff(bags.indptr))
        bags.data = (weights / np.sqrt(np.bincount(owners, weights**2))[owners]).astype(np.float32)
        return bags

    def save(self, file: Path) -> None:
        save_file({"keys": self.keys, "idf": self.idf}, file, {"knots": json.dumps(self.knots)})

    @classmethod
    def load(cls, file: Path) -> "Vocabulary":
        with safe_open(file, "numpy") as stored:
            knots = json.loads(stored.metadata()["knots"])
            return cls(stored.get_tensor("keys"), stored.get_tensor("idf"), knots)


def _quantiles(column: pa.Array) -> list[float]:
    values = column.to_numpy(False)
    values = values[np.isfinite(values)]
    if not len(values):
        return []
    return np.unique(np.quantile(values, np.linspace(0, 1, KNOTS), method="nearest")).tolist()


def _tokens(batch: pa.RecordBatch, knots: dict[str, list[float]]) -> Tokens:
    parts = [Tokens(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))]
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        role = name.partition(":")[0]
        if column.null_count == len(column):
            continue
        if role == "text":
            parts.append(words(column))
        elif role in ("categorical", "context"):
            parts.append(categories(name, column))
        elif role == "numeric":
            parts.append(numbers(name, column, np.array(knots.get(name, []))))
    return Tokens(*map(np.concatenate, zip(*parts, strict=True)))
