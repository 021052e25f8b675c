"""Carrying weights over to tonight's towers, whose tokens and items are partly others."""

import numpy as np
import torch
from torch import Tensor

from twotower.features.vocabulary import find
from twotower.model.towers import Towers


def inherit(towers: Towers, parent: Towers) -> None:
    """Rows follow their keys. What the parent never knew keeps its random start."""
    weights, theirs = towers.state_dict(), parent.state_dict()
    for name, rows in inherited_rows(towers, parent).items():
        copy_rows(weights.pop(name), theirs[name], rows)
    if towers.features.widths != parent.features.widths:
        del weights["item.projection"], weights["item.centre"]
    for name, weight in weights.items():
        weight.copy_(theirs[name])


def inherited_rows(towers: Towers, parent: Towers) -> dict[str, np.ndarray]:
    """For each row of the two tables, the parent's row or -1."""
    tokens = find(parent.features.vocabulary.keys, towers.features.vocabulary.keys)
    ids = find(parent.features.ids, towers.features.ids)
    return {
        "item.table.weight": np.concatenate([tokens, ids + parent.item.tokens * (ids >= 0)]),
        "user.table.weight": find(parent.context.keys, towers.context.keys),
    }


def copy_rows(mine: Tensor, theirs: Tensor, rows: np.ndarray) -> None:
    mine[torch.from_numpy(rows >= 0)] = theirs[torch.from_numpy(rows[rows >= 0])]
