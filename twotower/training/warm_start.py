"""Carrying last night's state over to tonight's towers, as tokens and items come and go."""

import numpy as np
import torch
from torch import Tensor

from twotower.arrays import find
from twotower.model.towers import Towers
from twotower.training.frequency import FrequencyState
from twotower.training.state import TrainingState


def inherit(towers: Towers, parent: Towers) -> None:
    """Rows follow their keys. What the parent never knew keeps its random start."""
    current, inherited = towers.state_dict(), parent.state_dict()
    for tower, rows in _parent_rows(towers, parent).items():
        name = f"{tower}.table.weight"
        _copy_rows(current.pop(name), inherited[name], rows)
    del current["factor_projection"]
    if towers.features.widths != parent.features.widths:
        del current["item.projection"], current["item.centre"]
    for name, weight in current.items():
        weight.copy_(inherited[name])


def inherit_accumulators(state: TrainingState, parent: Towers, saved: dict[str, Tensor]) -> None:
    """Adagrad's sums carry over, so that trained rows take small steps and new rows large ones."""
    for tower, rows in _parent_rows(state.towers, parent).items():
        _copy_rows(state.optimiser.get_buffer(tower), saved[f"optimiser.{tower}"], rows)
    if state.estimator:
        arrays = (saved[f"estimator.{name}"].numpy().copy() for name in FrequencyState._fields)
        state.estimator.state = FrequencyState(*arrays)


def _parent_rows(towers: Towers, parent: Towers) -> dict[str, np.ndarray]:
    """For each row of each tower's table, the parent's row or -1.

    Tokens [a, c, d] after a parent's [a, b, c] give [0, 2, -1].
    """
    tokens = find(parent.features.vocabulary.keys, towers.features.vocabulary.keys)
    ids = find(parent.features.ids, towers.features.ids)
    return {
        "item": np.concatenate([tokens, ids + parent.item.tokens * (ids >= 0)]),
        "user": find(parent.context.keys, towers.context.keys),
    }


def _copy_rows(current: Tensor, inherited: Tensor, rows: np.ndarray) -> None:
    current[torch.from_numpy(rows >= 0)] = inherited[torch.from_numpy(rows[rows >= 0])]
