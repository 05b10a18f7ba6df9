"""Which rows answer the three questions, and their verdicts as sentences."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bench.leaderboard.boards import Board, Row, same_backbone, same_budget
from bench.leaderboard.numbers import amount, points
from bench.metrics.paired import MARGIN, Difference, Verdict, difference, judge

QUESTIONS = {
    1: "Does steering match fine-tuning?",
    2: "Does a steered generalist match a specialist?",
    3: "Is steering better than label-bias and the random controls?",
}
# The random controls copy this method's search, so they are controls for no other.
CONTROLS = {"medassess": ("random-vector", "shuffled-labels")}


@dataclass(frozen=True)
class Comparison:
    question: int
    steered: Row
    other: Row
    verdict: Verdict


def compare(boards: Sequence[Board]) -> list[list[Comparison]]:
    """Each board's comparisons. Holm's correction runs over those of all the boards together."""
    pairs = [[(q, a, b) for q, a, b in _candidates(board) if same_budget(a, b)] for board in boards]
    verdicts = iter(judge([difference(a.correct, b.correct, a.groups) for board in pairs for _, a, b in board]))
    return [[Comparison(*pair, next(verdicts)) for pair in board] for board in pairs]


def unpaired(board: Board, comparisons: Sequence[Comparison]) -> list[str]:
    """Says why a verdict that the table seems to offer is missing."""
    answered = {(c.steered.result.setting, c.other.result.model, c.other.result.method) for c in comparisons}
    return [
        f"No verdict on {board.name(a)} against {board.name(b)}: their dtypes or numbers of training items differ."
        for _, a, b in _candidates(board)
        if (a.result.setting, b.result.model, b.result.method) not in answered
    ]


def _candidates(board: Board) -> Iterator[tuple[int, Row, Row]]:
    rows = sorted(board.rows, key=lambda row: (row.result.model, row.label))
    for steered in (row for row in rows if row.result.kind == "steering"):
        for other in rows:
            if question := _question(steered, other):
                yield question, steered, other


def _question(steered: Row, other: Row) -> int | None:
    tuned = other.result.kind == "fine-tuning"
    if not same_backbone(steered, other):
        return 2 if (tuned or other.result.method == "zero-shot") and _specialises(steered, other) else None
    if tuned:
        return 1
    return 3 if other.result.method in ("label-bias", *CONTROLS.get(steered.result.method, ())) else None


def _specialises(generalist: Row, other: Row) -> bool:
    """Whether the other model is the generalist's medical twin, or the generalist itself after fine-tuning."""
    name, ours, theirs = generalist.result.model, generalist.provenance.model, other.provenance.model
    if ours.role == "specialist" or ours.lineage:
        return False
    twins = theirs.role == "specialist" and (theirs.twin == name or ours.twin == other.result.model)
    return twins or any(ancestor.model == name for ancestor in theirs.lineage)


def sentence(board: Board, comparison: Comparison) -> str:
    steered, other, verdict = comparison.steered, comparison.other, comparison.verdict
    d, a, b = verdict.difference, board.name(steered), board.name(other)
    p = "p<0.001" if verdict.p_holm < 0.001 else f"p={verdict.p_holm:.3f}"
    figures = f"{points(d.estimate)} points (95% interval {_span(d.interval)}, {p})"
    if verdict.outcome == "equivalent":
        text = f"{a} is equivalent to {b}: {points(d.estimate)} points (90% interval {_span(d.interval_90)})."
    elif verdict.outcome != "inconclusive":
        text = f"{a} is {verdict.outcome} than {b}: {figures}."
    elif verdict.items_needed:
        text = f"{a} against {b} is inconclusive: {figures}. About {verdict.items_needed:,} test items would settle it."
    else:
        text = f"{a} against {b} is inconclusive: {figures}. The seeds differ too much for more items to settle it."
    return f"{text} {_trade(steered, other)}" if comparison.question == 1 else text


def method_note(total: int) -> str:
    return (
        f"Differences are paired by item, and p is after Holm's correction over the {total} shown. "
        f"Equivalent means that the 90% interval lies within {100 * MARGIN:g} points of zero."
    )


def gain_recovered(steered: Row, tuned: Row) -> float | None:
    return _ratio(steered.metric("steering_gain"), tuned.metric("steering_gain"))


def flops_share(steered: Row, tuned: Row) -> float | None:
    return _ratio(steered.cost("fit_flops"), tuned.cost("fit_flops"))


def _ratio(part: float | None, whole: float | None) -> float | None:
    # Gains of seeds that cancel leave a rounding error, which is no gain to take a share of.
    return part / whole if part is not None and whole is not None and whole > 1e-12 else None


def _trade(steered: Row, tuned: Row) -> str:
    recovered, share = gain_recovered(steered, tuned), flops_share(steered, tuned)
    cost = "" if share is None else f"{amount(100 * share)}% of the FLOPs"
    if recovered is None:
        return "Fine-tuning shows no gain over zero-shot to recover" + (f"; steering takes {cost}." if cost else ".")
    text = f"It recovers {100 * recovered:z.0f}% of fine-tuning's gain" + (f" for {cost}" if cost else "")
    return f"{text}." if _gain(tuned).interval[0] > 0 else f"{text}, but that gain is itself within the noise."


def _gain(row: Row) -> Difference:
    zero_shot = [p["baseline"] == p["gold"] for p in row.runs[0].predictions]
    return difference(row.correct, zero_shot, row.groups)


def _span(interval: tuple[float, float]) -> str:
    return f"{points(interval[0])} to {points(interval[1])}"
