"""Greedy generation. It is a loop of its own, so that no setting in a checkpoint can turn it into sampling."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.backbones.backbone import Backbone
from bench.backbones.codec import MAX_NEW_TOKENS, Encoded
from bench.backbones.edits import Edit
from bench.backbones.flops import forward_flops
from bench.backbones.hooks import edited
from bench.backbones.kernels import fast_kernels
from bench.backbones.scoring import batches, checked
from bench.cost import Cost, measure
from bench.progress import bar
from bench.tasks.items import Item


@dataclass(frozen=True)
class Generated:
    tokens: list[list[int]]  # without the end token
    texts: list[str]
    cost: Cost
    truncated: int
    unknown: int


@torch.no_grad()
def generate(
    backbone: Backbone,
    items: Sequence[Item],
    edit: Edit | None = None,
    bias: Tensor | None = None,
    label: str = "Generating",
) -> Generated:
    """`bias`, [items, options], is added to the logit of each option's first token. An encoder fills its mask."""
    tokens: list[list[int]] = [[] for _ in items]
    with measure() as meter, fast_kernels(backbone.model), bar(label, len(items)) as progress:
        encoded = [backbone.codec.encode(item) for item in items]
        for rows in batches([len(one.prompt) for one in encoded], backbone.device):
            some, batch = [items[row] for row in rows], [encoded[row] for row in rows]
            with edited(backbone, edit, some, batch) if edit else nullcontext():
                new = _greedy(backbone, some, batch, None if bias is None else bias[rows])
            for row, one in zip(rows, new, strict=True):
                tokens[row] = one
                meter.flops += forward_flops(backbone.model, len(encoded[row].prompt), len(one) + 1)
            progress.update(len(rows))
    texts = [backbone.codec.tokenizer.decode(one, skip_special_tokens=True).strip() for one in tokens]
    return Generated(
        tokens, texts, meter.cost, sum(one.truncated for one in encoded), sum(one.unknown for one in encoded)
    )


def _greedy(
    backbone: Backbone, items: Sequence[Item], batch: Sequence[Encoded], bias: Tensor | None
) -> list[list[int]]:
    model, family = backbone.model, backbone.layout.family
    ids, mask = backbone.pad([one.prompt for one in batch], left=family == "decoder")

    def pick(logits: Tensor, bias: Tensor | None) -> Tensor:
        logits = checked(logits.float().log_softmax(-1), items)
        if bias is not None:
            for row, one in enumerate(batch):
                logits[row, [answer[0] for answer in one.answers]] += bias[row, : len(one.answers)].to(logits.device)
        return logits.argmax(-1, keepdim=True).to(ids.device)

    if family == "encoder":
        logits = model(input_ids=ids, attention_mask=mask).logits
        return pick(logits[range(len(batch)), [one.position for one in batch]], bias).tolist()
    if family == "encoder-decoder":
        memory = model.get_encoder()(input_ids=ids, attention_mask=mask)
        ids = torch.full_like(ids[:, :1], model.config.decoder_start_token_id)
    ends = [backbone.codec.end_id, backbone.codec.tokenizer.eos_token_id]
    steps: list[Tensor] = []
    cache, finished = None, torch.zeros_like(mask[:, :1])
    while len(steps) < MAX_NEW_TOKENS and not finished.all():
        if family == "decoder":
            # Counted over real tokens, or left padding would shift learned positions.
            positions = (mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
            inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions, "logits_to_keep": 1}
            mask = torch.cat([mask, torch.ones_like(finished)], 1)
        else:
            inputs = {"decoder_input_ids": ids, "attention_mask": mask, "encoder_outputs": memory}
        output = model(**inputs, cache=cache, use_cache=True)
        cache, ids = output.cache, pick(output.logits[:, -1], None if steps else bias)
        finished |= torch.isin(ids, ids.new_tensor(ends))
        steps.append(ids.masked_fill(finished, -1))
    return [[token for token in row if token >= 0] for row in torch.cat(steps, 1).tolist()]
