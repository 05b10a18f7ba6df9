"""One experiment, top to bottom: fit on train, select on dev, predict test, record. Finished runs are skipped."""

import os
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import TypeVar

from bench import cluster, preflight, tracking, unfinished
from bench.cost import Cost
from bench.errors import NotApplicable, UserError
from bench.files import digest
from bench.folds import Answered, Runs, cross_validate
from bench.identity import Identity
from bench.methods.base import Fit, FitContext, Predictor, ask_all
from bench.methods.critical_bias import biased
from bench.methods.registry import described, method_of
from bench.models.architecture import family_of
from bench.models.evaluation import Answers
from bench.models.loading import library_settings, planned_config
from bench.models.verifier import Verifier
from bench.progress import say
from bench.recording import Outcome, record
from bench.records import reprice
from bench.selection import check_criterion, criterion_keys, dev_score, select
from bench.settings.schema import MethodSettings, Settings
from bench.tasks.items import Item, Task
from bench.tasks.loading import is_long_form, load_folds, load_task, pooled
from bench.tasks.prompts import with_labels

T = TypeVar("T")


@library_settings()
def run(settings: Settings) -> list[Path]:
    """The folders of all the experiment's runs."""
    settings = _applicable(settings)
    _check_output(settings)
    first = preflight.check_first(settings)
    identity = cluster.with_jobs_dtype(_identity(settings))
    unable = ", ".join(config.name for config in settings.methods if config not in identity.settings.methods)
    settings = identity.settings
    unfinished.name_stale(identity)
    if not first:
        preflight.check(settings, [config for config in settings.methods if not identity.finished(config)], identity)
    # Methods with frozen weights share their passes. Each trained method has the memory to itself.
    frozen = [config for config in settings.methods if not method_of(config).trains]
    with tracking.sending(settings):
        for together in (frozen, *([config] for config in settings.methods if config not in frozen)):
            _finish(identity, together, unable * (together is frozen))
    return [folder for config in settings.methods for folder in identity.folders(config)]


def _finish(identity: Identity, configs: Sequence[MethodSettings], unable: str) -> None:
    settings = identity.settings
    with unfinished.locked(identity, configs):
        if pending := [config for config in configs if not identity.finished(config)]:
            say(f"{settings.model.name} on {settings.task.name}: {', '.join(config.name for config in pending)}")
            if unable:
                say(f"Not applicable to these items, and left out: {unable}.")
            if settings.launcher.name == "slurm":
                cluster.submit(_run_methods, identity, configs)
            else:
                _run_methods(identity, pending)
        for config in configs:
            shutil.rmtree(identity.work_folder(config), ignore_errors=True)
            for folder in identity.folders(config):
                reprice(folder, settings.hourly_rate)
                tracking.log_run(settings, identity.sweep(config), folder)


def _run_methods(identity: Identity, configs: Sequence[MethodSettings], fold: int | None = None) -> None:
    settings, task = identity.settings, identity.task
    reads_answers = any(method_of(config).reads_answers for config in configs)
    context = FitContext(settings, task.train, task.dev, configs[0], partial(unfinished.begin, identity), reads_answers)
    verifier = identity.verifier and identity.verifier.fresh()
    test = context.shown(task.test)  # first, so that an item that cannot fit is refused before any fitting
    runs = [(config, seed) for config in configs for seed in identity.unfinished_seeds(config)]
    answer = partial(_answer, verifier=verifier)
    answered = cross_validate(identity, context, runs, answer, fold) if identity.folds else answer(context, test, runs)
    for outcome, answers in answered:
        record(identity, context, test, outcome, answers, verifier)


def _answer(context: FitContext, test: Sequence[Item], runs: Runs, verifier: Verifier | None) -> Answered:
    """One split, or one fold."""
    # Fit. The context holds the training and dev items, and nothing of the test items.
    fits = []
    for config, seed in runs:
        context.method = config
        fits.append((config, seed, method_of(config).fit(context, seed)))

    # Select. One pass over dev serves the candidates of all the methods.
    asked = [len(fit.candidates) > 1 or _scored_alone(context.settings, config, test) for config, _, fit in fits]
    searches = [fit.candidates for *_, fit in compress(fits, asked)]
    searched = iter(ask_all(context, context.dev, searches, "Searching on dev") if searches else ())
    chosen = [
        Outcome(config, seed, *_selected(context, config.name, fit, next(searched) if on_dev else [], verifier))
        for (config, seed, fit), on_dev in zip(fits, asked, strict=True)
    ]

    # Predict. Predictors get the test items without their answers.
    for outcome, answers in (_generate_test if test[0].long_form else _score_test)(context, test, chosen):
        outcome.details.update(outcome.predictor.report([item.hidden() for item in test]))
        yield outcome, answers


def _scored_alone(settings: Settings, config: MethodSettings, test: Sequence[Item]) -> bool:
    """Whether a lone candidate is scored on dev too: for its bias, or so that dev and not test ranks the baselines."""
    if criterion_keys(settings):
        return config.needs_training
    return any(one.needs_training for one in settings.methods) and not (method_of(config).trains or test[0].long_form)


def _selected(
    context: FitContext, name: str, fit: Fit, answers: Sequence[Answers], verifier: Verifier | None
) -> tuple[Predictor, Cost, dict]:
    """The candidate that dev prefers, with the search added to the cost and to the details."""
    if not answers:
        return fit.candidates[0], fit.cost, dict(fit.details)
    settings, cells = context.settings, [candidate.selected for candidate in fit.candidates]
    winner, bias, details = select(context.whole_dev, cells, answers, verifier, settings)
    if not details.get("min_recall_met", True):
        say(f"{name} misses min_recall={settings.min_recall:g}: its best recall on dev is {details['dev_recall']:.1%}.")
    chose = len(answers) > 1 or settings.min_recall  # a score that chooses nothing is not charged
    shared = max((one.shared for one in answers), key=lambda cost: cost.seconds)
    cost = sum((one.own for one in answers), fit.cost + shared) if chose else fit.cost
    return biased(fit.candidates[winner], bias), cost, fit.details | details


def _score_test(context: FitContext, test: Sequence[Item], chosen: list[Outcome]) -> Answered:
    asked = [{"": outcome.predictor} | outcome.predictor.variants() for outcome in chosen]
    groups = [[predictor] for predictors in asked for predictor in predictors.values()]
    given = iter(ask_all(context, test, groups, "Answering test", context.settings.mode == "generate"))
    for outcome, predictors in zip(chosen, asked, strict=True):
        answers = {name: next(given)[0] for name in predictors}
        outcome.details.update({name: dev_score(test, one).value for name, one in answers.items() if name})
        yield outcome, answers[""]


def _generate_test(context: FitContext, test: Sequence[Item], chosen: list[Outcome]) -> Answered:
    """Predictors share no work here, so each run is recorded as soon as it has its answers."""
    for outcome in chosen:
        name, alone = outcome.method.name, [[outcome.predictor]]
        setting = {key: value for key, value in outcome.predictor.selected.items() if not key.startswith("dev_")}
        folder = context.begin_work(outcome.method) / f"answers-seed{outcome.seed}-{digest(setting)[:16]}"
        [[answers]] = ask_all(context, test, alone, f"{name}: answering test", True, folder)
        if referenced := [item for item in test if item.reference]:
            [[loss]] = ask_all(context, referenced, alone, f"{name}: scoring the references")
            answers = replace(answers, bits=loss.bits, bytes=loss.bytes)
        yield outcome, answers


def _applicable(settings: Settings) -> Settings:
    """With every method's options checked, and on a long-form task without those that only choose among options."""
    settings = described(settings)
    if not is_long_form(settings):
        return settings
    if family_of(planned_config(settings.model)) == "encoder":
        raise NotApplicable(
            f"Long-form is not applicable to {settings.model.name}: an encoder generates no text. Use a decoder or T5."
        )
    asked = [one.model_copy(update={"long_form": True}) for one in settings.methods if not one.closed_only]
    able = tuple(config for config in asked if method_of(config).long_form)
    if others := ", ".join(config.name for config in asked if config not in able):
        if len(able) == 1:
            raise NotApplicable(f"Long-form is not applicable to {others}. Use medassess, few-shot, lora or full.")
        say(f"Not applicable to long-form, and left out: {others}.")
    return settings.model_copy(update={"methods": able})


def _identity(settings: Settings) -> Identity:
    """Its settings are without the methods that have no meaning for these items."""
    if settings.folds:
        drawn = load_folds(settings)
        named = (replace(fold, name=f"fold {number} of {fold.name}") for number, fold in enumerate(drawn, 1))
        folds = tuple(_checked(settings, fold) for fold in named)
        test = tuple(item for fold in folds for item in fold.test)
        task = replace(pooled(drawn), train=folds[-1].train, dev=folds[-1].dev, test=test)
    else:
        task, folds = _checked(settings, load_task(settings)), ()
    able = tuple(config for config in settings.methods if method_of(config).applies(settings, task.train))
    return Identity(settings.model_copy(update={"methods": able}), task, folds)


def _checked(settings: Settings, task: Task) -> Task:
    """With its options in the order that the model was fine-tuned on."""
    for name in (config.name for config in settings.methods if config.needs_training):
        if not (task.train and task.dev):
            raise UserError(
                f"{name} needs training and dev items, and {task.name} has {len(task.train)} and {len(task.dev)}. "
                "Add rows whose split is train, or use `evaluate`."
            )
        if not task.long_form and len({item.gold for item in task.train}) < 2:
            raise UserError(f"Every training item of {task.name} has the same answer. {name} needs two or more.")
        check_criterion(settings, task)
    splits = (task.train, task.dev, task.test)
    train, dev, test = (tuple(with_labels(item, settings.model.labels) for item in items) for items in splits)
    return replace(task, train=train, dev=dev, test=test)


def _check_output(settings: Settings) -> None:
    tracking.check(settings.wandb)
    nearest = next(folder for folder in (settings.out, *settings.out.resolve().parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise UserError(f"out={settings.out} must be a folder that you can write to, and {nearest} is not.")


@library_settings()
def plan(settings: Settings) -> str:
    """What a dry run prints. It downloads neither weights nor data."""
    return preflight.report(_applicable(settings))


def each(work: Callable[[Settings], T], wanted: Sequence[Settings]) -> list[T]:
    """Several experiments, one after another. One that has no meaning is skipped, unless they all are."""
    done, skipped = [], []
    for settings in wanted:
        try:
            done.append(work(settings))
        except NotApplicable as reason:
            skipped.append(reason)
    if skipped and not done:
        raise skipped[0]
    for one in skipped:
        say(f"Skipped. {one}")
    return done


def run_all(wanted: Sequence[Settings]) -> list[Path]:
    with library_settings():
        wanted = each(_applicable, wanted)
        each(preflight.check_first, wanted[1:])  # the last model is refused now, and not after the others have run
    return list(dict.fromkeys(folder for settings in wanted for folder in run(settings)))
