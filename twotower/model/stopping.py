"""How well the towers rank the events that are held out for early stopping."""

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from twotower.model.dataset import Dataset, StopUser
from twotower.model.job import Job
from twotower.model.spool import take_bags
from twotower.model.towers import Towers

FEWEST_USERS = 100
RIVALS = 30_000


@torch.no_grad()
def held_out_score(job: Job, data: Dataset, towers: Towers) -> float | None:
    """The mean of 1 - log(rank) / log(items): 1 is perfect, and NaN vectors get 0.

    Unlike recall at k, every held-out event moves it, so a small sample gives a steady figure.
    A large catalogue is represented by an even sample. None if there are too few users to tell.
    """
    if len(data.stop_users) < FEWEST_USERS:
        return None
    count = len(data.items["keys"])
    rivals = np.arange(0, count, count // RIVALS + 1)
    vectors, popularity = _vectors(data, towers, rivals), data.popularity.of(rivals).T
    total = 0.0
    for first in range(0, len(data.stop_users), 128):
        users = data.stop_users[first : first + 128]
        queries = _queries(job, data, towers, users)
        periods = data.popularity.period(np.array([user.at for user in users]))
        scores = (queries[:, :-1] @ vectors.T).cpu().numpy()
        queries = queries.cpu().numpy()
        scores += queries[:, -1:] * popularity[periods]
        wanted = np.concatenate([user.wanted for user in users])
        owners = np.repeat(np.arange(len(users)), [len(user.wanted) for user in users])
        theirs = (queries[owners, :-1] * _vectors(data, towers, wanted).cpu().numpy()).sum(1)
        theirs += (
            queries[owners, -1]
            * data.popularity.of(wanted)[np.arange(len(wanted)), periods[owners]]
        )
        for number, user in enumerate(users):
            known = np.concatenate([user.items[: len(user.items) * job.exclude_seen], user.wanted])
            others = np.delete(
                scores[number], known[known % (count // RIVALS + 1) == 0] // (count // RIVALS + 1)
            )
            beaten = (others < theirs[owners == number, None]).sum(1)
            total += 1 - np.log1p(len(others) - beaten).mean() / np.log(len(others) + 2)
    return float(total / len(data.stop_users))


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
