"""Carrying last night's state over to tonight's towers, as tokens and items come and go."""

import numpy as np
import torch
from torch import Tensor

from twotower.arrays import find
from twotower.model.progress import Progress
from twotower.model.towers import Towers


def inherit(towers: Towers, parent: Towers) -> None:
    """Rows follow their keys. What the parent never knew keeps its random start."""
    mine, theirs = towers.state_dict(), parent.state_dict()
    for tower, rows in _parent_rows(towers, parent).items():
        name = f"{tower}.table.weight"
        _copy_rows(mine.pop(name), theirs[name], rows)
    if towers.features.widths != parent.features.widths:
        del mine["item.projection"], mine["item.centre"]
    for name, weight in mine.items():
        weight.copy_(theirs[name])


def inherit_accumulators(progress: Progress, parent: Towers, saved: dict[str, Tensor]) -> None:
    """Rows that are well trained go on in small steps, and new rows in large ones."""
    for tower, rows in _parent_rows(progress.towers, parent).items():
        _copy_rows(progress.optimiser.get_buffer(tower), saved[f"optimiser.{tower}"], rows)
    if progress.estimator:
        names = progress.estimator.state
        progress.estimator.state = {n: saved[f"estimator.{n}"].numpy().copy() for n in names}


def _parent_rows(towers: Towers, parent: Towers) -> dict[str, np.ndarray]:
    """For each row of each tower's table, the parent's row or -1."""
    tokens = find(parent.features.vocabulary.keys, towers.features.vocabulary.keys)
    ids = find(parent.features.ids, towers.features.ids)
    return {
        "item": np.concatenate([tokens, ids + parent.item.tokens * (ids >= 0)]),
        "user": find(parent.context.keys, towers.context.keys),
    }


def _copy_rows(mine: Tensor, theirs: Tensor, rows: np.ndarray) -> None:
    mine[torch.from_numpy(rows >= 0)] = theirs[torch.from_numpy(rows[rows >= 0])]
