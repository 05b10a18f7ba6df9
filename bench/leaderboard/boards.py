"""Runs → rows (one setting, over its seeds) → boards (rows that may be ranked and paired)."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, TypeVar

from bench.files import digest
from bench.leaderboard.runs import Provenance, Run, load_run
from bench.metrics.intervals import share_interval
from bench.metrics.summary import correct
from bench.runs.records import Result

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)
UNFITTED = {"zero-shot"}
HARDWARE_BOUND = {"fit_seconds", "latency_ms", "peak_memory_bytes", "fit_money", "money_per_1000_answers"}


def grouped(values: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for value in values:
        groups.setdefault(key(value), []).append(value)
    return groups


def mean(values: Iterable[Any]) -> float | None:
    """None if any is missing: a mean over only some would pass for a mean over all."""
    values = list(values)
    return fmean(values) if values and None not in values else None


@dataclass(frozen=True)
class Row:
    runs: tuple[Run, ...]  # by seed
    variant: str = ""  # what tells it from other rows of its model and method

    @property
    def result(self) -> Result:
        return self.runs[0].result

    @property
    def provenance(self) -> Provenance:
        return self.runs[0].provenance

    @property
    def label(self) -> str:
        return f"{self.result.method} ({self.variant})" if self.variant else self.result.method

    @property
    def train_items(self) -> int:
        return self.provenance.data.counts.get("train", 0)

    @property
    def newest(self) -> Run:
        return max(self.runs, key=lambda run: run.created)

    @property
    def groups(self) -> list[str]:
        return [p["group"] for p in self.runs[0].predictions]

    @cached_property
    def correct(self) -> list[list[bool]]:
        return [correct(run.predictions) for run in self.runs]

    @cached_property
    def accuracy(self) -> float:
        return sum(map(sum, self.correct)) / (len(self.runs) * self.result.n)

    @cached_property
    def interval(self) -> list[float]:
        return share_interval(self.correct, self.groups)

    @property
    def spread(self) -> float | None:
        return stdev(run.metrics["accuracy"] for run in self.runs) if len(self.runs) > 1 else None

    def metric(self, key: str, category: str | None = None) -> float | None:
        return mean((r.metrics if category is None else r.metrics["by_category"][category])[key] for r in self.runs)

    def cost(self, key: str) -> float | None:
        """Seeds that ran on other hardware than the newest are left out of times, memory and money."""
        hardware = self.newest.hardware
        runs = [run for run in self.runs if key not in HARDWARE_BOUND or run.hardware == hardware]
        return mean(run.result.cost.get(key) for run in runs)


def same_budget(a: Row, b: Row) -> bool:
    """The same precision and, if both are fitted, as many labels."""
    unfitted = a.result.method in UNFITTED or b.result.method in UNFITTED
    return a.provenance.dtype == b.provenance.dtype and (unfitted or a.train_items == b.train_items)


def same_backbone(a: Row, b: Row) -> bool:
    return a.provenance.model.fingerprint == b.provenance.model.fingerprint


@dataclass(frozen=True)
class Board:
    title: str
    rows: tuple[Row, ...]  # the most accurate first

    @property
    def several_models(self) -> bool:
        return len({row.result.model for row in self.rows}) > 1

    def name(self, row: Row) -> str:
        return f"{row.result.model} {row.label}" if self.several_models else row.label


def load_boards(folders: Sequence[Path]) -> list[Board]:
    runs = sorted(map(load_run, folders), key=lambda run: (run.created, run.result.id))
    by_key = sorted(grouped(runs, _board_key).items())
    titles = Counter(_title(members[0].result) for _, members in by_key)
    boards = []
    for key, members in by_key:
        title = _title(members[0].result)
        if titles[title] > 1:
            title += f" [prompt {members[0].result.track['prompt_hash'][:6]}, items {key[-1][:6]}]"
        boards.append(Board(title, _rows(members)))
    return boards


def _board_key(run: Run) -> tuple[Any, ...]:
    result = run.result
    # The hash of the test split should settle it, but pairing by position must not rest on a claim.
    items = [[p["id"], p["gold"], p["group"], p["category"], p["safety_critical"]] for p in run.predictions]
    track = tuple(value for _, value in sorted(result.track.items()))
    return result.partial, result.task, track, digest([run.provenance.data.hashes.test, items])


def _title(result: Result) -> str:
    track = result.track
    book = "open-book" if track["open_book"] else "closed-book"
    title = f"{result.task}, {book}: {result.n:,} test items, {track['prompt']} prompt, {track['mode']} mode"
    return f"{title} (partial)" if result.partial else title


def _rows(oldest_first: Sequence[Run]) -> tuple[Row, ...]:
    latest = {(run.result.setting, run.result.seed): run for run in oldest_first}
    settings = grouped((latest[key] for key in sorted(latest)), lambda run: run.result.setting)
    namesakes = grouped((Row(tuple(runs)) for runs in settings.values()), lambda r: (r.result.model, r.result.method))
    rows = [row for members in namesakes.values() for row in _told_apart(members, _TRAITS)]
    return tuple(sorted(rows, key=lambda row: (-row.accuracy, row.result.model, row.label)))


def _selected(row: Row) -> str:
    """What dev chose, where every seed chose the same."""
    return ", ".join(
        f"{key} {value:g}" if isinstance(value, float) else f"{key} {value}"
        for key, value in sorted(row.result.selected.items())
        if key != "edge" and value is not None and all(run.result.selected.get(key) == value for run in row.runs)
    )


_TRAITS: tuple[Callable[[Row], str], ...] = (
    lambda row: f"{row.train_items:,} train",
    lambda row: row.provenance.dtype,
    lambda row: f"weights {row.provenance.model.fingerprint[:6]}",
    _selected,
    lambda row: f"setting {row.result.setting[:8]}",
    lambda row: row.result.setting,
)


def _told_apart(rows: Sequence[Row], traits: Sequence[Callable[[Row], str]]) -> list[Row]:
    if len(rows) == 1:
        return list(rows)
    split = grouped(rows, traits[0])
    told = []
    for trait, members in split.items():
        if len(split) > 1:
            members = [replace(row, variant=", ".join(filter(None, [row.variant, trait]))) for row in members]
        told += _told_apart(members, traits[1:])
    return told
