"""The user tower: attention over the history's item vectors, by content, order and time.

Events first read the events before them. A query, which knows the time of the request and its
context, then reads the events. The result is a learned vector plus a weighted sum of the history's
own vectors, so likeness between items counts from the first step and for items never trained on.
Only differences of time and of basket number enter, so events of one time have no order.
"""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from twotower.model.layout import NO_HISTORY, STEPS, UNTIMED, Layout, lay_out
from twotower.model.table import Table

WIDTH = 64
HEADS = 2
DROPOUT = 0.2
SHARPNESS = 10.0  # 1 / τ at the start; the tower learns it for each query
POPULARITY = 15.0  # the most weight that a query can give it; it starts at a third
MASKED = -1e4


class Block(nn.Module):
    """A pre-norm transformer layer that also returns its attention."""

    def __init__(self) -> None:
        super().__init__()
        self.query = nn.Linear(WIDTH, WIDTH)
        self.key_value = nn.Linear(WIDTH, 2 * WIDTH)
        self.merge = nn.Linear(WIDTH, WIDTH)
        self.widen = nn.Linear(WIDTH, 2 * WIDTH)
        self.narrow = nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x: Tensor, events: Tensor, bias: Tensor, known: Tensor | float) -> tuple:
        queries = self.query(_norm(x)).unflatten(2, (HEADS, -1)).transpose(1, 2)
        keys, values = self.key_value(events).unflatten(2, (2, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attention = (queries * keys.shape[-1] ** -0.5 @ keys.mT + bias).softmax(-1)
        x = x + self.merge((attention @ values).transpose(1, 2).flatten(2)) * known
        hidden = _drop(self.widen(_norm(x)).relu(), self.training)
        return x + self.narrow(hidden), attention


class UserTower(nn.Module):
    def __init__(self, tokens: int, dim: int) -> None:
        super().__init__()
        self.table = Table(tokens, WIDTH)
        self.read = nn.Linear(dim, WIDTH, bias=False)
        self.events, self.queries = Block(), Block()
        # Each bucket is stored as its difference from the one before, so rare ones stay sane.
        self.by_age = nn.Parameter(torch.zeros(2 * HEADS + 1, UNTIMED + 1))
        self.by_step = nn.Parameter(torch.zeros(2 * HEADS + 1, len(STEPS) + 1))
        self.by_gap = nn.Parameter(torch.zeros(NO_HISTORY + 1, WIDTH))
        self.write = nn.Linear(WIDTH, dim)
        self.gates = nn.Linear(WIDTH, HEADS + 2)

    @torch.no_grad()
    def initialise(self) -> None:
        self.table.weight.normal_(std=0.1)
        self.read.weight.normal_()
        self.write.weight.mul_(0.5 * self.write.out_features**-0.5)
        for parameter in (self.write.bias, self.gates.weight, self.gates.bias):
            parameter.zero_()
        # Some heads start out reading the last events, the others the whole history.
        self.by_step.add_(torch.tensor([-1.0, -0.2] * HEADS + [-1.5])[:, None])

    def forward(self, vectors: Tensor, layout: Layout, context: csr_array | None) -> Tensor:
        """vectors [slices, events, dim] to [slices, queries, dim + 1], ending in popularity."""
        known = (layout.gaps != NO_HISTORY)[..., None].float()
        buckets = _accumulate(self.by_age.T).T[:, :, None] + self.by_step.cumsum(1)[:, None]
        biases = functional.pad(buckets.flatten(1), (0, 1), value=MASKED)
        among = _look_up(biases[:HEADS], layout.among)
        towards = _look_up(biases[HEADS:], layout.towards)

        x = _drop(self.read(vectors), self.training)
        events = _norm(self.events(x, _norm(x), among, 1.0)[0])
        x = towards[:, HEADS].softmax(-1) @ events * known
        x = x + functional.embedding(layout.gaps, _accumulate(self.by_gap))
        if context is not None:
            x = x + self.table(context).view_as(x)
        x, attention = self.queries(x, events, towards[:, :HEADS], known)

        x = _norm(x)
        shares, sharpness, popularity = self.gates(x).split([HEADS, 1, 1], -1)
        weights = (attention * ((1 + shares) * known / HEADS).mT[..., None]).sum(1)
        taste = functional.normalize(
            self.write(_drop(x, self.training)) + weights @ vectors, dim=-1
        )
        taste = taste * (SHARPNESS * 2 * sharpness.sigmoid())
        return torch.cat([taste, POPULARITY * (popularity - 0.7).sigmoid()], -1)

    def answer(
        self,
        vectors: Tensor,
        offsets: np.ndarray,
        times: np.ndarray | None,
        at: np.ndarray,
        context: csr_array | None,
    ) -> Tensor:
        """Histories that stand end to end, each followed by one query, to [histories, dim + 1]."""
        lengths = np.diff(offsets)
        real = np.arange(-max(lengths.max(), 1), 0) >= -lengths[:, None]
        padded_times = np.zeros(real.shape, np.int64)
        padded_times[real] = 0 if times is None else times
        timed = np.full(len(at), times is not None)
        last = np.where(real[:, -1:], real.shape[1] - 1, -1)
        layout = lay_out(real, padded_times, timed, at[:, None], last)
        padded = vectors.new_zeros(*real.shape, vectors.shape[1])
        padded[torch.from_numpy(real)] = vectors
        return self(padded, Layout(*(part.to(vectors.device) for part in layout)), context)[:, 0]


def _look_up(biases: Tensor, buckets: Tensor) -> Tensor:
    """[heads, buckets] and [slices, readers, events] to [slices, heads, readers, events]."""
    return biases.index_select(1, buckets.flatten()).unflatten(1, buckets.shape).transpose(0, 1)


def _accumulate(table: Tensor) -> Tensor:
    return torch.cat([table[:UNTIMED].cumsum(0), table[UNTIMED:]])


def _norm(x: Tensor) -> Tensor:
    return functional.layer_norm(x, (WIDTH,))


def _drop(x: Tensor, training: bool) -> Tensor:
    """Dropout from eight random bytes a draw. torch's own takes a tenth of a step on a CPU."""
    if not training:
        return x
    draws = torch.empty(x.numel() // 8, dtype=torch.int64, device=x.device).random_(-(2**63), None)
    kept = draws.view(torch.uint8).view_as(x) >= round(256 * DROPOUT)
    return x * (kept.to(x.dtype) / (1 - DROPOUT))
