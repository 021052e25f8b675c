"""How alike items are. A vector's last dimension is popularity, which is no part of that."""

import numpy as np

from twotower.index.exact import Vectors


def without_popularity(vectors: Vectors, rows: np.ndarray) -> np.ndarray:
    """These rows' vectors with popularity set to 0. They then have unit length."""
    taken = vectors.take(rows, axis=0)
    taken[:, -1] = 0
    return taken


def cosines(vectors: Vectors, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[rows, others]"""
    left, right = (without_popularity(vectors, some).astype(np.float32) for some in (rows, others))
    return left @ right.T
