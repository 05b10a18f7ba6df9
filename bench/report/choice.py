"""Which row of a board to recommend. Dev scores choose it, since the best of many test scores flatters its row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.leaderboard.boards import Board, TableRow
from bench.leaderboard.runs import MAJORITY, NO_BACKBONE, WORDS
from bench.leaderboard.sheet import FEW_CRITICAL, AnswerSheet
from bench.leaderboard.verdicts import Findings
from bench.metrics.paired import Difference, difference, judge

ANSWERS = 1000  # a row's cost is that of fitting it and of answering this many items
CHEAPER = 0.75  # of the best row's cost, at most


def cost(row: TableRow) -> float:
    """In FLOPs, which do not depend on the hardware."""
    return row.compute + ANSWERS * (row.cost("answer_flops") or 0)


def times(row: TableRow) -> tuple[float, float]:
    """Seconds to fit, with any fine-tuning that its weights came through, and for each answer."""
    earlier = sum(ancestor["fit_seconds"] for ancestor in row.lineage)
    return earlier + (row.cost("fit_seconds") or 0), (row.cost("latency_ms") or 0) / 1000


def loops(row: TableRow) -> bool:
    """Most of its long-form answers are mostly repeats."""
    return (row.metric("looping") or 0) > row.result.n / 2


def sign(found: Difference) -> int:
    """1 or -1 where the whole 95% interval lies on one side of zero, and otherwise 0."""
    low, high = found.interval()
    return (low > 0) - (high < 0)


def lead(row: TableRow, other: TableRow) -> Difference:
    return difference(row.scores(), other.scores(), row.groups)


@dataclass(frozen=True)
class Pick:
    row: TableRow
    best: TableRow  # another row, if `row` is picked because it is cheaper
    on_dev: bool  # False: test scores decided
    among: int  # how many rows that score was compared over


class Choice:
    def __init__(self, board: Board, findings: Findings) -> None:
        self.board, self.findings = board, findings
        self.rows = [row for row in board.ranked if row.ranks_by()]
        self.external = [row for row in self.rows if row.external]
        able = [row for row in self.rows if not (row.external or row.constant or row.control)]
        self.candidates = [row for row in able if not loops(row)] or able

    def name(self, row: TableRow, with_model: bool = False) -> str:
        if not row.backbone:
            return row.label
        label = row.label.replace("full", "full fine-tuning", 1) if row.method == "full" else row.label
        return f"{label} on {row.model}" if with_model or len(self.board.backbones) > 1 else label

    def named(self, method: str) -> TableRow | None:
        """That method's row, on the picked row's backbone if it needs one."""
        rows = (row for row in self.rows if row.method == method and not row.external)
        return next((row for row in rows if method in NO_BACKBONE or row.weights == self.picked.row.weights), None)

    @cached_property
    def _searched(self) -> list[TableRow]:
        """The rows that were selected on these dev items, the newest first."""
        rows = [row for row in self.candidates if row.newest.dev and not row.newest.fitted_on]
        rows.sort(key=lambda row: row.newest.created, reverse=True)
        return [row for row in rows if _dev_hash(row) == _dev_hash(rows[0])]

    @cached_property
    def criterion(self) -> str:
        """The dev score that the newest command selected by."""
        if self.board.long_form:
            return "bits_per_byte"
        return "macro_f1" if self._searched and "macro_f1" in self._searched[0].newest.dev else "accuracy"

    @cached_property
    def floor(self) -> float | None:
        """That command's min_recall=."""
        return self._searched[0].provenance.get("settings", {}).get("min_recall") if self._searched else None

    def shortfall(self, row: TableRow) -> float:
        """How far its recall on dev's critical items is under the floor."""
        return max((self.floor or 0) - (row.dev("recall") or 0), 0)

    @cached_property
    def dev_scores(self) -> dict[TableRow, float]:
        """Higher is better."""
        found = {row: row.dev(self.criterion) for row in self._searched}
        return {row: -score if self.board.long_form else score for row, score in found.items() if score is not None}

    @property
    def by_accuracy(self) -> bool:
        return self.criterion != "macro_f1" and self.floor is None

    @cached_property
    def commonest(self) -> NDArray[Any]:
        """The scores of always giving the commonest answer: train's, or with no row for that, test's."""
        if row := next((row for row in self.rows if row.method == MAJORITY and not row.external), None):
            return row.scores()
        gold = np.array(self.rows[0].fields["gold"])
        return gold == np.bincount(gold).argmax()

    def useful(self, row: TableRow) -> bool:
        """It clearly beats the commonest answer. A user who gave up accuracy for rare classes is judged on those."""
        if self.board.long_form:
            return bool(row.score) and not loops(row)
        if sign(difference(row.scores(), self.commonest, row.groups)) > 0:
            return True
        if self.by_accuracy or not (recalls := [one for one in AnswerSheet(row).recalls() if one]):
            return False
        # The recalls of any constant answer add up to 1.
        return sum(one.share for one in recalls) - math.hypot(*(one.share - one.interval[0] for one in recalls)) > 1

    def fault(self, row: TableRow, other: TableRow) -> str:
        """The first way in which it is clearly worse than the other on test, if there is one."""
        ours, theirs = AnswerSheet(row), AnswerSheet(other)
        groups = np.asarray(row.groups)[ours.critical].tolist()
        if sign(lead(other, row)) > 0:
            return "is clearly less accurate"
        critical = ours.wrong[:, ours.critical], theirs.wrong[:, ours.critical]
        if row.ranks_by("ser") and len(groups) >= FEW_CRITICAL and sign(difference(*critical, groups)) > 0:
            return "clearly gets more critical cases wrong"
        if ours.ordered and sign(difference(ours.too_low, theirs.too_low, row.groups)) > 0:
            return "clearly rates more cases less urgent than they are"
        return ""

    def ahead_of(self, row: TableRow, others: Sequence[TableRow]) -> list[TableRow]:
        """Those that beat it on test, after Holm's correction for looking at so many. The best is first."""
        verdicts = judge([lead(other, row) for other in others])
        return [other for other, one in zip(others, verdicts, strict=True) if one and one.outcome == "better"]

    @cached_property
    def picked(self) -> Pick:
        """Needs a candidate. The best row, or the cheapest that cannot be told apart from it."""
        best = self._best()
        rivals = [row for row in self.candidates if row is not best.row and cost(row) <= CHEAPER * cost(best.row)]
        for row in sorted(rivals, key=lambda row: (cost(row), self.name(row))):
            on_dev = best.on_dev and row in self.dev_scores and not self.board.long_form
            if self._as_good(row, best.row, on_dev):
                return Pick(row, best.row, on_dev, best.among)
        return best

    def _best(self) -> Pick:
        dev, best = self.dev_scores, self.candidates[0]
        if dev:
            best = min(dev, key=lambda row: (self.shortfall(row), -round(dev[row], 9), cost(row), self.name(row)))
            # A row with nothing to select, such as zero-shot, has no dev score, and must win clearly without one.
            ahead = self.by_accuracy and self.ahead_of(best, [row for row in self.candidates if row not in dev])
            if not ahead:
                return Pick(best, best, True, len(dev))
            best = ahead[0]
        return Pick(best, best, False, len(self.candidates))

    def _as_good(self, row: TableRow, best: TableRow, on_dev: bool) -> bool:
        """The one-standard-error rule. Test can only veto what dev allows."""
        if on_dev:
            top, items = self.dev_scores[best], max(best.dev_items, 1)
            close = top - self.dev_scores[row] <= math.sqrt(top * (1 - top) / items) + 1e-9
            close = close and self.shortfall(row) <= self.shortfall(best)
        else:
            gap = lead(best, row)
            close = self.by_accuracy and gap.estimate <= math.sqrt(gap.variance)
        return close and self.useful(row) and not self.fault(row, best)

    @cached_property
    def rival(self) -> TableRow | None:
        """The row that a reader would ask about: the best, or else the best on the other side of tune or steer."""
        row, dev = self.picked.row, self.dev_scores
        if self.picked.best is not row:
            return self.picked.best
        others = [one for one in dev if one is not row and one.method != WORDS]
        across = [one for one in others if (one.result.kind == "fine-tuning") != (row.result.kind == "fine-tuning")]
        return max(across or others, key=dev.__getitem__, default=None)

    @cached_property
    def better_elsewhere(self) -> TableRow | None:
        """Answers from elsewhere that are clearly more accurate than the picked row, or clearly safer."""
        return next((one for one in self.external if not one.constant and self.fault(self.picked.row, one)), None)

    @property
    def recommended(self) -> TableRow | None:
        if self.candidates and self.useful(self.picked.row) and not self.board.result.partial:
            return self.picked.row
        return None


def _dev_hash(row: TableRow) -> str:
    return row.provenance["data"]["hashes"]["dev"]
