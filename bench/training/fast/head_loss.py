"""The LM head, the cross-entropy and both their gradients in one pass over a few rows of logits at a time."""

from typing import Any

import torch
from torch import Tensor

from bench.models.fast.kernels import linear

_MOST_LOGITS = 2**25  # at a time


class _HeadLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
        matrix, rows = weight.to(dtype), max(1, _MOST_LOGITS // len(weight))
        loss, of_hidden, of_weight = torch.zeros(()), [], None
        for x, y in zip(hidden.to(dtype).split(rows), labels.split(rows), strict=True):
            logits, gold = linear(x, matrix).float(), (torch.arange(len(y)), y)
            torch.log_softmax(logits, -1, out=logits)
            loss -= logits[gold].sum()
            logits.exp_()[gold] -= 1
            of_logits = logits.to(dtype)
            of_hidden.append(linear(of_logits, matrix.T))
            if ctx.needs_input_grad[1]:
                part = linear(of_logits.T, x.T).float()
                of_weight = part if of_weight is None else of_weight.add_(part)
        ctx.save_for_backward(torch.cat(of_hidden).to(hidden.dtype), of_weight)
        return loss

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        return *(None if one is None else one * gradient for one in ctx.saved_tensors), None, None


def head_loss(hidden: Tensor, weight: Tensor, labels: Tensor, dtype: torch.dtype) -> Tensor:
    """The summed cross-entropy of `hidden @ weight.T`, with the products in `dtype`."""
    with torch.autocast("cpu", enabled=False):
        return _HeadLoss.apply(hidden, weight, labels, dtype)
