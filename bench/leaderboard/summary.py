"""What a reader meets first: what was compared, the three questions' answers in plain sentences, and their limits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from bench.leaderboard.boards import Board, TableRow, mean
from bench.leaderboard.naming import grouped
from bench.leaderboard.notes import unconverged
from bench.leaderboard.numbers import amount, flops, listed, percent, points, share, span, whole_percent
from bench.leaderboard.render import Section
from bench.leaderboard.verdicts import (
    MEDASSESS,
    QUESTIONS,
    STEERING,
    Comparison,
    Findings,
    compute_share,
    controls,
    weakness,
)
from bench.leaderboard.wording import counted, description, series
from bench.settings import catalogue
from bench.versions import ENGINES

NOT_TESTED = "not tested"
_MOST_NAMED = 6
_SOUND_TASKS, _TRAINED_STEERING = ("evidence-inference", "mqp", "ktas"), ("suffix-reft", "loreft", "trained-vector")
_TERMS = {
    1: "Compute is the arithmetic spent on fitting, in floating-point operations (FLOPs).",
    2: "A medical model's twin is the general model that it was trained from, or one like it.",
    3: "A control learns nothing about a case: it only favours some answers, or steers at random. MedAssess-X is a "
    "published steering method.",
}


@dataclass(frozen=True)
class PlainAnswer:
    outcome: str
    sentence: str
    detail: str = ""


@dataclass(frozen=True)
class AskedQuestion:
    text: str
    terms: str
    answers: list[PlainAnswer]

    @property
    def tested(self) -> bool:
        return any(one.outcome != NOT_TESTED for one in self.answers)


def questions(findings: Findings) -> list[AskedQuestion]:
    """A steering method is explained under the first question whose answer names it."""
    asked, explained = [], set[str]()
    for number, own in grouped(findings.declared, lambda one: one.question).items():
        rows = [pair.first for one in own if one.first == STEERING for pair in one.pooled]
        new = {row.method: f"{row.method}: {description(row)}" for row in rows if row.method not in explained}
        explained.update(new)
        terms = " ".join([_TERMS[number], *new.values()])
        asked.append(AskedQuestion(QUESTIONS[number], terms, [answer(one, findings) for one in own]))
    return asked


def as_section(findings: Findings) -> Section:
    said = {q.text: [f"{one.sentence} {one.detail}".strip() for one in q.answers] for q in questions(findings)}
    return Section("Verdicts", notes=[*limits(findings), how_to_read(findings)], answers=said)


def _names(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return series(distinct) if len(distinct) <= _MOST_NAMED else listed(distinct, _MOST_NAMED, ", ")


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]


def bounds(interval: Iterable[float], margin: float) -> str:
    """An end gets more digits where rounding would put it on zero or on the margin, and so hide its side."""
    return " to ".join(
        f"{100 * end:+.3f}" if round(end, 3) in (0, -round(margin, 3)) else points(end) for end in interval
    )


def answer(one: Comparison, findings: Findings) -> PlainAnswer:
    constant = _constant(one.constant)
    if not (one.verdict and one.difference):
        why = constant or ("every task that has those runs is left out" if one.pairs else f"it needs {one.needs}")
        return PlainAnswer(NOT_TESTED, f"{_capital(one.first)} against {one.second} is {NOT_TESTED}: {why}.")
    outcome, metric = one.verdict.outcome, one.pooled[0].first.paired_metrics[0]
    first = f"{_capital(one.first)}{_which(one)}"
    claim = f"against {one.second} is {outcome}" if outcome == "inconclusive" else f"is {outcome} than {one.second}"
    size = f"{points(one.difference.estimate)} points of {metric} ({bounds(one.verdict.interval, findings.margin)})"
    least = f"The smallest difference that these items could show is {percent(one.verdict.detectable)} points."
    detail = [_sides(one), *_doubts(one), least, *[f"Left out: {constant}."] * bool(constant)]
    return PlainAnswer(outcome, f"{first} {claim}: {size}, {_cost(one)}.", " ".join(detail))


def _constant(rows: Iterable[TableRow]) -> str:
    by_method = grouped(rows, lambda row: row.method).items()
    names = [f"{method} on {_names(row.backbone for row in own)}" for method, own in by_method]
    return f"{series(names)} gave one answer to nearly every item" if names else ""


def _which(one: Comparison) -> str:
    """What the sentence must not leave to its details."""
    rows = [pair.first for pair in one.pooled]
    if one.question == 2:
        true = all(row.provenance["model"].get("true_twin") for row in rows)
        return " (a stand-in)" if rows[0].lineage else "" if true else " (only like its twin)"
    return f" (by {_names(row.method for row in rows)})" * (one.first == STEERING)


def _cost(one: Comparison) -> str:
    ratio = compute_share(one.pooled)
    if ratio is None:
        return f"for {flops(mean(pair.first.cost('fit_flops') for pair in one.pooled))} FLOPs of fitting against none"
    if one.question == 1 and (trial := compute_share(one.pooled, winner=True)) is not None:
        return (
            f"for {share(trial)}% of the compute of fine-tuning's winning trial, or {share(ratio)}% of its whole search"
        )
    return f"for {amount(ratio)} times the compute" if ratio > 0.995 else f"for {share(ratio)}% of the compute"


def _sides(one: Comparison) -> str:
    boards, firsts, seconds = zip(*one.pooled, strict=True)
    tasks, methods = _names(board.place for board in boards), _names(row.method for row in firsts)
    if one.question == 2:
        return f"The medical model is {_names(map(twin, firsts, seconds))}, by {methods}, on {tasks}."
    backbones = _names(row.backbone for row in firsts)
    return f"With {backbones}, on {tasks}: {methods} against {_names(row.method for row in seconds)}."


def twin(medical: TableRow, general: TableRow) -> str:
    if medical.lineage:
        return f"{general.backbone} after fine-tuning for {series([s['task'] for s in medical.lineage])} (a stand-in)"
    kind = "its true twin" if medical.provenance["model"].get("true_twin") else "only alike"
    return f"{medical.backbone}, against {general.backbone} ({kind})"


def _doubts(one: Comparison) -> Iterator[str]:
    if one.question == 1 and one.recovered:
        part, interval = whole_percent(one.recovered[0]), span(one.recovered[1], whole_percent)
        yield f"Steering recovers {part}% ({interval}) of fine-tuning's gain over the best simple baseline."
    elif one.question == 1:
        yield "Fine-tuning shows no clear gain over the best simple baseline."
    if doubts := [f"{row.method} on {row.backbone}" for _, *rows in one.pooled for row in rows if unconverged(row)]:
        yield f"Dev scores do not show that training had converged for {_names(doubts)}."
    sides = (row for _, *rows in one.pooled for row in rows[: 1 if one.question == 3 else 2])
    if constant := _constant(row for row in sides if row.constant):
        yield f"Counted as a loss: {constant}."
    if one.question == 3 and any(not b.newest.dev and len(controls(on, a)) > 1 for on, a, b in one.pooled):
        yield "Controls with no dev score were ranked on test, which favours them."


def how_to_read(findings: Findings) -> str:
    return (
        "Each side's method is the one that scored best on dev, the items set aside for choosing. Differences are "
        "measured on test items, in percentage points, and averaged over the tasks and backbones named. Brackets hold "
        "the range in which the true figure probably lies: a 95% interval, which for a verdict is widened since there "
        f"are {len(findings.declared)} of them (Holm's correction). No worse means less than "
        f"{100 * findings.margin:g} points behind over that whole range."
    )


def introduction(findings: Findings) -> str:
    rows = [row for board in findings.boards for row in board.rows if row.backbone and not row.lineage]
    sizes = sorted({row.provenance["model"]["parameters"] for row in rows})
    millions = " to ".join(dict.fromkeys(amount(size / 1e6) for size in (*sizes[:1], *sizes[-1:])))
    return (
        "Fine-tuning trains a language model further on labelled cases. Steering leaves it as it is, and adjusts the "
        "signals inside it while it answers. These results cover "
        f"{counted(len({board.result.task for board in findings.boards}), 'task')} and "
        f"{counted(len({row.backbone for row in rows}), 'pretrained model')}"
        + f", or backbones, of {millions} million parameters" * bool(rows)
        + "."
    )


def listed_task(board: Board) -> dict[str, Any]:
    """What conf/ says of a public task. A user's file of the same name has its source in no folder."""
    public = any("/" in name for name in board.result.provenance["data"]["sources"])
    path = catalogue.entries("task").get(board.result.task)
    return catalogue.read_yaml(path) if public and path else {}


def limits(findings: Findings) -> Iterator[str]:
    """What these runs cannot show."""
    faults = {board: fault for board in findings.pooled if (fault := weakness(board))}
    for board, fault in faults.items():
        yield f"These verdicts settle nothing about clinical use: their task, {board.place}, {fault}."
    if faults and not any(board.result.task in _SOUND_TASKS for board in findings.boards):
        yield f"The sounder tasks ({series(_SOUND_TASKS)}) have no rows yet."
    rows = [row for one in findings.declared for pair in one.pooled for row in (pair.first, pair.second)]
    methods = {row.method for board in findings.boards for row in board.rows}
    if methods & {"conditional", MEDASSESS} and rows and methods.isdisjoint(_TRAINED_STEERING):
        yield f"The trained steering methods ({series(_TRAINED_STEERING)}) have no rows yet."
    if any(row.provenance.get("engines", {}).get("inference", 0) < ENGINES["inference"] for row in rows):
        now = {board: listed_task(board).get("counts", {}).get("test", board.result.n) for board in findings.pooled}
        changed = [
            f", and from an earlier {b.place} of {b.result.n:,} test items" for b, n in now.items() if n != b.result.n
        ]
        yield f"The runs come from older versions of the methods{''.join(changed)}. A repeat can give other figures."
    versions = grouped({(row.method, row.provenance["versions"].get("method")) for row in rows}, lambda pair: pair[0])
    if mixed := sorted(method for method, found in versions.items() if len(found) > 1):
        yield f"The tasks ran different versions of {_names(mixed)}."
    if rows and max(row.provenance["model"]["parameters"] for row in rows) < 3e9:
        yield "Every backbone is small, and says little about models of 7 billion parameters or more."
    for why, boards in grouped(findings.left_out, findings.left_out.__getitem__).items():
        yield f"The verdicts leave out {_names(board.place for board in boards)}, since {why}."
