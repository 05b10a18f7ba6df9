"""Whether an item's evidence supports an answer, by an entailment model. It is the same for every method."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from bench.backbones.codec import as_text
from bench.backbones.kernels import fast_kernels
from bench.backbones.loading import load_config, load_model, load_tokenizer
from bench.backbones.scoring import NotFinite, batches
from bench.backbones.source import resolve
from bench.errors import UserError
from bench.files import code_digest, digest, write_json
from bench.progress import bar
from bench.settings.schema import ModelSettings
from bench.tasks.items import Item

_KEY = "verifier"
_VERDICTS = ("entailment", "contradiction", "neutral")  # what supports True or Yes, False or No, and Maybe


def claim(item: Item, option: int) -> tuple[tuple[str, str], str]:
    """The premise and hypothesis to judge, and the verdict that supports the option."""
    if item.lettered:
        return (item.evidence, f"{item.question} The answer is: {item.options[option]}"), "entailment"
    return (item.evidence, item.question), _VERDICTS[option]


@dataclass(frozen=True)
class Verifier:
    path: str
    dtype: torch.dtype
    cache: Path  # a folder; the judgements are kept under hashes, with no text

    @cached_property
    def _source(self) -> ModelSettings:
        return ModelSettings(name=_KEY, path=self.path)

    @cached_property
    def labels(self) -> dict[int, str]:
        labels = {index: name.lower() for index, name in load_config(self._source, _KEY).id2label.items()}
        if set(labels.values()) != set(_VERDICTS):
            raise UserError(f"verifier={self.path} must have the labels {', '.join(_VERDICTS)}. Or set verifier=none.")
        return labels

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        model = load_model(self._source, self.dtype, spread=True, auto="AutoModelForSequenceClassification", key=_KEY)
        return model, load_tokenizer(self._source, _KEY)

    def supports(self, answers: Sequence[tuple[Item, int | None]]) -> list[bool | None]:
        """None for an item without evidence. An answer that could not be read is not supported."""
        claims = [claim(item, option) if item.evidence and option is not None else None for item, option in answers]
        verdicts = self._verdicts([one[0] for one in claims if one])
        return [
            verdicts[digest(one[0])] == one[1] if one else False if item.evidence else None
            for one, (item, _) in zip(claims, answers, strict=True)
        ]

    def _verdicts(self, pairs: Sequence[tuple[str, str]]) -> dict[str, str]:
        if not pairs:
            return {}
        key = digest([resolve(self.path, key=_KEY).fingerprint, str(self.dtype), code_digest()])
        file = self.cache / f"verifier-{key[:16]}.json"
        with FileLock(file.with_suffix(".lock")):
            known = json.loads(file.read_bytes()) if file.is_file() else {}
            if new := {name: pair for pair in pairs if (name := digest(pair)) not in known}:
                known.update(zip(new, self._judge(list(new.values())), strict=True))
                write_json(file, known)
        return known

    @torch.no_grad()
    def _judge(self, pairs: Sequence[tuple[str, str]]) -> list[str]:
        model, tokenizer = self._loaded
        limit = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512))
        plain = as_text(tokenizer)
        encoded = [tokenizer(*map(plain, pair), truncation="longest_first", max_length=limit) for pair in pairs]
        verdicts = [""] * len(pairs)
        with fast_kernels(model), bar("Checking the evidence", len(pairs)) as progress:
            for rows in batches([len(one.input_ids) for one in encoded], model.device):
                batch = tokenizer.pad([encoded[row] for row in rows], return_tensors="pt").to(model.device)
                logits = model(**batch).logits
                if not logits.isfinite().all():
                    raise NotFinite(f"The scores of verifier={self.path} are not numbers. Try dtype=float32.")
                for row, label in zip(rows, logits.argmax(-1).tolist(), strict=True):
                    verdicts[row] = self.labels[label]
                progress.update(len(rows))
        return verdicts
