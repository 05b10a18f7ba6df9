"""Sweeps and single trials on tiny models, and the plain computation that they must equal."""

from dataclasses import replace

import torch
from safetensors.torch import load_file

from bench.backbones.codec import IGNORED, Codec
from bench.backbones.loading import load_config, load_tokenizer
from bench.backbones.source import resolve
from bench.methods.base import Workbench
from bench.methods.finetune import grid, sweep
from bench.methods.finetune.outcomes import TrialFolder
from bench.methods.finetune.train import Training
from bench.settings.compose import compose
from bench.tasks.loading import load_task

ONE_TRIAL = ("sweep=none", "train.epochs=1", "train.lr=1e-3")
SGD = ("train.optimizer=sgd", "train.max_grad_norm=0", "train.warmup_epochs=0")  # Adam hides a wrong factor


def settings_of(model, task, out, *keys):
    given = (f"model={model}", f"task={task}", f"out={out}", "dtype=float32", "method=full", *keys)
    last = {word.split("=")[0]: word for word in given}
    [settings] = compose("finetune", list(last.values()))
    return settings


def method_of(settings):
    return next(method for method in settings.methods if method.kind == "fine-tuning")


def fit(settings):
    task = load_task(settings)
    bench = Workbench(settings, resolve(settings.model.path), task.train, task.dev, lambda method: "sweep")
    return sweep.fit(bench, method_of(settings))


def training_of(settings, rows=None, **changes):
    """The settings' first trial, on its first `rows` training items."""
    method = method_of(settings)
    codec = Codec(load_tokenizer(settings.model), load_config(settings.model), settings)
    examples = [codec.example(item) for item in load_task(settings).train[:rows]]
    folder = TrialFolder(settings.out / "trial")
    folder.path.mkdir(parents=True, exist_ok=True)
    trial, lora = grid.trials(settings, method)[0], grid.options(method).lora
    return replace(Training(settings, trial, lora, examples, codec.pad_id, folder, "single", 1, 256, False), **changes)


def snapshot(training, epoch=None):
    return load_file(training.folder.snapshot(epoch or training.trial.epochs[-1]))


def weights_of(fit):
    return load_file(fit.candidates[0].folder / "model.safetensors")


def without_dropout(model):
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0
        if isinstance(getattr(module, "dropout", None), float):
            module.dropout = 0.0
    for key, value in model.config.to_dict().items():
        if "drop" in key and isinstance(value, float):
            setattr(model.config, key, 0.0)
    return model


def plain_loss(model, examples):
    """The mean loss over all labels, with each example alone in the model's own forward pass."""
    counts = [sum(label != IGNORED for label in row.labels) for row in examples]
    losses = [model(torch.tensor([row.input_ids]), labels=torch.tensor([row.labels])).loss for row in examples]
    return sum(loss * count for loss, count in zip(losses, counts, strict=True)) / sum(counts)


def assert_same(one, other, atol=0.0):
    torch.testing.assert_close(one, other, rtol=0, atol=atol)


def fit_command(settings):
    """A Python program that runs the sweep."""
    load = f"Settings.model_validate_json({settings.model_dump_json()!r})"
    return f"from bench.settings.schema import Settings; from tests.finetune.helpers import fit; fit({load})"
