"""What popularity new items have had, and which items of tonight's catalogue are new.

The log does not say when an item was listed, so an item's debut is the period of its first event.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import expit

from twotower.arrays import find
from twotower.model.new_items import (
    Listings,
    NewItemPrior,
    log_linear,
    log_popularity,
    read_listings,
)
from twotower.model.towers import ItemPopularity
from twotower.training.dataset import TrainingData
from twotower.training.inputs import TrainingInputs

FIRST_PERIODS = 4  # an item's first days
# In the log's first quarter, old items have their first events too. Its last quarter tells how
# often items with no events go on to have some.
QUARTER = 0.25
FIT_ITEMS, FIT_ITERATIONS, RIDGE = 50_000, 60, 10.0
CHUNK = 1 << 16  # items that are read at a time


class Forecast(NamedTuple):
    """What towers keep of popularity."""

    popularity: ItemPopularity
    prior: NewItemPrior
    listings: Listings


def forecast_popularity(inputs: TrainingInputs, data: TrainingData) -> Forecast:
    """Each item gets what its own events foretell, or what the prior does if that is more."""
    keys, counts = data.items.keys, data.popularity.counts
    debuts = _debuts(counts)
    is_unsold = debuts == counts.shape[1]
    if inputs.last_night:
        listings = _listings(data, inputs.last_night, inputs.as_of)
        rows = np.flatnonzero(find(listings.keys, keys) >= 0)
        chances = np.ones(len(rows))
        # That these have not sold yet says nothing, so the prior leaves them out.
        prior = _fit_prior(data, debuts, left_out=rows[is_unsold[rows]])
    else:
        listings, rows = Listings(keys[:0], np.empty(0, np.int64)), np.flatnonzero(is_unsold)
        chances = _chances_of_debut(data, debuts, rows)
        prior = _fit_prior(data, debuts, left_out=rows[:0])

    shares, among = data.popularity.shares_now(), chances.sum()
    expected = [prior.shares(*_features(data, chunk), among) for chunk in _chunks(rows)]
    shares[rows] = np.maximum(shares[rows], chances * np.concatenate(expected))
    values = log_popularity(shares, len(keys), data.hyperparameters)
    return Forecast(ItemPopularity(keys, values), prior, listings)


def _debuts(counts: csr_array) -> np.ndarray:
    """[items]: the period of each item's first event, or the number of periods if it has none."""
    debuts, sold = np.full(counts.shape[0], counts.shape[1]), np.diff(counts.indptr) > 0
    debuts[sold] = np.minimum.reduceat(counts.indices, counts.indptr[:-1][sold])
    return debuts


def _listings(data: TrainingData, last_night: Path, as_of: int) -> Listings:
    """The items that the last night lacked, and its own new items whose first days are not over."""
    keys, earlier = data.items.keys, read_listings(last_night)
    is_recent = data.popularity.period(earlier.times) >= data.popularity.now - FIRST_PERIODS
    positions = find(earlier.keys[is_recent], keys)
    is_new = (positions >= 0) | (find(ItemPopularity.load(last_night).keys, keys) < 0)
    return Listings(keys[is_new], np.append(earlier.times[is_recent], as_of)[positions[is_new]])


def _fit_prior(data: TrainingData, debuts: np.ndarray, left_out: np.ndarray) -> NewItemPrior:
    """Fitted to the events of FIRST_PERIODS periods from each late debut.

    Only items that sell have a debut, which would flatter new items twice. So an item that never
    sold counts as a debut with no events, and the event that marks a debut is not counted.
    """
    counts, periods = data.popularity.counts, data.popularity.now
    is_late = debuts >= QUARTER * periods
    by_period = np.bincount(debuts[is_late], minlength=periods)[:periods]
    capacity = int(np.convolve(by_period, np.ones(FIRST_PERIODS, int)).max())

    is_late[left_out] = False
    rows = _sample(is_late)
    own, totals = counts[rows].toarray(), counts.sum(0)
    age = np.arange(periods) - debuts[rows, None]
    is_early = (age >= 0) & (age < FIRST_PERIODS)
    one_event = own.sum(1) / np.maximum(data.items.counts[rows], 1)  # events count by their weights
    events = np.maximum((own * is_early).sum(1) - one_event, 0)
    exposure = np.where(is_early.any(1), is_early @ totals, FIRST_PERIODS * totals.mean())
    return NewItemPrior(_fit_rates(*_features(data, rows), events, exposure), capacity)


def _chances_of_debut(data: TrainingData, debuts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """[rows]: of the items like each that had no events a quarter of the log ago, the share that
    has had some since. With no earlier night to compare, that stands for the chance that it is new.
    """
    waiting = _sample(debuts >= (1 - QUARTER) * data.popularity.now)
    has_sold = debuts[waiting] < data.popularity.now
    weights = _fit_rates(*_features(data, waiting), has_sold * 1.0, np.ones(len(waiting)))
    logs = [log_linear(weights, *_features(data, chunk)) for chunk in _chunks(rows)]
    return np.exp(np.minimum(np.concatenate(logs), 0))


def _fit_rates(
    tokens: csr_array, vectors: np.ndarray, events: np.ndarray, exposure: np.ndarray
) -> np.ndarray:
    """The weights with which `log_linear` gives the log of an item's events per unit of exposure.

    A negative binomial regression of shape 1, with a ridge penalty on all but the bias. Unlike a
    Poisson one, it is not led by a few hits, and the penalty means the same in a log of any size.
    """
    start = np.zeros(tokens.shape[1] + vectors.shape[1] + 1)
    if not events.any():
        return np.append(start[:-1], -np.inf)
    start[-1] = np.log(events.sum() / exposure.sum())

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        log_mean = log_linear(weights, tokens, vectors) + np.log(exposure)
        loss = (events + 1) @ np.logaddexp(0, log_mean) - events @ log_mean
        slopes = (events + 1) * expit(log_mean) - events
        gradient = np.concatenate([slopes @ tokens, np.einsum("i,ij->j", slopes, vectors)])
        penalty = RIDGE / 2 * weights[:-1] @ weights[:-1]
        return loss + penalty, np.append(gradient + RIDGE * weights[:-1], slopes.sum())

    options = {"maxiter": FIT_ITERATIONS}
    return minimize(loss_and_gradient, start, method="L-BFGS-B", jac=True, options=options).x


def _features(data: TrainingData, rows: np.ndarray) -> tuple[csr_array, np.ndarray]:
    """The items' tokens and vectors. Their ids are left out, as a new item has none."""
    tokens = len(data.features.vocabulary)
    bags = data.items.bags.take(rows, tokens + len(data.features.ids))
    return bags[:, :tokens], data.items.vectors[rows].astype(np.float32)


def _sample(marks: np.ndarray) -> np.ndarray:
    """Rows are in hash order, so the first are a fair sample."""
    return np.flatnonzero(marks)[:FIT_ITEMS]


def _chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, range(CHUNK, len(rows), CHUNK))
