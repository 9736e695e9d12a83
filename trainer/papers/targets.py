"""The Bellman backups. Every Q and mask is [batch, action], and forbidden actions never count."""

import torch
from torch import Tensor


def best_action(q: Tensor, allowed: Tensor) -> Tensor:
    return q.where(allowed, -torch.inf).argmax(1, keepdim=True)


def greedy_value(*, choosing: Tensor, scoring: Tensor, allowed: Tensor) -> Tensor:
    """Ausin et al.: equation 1 if the target network both chooses and scores, equation 2 if the main one chooses."""
    return scoring.gather(1, best_action(choosing, allowed)).squeeze(1)


def critical_value(*, greedy: Tensor, scoring: Tensor, allowed: Tensor, critical: Tensor) -> Tensor:
    """Ju et al., equation 1: the greedy value in a critical state, and the mean over allowed actions elsewhere."""
    return greedy.where(critical, scoring.where(allowed, 0).sum(1) / allowed.sum(1))
