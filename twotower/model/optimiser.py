"""Adam for the dense weights, and Adagrad with one accumulator a row for the tables.

torch.optim has neither the second nor a quick import.
"""

import torch
from torch import Tensor, distributed, nn

from twotower.model.table import Table
from twotower.model.towers import Towers

DENSE_RATE = 0.003
TABLE_RATE = 0.15
WARM_UP = 20
EPSILON = 1e-4


class Optimiser(nn.Module):
    """A module, so that its state is saved and moved like any weights."""

    mean: Tensor
    square: Tensor
    steps: Tensor

    def __init__(self, towers: Towers) -> None:
        super().__init__()
        self.dense = list(towers.parameters())
        self.tables = {"item": towers.item.table, "user": towers.user.table}
        size = sum(parameter.numel() for parameter in self.dense)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("square", torch.zeros(size))
        self.register_buffer("steps", torch.zeros(()))
        for name, table in self.tables.items():
            self.register_buffer(name, torch.zeros(len(table.weight)))

    @torch.no_grad()
    def step(self, loss: Tensor) -> None:
        loss.backward()
        self.steps += 1
        self._step_dense(min(1, float(self.steps) / WARM_UP))
        for name, table in self.tables.items():
            if len(table.weight):
                _step_table(table, self.get_buffer(name))

    def _step_dense(self, pace: float) -> None:
        parts = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.dense]
        gradient = torch.cat([part.flatten() for part in parts])
        if distributed.is_initialized():
            distributed.all_reduce(gradient)
        self.mean.lerp_(gradient, 0.1)
        self.square.lerp_(gradient.square(), 0.01)
        change = self.mean / (self.square.sqrt() + 1e-9)
        rate = pace * DENSE_RATE * float((1 - 0.99**self.steps).sqrt() / (1 - 0.9**self.steps))
        sizes = [parameter.numel() for parameter in self.dense]
        for parameter, part in zip(self.dense, change.split(sizes), strict=True):
            parameter.sub_(part.view_as(parameter), alpha=rate)
            parameter.grad = None


def _step_table(table: Table, squares: Tensor) -> None:
    rows, gradient = table.gradient()
    if distributed.is_initialized():
        shared = torch.sparse_coo_tensor(
            rows[None], gradient, table.weight.shape, check_invariants=False
        )
        distributed.all_reduce(shared)
        shared = shared.coalesce()
        rows, gradient = shared.indices()[0], shared.values()
    squares.index_add_(0, rows, torch.linalg.vector_norm(gradient, dim=1).square())
    rates = -TABLE_RATE * (squares[rows] + EPSILON).rsqrt()
    table.weight.index_add_(0, rows, gradient.mul_(rates[:, None]))
