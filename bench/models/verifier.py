"""Whether a text supports a claim, by an NLI model or an instruction model. It is the same for every method."""

import json
import math
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from bench.errors import UserError
from bench.files import digest
from bench.models.backend import classifier_kernels
from bench.models.batching import inference_batches
from bench.models.escaping import as_text
from bench.models.loading import load_config, load_model, load_tokenizer
from bench.models.precision import resolve_dtype
from bench.models.stopping import NotFinite
from bench.progress import bar
from bench.settings.schema import ModelSettings, Settings
from bench.tasks.items import YES_NO_MAYBE, Item
from bench.versions import ENGINES

KEY = "verifier"
VERDICTS = ("entailment", "contradiction", "neutral")  # what supports True or Yes, False or No, and Maybe

Pair = tuple[str, str]  # a premise and a hypothesis
Judged = tuple[int, list[float], bool]  # which pair, the log-probability of each verdict, and whether it was cut


def _pairs(item: Item) -> list[Pair]:
    """The premises and hypotheses to judge: one for each option, or one for a statement."""
    if item.lettered:
        return [(item.evidence, f"{item.question} The answer is: {option}") for option in item.options]
    if item.question.rstrip().endswith("?"):  # a question asserts nothing, so the verifier must see it answered
        return [(item.evidence, f"{item.question} {reply}.") for reply in YES_NO_MAYBE[: len(item.options)]]
    return [(item.evidence, item.question)]


def _encoded(tokenizer: Any, premise: str, hypothesis: str, limit: int) -> tuple[Any, bool]:
    """The pair's tokens, and whether it was cut: the premise at its end, and then the hypothesis at its start.

    The tokenizer would cut both at their ends, where the answer stands, and every option would then read the same.
    """
    whole = tokenizer(premise, hypothesis)
    if len(whole.input_ids) <= limit:
        return whole, False

    def length(text: str) -> int:
        return len(tokenizer.encode(text, add_special_tokens=False))

    room = limit - tokenizer.num_special_tokens_to_add(pair=True)
    most = max(room // 2, room - length(premise))
    if length(hypothesis) > most:
        start = bisect_left(range(len(hypothesis)), True, key=lambda at: length(hypothesis[at:]) <= most)
        hypothesis = hypothesis[start:]
    return tokenizer(premise, hypothesis, truncation="only_first", max_length=limit), True


@dataclass(frozen=True)
class Verifier(ABC):
    settings: Settings
    name: str  # as a record may give it
    fingerprint: str
    # Of the pairs that were asked about, those that were too long and those that got no verdict. Clear them to count.
    truncated: set[str] = field(default_factory=set, init=False)
    unreadable: set[str] = field(default_factory=set, init=False)

    def fresh(self) -> "Verifier":
        """One for the caller alone, whose weights go with it. A model that is no verifier is refused now."""
        (own := replace(self)).check()
        return own

    def check(self) -> None:  # noqa: B027
        """Needs no weights."""

    @abstractmethod
    def _judge(self, pairs: Sequence[Pair]) -> Iterator[Judged]:
        """In any order, and each as soon as it is known."""

    @property
    def _model(self) -> ModelSettings:
        return ModelSettings(name=self.name, path=str(self.settings.verifier))

    def supports(self, answers: Sequence[tuple[Item, int | None]]) -> list[bool | None]:
        """Whether the evidence favours no other option over the answer. None for an item without evidence.

        The verifier must choose among the item's options. Left free, it calls most clinical evidence neutral.
        """
        pairs = [pair for item, _ in answers if item.evidence for pair in _pairs(item)]
        known = dict(zip(pairs, self.judge(pairs), strict=True))

        def supported(item: Item, option: int | None) -> bool:
            judged = [known[pair] for pair in _pairs(item)]
            support = [one[0] for one in judged] if len(judged) > 1 else judged[0][: len(item.options)]
            return option is not None and support[option] == max(support) > -math.inf

        return [supported(item, option) if item.evidence else None for item, option in answers]

    def judge(self, pairs: Sequence[Pair]) -> list[list[float]]:
        """For each pair, the log-probability of each of the verdicts. They are kept under hashes, with no text."""
        if not pairs:
            return []
        key = digest([self.fingerprint, str(resolve_dtype(self.settings.dtype)), ENGINES["verifier"]])
        file, names = self.settings.out / ".cache" / f"verifier-{key[:16]}.jsonl", list(map(digest, pairs))
        with (lock := FileLock(file.with_suffix(".lock"))):  # never while judging, or commands would wait in turn
            file.touch(0o600)  # a hash can confirm a guess at a text
            known = _kept(file)
        if new := [*{name: pair for name, pair in zip(names, pairs, strict=True) if name not in known}.items()]:
            with bar("Checking the evidence", len(new)) as progress:
                for row, scores, cut in self._judge([pair for _, pair in new]):
                    known[new[row][0]] = scores, cut
                    with lock, file.open("a") as stream:
                        stream.write("\n" + json.dumps([new[row][0], scores, cut]))
                    progress.update()
        self.truncated.update(name for name in names if known[name][1])
        self.unreadable.update(name for name in names if max(known[name][0]) == -math.inf)
        return [known[name][0] for name in names]


def _kept(file: Path) -> dict[str, tuple[list[float], bool]]:
    known = {}
    for line in file.read_bytes().splitlines():
        with suppress(ValueError):  # a command that was killed may have left half a line
            name, scores, cut = json.loads(line)
            known[name] = scores, cut
    return known


class NliVerifier(Verifier):
    def check(self) -> None:
        assert self._labels

    @cached_property
    def _labels(self) -> list[int]:
        """Where each verdict is among the model's outputs."""
        labels = {name.lower(): index for index, name in load_config(self._model, KEY).id2label.items()}
        if set(labels) != set(VERDICTS):
            path = self.settings.verifier
            raise UserError(f"verifier={path} must have the labels {', '.join(VERDICTS)}. Or set verifier=none.")
        return [labels[name] for name in VERDICTS]

    @cached_property
    def _loaded(self) -> tuple[Any, Any]:
        dtype = resolve_dtype(self.settings.dtype)
        model = load_model(self._model, dtype, spread=True, auto="AutoModelForSequenceClassification", key=KEY)
        return model, load_tokenizer(self._model, KEY)

    @torch.no_grad()
    def _judge(self, pairs: Sequence[Pair]) -> Iterator[Judged]:
        model, tokenizer = self._loaded
        limit = min(tokenizer.model_max_length, getattr(model.config, "max_position_embeddings", 512))
        plain = as_text(tokenizer)
        encoded, cut = zip(*(_encoded(tokenizer, plain(one), plain(other), limit) for one, other in pairs), strict=True)
        with classifier_kernels(model, self.settings.backend):
            for rows in inference_batches([len(one.input_ids) for one in encoded], model.device):
                batch = tokenizer.pad([encoded[row] for row in rows], return_tensors="pt").to(model.device)
                logits = model(**batch).logits
                if not logits.isfinite().all():
                    raise NotFinite(f"The scores of verifier={self.name} are not numbers. Try dtype=float32.")
                scores = logits.float().log_softmax(-1)[:, self._labels].cpu().tolist()
                yield from zip(rows, scores, (cut[row] for row in rows), strict=True)
