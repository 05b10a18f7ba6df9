"""The three questions: which rows dev picks to answer them, which tasks are pooled, and the verdicts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from math import sqrt
from typing import NamedTuple

import numpy as np

from bench.leaderboard.boards import Board, TableRow, mean, same_budget, same_labels
from bench.leaderboard.naming import grouped
from bench.leaderboard.runs import LABEL_BIAS, MAJORITY, WORDS, ZERO_SHOT
from bench.metrics.paired import MARGIN, Difference, PairedScores, Verdict, judge, pooled_difference, ratio_interval

QUESTIONS = {
    1: "Does steering match fine-tuning?",
    2: "Does a medical model beat its general twin?",
    3: "Is steering better than the strongest control?",
}
STEERING, TUNING, MEDASSESS = "steering", "fine-tuning", "medassess"
BASELINES = (MAJORITY, ZERO_SHOT, LABEL_BIAS)
_Z99 = 2.576  # a dev score is the best of a search, so it must clear a stricter bar than a test score


class RowPair(NamedTuple):
    board: Board
    first: TableRow
    second: TableRow


def pool(*pairs: RowPair) -> Difference:
    return pooled_difference([PairedScores(a.scores(), b.scores(), a.groups, on.result.task) for on, a, b in pairs])


@dataclass(eq=False)
class Comparison:
    """One kind of pair, on every backbone and task that has it. Only a declared one can get a verdict."""

    question: int
    first: str
    second: str
    needs: str  # for a declared one, the runs that it takes
    pairs: list[RowPair]
    pooled: list[RowPair]
    constant: list[TableRow]  # rows that kept their pairs out of the pool
    verdict: Verdict | None = None

    @cached_property
    def difference(self) -> Difference | None:
        return pool(*self.pooled) if self.pooled else None

    @cached_property
    def recovered(self) -> tuple[float, tuple[float, float]] | None:
        """The first side's share of the second's gain over the best baseline, where that gain is clear."""
        based = [(on, a, b, base) for on, a, b in self.pooled if (base := _strongest(_beside(on, b, BASELINES)))]
        if not self.difference or len(based) < len(self.pooled):
            return None
        part = pool(*(RowPair(on, first, base) for on, first, _, base in based))
        whole = pool(*(RowPair(on, second, base) for on, _, second, base in based))
        interval = ratio_interval(part, whole, self.difference)
        return interval and (part.estimate / whole.estimate, interval)


def compute_share(pairs: Sequence[RowPair], winner: bool = False) -> float | None:
    """The first side's FLOPs, with its search, over those of the second's search, or of its winning trial alone."""
    sides = [
        (a.compute, b.compute) if b.weights not in ("", a.weights) else (a.cost("fit_flops"), b.cost("fit_flops"))
        for _, a, b in pairs  # fine-tuning that both sides' weights came through is charged to neither
    ]
    trials = (mean(run.tuning.get("winner_cost", {}).get("flops") for run in one.second.runs) for one in pairs)
    part, whole = mean(side[0] for side in sides), mean(trials if winner else (side[1] for side in sides))
    return part / whole if whole and part is not None else None


class Findings:
    def __init__(self, boards: Sequence[Board], margin: float = MARGIN) -> None:
        self.boards, self.margin = boards, margin
        self.left_out = {board: why for board in boards if (why := _unfit(board))}  # of the pool
        for test, why in (
            (lambda board: board.long_form, "long-form scores are not pooled with accuracy"),
            (weakness, "there is a sounder task"),
        ):
            if not all(map(test, left := [board for board in boards if board not in self.left_out])):
                self.left_out |= {board: why for board in left if test(board)}
        self.pooled = [board for board in boards if board not in self.left_out]
        self.comparisons = [self._compared(*kind) for kind in _COMPARISONS]
        self.declared = [one for one in self.comparisons if one.needs]
        for one, verdict in zip(self.declared, judge([one.difference for one in self.declared], margin), strict=True):
            one.verdict = verdict

    def _compared(self, question: int, first: str, second: str, needs: str, find: "_Finder") -> Comparison:
        pairs = [RowPair(board, *rows) for board in self.boards for rows in find(board)]
        pooled = [one for one in pairs if one.board in self.pooled]
        if question == 2:  # a stand-in counts only where there is no medical model
            pooled = [one for one in pooled if not (one.first.lineage or one.second.lineage)] or pooled
        barred = {one: _barring(one, question) for one in pooled}
        pooled, constant = [one for one in pooled if not barred[one]], [row for r in barred.values() for row in r]
        return Comparison(question, first, second, needs, pairs, pooled, constant)

    def interval(self, *pairs: RowPair) -> tuple[float, float]:
        """The 95% interval of their difference. But pairs that make a verdict have one interval: that verdict's."""
        for one in self.declared:
            if one.verdict and one.pooled == [*pairs]:
                return one.verdict.interval
            if one.verdict and one.pooled == [(board, second, first) for board, first, second in pairs]:
                return -one.verdict.interval[1], -one.verdict.interval[0]
        return pool(*pairs).interval()


def _barring(pair: RowPair, question: int) -> list[TableRow]:
    """The constant rows that keep a pair out of the pool. One wins nothing, but its loss counts: otherwise a method
    would gain by failing altogether. Constant fine-tuning is no rival, and a control is meant to be that plain."""
    _, first, second = pair
    lead = round((first.score or 0) - (second.score or 0), 12)
    barred = {first: lead >= 0, second: question == 1 or (question == 2 and lead <= 0)}
    return [row for row in barred if row.constant and barred[row]]


def weakness(board: Board) -> str:
    """What is wrong with a task that can be run, and cannot support a claim."""
    if "model-written" in (board.result.provenance["data"]["note"] or ""):
        return "is model-written and model-labelled, and not for clinical claims"
    negation = "mostly tests negation (looking for “no” or “not” in the evidence answers most of it)"
    return negation * (board.result.task == "clinical-tf")


def _unfit(board: Board) -> str:
    if board.result.partial:
        return "the runs are partial"
    if not board.by_weights:
        return "no method's answers were scored"
    scored = [(score, row.dev_items) for row in board.ranked if row.backbone and (score := row.dev("accuracy"))]
    if not (scored := [(score, items) for score, items in scored if items]):
        return ""
    # Where no run holds a constant answer's dev score, the test labels say how common the commonest answer is.
    known = (row.dev("accuracy") for row in board.ranked if row.method == MAJORITY)
    chance = next(filter(None, known), np.bincount(board.rows[0].fields["gold"]).max() / board.result.n)
    if any(score > chance + _Z99 * sqrt(chance * (1 - chance) / items) for score, items in scored):
        return ""
    return "the models are at chance on the items set aside for choosing"


def dev_scores(rows: Sequence[TableRow]) -> dict[TableRow, float]:
    """Higher is better. A row that had nothing to select may have none."""
    searched = [row for row in rows if row.newest.dev]
    name, sign = "macro_f1" if all("macro_f1" in row.newest.dev for row in searched) else "accuracy", 1
    if searched and searched[0].result.long_form:
        name, sign = "bits_per_byte", -1
    return {row: round(sign * score, 9) for row in searched if (score := row.dev(name)) is not None}


def preferred(rows: Sequence[TableRow]) -> TableRow | None:
    """The one that dev prefers, and of equals the cheapest. One that is constant on test comes last."""
    dev = dev_scores(rows)
    return min(rows, key=lambda row: (row.constant, -dev.get(row, -np.inf), row.compute, row.label), default=None)


def _strongest(rows: Sequence[TableRow]) -> TableRow | None:
    """The best control on dev. One with no dev score takes its place if it is ahead on test: the harder bar."""
    dev = dev_scores(rows)
    finalists = [*sorted(dev, key=dev.__getitem__)[-1:], *(row for row in rows if row not in dev)]
    return max(finalists, key=lambda row: row.score or 0, default=None)


def of_kind(rows: Iterable[TableRow], name: str) -> list[TableRow]:
    """`name` is a kind or a method."""
    return [row for row in rows if name in (row.result.kind, row.method)]


def _beside(board: Board, row: TableRow, names: Sequence[str]) -> list[TableRow]:
    """The rows of those kinds that had the same backbone, or none, and the same labels."""
    near = [*board.by_weights[row.weights], *board.by_weights.get("", ())]
    return [other for name in names for other in of_kind(near, name) if same_budget(row, other)]


_Rows = Iterator[tuple[TableRow, TableRow]]
_Finder = Callable[[Board], _Rows]
_Rival = Callable[[Board, TableRow], TableRow | None]


def _against(name: str, rival: _Rival) -> _Finder:
    """On each backbone, the row of that kind that dev prefers among those that have a rival."""

    def find(board: Board) -> _Rows:
        for rows in board.by_weights.values():
            rivals = {row: other for row in of_kind(rows, name) if (other := rival(board, row))}
            if first := preferred([*rivals]):
                yield first, rivals[first]

    return find


def _best(name: str) -> _Rival:
    return lambda board, row: preferred(_beside(board, row, [name]))


def controls(board: Board, row: TableRow) -> list[TableRow]:
    """MedAssess-X's ablations are steering too, and so no control for it."""
    return [one for one in _beside(board, row, [*BASELINES, "control"]) if not one.method.startswith(MEDASSESS)]


def _control(board: Board, row: TableRow) -> TableRow | None:
    rows = controls(board, row)
    # A long-form task has no labels to bias, which leaves the backbone as it is.
    return _strongest(rows) if of_kind(rows, ZERO_SHOT if board.long_form else LABEL_BIAS) else None


def _larger(board: Board) -> _Rows:
    """Each backbone's fine-tuning, and the steering of a larger one that took no more FLOPs."""
    steered = of_kind((row for rows in board.by_weights.values() for row in rows), STEERING)
    for tuned in filter(None, (preferred(of_kind(rows, TUNING)) for rows in board.by_weights.values())):
        size, budget = tuned.provenance["model"]["parameters"], tuned.cost("fit_flops") or 0
        larger = (row for row in steered if row.provenance["model"]["parameters"] > size and not row.lineage)
        if first := preferred([row for row in larger if row.compute <= budget and same_labels(row, tuned)]):
            yield first, tuned


def _twins(board: Board) -> Iterator[tuple[list[TableRow], list[TableRow]]]:
    """The rows of each medical model and of its twin. Weights that were fine-tuned on another task stand in for one."""
    named = grouped((row for rows in board.by_weights.values() for row in rows), lambda row: row.backbone)
    naming = grouped(named, lambda name: named[name][0].provenance["model"]["twin"])
    for name, rows in named.items():
        model, lineage = rows[0].provenance["model"], rows[0].lineage
        seen = {task for step in lineage for task in step["task"].split("+")} & set(board.result.task.split("+"))
        if name and (lineage or model["role"] == "specialist") and not seen:
            twin = lineage[0]["model"] if lineage else model["twin"] or next(iter(naming.get(name, ())), "")
            if twin and twin != name and twin in named and not named[twin][0].lineage:
                yield rows, named[twin]


def _one_method(names: Sequence[str], board: Board) -> _Rows:
    """Of the methods that both have, the one with the best dev scores on the two together."""
    for medical, general in _twins(board):
        own = [row for name in names for row in of_kind(medical, name)]
        pairs = [(a, b) for a in own for b in of_kind(general, a.method) if same_labels(a, b)]
        dev = dev_scores([row for pair in pairs for row in pair])
        pairs.sort(key=lambda pair: (-sum(dev.get(row, -np.inf) for row in pair), not same_budget(*pair)))
        yield from sorted(pairs, key=lambda pair: any(row.constant for row in pair))[:1]


def _steered(name: str, board: Board) -> _Rows:
    for medical, general in _twins(board):
        theirs = preferred(of_kind(general, STEERING))
        if theirs and (ours := preferred([row for row in of_kind(medical, name) if same_labels(row, theirs)])):
            yield ours, theirs


_STATES = {ZERO_SHOT: "zero-shot", STEERING: "steered", TUNING: "fine-tuned"}
_CONTROL, _ALIKE = "the strongest control", "on one backbone, with the same labels and dtype"
_TWINS = "a medical model and its twin, both steered or both fine-tuned on the same labels"
# The question, the two sides, the runs that it needs if it is declared, and its pairs.
_COMPARISONS: list[tuple[int, str, str, str, _Finder]] = [
    (1, STEERING, TUNING, f"both {_ALIKE}", _against(STEERING, _best(TUNING))),
    (1, "MedAssess-X", TUNING, "", _against(MEDASSESS, _best(TUNING))),
    (1, "steering a larger backbone", "fine-tuning that took as many FLOPs or more", "", _larger),
    (2, "the medical model", "its twin", _TWINS, partial(_one_method, [STEERING, TUNING])),
    *((2, f"the {s} medical model", f"its {s} twin", "", partial(_one_method, [name])) for name, s in _STATES.items()),
    *(
        (2, f"the {_STATES[n]} medical model", "its steered twin", "", partial(_steered, n))
        for n in (ZERO_SHOT, TUNING)
    ),
    (3, STEERING, _CONTROL, f"steering and label-bias {_ALIKE}", _against(STEERING, _control)),
    (3, "MedAssess-X", _CONTROL, f"medassess and label-bias {_ALIKE}", _against(MEDASSESS, _control)),
    *((3, STEERING, name, "", _against(STEERING, _best(name))) for name in ("probe", WORDS)),
]
