"""Full fine-tuning beside stock SFTTrainer: the same model, rows, optimiser and precision, with float32 weights."""

import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from huggingface_hub import constants
from transformers import PrinterCallback, TrainerCallback
from trl import SFTConfig, SFTTrainer

from bench.backbones.codec import Codec, Example
from bench.backbones.loading import load_config, load_model, load_tokenizer, resolve_dtype
from bench.methods.finetune import memory, weights
from bench.methods.finetune.grid import Trial
from bench.methods.finetune.outcomes import TrialFolder
from bench.methods.finetune.train import Training, build_trainer, train
from bench.settings.compose import compose
from bench.settings.schema import Settings
from bench.tasks.loading import load_task
from benchmarks.table import Row

_RATE, _BATCH, _GRID = 1e-5, 16, (3, 5, 10, 20)
_GRID_ITEMS = 2  # the peer's 38 epochs must fit in a few minutes
_TOLERANCE = 0.02  # of a loss: bfloat16 rounds differently in each way of batching
_MICRO_BATCH = 2


@dataclass
class _Steps(TrainerCallback):
    """The time and the loss of each optimiser step."""

    seconds: list[float] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.start = time.perf_counter()

    def on_log(self, *_: Any, logs: dict[str, float], **__: Any) -> None:
        if "loss" in logs:
            self.losses.append(logs["loss"])
            self.seconds.append(time.perf_counter() - self.start)


def rows(data_dir: Path | None, model: str = "smollm2-135m") -> list[Row]:
    constants.HF_HUB_DISABLE_TELEMETRY = True  # the stock trainer would report its use
    data = ["task=medqa", f"data_dir={data_dir}"] if data_dir else ["task=starter", "open_book=true"]
    [settings] = compose("finetune", [f"model={model}", *data, "engine=single", "train.warmup_epochs=0"])
    codec = Codec(load_tokenizer(settings.model), load_config(settings.model), settings)
    examples = [codec.example(item) for item in load_task(settings).train[:_BATCH]]
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        return [*_steps(settings, examples, Path(folder)), _grid(settings, examples, Path(folder))]


def _steps(settings: Settings, examples: list[Example], folder: Path) -> list[Row]:
    """Every step has the same items, so the second step's loss shows whether the first update was the same."""
    default = _run(_stock(settings, examples, 1, folder, per_device_train_batch_size=_BATCH))
    tuned = _run(_tuned(settings, examples, 2, folder))
    ours = _run(build_trainer(_training(settings, examples, (2,), folder)))
    work = f"{settings.task.name}, {sum(len(row.input_ids) for row in examples):,} tokens a step"
    return [
        Row(
            "Fine-tuning, the first step",
            f"SFTTrainer's defaults, batch {_BATCH}",
            ours.seconds[0],
            default.seconds[0],
            3,
            f"{work}; {_agreement(ours.losses, default.losses)}",
        ),
        Row(
            "Fine-tuning, two steps",
            f"SFTTrainer tuned: length grouping, micro-batches of {_MICRO_BATCH}, eager attention, no checkpointing",
            sum(ours.seconds),
            sum(tuned.seconds),
            2,
            f"{work}; {_agreement(ours.losses, tuned.losses)}",
        ),
    ]


def _grid(settings: Settings, examples: list[Example], folder: Path) -> Row:
    """From loading the model to a saved folder for each epoch count. Neither side scores dev."""
    few = sorted(examples, key=lambda row: len(row.input_ids))[:_GRID_ITEMS]
    start = time.perf_counter()
    for epochs in _GRID:
        trainer = _tuned(settings, few, epochs, folder)
        theirs = _run(trainer)
        trainer.save_model(str(folder / f"stock-{epochs}"))
        del trainer
    middle = time.perf_counter()
    training = _training(settings, few, _GRID, folder)
    losses = train(training).losses
    for epochs in _GRID:
        weights.assemble(training.folder.snapshot(epochs), settings.model, None, training.folder.model(epochs))
    seconds = time.perf_counter() - middle
    tokens = sum(len(row.input_ids) for row in few)
    # Later losses are near zero on so few items, where a ratio says nothing.
    note = f"one step of {tokens} tokens an epoch, loading and saving included; {_agreement(losses[:3], theirs.losses)}"
    return Row("The 3/5/10/20-epoch grid", "four runs of SFTTrainer tuned", seconds, middle - start, 3.5, note)


def _training(settings: Settings, examples: list[Example], epochs: tuple[int, ...], folder: Path) -> Training:
    chosen = memory.choose(settings, settings.methods[-1])
    trial = Trial(_RATE, 0, epochs)
    return Training(
        settings,
        trial,
        None,
        examples,
        0,
        TrialFolder(folder / trial.name),
        "single",
        1,
        chosen.micro_batch_tokens,
        chosen.checkpointing,
    )


def _stock(settings: Settings, examples: list[Example], epochs: int, folder: Path, **options: Any) -> SFTTrainer:
    arguments = SFTConfig(
        output_dir=str(folder / "stock"),
        learning_rate=_RATE,
        lr_scheduler_type="constant",
        num_train_epochs=epochs,
        bf16=resolve_dtype(settings.dtype) == torch.bfloat16,
        use_cpu=not torch.cuda.is_available(),
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **options,
    )
    data = Dataset.from_list([{"input_ids": row.input_ids, "labels": row.labels} for row in examples])
    model, tokenizer = load_model(settings.model, torch.float32), load_tokenizer(settings.model)
    return SFTTrainer(model, arguments, train_dataset=data, processing_class=tokenizer)


def _tuned(settings: Settings, examples: list[Example], epochs: int, folder: Path) -> SFTTrainer:
    trainer = _stock(
        settings,
        examples,
        epochs,
        folder,
        per_device_train_batch_size=_MICRO_BATCH,
        gradient_accumulation_steps=_BATCH // _MICRO_BATCH,
        train_sampling_strategy="group_by_length",
        activation_checkpointing=False,
    )
    if not torch.cuda.is_available():
        trainer.model.set_attn_implementation("eager")  # SDPA's backward pass is slow on CPUs
    return trainer


def _run(trainer: Any) -> _Steps:
    steps = _Steps()
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(steps)
    trainer.train()
    return steps


def _agreement(ours: Sequence[float], theirs: Sequence[float]) -> str:
    gap = max(abs(one / other - 1) for one, other in zip(ours, theirs, strict=False))
    if not gap <= _TOLERANCE:
        raise RuntimeError(f"The losses differ, so the times cannot be compared: {ours} against {theirs}.")
    return f"losses within {gap:.2%}"
