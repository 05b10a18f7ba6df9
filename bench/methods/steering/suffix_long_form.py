"""suffix-reft on a long-form task: the same shifts, from the prompt's last position on through the answer.

Most of the tokens are then shifted, so a cache of the prompts would save little, and it trains in an ordinary sweep.
"""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from bench.methods.steering.base import Tensors
from bench.methods.steering.suffix_reft import SuffixReft, initial_shift, normalisation, shifted
from bench.methods.steering.trained import LayerTensors, TrainedSteeringMethod
from bench.models.backbone import Backbone
from bench.models.inference import with_reference
from bench.models.intervention import Activations, Intervention
from bench.models.reference import ReferencePass
from bench.settings.training import Rates
from bench.tasks.items import Item


class LowRankShifts(nn.Module):
    """One layer's, of its hidden states and its queries."""

    def __init__(self, fixed: Tensors, rank: int) -> None:
        super().__init__()
        self.fixed = fixed  # not buffers, which DeepSpeed would round to bfloat16
        means = {name.removesuffix(".mean"): x for name, x in sorted(fixed.items()) if name.endswith(".mean")}
        self.sites = nn.ModuleDict({site: nn.ParameterDict(initial_shift(x.shape, rank)) for site, x in means.items()})

    def forward(self) -> Tensors:
        # Copies, since ZeRO-3 frees the weights when this returns.
        trained = {name.removeprefix("sites."): x.float() + 0 for name, x in self.named_parameters()}
        return self.fixed | trained


def _shift(tensors: LayerTensors, site: str, x: Tensor, layer: int, _: Activations) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return shifted(x, tensors(layer, x), site)


class LongFormSuffixReft(TrainedSteeringMethod):
    version = SuffixReft.version

    rank: PositiveInt = 8
    rates: Rates = (3e-3, 1e-2, 3e-2)

    def measure(self, backbone: Backbone, items: Sequence[Item]) -> tuple[Tensors, float]:
        """Over the answers' tokens. s is the size of a random shift that moves the log-likelihood by about 1."""
        seen: dict[str, dict[int, list[tuple[Tensor, Tensor]]]] = defaultdict(lambda: defaultdict(list))

        def note(site: str, start: int, x: Tensor, layer: int, _: Activations) -> Tensor:
            zero = torch.zeros_like(x, requires_grad=True)
            zero.register_hook(lambda gradient: seen[site][layer].append((x[0, start:].detach(), gradient[0, start:])))
            return x + zero

        flops = 0.0
        for item in items:
            encoded, _ = with_reference(backbone, item)
            hidden, queries = (partial(note, site, encoded.position) for site in ("hidden", "query"))
            noting = Intervention(range(backbone.depth), hidden, queries=queries if backbone.queries else None)
            with torch.no_grad():
                reading = ReferencePass(backbone, [item], [encoded])
            reading.steered([noting]).sum().backward()
            flops += 1.5 * reading.flops  # two forward passes, and a backward pass as large as one
        tensors: Tensors = {}
        for site, by_layer in seen.items():
            for layer, parts in by_layer.items():
                x, gradients = (torch.cat(own).cpu()[None] for own in zip(*parts, strict=True))
                tensors |= {f"{layer}.{k}": v[0] for k, v in normalisation(backbone, site, x, gradients).items()}
        return tensors, flops

    def module(self, layer: int, width: int) -> nn.Module:
        return LowRankShifts(self.measured(layer) or {"hidden.mean": torch.zeros(width)}, self.rank)

    def applying(self, layers: list[int], tensors: LayerTensors) -> Intervention:
        queried = "query.mean" in tensors(layers[0], torch.zeros(()))
        queries = partial(_shift, tensors, "query") if queried else None
        return Intervention(layers, partial(_shift, tensors, "hidden"), "answer", queries=queries)
