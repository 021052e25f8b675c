"""Softmax over a batch's negatives, corrected to stand for the whole catalogue."""

from typing import Any

import torch
from torch import Tensor


def corrections(log_p: Tensor, targets: Tensor, own: Tensor, hidden: Tensor) -> Tensor:
    """What to add to each logit: [queries, candidates].

    A negative that is in the batch with chance p_j stands for 1 / p_j items like it, hence
    -log p_j. The target, and the user's other events in the slice (`own`: [queries, n] candidate
    numbers), are there for certain and stand for themselves. Those of them marked `hidden` could
    not be recommended, and are no negatives. Candidates are distinct, so the target is never its
    own negative.
    """
    added = (-log_p).repeat(len(targets), 1)
    values = torch.zeros_like(own, dtype=added.dtype).masked_fill_(hidden, -torch.inf)
    added.scatter_reduce_(1, own, values, "amin")
    return added.scatter_(1, targets[:, None], 0.0)


def softmax_loss(
    users: Tensor, items: Tensor, added: Tensor, targets: Tensor, weights: Tensor
) -> Tensor:
    """The weighted sum of -log softmax(users · items + added)[target], in `added`'s precision.

    users [queries, dim], items [candidates, dim], targets and weights [queries]. Uses up `added`.
    """
    return _SoftmaxLoss.apply(users, items, added, targets, weights)


class _SoftmaxLoss(torch.autograd.Function):
    """The logits are a step's largest tensor. This passes over them once, autograd five times."""

    @staticmethod
    def forward(
        ctx: Any, users: Tensor, items: Tensor, added: Tensor, targets: Tensor, weights: Tensor
    ) -> Tensor:
        users, items = users.to(added.dtype), items.to(added.dtype)
        errors = added.addmm_(users, items.T).softmax(1)
        right = errors.gather(1, targets[:, None])
        errors.scatter_(1, targets[:, None], right - 1)
        ctx.save_for_backward(users, items, errors, weights)
        return -(right[:, 0].float().clamp(min=1e-30).log() * weights).sum()

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        users, items, errors, weights = ctx.saved_tensors
        weights = (weights * outer[0])[:, None]
        to_items = errors.T @ (users * weights).to(errors.dtype)
        return (errors @ items).float() * weights, to_items.float(), None, None, None
