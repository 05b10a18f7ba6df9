"""Methods that read or change hidden states. To add one, subclass `SteeredModel` and list it in ../kinds.py."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor

from bench.export.standalone.models import LanguageModel
from bench.export.standalone.prompt import Prompt
from bench.methods.steering.conditional import ConditionalVector
from bench.methods.steering.router import _encoded
from bench.methods.steering.suffix_reft import shifted
from bench.models.hooks import on_outputs, stacked

TENSORS = "fitted.safetensors"


@dataclass(frozen=True)
class BareActivations:
    items: list[Any]
    hidden_states: Tensor  # [items, layers, width], at the answer position
    pooled: Tensor  # [items, layers, spans, width]: the mean over the evidence, the context, the question, each option


class FittedModel(LanguageModel):
    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        return load_file(self.folder / TENSORS)

    def hooked(self, layers: list[int], visit: Any, modules: str = "layers") -> AbstractContextManager:
        """Calls visit(layer, output) on those of the modules that export.json lists under this name."""
        return on_outputs([self.network.get_submodule(name) for name in self.spec["modules"][modules]], layers, visit)


class ProbeModel(FittedModel):
    """A linear classifier on one layer's hidden state at the answer position."""

    def scores(self, prompt: Prompt) -> Tensor:
        found: list[Tensor] = []
        with self.hooked([self.spec["setting"]["layer"]], lambda _, hidden: found.append(hidden[0, prompt.position])):
            self.logits(prompt)
        return (found[0].cpu() @ self.tensors["weight"] + self.tensors["bias"])[: len(prompt.answers)]


class SteeredModel(FittedModel):
    def changed(self, hidden: Tensor, layer: int, prompt: Prompt) -> Tensor:
        """What takes the place of a layer's output, [1, tokens, width]."""
        raise NotImplementedError

    def where(self, prompt: Prompt, changed: Tensor, hidden: Tensor) -> Tensor:
        """`changed` at the steered positions. With a cache, a call holds only the sequence's last tokens."""
        position = torch.arange(hidden.shape[1], device=self.device) + max(0, prompt.length - hidden.shape[1])
        chosen = {"first": position == prompt.position, "answer": position >= prompt.position, "all": position >= 0}
        return torch.where(chosen[self.spec["positions"]][:, None], changed, hidden)

    def steering(self, prompt: Prompt) -> AbstractContextManager:
        return self.hooked(self.spec["layers"], lambda layer, h: self.where(prompt, self.changed(h, layer, prompt), h))


class VectorModel(SteeredModel):
    """Difference-in-means steering: h + α·v."""

    def vector(self, prompt: Prompt) -> Tensor:
        return self.tensors["vectors"][0]

    def changed(self, hidden: Tensor, layer: int, prompt: Prompt) -> Tensor:
        return hidden + self.spec["setting"]["alpha"] * self.vector(prompt).to(hidden)


class RoutedModel(VectorModel):
    """A classifier of the question picks its category's vector."""

    routed: tuple[str | None, int] = None, 0  # the last question, and its category

    @cached_property
    def router(self) -> tuple[Any, Any]:
        loaders = transformers.AutoTokenizer, transformers.AutoModelForSequenceClassification
        tokenizer, network = (one.from_pretrained(self.folder / "router", trust_remote_code=False) for one in loaders)
        return tokenizer, network.float()

    def vector(self, prompt: Prompt) -> Tensor:
        if self.routed[0] != (question := prompt.item.question):
            ids = torch.tensor(_encoded(self.router[0], [question], self.spec["setting"]["leading_tokens"]))
            self.routed = question, int(self.router[1](ids, torch.ones_like(ids)).logits.argmax())
        return self.tensors["vectors"][self.routed[1]]


class HeadModel(VectorModel):
    """The vector is added to the input of the LM head."""

    def steering(self, prompt: Prompt) -> AbstractContextManager:
        head = self.network.get_output_embeddings()
        return head.register_forward_pre_hook(lambda _, h: self.where(prompt, self.changed(h[0], 0, prompt), h[0]))


class PoolingModel(SteeredModel):
    """For steering by linear probes, which read the item's own hidden states in the same pass."""

    def spans(self, prompt: Prompt) -> list[slice]:
        """The tokens of the evidence, the context, the question and each option."""
        offsets = self.tokenizer(prompt.text, add_special_tokens=False, verbose=False).encodings

        def column(edge: int) -> int:
            before = prompt.text[:edge].rstrip()
            count = sum(start < len(before) for start, _ in offsets[0].offsets) if offsets else len(self.ids(before))
            return min(len(self.spec["prompt"]["first_ids"]) + count, len(prompt.ids) - 1)

        spans = [slice(*edges) for edges in pairwise(map(column, accumulate(map(len, prompt.pieces))))]
        return spans[:3] + spans[4:]  # without the words that introduce the options

    def pooling(self, prompt: Prompt, layers: list[int]) -> AbstractContextManager:
        spans = self.spans(prompt)
        self.pooled: dict[int, Tensor] = {}

        def pool(layer: int, hidden: Tensor) -> None:
            means = [hidden[:, span].sum(1) / max(span.stop - span.start, 1) for span in spans]
            self.pooled.setdefault(layer, torch.stack(means, 1))

        return self.hooked(layers, pool, "prompt_layers")

    def vector(self, prompt: Prompt, hidden_states: Tensor, layers: list[int]) -> Tensor:
        seen: Any = BareActivations([prompt.item], hidden_states, stacked(self.pooled, layers))
        return ConditionalVector(self.tensors)(seen)


class ConditionalModel(PoolingModel):
    """h + α·v, where the probes give v."""

    @contextmanager
    def steering(self, prompt: Prompt) -> Iterator[None]:
        own = self.spec["setting"]
        self.read: dict[int, Tensor] = {}

        def read(layer: int, hidden: Tensor) -> None:
            if layer not in self.read:
                self.read[layer] = hidden[:, prompt.position]

        with self.hooked(own["reads"], read), self.pooling(prompt, own["taps"]), super().steering(prompt):
            yield

    def changed(self, hidden: Tensor, layer: int, prompt: Prompt) -> Tensor:
        own = self.spec["setting"]
        return hidden + own["alpha"] * self.vector(prompt, stacked(self.read, own["reads"]), own["taps"]).to(hidden)


class SuffixModel(PoolingModel):
    """Low-rank shifts of the answer position's hidden state and attention queries, which no other position sees.

    The probes' vector is added at the input of the LM head.
    """

    @contextmanager
    def steering(self, prompt: Prompt) -> Iterator[None]:
        layers, frozen = list(range(len(self.tensors["hidden.mean"]))), dict[int, Tensor]()
        pooled, head = self.spec["setting"].get("pooled_layers", []), self.network.get_output_embeddings()
        queried = layers if self.spec["modules"]["queries"] else []
        if queried and self.spec["family"] == "encoder":  # the other positions keep their unsteered hidden states
            with self.hooked(layers, frozen.__setitem__):
                self.network.base_model(torch.tensor([prompt.ids], device=self.device))

        def hidden(layer: int, x: Tensor) -> Tensor:
            return self.where(prompt, shifted(x, self.tensors, "hidden", layer), frozen.get(layer, x))

        def query(layer: int, x: Tensor) -> Tensor:
            return self.where(prompt, shifted(x, self.tensors, "query", layer), x)

        def before_head(_: Any, given: tuple) -> Tensor:
            added = self.vector(prompt, torch.empty(0), pooled).to(given[0]) if pooled else 0
            return self.where(prompt, given[0] + added, given[0])

        with (
            self.hooked(layers, hidden),
            self.hooked(queried, query, "queries"),
            self.pooling(prompt, pooled),
            head.register_forward_pre_hook(before_head),
        ):
            yield


class LongFormSuffixModel(SteeredModel):
    """Low-rank shifts of the hidden states and attention queries, from the prompt's last position on."""

    def changed(self, hidden: Tensor, layer: int, prompt: Prompt) -> Tensor:
        return shifted(hidden, self.tensors, f"{layer}.hidden")

    @contextmanager
    def steering(self, prompt: Prompt) -> Iterator[None]:
        def query(layer: int, x: Tensor) -> Tensor:
            return self.where(prompt, shifted(x, self.tensors, f"{layer}.query"), x)

        queried = self.spec["layers"] if self.spec["modules"]["queries"] else []
        with super().steering(prompt), self.hooked(queried, query, "queries"):
            yield


class TrainedVectorModel(SteeredModel):
    """h + v, with one vector for each layer."""

    def changed(self, hidden: Tensor, layer: int, prompt: Prompt) -> Tensor:
        return hidden + self.tensors[f"{layer}.vector"].to(hidden)


class LoreftModel(FittedModel):
    """h + Rᵀ(Wh + b − Rh), at the prompt's first and last positions. A short prompt is halved between the two."""

    def steering(self, prompt: Prompt) -> AbstractContextManager:
        own, end = self.spec["setting"], prompt.position + 1
        spans = {0: slice(min(own["prefix"], end // 2)), -1: slice(max(end - own["suffix"], end // 2), end)}

        def edit(layer: int, hidden: Tensor) -> Tensor:
            if hidden.shape[1] < prompt.length:  # the prompt is in the cache
                return hidden
            hidden = hidden.clone()
            for index, span in spans.items():
                R, W, b = (self.tensors[f"{layer}.{name}"][index].to(hidden) for name in "RWb")
                hidden[:, span] += (hidden[:, span] @ (W - R).T + b) @ R
            return hidden

        return self.hooked(self.spec["layers"], edit)
