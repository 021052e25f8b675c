"""Item factors from a truncated SVD of the log: items that the same users take get near factors.

An item's id embedding learns from that item's events alone, which are often few. So in training it
is the sum of a row of its own and a projection of its factors, which all items learn together.
Saved towers hold only the sum, so embedding and serving know nothing of factors.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array

from twotower.arrays import find
from twotower.model.towers import Towers

FACTORS = 64
ITERATIONS = 6
SHRINKAGE = 5  # added to an item's number of users, so that a few rare items do not make a factor
SPECTRUM_POWER = 4  # a factor is scaled by this power of its singular value
MAX_PAIRS = 1 << 23  # of a user and an item. Users are in hash order, so the first are a sample.
FITTED_ROWS = 50_000  # that a warm start fits the projection to
RIDGE = 1.0
CHUNK = 1 << 16  # id rows that are projected at a time


@dataclass(frozen=True)
class Factors:
    """An item's factors are the direction of the sum of its users' factors, centred.

    A user's factors are the mean of their items' singular vectors. An item's own vector is taken
    out of its sum: that was fitted to the very events that training predicts.
    An item is named by its number among those with an id embedding, or by -1 if it has none.
    """

    users: np.ndarray
    """The ascending numbers of the users that were factorised."""
    of_users: np.ndarray
    """[users, FACTORS]"""
    item_shares: np.ndarray
    """[users]: one over their number of items."""
    singular: np.ndarray
    """[ids + 1, FACTORS]: each item's scaled singular vector."""
    sums: np.ndarray
    """[ids + 1, FACTORS]. The last row, which -1 names, is zeros."""
    user_counts: np.ndarray
    """[ids + 1]: how many users each sum has."""
    centre: np.ndarray

    def of(self, ids: np.ndarray) -> np.ndarray:
        """[ids, FACTORS]. An item with no user has zeros."""
        return self._centred(self.sums[ids], self.user_counts[ids])

    def without(self, ids: np.ndarray, users: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Like `of`, but as if users[i] had not taken the item ids[columns[i]].

        With a user in its sum, a rare item points at that user's other items. Training on that
        would give the answer away, and the towers would trust the factors far too much.
        """
        positions = find(self.users, users)
        pairs = np.unique((columns << 32 | positions)[(positions >= 0) & (ids[columns] >= 0)])
        counts = np.bincount(pairs >> 32, minlength=len(ids))
        offsets = np.append(0, counts.cumsum())
        by_item = csr_array(
            (np.ones(len(pairs), np.float32), np.arange(len(pairs)), offsets),
            (len(ids), len(pairs)),
        )
        takers = pairs % (1 << 32)
        own = by_item @ self.of_users[takers].astype(np.float32)
        own -= (by_item @ self.item_shares[takers])[:, None] * self.singular[ids]
        return self._centred(self.sums[ids] - own, self.user_counts[ids] - counts)

    def _centred(self, sums: np.ndarray, user_counts: np.ndarray) -> np.ndarray:
        return (_unit(sums) - self.centre) * (user_counts > 0)[:, None]


def factorise(pairs: Iterable[tuple[np.ndarray, np.ndarray]], ids: int, seed: int) -> Factors:
    """`pairs` gives blocks of ascending user numbers, and the item that goes with each.

    The 0/1 matrix of users and items is divided by the roots of its row and column sums, so that
    heavy users and bestsellers do not dominate.
    """
    users, blocks = _interactions(pairs, ids + 1)
    user_counts = sum((block.sum(0) for block in blocks), np.zeros(ids + 1, np.int64))
    of_users = np.zeros((len(users), FACTORS), np.float16)
    shares = np.zeros(len(users), np.float32)
    singular = np.zeros((ids + 1, FACTORS), np.float16)
    sums = np.zeros((ids + 1, FACTORS), np.float32)
    if not len(users):
        return Factors(users, of_users, shares, singular, sums, user_counts, sums[0])
    known = np.flatnonzero(user_counts)
    vectors = _singular_vectors(
        [_normalised(b[:, known], user_counts[known]) for b in blocks], seed
    )
    # The number of items brings the values into the range that float16 holds best.
    scales = np.sqrt(len(known) / (user_counts[known] + SHRINKAGE)).astype(np.float32)
    singular[known, : vectors.shape[1]] = vectors * scales[:, None]
    first, widened = 0, singular.astype(np.float32)
    for block in blocks:
        rows = slice(first, first := first + block.shape[0])
        shares[rows] = 1 / np.diff(block.indptr)
        of_users[rows] = block @ widened * shares[rows, None]
        sums += block.T @ of_users[rows].astype(np.float32)
        sums -= (block.T @ shares[rows])[:, None] * widened
    centre = _unit(sums[known[:: len(known) // FITTED_ROWS + 1]]).mean(0)
    return Factors(users, of_users, shares, singular, sums, user_counts, centre)


def _interactions(
    pairs: Iterable[tuple[np.ndarray, np.ndarray]], width: int
) -> tuple[np.ndarray, list[csr_array]]:
    """The users who have two items or more, and their rows of the 0/1 matrix, in blocks."""
    numbers, blocks = [np.empty(0, np.int32)], list[csr_array]()
    for users, items in pairs:
        distinct, rows = np.unique(users, return_inverse=True)
        cells = rows.astype(np.int32), items.astype(np.int32)
        block = csr_array((np.ones(len(rows), bool), cells), (len(distinct), width))
        kept = np.flatnonzero(np.diff(block.indptr) > 1)
        numbers.append(distinct[kept].astype(np.int32))
        blocks.append(block[kept])
        if sum(block.nnz for block in blocks) >= MAX_PAIRS:
            break
    return np.concatenate(numbers), blocks


def _singular_vectors(blocks: list[csr_array], seed: int) -> np.ndarray:
    """[items, up to FACTORS], scaled. By randomised subspace iteration (Halko et al., 2011)."""
    random = np.random.default_rng(seed)
    product = random.standard_normal((blocks[0].shape[1], FACTORS), np.float32)
    for _ in range(ITERATIONS):
        basis = _orthonormal(product)
        product = np.zeros_like(basis)
        for block in blocks:
            product += block.T @ (block @ basis)
    squares, rotation = np.linalg.eigh(basis.T @ product)  # the singular values, squared
    # Summing an item's users multiplies by the square once more.
    vectors = basis @ (rotation * np.abs(squares / squares[-1]) ** (SPECTRUM_POWER / 2 - 1))
    # A vector's sign depends on rounding, and workers on unlike processors must agree on it.
    return vectors * np.sign(random.standard_normal(len(vectors), np.float32) @ vectors)


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30)


def _normalised(block: csr_array, user_counts: np.ndarray) -> csr_array:
    lengths = np.diff(block.indptr)
    values = (np.repeat(lengths, lengths) * (user_counts[block.indices] + SHRINKAGE)) ** -0.5
    return csr_array((values.astype(np.float32), block.indices, block.indptr), block.shape)


def _orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of the same space. On a tall matrix, this is many times as fast as a QR."""
    squares, rotation = np.linalg.eigh(columns.T @ columns)
    independent = squares > 1e-5 * squares[-1]
    return columns @ (rotation[:, independent] / np.sqrt(squares[independent]))


@torch.no_grad()
def fold_factors(towers: Towers, factors: Factors) -> None:
    """Add the projected factors to the id rows. The towers then embed without factors."""
    _add_projected(towers, factors, np.arange(len(towers.features.ids)), 1)
    towers.factor_projection.zero_()


@torch.no_grad()
def unfold_factors(towers: Towers, factors: Factors, parent: Towers) -> None:
    """For a warm start: split the inherited id rows into tonight's projected factors and a rest.

    Each night's factors have other axes, so the projection is fitted anew, by ridge regression.
    Inherited items keep their sums, and a new item starts beside those that share its users.
    """
    inherited = np.flatnonzero(find(parent.features.ids, towers.features.ids) >= 0)
    sample = inherited[:: len(inherited) // FITTED_ROWS + 1]
    known = torch.from_numpy(factors.of(sample))
    rows = towers.item.table.weight[towers.item.tokens + torch.from_numpy(sample)]
    gram = known.T @ known + RIDGE * torch.eye(FACTORS)
    towers.factor_projection.copy_(torch.linalg.solve(gram, known.T @ rows))
    _add_projected(towers, factors, inherited, -1)


def _add_projected(towers: Towers, factors: Factors, ids: np.ndarray, sign: int) -> None:
    for chunk in np.split(ids, range(CHUNK, len(ids), CHUNK)):
        projected = torch.from_numpy(factors.of(chunk)) @ towers.factor_projection
        rows = towers.item.tokens + torch.from_numpy(chunk)
        towers.item.table.weight.index_add_(0, rows, projected, alpha=sign)
