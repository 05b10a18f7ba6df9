"""A decoder's micro-batch as one row with no padding, in which the prefix that all prompts share appears once."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor, nn
from transformers import AttentionInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from trl import SFTConfig, SFTTrainer

from bench.models.architecture import answer_stack, layer_lists
from bench.models.fast.attention import check_options, implementation
from bench.models.prompt_encoder import IGNORED, PromptEncoder
from bench.training.fast.kernels import KernelTrainer, drop
from bench.training.outcomes import Sweep
from bench.training.trainer import Examples, PaddedTrainer, TrainerArguments

_IN_TURN, _SIDE_BY_SIDE = "tunesteer_packed", "tunesteer_packed_rows"


@dataclass(frozen=True)
class Pack:
    lengths: list[int]  # of the shared prefix, and then of the rest of each example
    supervised: Tensor  # the positions whose next token is a label
    masks: dict[tuple, Tensor] = field(default_factory=dict)  # made once, for all layers

    def mask(self, queries: int, keys: int, window: int | None, groups: int, dtype: torch.dtype) -> Tensor:
        """The causal mask of the last `queries` of `keys` tokens, once for each head that shares those keys."""
        key = (queries, keys, window)
        if key not in self.masks:
            distance = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
            hidden = (distance < 0) | (distance >= (window or keys))
            mask = torch.zeros(hidden.shape, dtype=dtype).masked_fill(hidden, -torch.inf)
            self.masks[key] = mask.repeat(groups, 1).to(self.supervised.device)
        return self.masks[key]

    @cached_property
    def rectangle(self) -> tuple[Tensor, Tensor]:
        """[examples, longest]: each whole example's places in the pack. And the pack's places in that, flattened."""
        shared, spans = self.lengths[0], pairwise(accumulate(self.lengths))
        rows = [torch.cat([torch.arange(shared), torch.arange(*span)]) for span in spans]
        places = nn.utils.rnn.pad_sequence(rows, batch_first=True)  # on the right, where no real token looks
        own = [index * places.shape[1] + torch.arange(shared, len(row)) for index, row in enumerate(rows)]
        return places.to(self.supervised.device), torch.cat([torch.arange(shared), *own]).to(self.supervised.device)


def _prefix_length(rows: Examples) -> int:
    """How many tokens all rows start with, short of the first that predicts a label."""
    if len(rows) == 1:
        return 0
    shared = min(next(at for at, label in enumerate(row.labels) if label != IGNORED) for row in rows) - 1
    return next((at for at in range(shared) if len({row.input_ids[at] for row in rows}) > 1), shared)


def packed_size(rows: Examples, share: bool) -> int:
    return sum(len(row.input_ids) - 1 for row in rows) - (len(rows) - 1) * (_prefix_length(rows) if share else 0)


def pack(rows: Examples, share: bool, device: torch.device | str = "cpu") -> dict[str, Any]:
    """The inputs of a model under `packed`. An example's last token predicts nothing, and is left out."""
    shared = _prefix_length(rows) if share else 0
    ids, positions, targets = rows[0].input_ids[:shared], list(range(shared)), [IGNORED] * shared
    for row in rows:
        ids += row.input_ids[shared:-1]
        positions += range(shared, len(row.input_ids) - 1)
        targets += row.labels[shared + 1 :]
    labels = torch.tensor(targets)
    supervised = (labels != IGNORED).nonzero()[:, 0]
    return {
        "input_ids": torch.tensor([ids]),
        "position_ids": torch.tensor([positions]),
        "shift_labels": labels[None, supervised],
        "pack": Pack([shared, *(len(row.input_ids) - 1 - shared for row in rows)], supervised.to(device)),
    }


def _attend_in_turn(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    pack: Pack,
    scaling: float,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """Each example attends to the shared prefix and to itself. On CPUs plain products beat SDPA's backward pass."""
    check_options(attention_mask=attention_mask, **others)
    dtype, groups, width = value.dtype, query.shape[1] // key.shape[1], query.shape[3]
    queries, keys, values = (x[0].to(dtype).split(pack.lengths, dim=1) for x in (query, key, value))
    outputs = []
    for index, (q, k, v) in enumerate(zip(queries, keys, values, strict=True)):
        length = q.shape[1]
        if not length:
            continue
        if index and pack.lengths[0]:
            k, v = torch.cat([keys[0], k], dim=1), torch.cat([values[0], v], dim=1)
        q = q.reshape(-1, groups * length, width)
        mask = pack.mask(length, k.shape[1], sliding_window, groups, dtype)
        if softcap:
            scores = torch.tanh(torch.bmm(q, k.mT) * (scaling / softcap)) * softcap + mask
        else:
            scores = torch.baddbmm(mask, q, k.mT, alpha=scaling)
        weights = drop(scores.softmax(-1), dropout)
        outputs.append(torch.bmm(weights, v).view(-1, length, v.shape[2]).transpose(0, 1))
    return torch.cat(outputs)[None], None


def _attend_side_by_side(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    *,
    pack: Pack,
    scaling: float,
    dropout: float = 0.0,
    sliding_window: int | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    """On a GPU one fused call beats a loop, so the examples are padded for attention alone."""
    check_options(attention_mask=attention_mask, **others)
    (places, back), mask = pack.rectangle, None
    query, key, value = (
        x[0].transpose(0, 1).to(value.dtype).index_select(0, places.flatten()).unflatten(0, places.shape)
        for x in (query, key, value)
    )
    if (longest := places.shape[1]) > (sliding_window or longest):
        mask = pack.mask(longest, longest, sliding_window, 1, value.dtype)[None, None]
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    output, _ = sdpa_attention_forward(module, query, key, value, mask, dropout=dropout, scaling=scaling)
    return output.flatten(0, 1).index_select(0, back)[None], None


AttentionInterface.register(_IN_TURN, _attend_in_turn)
AttentionInterface.register(_SIDE_BY_SIDE, _attend_side_by_side)


@contextmanager
def packed(model: Any, layout: Pack, side_by_side: bool = False) -> Iterator[None]:
    """Meanwhile the model reads one pack, and its last hidden state holds the supervised positions only."""
    config, stack = model.config.get_text_config(), answer_stack(model)

    def narrow(_: nn.Module, inputs: tuple) -> tuple:
        return (inputs[0][:, layout.supervised],)

    def narrow_output(_: nn.Module, __: tuple, output: Any) -> None:
        output.last_hidden_state = output.last_hidden_state[:, layout.supervised]

    def widen(_: nn.Module, __: tuple, output: Tensor) -> Tensor:
        return output.new_zeros(1, sum(layout.lengths), output.shape[2]).index_copy(1, layout.supervised, output)

    with ExitStack() as undo:
        undo.enter_context(implementation(config, _SIDE_BY_SIDE if side_by_side else _IN_TURN))
        undo.enter_context(stack.register_forward_hook(narrow_output))
        # Nothing reads the last layer's feed-forward output at the other positions.
        if mlp := getattr(layer_lists(stack)[0][-1], "mlp", None):
            undo.enter_context(mlp.register_forward_pre_hook(narrow))
            undo.enter_context(mlp.register_forward_hook(widen))
        yield


class _SftArguments(TrainerArguments, SFTConfig):
    def __init__(self, **options: Any) -> None:
        super().__init__(max_length=None, dataset_kwargs={"skip_prepare_dataset": True}, **options)


class PackedTrainer(KernelTrainer, SFTTrainer):
    """Whole logits are never held. TRL's loss sees to that where the head is not fused: its CPU path is slow."""

    arguments = _SftArguments

    def __init__(self, sweep: Sweep, model: Any, encoder: PromptEncoder, **options: Any) -> None:
        sample = Dataset.from_dict({"input_ids": [[0]], "labels": [[0]]})  # TRL looks at one row, to learn the format
        super().__init__(sweep, model, encoder, train_dataset=sample, processing_class=encoder.tokenizer, **options)
        dropouts = [module.p for module in self.model.modules() if isinstance(module, nn.Dropout)]
        dropouts += [value for key, value in self.network.config.get_text_config().to_dict().items() if "drop" in key]
        self.share_prefix = not any(dropouts)  # with dropout, each example's copy of the prefix has its own noise
        # SDPA cannot cap Gemma 2's scores, which is why that model is loaded with another attention.
        self.fused = not self.is_deepspeed_enabled and self.network.config._attn_implementation == "sdpa"

    def size(self, examples: Examples) -> int:
        if self.on_one_cpu:
            return packed_size(examples, self.share_prefix)
        padded = super().size(examples)
        # Fused attention keeps padded copies, which must stay a small part of the memory.
        return max(packed_size(examples, self.share_prefix), padded // 2) if self.fused else padded

    def collate(self, examples: Examples) -> tuple[dict[str, Any], AbstractContextManager]:
        if not (self.on_one_cpu or self.fused):
            return PaddedTrainer.collate(self, examples)  # TRL picks the positions for the LM head
        batch = pack(examples, self.share_prefix, self.args.device)
        return batch, packed(self.network, batch["pack"], side_by_side=not self.on_one_cpu)

    def compute_loss(self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: float) -> Tensor:
        if not self.fuses_head:
            return SFTTrainer.compute_loss(self, model, inputs, num_items_in_batch=num_items_in_batch)
        inputs["labels"] = inputs.pop("shift_labels")
        return super().compute_loss(model, inputs, num_items_in_batch)

    def create_model_card(self, **_: Any) -> None:
        """TRL would write one into each checkpoint."""
