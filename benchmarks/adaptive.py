"""Replays sweep=adaptive over the full grids in stored runs: python -m benchmarks.adaptive [folder]"""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from bench.selection import DevScore
from bench.training.adaptive import Point, SearchSpace, decide, replay


def replays(record: dict[str, Any]) -> Iterator[tuple[float, float]]:
    """With each seed first in turn: the share of the grid's FLOPs, and the points of dev accuracy that are lost."""
    grid = {(cell["lr"], cell["epochs"]): list(cell["by_seed"].values()) for cell in record["details"]["grid"]}
    rates, epochs = (tuple(sorted(set(axis))) for axis in zip(*grid, strict=True))
    counts, passes = record["provenance"]["data"]["counts"], 3 if record["method"] == "full" else 2

    def flops(points: Iterable[Point]) -> float:
        """In forward passes over an item."""
        ordered = sorted(points)
        reached = {(lr, seed): epoch for lr, epoch, seed in ordered}
        return passes * counts["train"] * sum(reached.values()) + counts["dev"] * len(ordered)

    def score(point: Point) -> DevScore:
        """A point that widening adds is taken to lose."""
        accuracy = grid[point.lr, point.epochs][point.seed] if point[:2] in grid else 0
        return DevScore("accuracy", round(accuracy * counts["dev"]), counts["dev"])

    whole = flops(Point(*setting, seed) for setting in grid for seed in range(3))
    for seeds in ((0, 1, 2), (1, 2, 0), (2, 0, 1)):
        scores = replay(space := SearchSpace(rates, epochs, seeds), score)
        winner = decide(space, scores).winner
        assert winner
        yield flops(scores) / whole, 100 * (max(map(fmean, grid.values())) - fmean(grid[winner]))


def _is_full(cell: dict[str, Any]) -> bool:
    return cell.get("dev_accuracy") is not None and len(cell["by_seed"]) == 3


def main(folder: str = "runs") -> None:
    records = (json.loads(path.read_bytes()) for path in sorted(Path(folder).rglob("result.json")))
    grids = {one["setting"]: one for one in records if all(map(_is_full, one["details"].get("grid", [{}])))}
    shares, lost = zip(*(pair for record in grids.values() for pair in replays(record)), strict=True)
    print(f"{len(shares)} replays of {len(grids)} grids")
    print(f"FLOPs: {fmean(shares):.0%}, from {min(shares):.0%} to {max(shares):.0%}; ", end="")
    print(f"at most 40% in {sum(share <= 0.4 for share in shares)}")
    print(f"Points lost: {fmean(lost):.1f}, up to {max(lost):.1f}; at most 1 in {sum(one <= 1 for one in lost)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
