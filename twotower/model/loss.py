"""Softmax over a batch's negatives, corrected to stand for the whole catalogue."""

from typing import Any

import torch
from torch import Tensor


def corrections(log_p: Tensor, targets: Tensor, own: Tensor, seen: Tensor) -> Tensor:
    """What to add to each logit: [queries, candidates].

    A negative that is in the batch with chance p_j stands for 1 / p_j items like it, hence
    -log p_j. The target and the user's `own` other events in the slice are there for certain, and
    stand for themselves. Those already `seen` cannot be recommended, and are no negatives. Both
    are [2, pairs] of query and candidate. Candidates are distinct, so an accidental hit is merged
    with the target and is never its negative.
    """
    added = (-log_p).repeat(len(targets), 1)
    added[own[0], own[1]] = 0
    added[seen[0], seen[1]] = -torch.inf
    added[torch.arange(len(targets)), targets] = 0
    return added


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
        right = errors[torch.arange(len(targets)), targets]
        errors[torch.arange(len(targets)), targets] = right - 1
        ctx.save_for_backward(users, items, errors, weights)
        return -(right.float().clamp(min=1e-30).log() * weights).sum()

    @staticmethod
    def backward(ctx: Any, *outer: Tensor) -> tuple[Tensor | None, ...]:
        users, items, errors, weights = ctx.saved_tensors
        weights = (weights * outer[0])[:, None]
        to_items = errors.T @ (users * weights).to(errors.dtype)
        return (errors @ items).float() * weights, to_items.float(), None, None, None
