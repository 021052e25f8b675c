"""Join the encoded parts into one FAISS index, whose ids are catalogue rows."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import faiss
import numpy as np

from twotower.index.quantizer import Quantizer
from twotower.index.slots import Slots
from twotower.version.files import INDEX, SLOTS


def merge(
    folder: Path,
    quantizer: Quantizer,
    lists: np.ndarray,
    codes: Iterable[np.ndarray],
    unlisted: np.ndarray,
) -> None:
    """Write the index. `lists` has every row's list; `codes` come part by part, in row order."""
    count, width = quantizer.centroids.shape
    codec = quantizer.codec
    # A counting sort: the listed rows by list, then the unlisted ones, which are left out.
    keys = lists.astype(np.min_scalar_type(count))
    keys[unlisted] = count
    rows = keys.argsort(kind="stable")
    sizes = np.bincount(keys, minlength=count)[:count]
    positions = np.empty(len(rows), np.int32)
    positions[rows] = np.arange(len(rows), dtype=np.int32)
    ordered = np.empty(len(rows), np.dtype((np.void, codec.code_size)))
    start = 0
    for part in codes:
        ordered[positions[start : start + len(part)]] = part.view(ordered.dtype)[:, 0]
        start += len(part)

    centroids = faiss.IndexFlatIP(width)
    centroids.add(quantizer.centroids)
    index: Any = faiss.IndexIVFScalarQuantizer(
        centroids, width, count, codec.qtype, faiss.METRIC_INNER_PRODUCT, True
    )
    index.sq, index.is_trained, index.ntotal = codec, True, int(sizes.sum())
    for number, (end, size) in enumerate(zip(sizes.cumsum().tolist(), sizes.tolist(), strict=True)):
        ids, entries = rows[end - size : end], ordered[end - size : end].view(np.uint8)
        index.invlists.add_entries(number, size, faiss.swig_ptr(ids), faiss.swig_ptr(entries))
    faiss.write_index(index, str(folder / INDEX))
    np.save(folder / SLOTS, Slots.of(rows[: index.ntotal], sizes).rows)
