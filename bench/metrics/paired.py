"""The difference in accuracy between two methods on the same items, and the verdict on it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from bench.metrics.intervals import Z95, Floats, effective_groups, group_totals, student

LEVEL, MARGIN, POWER = 0.05, 0.02, 0.8
DRAWS = 10_000
_normal = NormalDist().inv_cdf


@dataclass(frozen=True)
class Difference:
    """The first side's accuracy less the second's, as fractions."""

    estimate: float
    interval: tuple[float, float]  # 95%
    interval_90: tuple[float, float]
    p: float
    test: Literal["mcnemar", "bootstrap"]
    n: int
    variance: float
    seed_variance: float  # the part of the variance that more items would not remove


@dataclass(frozen=True)
class Verdict:
    outcome: Literal["better", "worse", "equivalent", "inconclusive"]
    difference: Difference
    p_holm: float
    items_needed: int | None  # when inconclusive; None there means that it takes more seeds


def difference(first: ArrayLike, second: ArrayLike, groups: Sequence[str]) -> Difference:
    """Each side says which answers were right, as seeds × items. The sides' seeds are not paired.

    The bootstrap gives standard errors and Student's t the tails: percentiles of three seeds are far too narrow.
    """
    from scipy.special import stdtr

    (ours, sizes), (theirs, _) = group_totals(first, groups), group_totals(second, groups)
    totals, n = ours.mean(axis=0) - theirs.mean(axis=0), sizes.sum()
    estimate = float((ours.sum() / len(ours) - theirs.sum() / len(theirs)) / n)
    worth = effective_groups(sizes)
    seeded = [side for side in (ours, theirs) if len(side) > 1]

    # Sides that never disagree show no variance, yet a few items cannot prove them alike. The floor gives that case
    # the score interval for no events.
    item_variance = max(_bootstrap_variance(totals, sizes), (Z95 / (worth + Z95**2)) ** 2)
    parts = [(item_variance, max(worth - 1, 1))]
    parts += [(_bootstrap_variance(side.sum(axis=1), np.full(len(side), n)), len(side) - 1) for side in seeded]
    variance = sum(part for part, _ in parts)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)  # Welch and Satterthwaite

    def interval(level: float) -> tuple[float, float]:
        half = student((1 + level) / 2, freedom) * math.sqrt(variance)
        return max(estimate - half, -1.0), min(estimate + half, 1.0)

    if seeded:
        # No test of k groups that differ can beat the chance that all k fall the same way.
        least = 2.0 ** (1 - int(np.count_nonzero(totals)))
        p = min(1.0, max(2 * float(stdtr(freedom, -abs(estimate) / math.sqrt(variance))), least))
    else:
        p = _mcnemar(totals)
    test: Literal["mcnemar", "bootstrap"] = "bootstrap" if seeded else "mcnemar"
    lasting = sum(_lasting_variance(side, n) for side in seeded)
    return Difference(estimate, interval(0.95), interval(0.9), p, test, int(n), variance, lasting)


def _bootstrap_variance(totals: Floats, sizes: Floats) -> float:
    """The variance of sum(totals) / sum(sizes) when the units (groups, or seeds) are drawn with replacement."""
    count = len(sizes)
    if count == 1:
        return 0.0
    # Drawing how often each distinct unit comes up is the same bootstrap, faster, and blind to the items' order.
    units, copies = np.unique(np.column_stack([totals, sizes]), axis=0, return_counts=True)
    sums = np.random.default_rng(0).multinomial(count, copies / count, size=DRAWS) @ units
    return float((sums[:, 0] / sums[:, 1]).var() * count / (count - 1))


def _lasting_variance(side: Floats, n: float) -> float:
    """How much the mean over seeds varies, beyond what each seed's luck on single groups explains."""
    luck = side.var(axis=0, ddof=1).sum() / n**2
    return float(max((side.sum(axis=1) / n).var(ddof=1) - luck, 0) / len(side))


def _mcnemar(totals: Floats) -> float:
    """The exact two-sided p when each group's net difference is as likely to have either sign.

    With one item a group this is McNemar's exact test. Flipping items one by one would count a group many times.
    """
    chances = np.ones(1)  # of each possible sum of the positive differences
    for size in np.abs(totals[totals != 0]).astype(int):
        gap = np.zeros(size)
        chances = (np.concatenate([chances, gap]) + np.concatenate([gap, chances])) / 2
    smaller = int(min(totals[totals > 0].sum(), -totals[totals < 0].sum()))
    return min(1.0, 2 * float(chances[: smaller + 1].sum()))


def holm(ps: Sequence[float]) -> list[float]:
    """Holm's adjusted p-values, in the order given."""
    adjusted, highest = [1.0] * len(ps), 0.0
    for rank, index in enumerate(sorted(range(len(ps)), key=ps.__getitem__)):
        adjusted[index] = highest = min(1.0, max(highest, (len(ps) - rank) * ps[index]))
    return adjusted


def judge(differences: Sequence[Difference], margin: float = MARGIN) -> list[Verdict]:
    """The verdicts on one family of comparisons."""
    adjusted = holm([d.p for d in differences])
    undecided = sum(p >= LEVEL for p in adjusted)
    verdicts = []
    for d, p in zip(differences, adjusted, strict=True):
        if p < LEVEL:
            verdicts.append(Verdict("better" if d.estimate > 0 else "worse", d, p, None))
        elif -margin <= d.interval_90[0] and d.interval_90[1] <= margin:
            verdicts.append(Verdict("equivalent", d, p, None))
        else:
            verdicts.append(Verdict("inconclusive", d, p, _items_needed(d, LEVEL / undecided, margin)))
    return verdicts


def _items_needed(d: Difference, level: float, margin: float) -> int | None:
    """The test items, in all, that would likely show a difference or equivalence, if the estimate is the truth."""
    error = max(
        abs(d.estimate) / (_normal(1 - level / 2) + _normal(POWER)),
        # Equivalence can fail at either end of the margin.
        (margin - abs(d.estimate)) / (_normal(1 - LEVEL) + _normal((1 + POWER) / 2)),
    )
    if error**2 <= d.seed_variance:
        return None
    needed = d.n * (d.variance - d.seed_variance) / (error**2 - d.seed_variance)
    # With a handful of groups or seeds the normal approximation can ask for no more than there already are.
    needed = needed if needed > d.n else 2 * d.n
    step = 10 ** max(int(math.log10(needed)) - 1, 0)
    return math.ceil(needed / step) * step
