"""Methods that run together: fit on train, choose on dev, answer the test items, write the runs."""

import importlib
import shutil
from collections.abc import Sequence

from bench import tracking
from bench.backbones.precision import resolve_dtype
from bench.backbones.verifier import Verifier
from bench.methods.base import Workbench
from bench.runs.identity import Identity
from bench.runs.recording import Outcome, record
from bench.runs.records import RESULT
from bench.runs.selection import ask_all, choose, right
from bench.settings.schema import MethodSettings


def run_stage(identity: Identity, methods: Sequence[MethodSettings]) -> None:
    settings, task = identity.settings, identity.task
    modules = [importlib.import_module(method.module) for method in methods]
    reads_answers = any(getattr(module, "READS_ANSWERS", False) for module in modules)
    bench = Workbench(settings, identity.source, task.train, task.dev, identity.sweep, reads_answers)
    verifier = None
    if identity.verifier:
        verifier = Verifier(identity.verifier.path, resolve_dtype(settings.dtype), settings.out / ".cache")
        assert verifier.labels  # a model that is no verifier is refused now, and not after the fitting

    fits = [
        (method, fit)
        for method, module in zip(methods, modules, strict=True)
        for fit in module.fit(bench, method)
        if not (identity.folder(method, fit.seed) / RESULT).is_file()
    ]
    choices = choose(bench, [fit for _, fit in fits], verifier)

    # Only now do the test items appear, and the predictors get them without their answers.
    asked = [{"": choice.predictor} | choice.predictor.variants() for choice in choices]
    groups = [[predictor] for predictors in asked for predictor in predictors.values()]
    given = iter(ask_all(bench, task.test, groups, "Answering test", settings.mode == "generate"))
    for (method, fit), choice, predictors in zip(fits, choices, asked, strict=True):
        answers = {name: next(given)[0] for name in predictors}
        details = choice.details | choice.predictor.report([item.hidden() for item in task.test])
        details |= {name: float(right(task.test, one).mean()) for name, one in answers.items() if name}
        outcome = Outcome(method, fit.seed, choice.predictor, answers[""], choice.cost, details)
        result = record(identity, bench, outcome, verifier)
        if "grid" in details and not method.tunes:
            config = {"model": result.model, "task": result.task, "method": result.method, "seed": result.seed}
            summary = {"seconds": choice.cost.seconds, "flops": choice.cost.flops}
            tracking.log_grid(
                settings.wandb, settings.out, identity.sweep(method), result.id, config, details["grid"], summary
            )
    for method in methods:
        shutil.rmtree(bench.work_folder(method), ignore_errors=True)
