"""Faster CPU kernels for the same arithmetic, swapped in for the length of a pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor, nn
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

_FEWEST_ROWS = 32  # below this, oneDNN's set-up costs more than it saves


def _linear(weight: Tensor, bias: Tensor | None, x: Tensor) -> Tensor:
    """torch sends float32 products to MKL, which leaves AVX-512 unused on AMD processors. oneDNN uses it."""
    if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu") or x.numel() < _FEWEST_ROWS * x.shape[-1]:
        return nn.functional.linear(x, weight, bias)
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def _faster(module: nn.Module) -> Callable[[Tensor], Tensor] | None:
    if type(module) is NewGELUActivation:
        return partial(nn.functional.gelu, approximate="tanh")
    if type(module) in (nn.Linear, Conv1D) and torch.backends.cpu.get_cpu_capability() == "AVX512":
        weight, bias = module.get_parameter("weight"), getattr(module, "bias", None)
        if weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            return partial(_linear, weight.T if type(module) is Conv1D else weight, bias)
    return None


@contextmanager
def fast_kernels(model: nn.Module) -> Iterator[None]:
    # A module that has its own `forward` has been wrapped, by accelerate or by an outer call to this.
    swapped = [
        (module, kernel) for module in model.modules() if "forward" not in vars(module) and (kernel := _faster(module))
    ]
    try:
        for module, kernel in swapped:
            vars(module)["forward"] = kernel
        yield
    finally:
        for module, _ in swapped:
            vars(module).pop("forward", None)
