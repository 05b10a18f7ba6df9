"""A DeBERTa-v3 classifier on a CPU, with only the arithmetic that reaches the first token, which is all that it reads.

Rows are not padded, the relative positions are projected once and not in each batch, and a row meets only those that
its length can have.
"""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch import Tensor
from transformers.modeling_outputs import BaseModelOutput

from bench.models.fast.kernels import replaced


def suits(model: Any) -> bool:
    config = model.config
    if config.model_type != "deberta-v2" or model.device.type != "cpu":
        return False
    shared = getattr(config, "share_att_key", False) and set(config.pos_att_type or ()) == {"c2p", "p2c"}
    return shared and config.relative_attention and model.deberta.encoder.conv is None


def _attend(query: Tensor, key: Tensor, value: Tensor, relative: list[Tensor], places: Tensor) -> Tensor:
    """One row. Each tensor is [heads, tokens, width], and `places` says which relative position a pair has."""
    first, last = int(places.min()), int(places.max())
    as_query, as_key = (one[:, first : last + 1] for one in relative)
    places = (places - first).expand(len(query), -1, -1)
    scores = (query @ as_key.mT).gather(2, places).add_((as_query @ key.mT).gather(1, places))
    scale = (3 * query.shape[2]) ** -0.5
    return scores.baddbmm_(query, key.mT, beta=scale, alpha=scale).softmax(-1) @ value


def first_token_only(model: Any) -> AbstractContextManager:
    """For inference, with rows that are padded on the right."""
    base, heads = model.deberta, model.config.num_attention_heads

    def by_head(x: Tensor) -> Tensor:
        return x.unflatten(1, (heads, -1)).transpose(0, 1)

    @cache
    def relative(own: Any) -> list[Tensor]:
        embeddings = base.encoder.get_rel_embedding()
        return [by_head(project(embeddings)).contiguous() for project in (own.query_proj, own.key_proj)]

    def forward(input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None, **_: Any) -> Any:
        padded, lengths = base.embeddings(input_ids, token_type_ids), attention_mask.sum(1).tolist()
        span = base.encoder.layer[0].attention.self.pos_ebd_size
        places = (base.encoder.get_rel_pos(padded)[0] + span).clamp(0, 2 * span - 1)
        hidden, asking = padded[attention_mask.bool()], lengths
        for layer in base.encoder.layer:
            own = layer.attention.self
            keys, values = (by_head(project(hidden)).split(lengths, 1) for project in (own.key_proj, own.value_proj))
            if layer is base.encoder.layer[-1]:
                hidden, asking = torch.stack([row[0] for row in hidden.split(lengths)]), [1] * len(lengths)
            rows = zip(by_head(own.query_proj(hidden)).split(asking, 1), keys, values, strict=True)
            read = [_attend(q, k, v, relative(own), places[: q.shape[1], : k.shape[1]]) for q, k, v in rows]
            hidden = layer.attention.output(torch.cat([one.transpose(0, 1) for one in read]).flatten(1), hidden)
            hidden = layer.output(layer.intermediate(hidden), hidden)
        return BaseModelOutput(last_hidden_state=hidden[:, None])

    return replaced(base, "forward", forward)
