"""Columns of vectors: the user's own, and those of the pretrained encoders."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.errors import InputError


def vector_columns(schema: pa.Schema) -> list[str]:
    return [name for name in schema.names if name.startswith(("vector:", "encoded:"))]


def vector_widths(batches: Iterable[pa.RecordBatch]) -> dict[str, int]:
    """The length of each column's first vector. A column with none is left out."""
    widths: dict[str, int] = {}
    for batch in batches:
        for name in vector_columns(batch.schema):
            lengths = _lengths(batch[name])
            if lengths.any():
                widths.setdefault(name, int(lengths[lengths > 0][0]))
    return dict(sorted(widths.items()))


def unit_vectors(batch: pa.RecordBatch, widths: dict[str, int]) -> np.ndarray:
    """The columns side by side, each scaled to unit length. A missing vector is all zeros."""
    blocks = [np.zeros((len(batch), 0))]
    for name, width in widths.items():
        lengths = _lengths(batch[name])
        block = np.zeros((len(batch), width))
        _refuse(batch, name, (lengths > 0) & (lengths != width), f"is not {width} numbers long")
        block[lengths > 0] = batch[name].flatten().to_numpy(False).reshape(-1, width)
        _refuse(batch, name, (~np.isfinite(block)).sum(1) > 0, "holds a null, NaN or infinity")
        blocks.append(block / np.maximum(np.linalg.norm(block, axis=1, keepdims=True), 1e-30))
    return np.hstack(blocks).astype(np.float32)


def _lengths(column: pa.Array) -> np.ndarray:
    return pc.list_value_length(column).fill_null(0).to_numpy()


def _refuse(batch: pa.RecordBatch, name: str, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        item = batch["item_id"][int(bad.argmax())].as_py()
        raise InputError(
            f'Catalogue column {name.partition(":")[2]}: the vector of item "{item}" {problem}.\n'
            "Give every item a finite vector of one length, or none."
        )
