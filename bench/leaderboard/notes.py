"""What a reader must know to trust a board's figures."""

from collections.abc import Iterator, Sequence

from bench.leaderboard.boards import Board, Row, grouped
from bench.leaderboard.numbers import amount, count, flops, percent


def hardware_marks(rows: Sequence[Row]) -> dict[str, str]:
    """A mark for each kind of hardware, if there are several."""
    kinds = sorted({row.newest.hardware for row in rows})
    return {kind: f"({number})" for number, kind in enumerate(kinds, 1)} if len(kinds) > 1 else {}


def hardware_note(rows: Sequence[Row]) -> str:
    if marks := hardware_marks(rows):
        legend = "; ".join(f"{mark} is {kind}" for kind, mark in marks.items())
        return f"Times from different hardware are not comparable: {legend}."
    return f"Times are from {rows[0].newest.hardware}."


def caveats(board: Board) -> list[str]:
    """Each note once, with the rows that it is about unless that is all of them."""
    facts = [(note, row) for kind in (_data, _model, _fitting) for row in board.rows for note in kind(row)]
    notes = [_scoped(board, note, [row for _, row in pairs]) for note, pairs in grouped(facts, lambda f: f[0]).items()]
    if board.rows[0].result.partial:
        notes.insert(0, "Partial runs: they saw only the first items of each split, and are not a result.")
    return notes


def _scoped(board: Board, note: str, rows: Sequence[Row]) -> str:
    if len(rows) == len(board.rows):
        return note
    by_model = grouped(board.rows, lambda row: row.result.model)
    names: list[str] = []
    for model, members in sorted(grouped(rows, lambda row: row.result.model).items()):
        names += [model] if len(members) == len(by_model[model]) > 1 else map(board.name, members)
    return f"{note.removesuffix('.')} ({'; '.join(names)})."


def _data(row: Row) -> Iterator[str]:
    data = row.provenance.data
    if data.note:
        yield data.note
    counts = []
    for split in ("train", "dev", "test"):
        used, official = data.counts.get(split, 0), (data.official_counts or {}).get(split) or 0
        counts.append(f"{used:,} {split}" + (f" of the official {official:,}" if used < official else ""))
    yield f"Items: {', '.join(counts)}."
    if row.metric("ser_n") and "rule-based" in (data.safety or ""):
        yield f"Safety flags are {'' if data.safety == 'rule-based' else 'partly '}rule-based."
    if (gold := row.metric("fc_gold")) is not None:
        verifier = f", by {row.provenance.verifier.path}" if row.provenance.verifier else ""
        yield f"FC of the gold answers is {percent(gold)}% on {count(row.metric('fc_n'))} items{verifier}."


def _model(row: Row) -> Iterator[str]:
    for ancestor in row.provenance.model.lineage:
        yield (
            f"The weights come from {ancestor.model} fine-tuned ({ancestor.method}) on {ancestor.task}, which took "
            f"{amount(ancestor.fit_seconds)} s and {flops(ancestor.fit_flops)} FLOPs that the table does not count."
        )
    if truncated := max(run.provenance.truncated for run in row.runs):
        yield f"Truncated prompts: {truncated:,}."
    if unknown := max(run.provenance.unknown_tokens for run in row.runs):
        yield f"Unknown tokens: {unknown:,}."


def _fitting(row: Row) -> Iterator[str]:
    if len(row.runs) > 1:
        yield f"Mean of {len(row.runs)} seeds."
    if len({run.hardware for run in row.runs}) > 1:
        yield "Times leave out the seeds that ran on other hardware."
    if invalid := row.metric("invalid"):
        yield f"Unreadable answers, counted as wrong: {count(invalid)}."
    if edges := sorted({name for run in row.runs for name in run.result.selected.get("edge") or ()}):
        yield f"The winner is on its grid's edge in {' and '.join(edges)}, so a wider search may do better."
