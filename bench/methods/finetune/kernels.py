"""Faster training on CPUs, with the arithmetic of autocast: float32 weights and sums, products in the run's dtype."""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn

from bench.backbones.kernels import Kernel, linear, swapped


class _Product(torch.autograd.Function):
    """x @ matrix, where `matrix` is `master` cast beforehand, and transposed if `flipped`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, master: Tensor, matrix: Tensor, flipped: bool) -> Tensor:
        rows = x.to(matrix.dtype)
        ctx.save_for_backward(rows if master.requires_grad else None, matrix)
        ctx.flipped = flipped
        return linear(rows, matrix.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        rows, matrix = ctx.saved_tensors
        of_x = of_master = None
        if ctx.needs_input_grad[0]:
            of_x = linear(gradient, matrix)
        if ctx.needs_input_grad[1]:
            of_master = linear(gradient.T, rows.T) if ctx.flipped else linear(rows.T, gradient.T)
        return of_x, of_master, None, None


def _linear(module: Any, dtype: torch.dtype) -> Kernel:
    flipped, weight = type(module) is nn.Linear, module.weight.detach().to(dtype)

    def forward(x: Tensor) -> Tensor:
        rows = _Product.apply(x.reshape(-1, x.shape[-1]), module.weight, weight.T if flipped else weight, flipped)
        return (rows if module.bias is None else rows + module.bias.to(dtype)).view(*x.shape[:-1], -1)

    return forward


def step_kernels(model: Any, dtype: torch.dtype) -> AbstractContextManager[None]:
    """For one optimiser step: weights are cast once, not in each micro-batch. The head sees too few rows to gain."""
    head = model.get_output_embeddings()
    return swapped(model, lambda layer: None if layer is head else _linear(layer, dtype))
