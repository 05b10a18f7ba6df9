"""Faster training on CPUs, with the arithmetic of autocast: float32 weights and sums, products in the run's dtype."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bench.models.fast.kernels import Kernel, linear, replaced, reusing_memory, swapped
from bench.models.fast.layouts import LAYOUTS
from bench.models.prompt_encoder import IGNORED
from bench.training.fast.head_loss import head_loss
from bench.training.trainer import Examples, PaddedTrainer


class _Product(torch.autograd.Function):
    """x @ matrix, where `matrix` is `weight` cast beforehand, and transposed if `flipped`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, matrix: Tensor, flipped: bool) -> Tensor:
        rows = x.to(matrix.dtype)
        ctx.save_for_backward(rows if weight.requires_grad else None, matrix)
        ctx.flipped = flipped
        return linear(rows, matrix.T)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple:
        rows, matrix = ctx.saved_tensors
        of_x = of_weight = None
        if ctx.needs_input_grad[0]:
            of_x = linear(gradient, matrix)
        if ctx.needs_input_grad[1]:
            of_weight = linear(gradient.T, rows.T) if ctx.flipped else linear(rows.T, gradient.T)
        return of_x, of_weight, None, None


def _linear(module: Any, dtype: torch.dtype) -> Kernel:
    flipped, weight = type(module) is nn.Linear, module.weight.detach().to(dtype)

    def forward(x: Tensor) -> Tensor:
        rows = _Product.apply(x.reshape(-1, x.shape[-1]), module.weight, weight.T if flipped else weight, flipped)
        return (rows if module.bias is None else rows + module.bias.to(dtype)).view(*x.shape[:-1], -1)

    return forward


def drop(x: Tensor, p: float) -> Tensor:
    """torch's own draws take several times as long. The seed is torch's, so that checkpointing can repeat a draw."""
    if not p:
        return x
    bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4)).view(np.uint16)
    kept = torch.from_numpy((bits[: x.numel()] >= round(p * 2**16)).view(np.uint8))
    return x * kept.view(x.shape).to(x.dtype).div_(1 - p)


@contextmanager
def step_kernels(model: Any, dtype: torch.dtype) -> Iterator[None]:
    """For one optimiser step: weights are cast once, not in each micro-batch. The head has `head_loss`."""
    head = model.get_output_embeddings()
    with ExitStack() as undo:
        undo.enter_context(swapped(model, lambda layer: None if layer is head else _linear(layer, dtype)))
        for module in model.modules():
            if type(module) is nn.Dropout:
                undo.enter_context(replaced(module, "forward", partial(drop, p=module.p)))
        yield


class KernelTrainer(PaddedTrainer):
    """Rows stay padded, as an intervention's hooks expect. The LM head runs only where there is a label."""

    @cached_property
    def on_one_cpu(self) -> bool:
        """A GPU has fast kernels of its own, and ZeRO needs each weight's own module to run."""
        return self.args.device.type == "cpu" and not self.is_deepspeed_enabled

    def train(self, resume_from_checkpoint: str | None = None) -> Any:
        with reusing_memory() if self.on_one_cpu else nullcontext():
            return super().train(resume_from_checkpoint)

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.args.bf16 else torch.float32

    @property
    def fuses_head(self) -> bool:
        """Only where the logits are the head's product, and nothing more."""
        config, head = self.network.config, self.backbone.head
        capped = LAYOUTS[config.model_type].logit_cap(config.get_text_config())
        return self.on_one_cpu and type(head) is nn.Linear and head.bias is None and not capped

    def kernels(self) -> AbstractContextManager:
        return step_kernels(self.network, self.dtype) if self.on_one_cpu else nullcontext()

    def collate(self, examples: Examples) -> tuple[dict[str, Any], AbstractContextManager]:
        (batch, _), layout = super().collate(examples), LAYOUTS[self.network.config.model_type]
        if self.encoder.family == "encoder-decoder":
            batch["decoder_input_ids"] = self.network.prepare_decoder_input_ids_from_labels(batch["labels"])
        head = self.network.get_submodule(layout.head_owner) if layout.head_owner else self.backbone.head
        supervised = (batch["labels"] != IGNORED).roll(-1 if self.encoder.family == "decoder" else 0, 1)
        return batch, head.register_forward_pre_hook(lambda _, hidden: hidden[0][supervised.to(hidden[0].device)])

    def answer_logits(self, model: nn.Module, inputs: dict[str, Tensor], labels: Tensor) -> Tensor:
        return model(**inputs, use_cache=False).logits.flatten(0, -2)

    def summed_loss(self, model: nn.Module, inputs: dict[str, Tensor], labels: Tensor) -> Tensor:
        if not self.fuses_head:
            return super().summed_loss(model, inputs, labels)
        with replaced(head := self.backbone.head, "forward", lambda hidden: hidden):
            hidden = self.answer_logits(model, inputs, labels)
        return head_loss(hidden, head.weight, labels[labels != IGNORED], self.dtype)
