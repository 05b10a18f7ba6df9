"""Mean-difference vectors, and what can be said about them before they are used."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from bench.tasks.items import Item


@dataclass(frozen=True)
class Contrast:
    """Items with the state at each of their answers, at one layer."""

    items: Sequence[Item]
    states: Tensor  # [items, options, width]
    gold: Sequence[int]

    def of(self, rows: Sequence[int]) -> "Contrast":
        return Contrast([self.items[row] for row in rows], self.states[list(rows)], [self.gold[row] for row in rows])

    def vector(self) -> Tensor:
        """The mean over items of the gold answer's state less the mean of its distractors' states."""
        weights = torch.zeros(self.states.shape[:2])
        for row, (item, gold) in enumerate(zip(self.items, self.gold, strict=True)):
            # An option that repeats the gold answer is right too, so it is no negative.
            if wrong := [n for n, option in enumerate(item.options) if not same_text(option, item.options[gold])]:
                weights[row, wrong], weights[row, gold] = -1 / len(wrong), 1
        return torch.einsum("io,iow->w", weights, self.states) / (weights == 1).sum().clamp(min=1)

    def diagnostics(self, activations: Tensor) -> dict[str, float | None]:
        """`activations`, [items, width], are the states that the vector would be added to."""
        vector = self.vector()
        # Each half gets as many of each label, or the halves would disagree only about which label to say.
        by_label = [[row for row, gold in enumerate(self.gold) if gold == label] for label in set(self.gold)]
        first = [row for rows in by_label for row in rows[: len(rows) // 2]]
        second = [row for rows in by_label for row in rows[len(rows) - len(rows) // 2 :]]
        say_true = (self.states[:, 0] - self.states[:, 1]).mean(0)
        return {
            "relative_norm": float(vector.norm() / activations.float().norm(dim=-1).mean()),
            "split_half_cosine": _cosine(self.of(first).vector(), self.of(second).vector()) if first else None,
            "say_true_cosine": None if self.items[0].lettered else _cosine(vector, say_true),
        }


def same_text(one: str, other: str) -> bool:
    return one.split() == other.split()


def _cosine(one: Tensor, other: Tensor) -> float:
    return float(torch.cosine_similarity(one, other, dim=0))
