"""Item vectors for a training batch, with some of each item's inputs left out at random.

A new item has no id embedding and no factors, and a rare one has poor ones. Leaving them out trains
the other inputs to stand alone, as in DropoutNet (Volkovs et al., 2017).
"""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from twotower.model.towers import Towers
from twotower.training.dataset import TrainingData

ID_DROPOUT = 0.8
TOKEN_DROPOUT = 0.4
FACTOR_DROPOUT = 0.7  # the share of the dropped ids whose factors go too
HALVING_EVENTS = 200  # an item with this many events has half the dropout: its id can be trusted


def noisy_item_vectors(
    data: TrainingData,
    towers: Towers,
    rows: np.ndarray,
    factors: np.ndarray,
    random: np.random.Generator,
) -> Tensor:
    """[rows, dim - 1]. No item is left with no input at all."""
    tower, device = towers.item, towers.item.bias.device
    bags = data.items.bags.take(rows, len(tower.table.weight))
    sizes = np.diff(bags.indptr)
    has_content = (sizes > (data.items.id_rows[rows] >= 0)) | bool(data.features.widths)
    rarity = HALVING_EVENTS / (HALVING_EVENTS + data.items.counts[rows])

    draws = random.random(len(rows)) / rarity
    drops_id = (draws < ID_DROPOUT) & (has_content | factors.any(1))
    factors = factors * ~((draws < ID_DROPOUT * FACTOR_DROPOUT) & has_content)[:, None]
    has_more = (sizes > 1) | bool(data.features.widths)
    token_chance = np.repeat(TOKEN_DROPOUT * rarity * has_more, sizes)
    chance = np.where(bags.indices < tower.tokens, token_chance, np.repeat(drops_id, sizes))
    return tower(
        drop_tokens(bags, chance, random),
        torch.from_numpy(data.items.vectors[rows]).to(device).float(),
        torch.from_numpy(factors).to(device) @ towers.factor_projection,
    )


def drop_tokens(
    bags: csr_array, chance: np.ndarray | float, random: np.random.Generator
) -> csr_array:
    bags.data *= random.random(bags.nnz) >= chance
    bags.eliminate_zeros()
    return bags
