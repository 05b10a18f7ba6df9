"""h ← h + v, with one vector for each layer, trained by gradient: the best that a fixed vector can do."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from bench.methods.steering.base import Tensors
from bench.methods.steering.trained import LayerTensors, TrainedSteeringMethod
from bench.models.backbone import Backbone
from bench.models.inference import forward
from bench.models.intervention import Activations, Intervention
from bench.tasks.items import Item


class ScaledVector(nn.Module):
    """Trained in units of the hidden state's size, which is 0.1 in some models and 1,000 in others."""

    def __init__(self, width: int, scale: float) -> None:
        super().__init__()
        self.vector, self.scale = nn.Parameter(torch.zeros(width)), scale

    def forward(self) -> Tensors:
        return {"vector": self.scale * self.vector.float()}


class TrainedVector(TrainedSteeringMethod):
    positions: Literal["answer", "all"] = "all"

    def measure(self, backbone: Backbone, items: Sequence[Item]) -> tuple[Tensors, float]:
        """Each layer's root mean square at the answer position, as a power of two so that all machines agree on it."""
        assert backbone.depth
        output = forward(backbone, items, hidden_states=True, label="Measuring hidden states")
        sizes = output.hidden_states.float().square().mean((0, 2)).sqrt().log2().round().exp2()
        return {f"{layer}.scale": size for layer, size in enumerate(sizes)}, output.usage.cost.flops

    def module(self, layer: int, width: int) -> nn.Module:
        return ScaledVector(width, float(self.measured(layer).get("scale", 1.0)))

    def applying(self, layers: list[int], tensors: LayerTensors) -> Intervention:
        def add(hidden: Tensor, layer: int, _: Activations) -> Tensor:
            return hidden + tensors(layer, hidden)["vector"]

        return Intervention(layers, add, self.positions)
