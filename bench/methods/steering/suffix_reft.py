"""Suffix ReFT: low-rank shifts of the answer position's hidden state and attention queries, trained by gradient.

    x ← x + s·(U·V·n(x) + b),  n(x) = z / √(1 + mean z²),  z = (x − μ) / d

at every layer. U, V and b are trained, and U and b start at zero. μ, d and s are fixed beforehand, from a few training
items. No other position of the prompt sees the shift, so the prompt is read once, however long training goes on.

That reading also fits conditional's probes of the prompt, whose logits are added at the input of the LM head.
"""

import math
import random
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import PositiveInt
from torch import Tensor

from bench.cost import Cost, measure
from bench.errors import UserError
from bench.methods.base import Fit, FitContext
from bench.methods.context import widened
from bench.methods.steering.base import SteeringMethod, Tensors
from bench.methods.steering.conditional import ConditionalVector, inverse_jacobians
from bench.methods.steering.probes import Probes, summed
from bench.models.backbone import Backbone
from bench.models.intervention import Activations, AddVector, Intervention
from bench.settings.schema import MethodSettings, Settings
from bench.settings.training import Rates
from bench.training.adaptive import SearchSpace, decide, replay
from bench.training.inference_plan import against_cached_prompts
from bench.training.plan import Plan
from bench.training.prompts import ItemBatch, Prompts, prompts_for
from bench.training.sizing import ModelProfile
from bench.training.suffix import SuffixSearch

_SAMPLE_BATCHES = 6
_STEPS, _FEWEST_EPOCHS = 1200, 3  # a trial takes about so many steps
_MOST_EPOCHS = {"all": 18, "middle": 6}  # by sweep.rates: sweep=none is one short trial
_EPOCH_COUNTS = 6  # at most, evenly spaced: those that dev chooses among


def shifted(x: Tensor, tensors: Tensors, site: str, layer: Any = ...) -> Tensor:
    """x + s·(U·V·n(x) + b). Each tensor is named `<site>.<name>`. With `layer`, its first axis is the layer."""
    mean, deviation, scale, down, up, bias = (
        tensors[f"{site}.{name}"][layer].to(x.device) for name in ("mean", "deviation", "scale", "down", "up", "bias")
    )
    z = (x - mean) / deviation
    return x + scale * ((z * (1 + z.square().mean(-1, keepdim=True)).rsqrt()) @ down @ up + bias)


@dataclass(frozen=True, eq=False)
class LowRankShift:
    tensors: dict[str, Tensor]
    site: str

    def __call__(self, x: Tensor, layer: int, activations: Any = None) -> Tensor:
        return shifted(x, self.tensors, self.site, layer)


def initial_shift(shape: torch.Size, rank: int, generator: torch.Generator | None = None) -> Tensors:
    """V, U and b, for a μ of this shape."""
    *layers, width = shape
    down = torch.randn(*layers, width, rank, generator=generator) / width**0.5
    return {"down": down, "up": torch.zeros(*layers, rank, width), "bias": torch.zeros(shape)}


class SuffixReft(SteeringMethod):
    depends_on, trains = ("sweep.rates", "sweep.widen", "train.batch_size", "steering.max_items"), True
    version, long_form = 2, True
    long_form_class = "bench.methods.steering.suffix_long_form:LongFormSuffixReft"

    rank: PositiveInt = 8
    rates: Rates = (3e-4, 1e-3, 3e-3)
    epochs: PositiveInt | None = None  # over which the learning rate decays. None: by the number of items
    probes: bool = True

    def intervention(self, tensors: Tensors, **setting: Any) -> Intervention:
        depth, shift = len(tensors["hidden.mean"]), LowRankShift(tensors, "hidden")
        query = LowRankShift(tensors, "query") if "query.mean" in tensors else None
        if not (pooled := setting.get("pooled_layers")):
            return Intervention(range(depth), shift, "first", queries=query)
        add = AddVector(ConditionalVector(tensors))

        def function(x: Tensor, layer: int, activations: Activations) -> Tensor:
            return (add if layer == depth else shift)(x, layer, activations)

        return Intervention(range(depth + 1), function, "first", pooled_layers=pooled, queries=query)

    def space(self, settings: Settings, items: int, seed: int) -> SearchSpace:
        rates = tuple(sorted(set(self.rates)))
        rates = rates if settings.sweep.rates == "all" else (rates[len(rates) // 2],)
        enough = math.ceil(_STEPS / math.ceil(items / settings.train.batch_size))
        epochs = self.epochs or min(max(enough, _FEWEST_EPOCHS), _MOST_EPOCHS[settings.sweep.rates])
        counts = {math.ceil(epochs * n / _EPOCH_COUNTS) for n in range(1, _EPOCH_COUNTS + 1)}
        return SearchSpace(rates, tuple(sorted(counts)), [seed], min(1, settings.sweep.widen))

    def fit(self, context: FitContext, seed: int) -> Fit:
        settings, backbone, folder = context.settings, context.backbone, context.begin_work(context.method)
        pooled = list(context.pooled_layers) if self.probes and backbone.queries else []
        prompts = prompts_for(backbone, pooled, folder / "prompts")
        space = self.space(settings, len(context.train), seed)
        with prompts.running():
            with measure() as encoding:
                train, dev = (
                    ItemBatch(name, list(range(len(items))), items, list(map(backbone.encoder.encode, items)))
                    for name, items in (("train", context.train), ("dev", context.dev))
                )
            steps, dev_batches = train.split(settings.train.batch_size), dev.split(4 * settings.train.batch_size)
            reading = prompts.prepare([*steps, *dev_batches])
            with measure() as sampling:
                shuffled = random.Random(seed).sample(steps, len(steps))
                fixed = _statistics(prompts, shuffled[:_SAMPLE_BATCHES], seed)
                if pooled:
                    fixed |= _probes(prompts, shuffled[: math.ceil(settings.steering.max_items / len(steps[0].rows))])
                sampling.flops = prompts.flops

            def made(trained: Tensors, answering: bool) -> Intervention:
                return self.intervention(fixed | trained, pooled_layers=pooled * answering)

            name, initial = context.method.name, self._initial(fixed, seed)
            search = SuffixSearch(
                settings, name, prompts, steps, dev, dev_batches, initial, made, space.epochs[-1], folder
            )
            scores = replay(space, search.score)
        if seed == settings.seeds(context.method)[-1]:  # or each fold's cache would wait for the last fold
            shutil.rmtree(folder / "prompts", ignore_errors=True)
        search.report(seed)
        if not (winner := decide(space, scores).winner):
            key = f"methods.{context.method.name}.options.rates"
            raise UserError(f"{context.method.name} diverged at every learning rate. Give {key} lower ones.")
        lr, epochs = winner
        tensors = {name: x.cpu() for name, x in fixed.items()} | search.trials[lr][epochs - 1].tensors
        chosen = self.candidate(tensors, pooled_layers=pooled)
        costs = [epoch.cost for trial in search.trials.values() for epoch in trial]
        cost = sum(costs, Cost()) + encoding.cost + reading + sampling.cost
        selected, details = search.described(scores, winner, seed)
        return Fit([replace(chosen, selected=selected)], cost, details | {"reading_flops": reading.flops})

    def _initial(self, fixed: Tensors, seed: int) -> Tensors:
        generator, tensors = torch.Generator().manual_seed(seed), dict[str, Tensor]()
        for site in (name.removesuffix(".mean") for name in fixed if name.endswith(".mean")):
            own = initial_shift(fixed[f"{site}.mean"].shape, self.rank, generator)
            tensors |= {f"{site}.{name}": x for name, x in own.items()}
        return tensors

    def plan(self, profile: ModelProfile, config: MethodSettings, work_folder: Path | None) -> Plan:
        return against_cached_prompts(profile, config, self.space(profile.settings, max(1, profile.data.train), 0))


def _probes(prompts: Prompts, batches: Sequence[ItemBatch]) -> Tensors:
    """Their weights, and how to write their logits. The shifts are trained without them."""
    backbone, parts = prompts.backbone, [part for batch in batches for part in prompts.pooled(batch)]
    items, spans = [item for part, _ in parts for item in part.items], max(pooled.shape[2] for _, pooled in parts)
    probes = Probes(Activations(items, torch.empty(0), torch.cat([widened(x.cpu(), 2, spans) for _, x in parts])))
    weights = summed(*probes.blended(probes.of_prompt(len(prompts.pooled_layers))))
    inverses, flops = inverse_jacobians(backbone, items, [backbone.depth])
    prompts.flops += probes.flops + flops
    return weights | {"write": inverses[backbone.depth]}


def _statistics(prompts: Prompts, batches: Sequence[ItemBatch], seed: int) -> Tensors:
    """The mean μ, the deviation d, and s: the size of a random shift that moves the options' scores by about 1.

    Hidden states and queries differ a hundredfold in size and in effect. With s, one learning rate suits them all.
    """
    backbone, generator = prompts.backbone, torch.Generator().manual_seed(seed)
    items = [item for batch in batches for item in batch.items]
    rows = {item.id: row for row, item in enumerate(items)}
    columns = torch.tensor([prompts.answer_column(one) for batch in batches for one in batch.encoded])
    signs = torch.randn(len(items), max(len(item.options) for item in items), generator=generator)
    values: dict[str, dict[int, Tensor]] = defaultdict(dict)
    zeros: dict[str, dict[int, Tensor]] = defaultdict(dict)  # added to each item's x, for its gradient

    def note(site: str, x: Tensor, layer: int, activations: Activations) -> Tensor:
        own = [rows[item.id] for item in activations.items]
        if layer not in values[site]:
            values[site][layer] = torch.zeros(len(items), x.shape[-1])
            zeros[site][layer] = torch.zeros(len(items), x.shape[-1], requires_grad=True)
        values[site][layer][own] = x.detach()[range(len(x)), columns[own]].cpu()
        return x + zeros[site][layer][own, None].to(x.device)

    queries = partial(note, "query") if backbone.queries else None  # a state-space layer has none
    noting = Intervention(range(backbone.depth), partial(note, "hidden"), "first", queries=queries)
    for batch in batches:
        for part, scores in prompts.scores(batch, noting, False):
            total = torch.zeros(())
            for item, own in zip(part.items, scores.float().cpu(), strict=True):
                direction = signs[rows[item.id], : len(item.options)]
                total = total + own[: len(direction)] @ (direction - direction.mean())
            total.backward()
    tensors: Tensors = {}
    for site in sorted(values):
        x = torch.stack([*values[site].values()])  # [layers, items, width]
        gradients = torch.stack([zero.grad for zero in zeros[site].values()])  # type: ignore[misc]
        tensors |= normalisation(backbone, site, x, gradients)
    return {name: tensor.to(backbone.device) for name, tensor in tensors.items()}


def normalisation(backbone: Backbone, site: str, x: Tensor, gradients: Tensor) -> Tensors:
    """μ, d and s, from a sample of x and the gradients there, each [layers, samples, width]."""
    width = x.shape[-1]
    columns = _query_columns(backbone, width) if site == "query" else torch.ones(width, dtype=torch.bool)
    variance, size = x.var(1, correction=0), x.square().mean((1, 2))
    scale = gradients[..., columns].square().sum(2).mean(1).rsqrt().minimum(size.sqrt())
    deviation = (variance + (0.1 * variance.mean(1) + 1e-4 * size)[:, None]).sqrt()
    return {f"{site}.mean": x.mean(1), f"{site}.deviation": deviation, f"{site}.scale": scale[:, None] * columns}


def _query_columns(backbone: Backbone, width: int) -> Tensor:
    """Of a projection that gives keys and values too. With its own key shifted, a token may attend to itself alone."""
    config, column = backbone.config, torch.arange(width)
    size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    by_head = any(name.endswith("query_key_value") for name, _ in backbone.layers[0].named_modules())
    if by_head and width == 3 * size * config.num_attention_heads:
        return column % (3 * size) < size
    return column < size * config.num_attention_heads
