"""Item factors from a truncated SVD of the log: items that the same users take get near factors.

An item's id embedding learns from that item's events alone, which are often few. So in training it
is the sum of a row of its own and a projection of its factors, which all items learn together.
Saved towers hold only the sum, so embedding and serving know nothing of factors.
"""

from collections.abc import Iterable

import numpy as np
import torch
from scipy.sparse import csr_array

from twotower.arrays import find
from twotower.model.towers import Towers
from twotower.version.influence import counted
from twotower.version.sequences import FlatEvents

FACTORS = 64
ITERATIONS = 6
SHRINKAGE = 5  # added to an item's number of users, so that a few rare items do not make a factor
SPECTRUM_POWER = 4  # a factor is scaled by this power of its singular value
MAX_PAIRS = 1 << 24  # of a user and an item. Users are in hash order, so the first are a sample.
FITTED_ROWS = 50_000  # that a warm start fits the projection to
RIDGE = 1.0
CHUNK = 1 << 16  # id rows that are projected at a time


def interactions(batches: Iterable[FlatEvents], id_rows: np.ndarray, ids: int) -> list[csr_array]:
    """The 0/1 matrix [users, ids] in blocks of users, without users who have under two items.

    `id_rows` has each catalogue row's number among the items with an id embedding, or -1.
    """
    blocks, pairs = [], 0
    for events in batches:
        kept = counted(events) & (id_rows[events.items] >= 0)
        if not kept.any():
            continue
        cells = events.users[kept].astype(np.int32), id_rows[events.items[kept]].astype(np.int32)
        block = csr_array((np.ones(kept.sum(), bool), cells), (events.users[-1] + 1, ids))
        blocks.append(block[np.diff(block.indptr) > 1])
        if (pairs := pairs + blocks[-1].nnz) >= MAX_PAIRS:
            break
    return blocks


def factorise(blocks: list[csr_array], ids: int, seed: int) -> np.ndarray:
    """[ids, FACTORS], of unit length and then centred. An item that shares no user gets zeros.

    The matrix is divided by the roots of its row and column sums, so that heavy users and
    bestsellers do not dominate. The SVD is by randomised subspace iteration (Halko et al., 2011).
    """
    factors = np.zeros((ids, FACTORS), np.float16)
    user_counts = sum((block.sum(0) for block in blocks), np.zeros(ids))
    known = np.flatnonzero(user_counts)
    if not len(known):
        return factors
    scaled = [_normalised(block[:, known], user_counts[known]) for block in blocks]
    product = np.random.default_rng(seed).standard_normal((len(known), FACTORS), np.float32)
    for _ in range(ITERATIONS):
        basis = _orthonormal(product)
        product = np.zeros_like(basis)
        for block in scaled:
            product += block.T @ (block @ basis)
    squares, rotation = np.linalg.eigh(basis.T @ product)  # the singular values, squared
    vectors = product @ (rotation * np.abs(squares) ** (SPECTRUM_POWER / 2 - 1))
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    factors[known, : vectors.shape[1]] = vectors - vectors.mean(0)
    return factors


def _normalised(block: csr_array, user_counts: np.ndarray) -> csr_array:
    lengths = np.diff(block.indptr)
    values = (np.repeat(lengths, lengths) * (user_counts[block.indices] + SHRINKAGE)) ** -0.5
    return csr_array((values.astype(np.float32), block.indices, block.indptr), block.shape)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of the same space. On a tall matrix, this is many times as fast as a QR."""
    squares, rotation = np.linalg.eigh(columns.T @ columns)
    independent = squares > 1e-5 * squares[-1]
    return columns @ (rotation[:, independent] / np.sqrt(squares[independent]))


def fold_factors(towers: Towers, factors: np.ndarray) -> None:
    """Add the projected factors to the id rows. The towers then embed without factors."""
    _add_projected(towers, factors, np.arange(len(factors)), 1)


@torch.no_grad()
def unfold_factors(towers: Towers, factors: np.ndarray, parent: Towers) -> None:
    """For a warm start: split the inherited id rows into tonight's projected factors and a rest.

    Each night's factors have other axes, so the projection is fitted anew, by ridge regression.
    Inherited items keep their sums, and a new item starts beside those that share its users.
    """
    inherited = np.flatnonzero(find(parent.features.ids, towers.features.ids) >= 0)
    sample = inherited[:: len(inherited) // FITTED_ROWS + 1]
    known = torch.from_numpy(factors[sample]).float()
    rows = towers.item.table.weight[towers.item.tokens + torch.from_numpy(sample)]
    gram = known.T @ known + RIDGE * torch.eye(FACTORS)
    towers.factor_projection.copy_(torch.linalg.solve(gram, known.T @ rows))
    _add_projected(towers, factors, inherited, -1)


@torch.no_grad()
def _add_projected(towers: Towers, factors: np.ndarray, ids: np.ndarray, sign: int) -> None:
    for chunk in np.split(ids, range(CHUNK, len(ids), CHUNK)):
        projected = torch.from_numpy(factors[chunk]).float() @ towers.factor_projection
        rows = towers.item.tokens + torch.from_numpy(chunk)
        towers.item.table.weight.index_add_(0, rows, projected, alpha=sign)
