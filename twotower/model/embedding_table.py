"""An embedding table whose cost in a step follows the rows that the step touches."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional


def weighted_sums(bags: csr_array, table: Tensor) -> Tensor:
    """bags @ table. Each row is summed alone, so its result never depends on the others."""
    rows, offsets = (
        torch.from_numpy(part.astype(np.int64)).to(table.device)
        for part in (bags.indices, bags.indptr)
    )
    amounts = torch.tensor(bags.data, device=table.device)
    return functional.embedding_bag(
        rows, table, offsets, mode="sum", per_sample_weights=amounts, include_last_offset=True
    )


class EmbeddingTable(nn.Module):
    """Sums weighted rows. Its weight is a buffer, so autograd builds no gradient of its size."""

    weight: Tensor

    def __init__(self, rows: int, dim: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.empty(rows, dim))
        self._used: tuple[csr_array, Tensor] | None = None

    def forward(self, bags: csr_array) -> Tensor:
        sums = weighted_sums(bags, self.weight)
        if self.training:
            self._used = bags, sums.requires_grad_()
        return sums

    def gradient(self) -> tuple[Tensor, Tensor]:
        """After a backward pass: the distinct rows that it touched, and their gradients."""
        assert self._used is not None
        bags, sums = self._used
        assert sums.grad is not None
        rows, columns = np.unique(bags.indices, return_inverse=True)
        compact = csr_array((bags.data, columns, bags.indptr), (bags.shape[0], len(rows)))
        touched = torch.from_numpy(rows.astype(np.int64)).to(sums.device)
        return touched, weighted_sums(compact.T.tocsr(), sums.grad)
