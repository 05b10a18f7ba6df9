"""One line of predictions.jsonl: all that the metrics need, and none of the item's text."""

from typing import TypedDict


class Prediction(TypedDict):
    id: str
    gold: int
    predicted: int | None  # None: a generated answer that could not be read, which is wrong
    scores: list[float] | None  # log-probabilities, normalised over the item's options; None when generating
    baseline: int | None  # what zero-shot predicted
    group: str
    category: str | None
    safety_critical: bool
    supported: bool | None  # whether the evidence supports the answer; None with no evidence or no verifier
    gold_supported: bool | None
