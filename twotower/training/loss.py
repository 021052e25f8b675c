"""Softmax over a batch's negatives, corrected to stand for the whole catalogue."""

from typing import Any

import torch
from torch import Tensor


def logq_corrections(log_p: Tensor, targets: Tensor, own: Tensor, seen: Tensor) -> Tensor:
    """What to add to each logit: [queries, candidates].

    A negative that is in the batch with chance p_j stands for 1 / p_j items like it, hence
    -log p_j. The target and the user's `own` other events in the slice are there for certain, and
    stand for themselves. Those already `seen` cannot be recommended, and are not negatives. Both
    are [2, pairs] of query and candidate. Candidates are distinct, so an accidental hit is merged
    with the target and is never its negative.
    """
    logit_offsets = (-log_p).repeat(len(targets), 1)
    logit_offsets[own[0], own[1]] = 0
    logit_offsets[seen[0], seen[1]] = -torch.inf
    logit_offsets[torch.arange(len(targets)), targets] = 0
    return logit_offsets


def softmax_loss(
    users: Tensor, items: Tensor, logit_offsets: Tensor, targets: Tensor, weights: Tensor
) -> Tensor:
    """The weighted sum of -log softmax(users · items + logit_offsets)[target].

    users [queries, dim], items [candidates, dim], targets and weights [queries]. It computes in
    the precision of `logit_offsets`, and overwrites them.
    """
    return _SoftmaxLoss.apply(users, items, logit_offsets, targets, weights)


class _SoftmaxLoss(torch.autograd.Function):
    """The logits are a step's largest tensor. A backward pass by hand reads them once, where
    autograd would read them five times.
    """

    @staticmethod
    def forward(
        ctx: Any,
        users: Tensor,
        items: Tensor,
        logit_offsets: Tensor,
        targets: Tensor,
        weights: Tensor,
    ) -> Tensor:
        users, items = users.to(logit_offsets.dtype), items.to(logit_offsets.dtype)
        errors = logit_offsets.addmm_(users, items.T).softmax(1)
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
