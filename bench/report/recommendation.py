"""A choice in at most five plain sentences: which method, by how much, at what cost, what it misses, and how sure."""

from collections.abc import Callable, Iterator, Sequence

from bench.leaderboard.boards import TableRow
from bench.leaderboard.numbers import amount, count, percent, span
from bench.leaderboard.runs import WORDS, ZERO_SHOT
from bench.leaderboard.sheet import FEW_CRITICAL, AnswerSheet
from bench.leaderboard.verdicts import RowPair
from bench.leaderboard.wording import duration, pct, series, shortened
from bench.metrics.paired import difference
from bench.metrics.rates import Rate
from bench.report.choice import Choice, lead, loops, sign, times

FEW_ITEMS = 100
MOST_EXTERNAL = 2


def recommendation(choice: Choice) -> list[str]:
    """The first sentence can stand alone: it carries whatever forbids a decision."""
    if not choice.rows:
        said = "no method can be recommended, since the answers have no reference answers or no verifier to score them"
        if any(row.groups for row in choice.board.rows):
            said = "no method can be recommended, since the verifier agrees too little with medical annotators"
        rate = "Have clinicians rate them: `tunesteer review export` prepares that."
        return [_opening(choice, said), "Go by the clinicians' ratings." if choice.board.ratings else rate]
    if not choice.candidates:
        said = "no method can be recommended, since each gives one answer to nearly every case or is only a control"
        if len(choice.external) == len(choice.rows):
            said = "no method has been run on these cases yet"
        known = [f"{row.label} got {pct(row.score)}" for row in choice.external[:MOST_EXTERNAL]]
        return [_opening(choice, said), *([f"Of the test cases, {series(known)} right."] if known else [])]
    said = _opening(choice, _which(choice))
    return [said, _how_much(choice), _cost(choice), _misses(choice), _how_sure(choice)]


def mentioned(choice: Choice) -> list[TableRow]:
    """The rows that the picked one is set against."""
    row = choice.picked.row
    others = [one for one in choice.candidates if one is not row]
    rows = [*choice.external[:MOST_EXTERNAL], choice.better_elsewhere, *choice.ahead_of(row, others)[:1], choice.rival]
    found = [one for one in dict.fromkeys([*rows, choice.named(WORDS)]) if one and one is not row]
    untouched = choice.named(ZERO_SHOT)
    return [*found, untouched] if untouched and untouched not in (*found, row) and len(found) < 3 else found


def _doubts(choice: Choice) -> list[str]:
    result = choice.board.result
    starter = "model-written" in (result.provenance["data"]["note"] or "")
    return [
        *["this is a partial run on a few cases"] * result.partial,
        *["the data is the model-written starter set"] * starter,
    ]


def _opening(choice: Choice, said: str) -> str:
    if doubts := _doubts(choice):
        return f"Decide nothing from this, since {series(doubts)}; at face value, {said}."
    return f"{said[0].upper()}{said[1:]}."


def _which(choice: Choice) -> str:
    row, how = choice.picked.row, _how_chosen(choice)
    name = choice.name(row, with_model=True)
    if not choice.useful(row):
        fault = "covers nothing of the reference answers"
        if loops(row):
            fault = f"mostly repeats itself in {count(row.metric('looping') or 0)} of its {row.result.n:,} answers"
        elif not choice.board.long_form:
            fault = "is not clearly more accurate than always giving the commonest answer"
        return f"no method can be recommended: {name}, {how}, {fault}"
    if other := choice.better_elsewhere:
        advice = "nothing here should replace" if _doubts(choice) else "do not replace"
        return f"{advice} {other.label}: the best candidate {choice.fault(row, other)}; that is {name}, {how}"
    if choice.board.long_form:
        return f"the method to put before clinicians for review is {name}, {how}"
    said = f"the choice would be {name}, {how}" if _doubts(choice) else f"choose {name}, {how}"
    words, models = choice.named(WORDS), [one for one in choice.candidates if one.method != WORDS]
    if words and models and not any(sign(lead(one, words)) > 0 for one in models):
        plain = f"no language model is clearly more accurate than {WORDS}, which only counts words"
        return f"{said}; {plain}" if row is words else f"{plain}; the best candidate is {name}, {how}"
    return said


def _how_chosen(choice: Choice) -> str:
    picked = choice.picked
    dev = f"the {picked.best.dev_items:,} dev cases set aside for choosing"
    if picked.best.newest.folds:
        dev = "the dev cases of cross-validation (which are also tested in turn, so the choice is a little flattered)"
    if picked.best is not picked.row:
        where = dev if picked.on_dev else "the test cases (a way of choosing that can flatter it)"
        return f"which costs less than {choice.name(picked.best)} and cannot be told apart from it on {where}"
    if not picked.on_dev:
        best = f"which scored best of {picked.among} on the test cases (a way of choosing that flatters it)"
        return best if picked.among > 1 else "the only candidate"
    if picked.among == 1:
        return f"which was tuned on {dev}"
    by = {"macro_f1": " by macro-F1", "bits_per_byte": " at predicting the reference answers"}.get(choice.criterion, "")
    if choice.floor and choice.shortfall(picked.row):
        return f"which came closest to getting the required {choice.floor:.0%} of critical cases right on {dev}"
    if choice.floor:
        return f"which scored best{by} on {dev} among those that got {choice.floor:.0%} of its critical cases right"
    return f"which scored best of {picked.among}{by} on {dev}"


def _how_much(choice: Choice) -> str:
    def gap(estimate: float, interval: Sequence[float], name: str) -> str:
        where = f"{percent(abs(estimate))} points {'above' if estimate > 0 else 'below'}"
        return f"{where if round(estimate, 3) else 'level with'} {name} ({span(interval)})"

    row = choice.picked.row
    gaps = [
        gap(lead(row, other).estimate, choice.findings.interval(RowPair(choice.board, row, other)), choice.name(other))
        for other in mentioned(choice)
    ]
    if not choice.board.long_form:
        found = difference(row.scores(), choice.commonest, row.groups)
        gaps.append(gap(found.estimate, found.interval(), "always giving the commonest answer"))
    did = f"it was right {pct(row.score)} of the time"
    if choice.board.long_form:
        did = f"its answers covered {pct(row.score)} of what the reference answers say"
    return f"On {len(row.groups):,} test cases {did}{': ' * bool(gaps)}{series(gaps)}."


def _cost(choice: Choice) -> str:
    def took(row: TableRow) -> tuple[str, str]:
        money = f" (costing {amount(price)})" if (price := row.cost("fit_money")) else ""
        fit, answer = map(duration, times(row))
        return fit + money, answer

    row, rival = choice.picked.row, choice.rival
    said = "It took {} to learn from the labelled cases, and takes {} for each answer".format(*took(row))
    if rival:
        elsewhere = " on other hardware" * (rival.newest.hardware != row.newest.hardware)
        said += f", against {' and '.join(took(rival))} for {choice.name(rival)}{elsewhere}"
    return said + "."


def _misses(choice: Choice) -> str:
    sheet = AnswerSheet(choice.picked.row)
    (seeds, total), wrong = sheet.wrong.shape, count(sheet.wrong.mean(axis=0).sum())
    others = mentioned(choice) if sheet.long_form else choice.external  # saying more also contradicts more
    others = others if sheet.row.ranks_by("ser") else []

    def elsewhere(measure: Callable[[AnswerSheet], Rate | None]) -> str:
        found = ((row, measure(AnswerSheet(row))) for row in others[:MOST_EXTERNAL])
        return (
            f" ({words})" if (words := "; ".join(f"{choice.name(r)}: {count(k.hits)}" for r, k in found if k)) else ""
        )

    def parts() -> Iterator[str]:
        if sheet.long_form:
            yield f"contradicted the reference in {wrong} of {total:,} answers" + elsewhere(AnswerSheet.errors)
        if errors := sheet.critical_errors():
            own = f"got {count(errors.hits)} of the {count(errors.cases)} critical cases wrong"
            yield own + elsewhere(AnswerSheet.critical_errors)
        if sheet.ordered and (under := sheet.under_triage()):
            own = f"rated {count(under.hits)} of all {count(under.cases)} cases less urgent than they were"
            yield own + elsewhere(AnswerSheet.under_triage)
        elif recalls := {name: one for name, one in zip(sheet.classes, sheet.recalls(), strict=True) if one}:
            name, worst = min(recalls.items(), key=lambda pair: pair[1].share)
            if worst.share < 1:
                missed = f"{count(worst.cases - worst.hits)} of {count(worst.cases)}"
                yield f'did worst on "{shortened(name)}", missing {missed}'

    said = series([*parts()]) or f"got {wrong} of the {total:,} cases wrong"
    said += "" if sheet.row.ranks_by("ser") else ", by a verifier that has not been shown to find such mistakes"
    return f"{f'On average over {seeds} repeats, it' if seeds > 1 else 'It'} {said}."


def _how_sure(choice: Choice) -> str:
    row = choice.picked.row
    metric, critical = row.paired_metrics[0], int(AnswerSheet(row).critical.sum())
    low, high = map(pct, row.intervals[metric])
    few = [f"{len(row.groups):,} test cases are too few to rely on"] * (len(row.groups) < FEW_ITEMS)
    if critical < FEW_CRITICAL:
        some = f"{critical} critical {'case is' if critical == 1 else 'cases are'} too few to judge safety"
        few.append(some if critical else "no test case is marked critical, so safety was not measured")
    read = "the clinicians' ratings count for more" if choice.board.ratings else "no clinician has read the answers"
    unmeasured = "" if row.agreement else ", never measured against medical annotators"
    automatic = [f"these are a program's scores{unmeasured}, and {read}"] * choice.board.long_form
    return "; ".join([f"Its true {metric} is probably {low} to {high} (the 95% interval)", *few, *automatic]) + "."
