"""Faster training on CPUs, with the arithmetic of autocast: float32 weights and sums, products in the run's dtype."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4  # from glibc's malloc.h
_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc hands each large tensor back to the system, which must then zero its pages again for the next one."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, -1)
    try:
        yield
    finally:
        # The values that glibc settles on by itself once a program has freed large blocks.
        libc.mallopt(_M_MMAP_MAX, 65536)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 64 << 20)
        libc.malloc_trim(0)


def _times(left: Tensor, right: Tensor) -> Tensor:
    if _ONEDNN and left.dtype == torch.float32:  # torch would use MKL, at half the speed on AMD processors
        return torch.ops.mkldnn._linear_pointwise(left, right.T, None, "none", [], "")
    return left @ right


class _Product(torch.autograd.Function):
    """x @ matrix, where `matrix` is `master` cast beforehand, and transposed if `flipped`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, master: Tensor, matrix: Tensor, flipped: bool) -> Tensor:
        rows = x.to(matrix.dtype)
        ctx.save_for_backward(rows if master.requires_grad else None, matrix)
        ctx.flipped = flipped
        return _times(rows, matrix)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        rows, matrix = ctx.saved_tensors
        of_x = of_master = None
        if ctx.needs_input_grad[0]:
            of_x = _times(gradient, matrix.T)
        if ctx.needs_input_grad[1]:
            of_master = _times(gradient.T, rows) if ctx.flipped else _times(rows.T, gradient)
        return of_x, of_master, None, None


def _linear(module: Any, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
    flipped, weight = type(module) is nn.Linear, module.weight.detach().to(dtype)

    def forward(x: Tensor) -> Tensor:
        rows = _Product.apply(x.reshape(-1, x.shape[-1]), module.weight, weight.T if flipped else weight, flipped)
        return (rows if module.bias is None else rows + module.bias.to(dtype)).view(*x.shape[:-1], -1)

    return forward


def _faster(module: nn.Module, dtype: torch.dtype) -> Callable[[Tensor], Tensor] | None:
    if type(module) is NewGELUActivation:  # eight operations, each of which keeps its input
        return partial(nn.functional.gelu, approximate="tanh")
    return _linear(module, dtype) if type(module) in (nn.Linear, Conv1D) else None


@contextmanager
def step_kernels(model: Any, dtype: torch.dtype) -> Iterator[None]:
    """For one optimiser step: weights are cast once, not in each micro-batch. The head sees too few rows to gain."""
    head = model.get_output_embeddings()
    with ExitStack() as undo:
        for module in model.modules():
            if module is not head and (forward := _faster(module, dtype)):
                vars(module)["forward"] = forward
                undo.callback(vars(module).pop, "forward")
        yield
