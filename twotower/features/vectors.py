"""Columns of vectors: the user's own, and those of the pretrained encoders."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twotower.columns import InputColumn, Role, input_columns
from twotower.errors import InputError


def vector_widths(batches: Iterable[pa.RecordBatch]) -> dict[InputColumn, int]:
    """The length of each column's first vector. A column with none is left out."""
    widths: dict[InputColumn, int] = {}
    for batch in batches:
        for column in input_columns(batch.schema.names, Role.VECTOR, Role.ENCODED):
            lengths = _lengths(batch[column.stored])
            if lengths.any():
                widths.setdefault(column, int(lengths[lengths > 0][0]))
    return dict(sorted(widths.items()))


def unit_vectors(batch: pa.RecordBatch, widths: dict[InputColumn, int]) -> np.ndarray:
    """The columns side by side, each scaled to unit length. A missing vector is all zeros."""
    blocks = [np.zeros((len(batch), 0))]
    for column, width in widths.items():
        lengths = _lengths(batch[column.stored])
        block = np.zeros((len(batch), width))
        _refuse(batch, column, (lengths > 0) & (lengths != width), f"is not {width} numbers long")
        block[lengths > 0] = batch[column.stored].flatten().to_numpy(False).reshape(-1, width)
        _refuse(batch, column, (~np.isfinite(block)).sum(1) > 0, "holds a null, NaN or infinity")
        blocks.append(block / np.maximum(np.linalg.norm(block, axis=1, keepdims=True), 1e-30))
    return np.hstack(blocks).astype(np.float32)


def _lengths(column: pa.Array) -> np.ndarray:
    return pc.list_value_length(column).fill_null(0).to_numpy()


def _refuse(batch: pa.RecordBatch, column: InputColumn, bad: np.ndarray, problem: str) -> None:
    if bad.any():
        item = batch["item_id"][int(bad.argmax())].as_py()
        raise InputError(
            f'Catalogue column {column.name}: the vector of item "{item}" {problem}.\n'
            "Give every item a finite vector of one length, or none."
        )
