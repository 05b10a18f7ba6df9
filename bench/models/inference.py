"""Many items through a backend, batch by batch, with the cost of each part of the work."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
from pydantic import TypeAdapter
from torch import Tensor

from bench.cost import Cost, clock, measure
from bench.files import write_text
from bench.models.backbone import Backbone
from bench.models.backend import ForwardPass, backend_for
from bench.models.hooks import stacked
from bench.models.intervention import Activations, Intervention
from bench.models.pass_cache import CachingBackbone, PassCache
from bench.models.prompt_encoder import IGNORED, Encoded
from bench.models.stopping import AnswerStoppingCriteria, checked
from bench.progress import bar
from bench.tasks.items import Item


@dataclass(frozen=True)
class Usage:
    """What any pass of the model reports about itself."""

    backend: str
    cost: Cost
    truncated: int  # items
    unknown: int  # tokens that the vocabulary lacks

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.backend, self.cost + other.cost, self.truncated + other.truncated, self.unknown + other.unknown
        )

    @classmethod
    def of(cls, backend: str, cost: Cost, encoded: Sequence[Encoded]) -> "Usage":
        return cls(backend, cost, sum(one.truncated for one in encoded), sum(one.unknown for one in encoded))


@dataclass(frozen=True)
class ForwardOutput(Activations):
    """Tensors are on the CPU and in the items' order. Those that were not asked for are empty."""

    scores: Tensor  # [items, options]: log-probabilities over the options. Long-form: the reference's log-likelihood
    steered: list[Tensor]  # for each grid, [items, interventions, options]
    answer_states: Tensor  # [items, options, layers, width]
    answer_bytes: list[int]  # of each long-form reference in UTF-8, as far as the model's context held it
    usage: Usage  # of the unsteered pass
    steered_costs: list[Cost]  # for each grid, apart from that
    answer_states_cost: Cost


def with_reference(backbone: Backbone, item: Item) -> tuple[Encoded, int]:
    """A long-form item, whose one candidate answer is its reference as training sees it, and that answer's bytes."""
    example = backbone.encoder.example(item)
    prompt = tuple(example.input_ids[: example.prompt_tokens])
    answers = (tuple(label for label in example.labels if label != IGNORED),)
    position = len(prompt) - 1 if backbone.family == "decoder" else 0
    changed = {"prompt": prompt, "answers": answers, "position": position, "truncated": example.truncated}
    return replace(backbone.encoder.encode(item), **changed), example.answer_bytes  # type: ignore[arg-type]


@torch.no_grad()
def forward(
    backbone: Backbone,
    items: Sequence[Item],
    grids: Sequence[Sequence[Intervention]] = (),
    *,
    hidden_states: bool = False,
    pooled: Sequence[int] = (),
    answers: bool = False,
    label: str = "Scoring",
) -> ForwardOutput:
    """Each grid is scored and timed apart, so that neither its scores nor its cost depend on the others."""
    backend, long_form = backend_for(backbone), items[0].long_form
    grids = [[backbone.checked(one) for one in grid] for grid in grids]
    all_pooled = sorted({*pooled, *(layer for grid in grids for one in grid for layer in one.pooled_layers)})
    cache = backbone.cache if isinstance(backbone, CachingBackbone) else PassCache()
    cache.saved_seconds = 0  # what it saves is charged all the same
    kept: dict[str | int, Tensor] = {}
    extra: dict[str | int, Cost] = defaultdict(Cost)

    def keep(name: str | int, rows: list[int], values: Tensor, axis: int | None = None, size: int = 0) -> None:
        """A batch may have fewer options or spans, along `axis`, than the `size` that others have."""
        if name not in kept:
            shape = [len(items), *(size if at == axis else own for at, own in enumerate(values.shape[1:], 1))]
            kept[name] = torch.full(shape, -torch.inf if axis == values.ndim - 1 else 0, dtype=values.dtype)
        kept[name][(slice(None), *map(slice, values.shape[1:]))][rows] = values.cpu()

    def scored(values: Tensor, rows: list[int]) -> Tensor:
        return checked(values if long_form else values.log_softmax(-1).float(), [items[row] for row in rows])

    def timed(name: str | int, batch: ForwardPass, work: Callable[[], Tensor]) -> Tensor:
        start, flops, values = clock() + cache.saved_seconds, batch.flops, work()
        extra[name] += Cost(clock() + cache.saved_seconds - start, batch.flops - flops)
        return values

    with measure() as meter, backend.running(long_form), bar(label, len(items)) as progress:
        pairs = [with_reference(backbone, one) if long_form else (backbone.encoder.encode(one), 0) for one in items]
        encoded = [one for one, _ in pairs]
        options, spans = max(len(one.answers) for one in encoded), max(len(one.spans) for one in encoded)
        for rows, batch in cache.read(backbone, items, encoded, all_pooled, answers, steers=bool(grids)):
            if not (long_form and answers):  # there the LM head is much of the work, and nobody reads it
                keep("scores", rows, scored(batch.unsteered(), rows), 1, options)
            meter.flops += batch.flops
            if hidden_states and backbone.layers:
                keep("hidden_states", rows, batch.hidden_states)
            if pooled:
                keep("pooled", rows, stacked(batch.pooled, pooled), 2, spans)
            if answers:
                keep("answer_states", rows, timed("answer_states", batch, batch.answer_states), 1, options)
            for index, grid in enumerate(grids):
                keep(index, rows, scored(timed(index, batch, partial(batch.steered, grid)), rows), 2, options)
            progress.update(len(rows))
    peak = Cost(peak_memory_bytes=meter.cost.peak_memory_bytes)
    seconds = meter.cost.seconds + cache.saved_seconds - sum(cost.seconds for cost in extra.values())
    return ForwardOutput(
        items,
        **{name: kept.get(name, torch.empty(0)) for name in ("hidden_states", "pooled", "scores", "answer_states")},  # type: ignore[arg-type]
        steered=[kept[index] for index in range(len(grids))],
        answer_bytes=[size for _, size in pairs],
        usage=Usage.of(backend.name, replace(meter.cost, seconds=seconds), encoded),
        steered_costs=[extra[index] + peak for index in range(len(grids))],
        answer_states_cost=extra["answer_states"] + peak,
    )


@dataclass(frozen=True)
class Generated:
    tokens: list[list[int]]  # without the end token
    texts: list[str]
    finished: list[bool]  # False: cut off at the limit
    usage: Usage


@torch.no_grad()
def generate(
    backbone: Backbone,
    items: Sequence[Item],
    intervention: Intervention | None = None,
    bias: Tensor | None = None,
    label: str = "Generating",
    folder: Path | None = None,
) -> Generated:
    """Greedy answers. `bias`, [items, options], is added to the logit of each option's first token.

    Each finished batch is kept in `folder`, which must belong to this model, intervention and list of items.
    """
    backend, long_form, limit = backend_for(backbone), items[0].long_form, backbone.encoder.new_tokens(items[0])
    encoded = [backbone.encoder.encode(item) for item in items]
    lengths, stored = [len(one.prompt) for one in encoded], TypeAdapter(tuple[dict[int, list[int]], Cost])

    def work(rows: list[int]) -> tuple[dict[int, list[int]], Cost]:
        some, batch = [items[row] for row in rows], [encoded[row] for row in rows]
        amounts = zip(batch, bias[rows].tolist(), strict=True) if bias is not None else ()
        first = [{answer[0]: amount for answer, amount in zip(one.answers, own, strict=False)} for one, own in amounts]
        with measure() as meter:
            stopping = AnswerStoppingCriteria(backbone, some, first)
            backend.generate(some, batch, intervention, stopping)
            new = dict(zip(rows, stopping.answers, strict=True))
            meter.flops = sum(backbone.shape.forward(lengths[row], min(len(new[row]) + 1, limit)) for row in rows)
        return new, meter.cost

    everything, cost = AnswerStoppingCriteria(backbone, items), Cost()
    with backend.running(long_form, generating=True), bar(label, len(items)) as progress:
        for rows in backend.generation_batches(lengths, limit, long_form):
            file = folder and folder / f"{rows[0]}-{len(rows)}.json"
            new, spent = stored.validate_json(file.read_bytes()) if file and file.is_file() else work(rows)
            if file and not file.is_file():
                write_text(file, stored.dump_json((new, spent)).decode(), private=True)
            for row in rows:
                everything.answers[row] = new[row]
            cost += spent
            progress.update(len(rows))
    texts, stopped = zip(*map(everything.decode, range(len(items))), strict=True)
    finished = [stop or len(one) < limit for stop, one in zip(stopped, everything.answers, strict=True)]
    return Generated(everything.answers, list(texts), finished, Usage.of(backend.name, cost, encoded))
