"""The popularity that a new item starts from. `training.new_items` fits it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy.sparse import csr_array

from twotower.model.architecture import Hyperparameters

NEW_ITEMS = "new-items.safetensors"


class NewItemPrior(NamedTuple):
    """A log-linear model of an item's share of the events in its first days."""

    weights: np.ndarray
    """As `log_linear` takes them."""
    capacity: int
    """The most items that the log shows to have been new at one time."""

    def shares(self, tokens: csr_array, vectors: np.ndarray, among: float) -> np.ndarray:
        """[items]: their expected shares, when `among` items are new together.

        A larger catalogue brings no more buyers. So ten times `capacity` items get a tenth each.
        """
        dilution = min(1, self.capacity / max(among, 1))
        return dilution * np.exp(np.minimum(log_linear(self.weights, tokens, vectors), 0))


class Listings(NamedTuple):
    """The items of a night's catalogue that are in their first days. The next night reads them."""

    keys: np.ndarray
    """Sorted."""
    times: np.ndarray
    """The as-of of the first night that had each, in epoch microseconds."""


def log_linear(weights: np.ndarray, tokens: csr_array, vectors: np.ndarray) -> np.ndarray:
    """[items]. `weights` has one for each token, then for each vector dimension, then a bias."""
    of_tokens, of_vectors, bias = np.split(weights, [tokens.shape[1], -1])
    return tokens @ of_tokens + np.einsum("ij,j->i", vectors, of_vectors) + bias


def log_popularity(shares: np.ndarray, rows: int, hyperparameters: Hyperparameters) -> np.ndarray:
    """Shares of the events, in a catalogue of `rows`, to the vectors' last dimension. 0 gives 0."""
    relative = shares * (rows / hyperparameters.item_popularity_smoothing)
    return hyperparameters.item_popularity_scale * np.log1p(relative)


def save_new_items(folder: Path, prior: NewItemPrior, listings: Listings) -> None:
    arrays = {"weights": prior.weights, "capacity": np.array([prior.capacity])}
    save_file(arrays | listings._asdict(), folder / NEW_ITEMS)


def read_prior(folder: Path) -> NewItemPrior | None:
    """None for towers that were stored without one."""
    if not (folder / NEW_ITEMS).exists():
        return None
    stored = load_file(folder / NEW_ITEMS)
    return NewItemPrior(stored["weights"], int(stored["capacity"][0]))


def read_listings(folder: Path) -> Listings:
    stored = load_file(folder / NEW_ITEMS)
    return Listings(stored["keys"], stored["times"])
