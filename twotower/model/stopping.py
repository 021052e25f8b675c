"""How well the towers rank the events that are held out for early stopping."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from twotower.arrays import find
from twotower.model.dataset import Dataset, StopUser
from twotower.model.job import Job
from twotower.model.spool import take_bags
from twotower.model.towers import Towers

FEWEST_USERS = 100
RIVALS = 30_000
AT_ONCE = 128


@torch.no_grad()
def held_out_score(job: Job, data: Dataset, towers: Towers) -> float | None:
    """The mean of 1 - log(rank) / log(items): 1 is perfect, and NaN vectors get 0.

    Unlike recall at k, every held-out event moves it, so a small sample gives a steady figure.
    A large catalogue is represented by an even sample. None if there are too few users to tell.
    """
    if len(data.stop_users) < FEWEST_USERS:
        return None
    rows = len(data.items["keys"])
    rivals = np.arange(0, rows, rows // RIVALS + 1)
    vectors, popularity = _vectors(data, towers, rivals), data.popularity.of(rivals).T
    total = 0.0
    for first in range(0, len(data.stop_users), AT_ONCE):
        users = data.stop_users[first : first + AT_ONCE]
        wanted = np.concatenate([user.wanted for user in users])
        owners = np.repeat(np.arange(len(users)), [len(user.wanted) for user in users])
        periods = data.popularity.period(np.array([user.at for user in users]))
        queries = _queries(job, data, towers, users)
        tastes, weights = queries[:, :-1], queries[:, -1].cpu().numpy()
        scores = (tastes @ vectors.T).cpu().numpy() + weights[:, None] * popularity[periods]
        theirs = (tastes[owners] * _vectors(data, towers, wanted)).sum(1).cpu().numpy()
        theirs += weights[owners] * data.popularity.of(wanted)[range(len(wanted)), periods[owners]]
        for number, user in enumerate(users):
            no_rivals = np.append(user.wanted, user.items) if job.exclude_seen else user.wanted
            total += _standing(theirs[owners == number], scores[number], find(rivals, no_rivals))
    return total / len(data.stop_users)


def _standing(wanted: np.ndarray, scores: np.ndarray, left_out: np.ndarray) -> float:
    others = np.delete(scores, left_out[left_out >= 0])
    beaten = (others < wanted[:, None]).sum(1)
    return float(1 - np.log1p(len(others) - beaten).mean() / np.log(len(others) + 2))


def _vectors(data: Dataset, towers: Towers, rows: np.ndarray) -> Tensor:
    bags = take_bags(data.items, rows, len(towers.item.table.weight))
    return towers.item(bags, torch.from_numpy(data.items["vectors"][rows]).to(towers.item.bias))


def _queries(job: Job, data: Dataset, towers: Towers, users: list[StopUser]) -> Tensor:
    last = slice(-job.shape.history, None)
    items = [user.items[last] for user in users]
    return towers.user.answer(
        _vectors(data, towers, np.concatenate(items)),
        np.cumsum([0, *map(len, items)]),
        np.concatenate([user.times[last] for user in users]),
        np.array([user.at for user in users]),
        data.context.bags(pa.concat_batches([user.context for user in users])),
    )
