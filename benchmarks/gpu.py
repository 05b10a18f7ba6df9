"""Trains, steers and times a random-weight model of Mistral-7B's shape beside stock TRL. It downloads nothing.

python -m benchmarks.gpu

Both sides get the same weights, rows, optimiser and precision, on one GPU. Where the whole model does not fit on it,
both get the same smaller number of blocks, and the row says how many.
"""

import gc
import json
import random
import sys
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoConfig, AutoModelForCausalLM, PrinterCallback, TrainerCallback, set_seed
from trl import SFTConfig, SFTTrainer

from bench import launch
from bench.backbones.backbone import Backbone
from bench.backbones.codec import Codec
from bench.backbones.edits import Edit
from bench.backbones.hooks import edited
from bench.backbones.loading import load_config, load_model, load_tokenizer
from bench.backbones.precision import resolve_dtype
from bench.backbones.scoring import read
from bench.cost import clock, measure
from bench.errors import UserError
from bench.launch import GIB
from bench.methods.finetune import grid, memory, ranks, weights
from bench.methods.finetune.outcomes import Progress, TrialFolder
from bench.methods.finetune.outcomes import read as read_record
from bench.methods.finetune.train import Training, build_trainer
from bench.progress import say
from bench.settings import catalogue
from bench.settings.compose import compose
from bench.settings.schema import Settings
from bench.tasks.items import Item
from bench.tasks.loading import load_task
from benchmarks.table import Row, markdown
from tests.tiny_tokenizers import TOKENIZERS, WORDS

_STOCK = {
    "SFTTrainer, tuned": (
        2,
        {
            "per_device_train_batch_size": 4,
            "gradient_accumulation_steps": 4,
            "train_sampling_strategy": "group_by_length",
            "activation_checkpointing": False,
        },
    ),
    "SFTTrainer, defaults": (3, {"per_device_train_batch_size": 16}),
}
_ALPHAS = (-8, -4, -2, -1, 1, 2, 4, 8)


@dataclass(frozen=True)
class Check:
    folder: Path
    shape: dict[str, Any]
    items: int = 64  # of each split
    words: int = 200  # in a typical question, as in MedQA
    keys: tuple[str, ...] = ()

    @property
    def depth(self) -> int:
        return self.shape["num_hidden_layers"]

    def settings(self, blocks: int, *keys: str) -> Settings:
        task = self.folder / "task.jsonl"
        if not task.exists():
            task.write_text("".join(json.dumps(row) + "\n" for row in self._questions()))
        fixed = ("model=mistral", f"task={task}", "sweep=none", "train.epochs=2", "train.lr=1e-6")
        (settings,) = compose("finetune", [*fixed, "train.warmup_epochs=0", *self.keys, *keys])
        changes = {"path": str(self.folder / f"blocks-{blocks}"), "shape": self.shape | {"num_hidden_layers": blocks}}
        return settings.model_copy(update={"model": settings.model.model_copy(update=changes)})

    def _questions(self) -> Iterator[dict[str, Any]]:
        rng = random.Random(0)
        # The plan takes a token for four characters, which these words of one token each come to.
        words = [word for word in WORDS if len(word) == 3]
        for split in ("train", "dev", "test"):
            for index in range(self.items):
                question = " ".join(rng.choices(words, k=round(self.words * rng.lognormvariate(0, 0.35))))
                yield {
                    "question": question,
                    "options": rng.sample(words, 4),
                    "answer": "ABCD"[index % 4],
                    "split": split,
                }


@dataclass(frozen=True)
class Timing:
    seconds: float  # of the second epoch; the first warms the kernels up
    loss: float
    peak_bytes: int


class _Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_epoch_end(self, *_: Any, **__: Any) -> None:
        self.ends.append(clock())


class _Stock(SFTTrainer):
    def _send_telemetry(self) -> None:
        """The only change."""


def _save_random_model(settings: Settings) -> None:
    folder = Path(settings.model.path)
    if not folder.exists():
        set_seed(0)
        with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
            model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**settings.model.shape), dtype=torch.bfloat16)
        model.save_pretrained(folder)
        TOKENIZERS["llama"]().save_pretrained(folder)


def _release() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _fits(settings: Settings) -> bool:
    node = launch.node(settings.launcher)
    return memory.best(settings, memory.demand(settings, settings.methods[-1]), node)[1].fits(node)


def most_blocks(check: Check, method: str) -> int:
    """That fit in one process without checkpointing, with micro-batches as large as tuned TRL's."""
    keys = (f"method={method}", "engine=single", "train.checkpointing=false", "train.micro_batch_tokens=2048")
    if blocks := bisect_left(range(1, check.depth + 1), True, key=lambda n: not _fits(check.settings(n, *keys))):
        return blocks
    raise UserError(f"Not even one block of the model fits on this machine with method={method}. Use a larger GPU.")


def _training(check: Check, settings: Settings) -> tuple[Training, int]:
    """The trial that the product would run, and its memory estimate."""
    _save_random_model(settings)
    _release()
    method, codec = settings.methods[-1], Codec(load_tokenizer(settings.model), load_config(settings.model), settings)
    chosen, folder = memory.choose(settings, method), Path(tempfile.mkdtemp(dir=check.folder))
    training = Training(
        settings,
        grid.trials(settings, method)[0],
        grid.options(method).lora,
        [codec.example(item) for item in load_task(settings).train],
        codec.pad_id,
        TrialFolder(folder),
        chosen.engine,
        chosen.processes,
        chosen.micro_batch_tokens,
        chosen.checkpointing,
    )
    return training, chosen.peak_bytes


def _stock_trainer(training: Training, options: dict[str, Any]) -> SFTTrainer:
    settings = training.settings
    arguments = SFTConfig(
        output_dir=str(training.folder.path),
        num_train_epochs=training.trial.epochs[-1],
        learning_rate=training.trial.lr,
        lr_scheduler_type="constant",
        bf16=resolve_dtype(settings.dtype) == torch.bfloat16,
        use_cpu=not torch.cuda.is_available(),
        max_length=None,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **options,
    )
    arguments._n_gpu = min(arguments.n_gpu, 1)
    model = load_model(settings.model, torch.float32)
    model.reset_kernels()  # or it would fetch them from the Hub
    set_seed(training.trial.seed)
    trainer = _Stock(
        model=weights.adapt(model, training.lora),
        args=arguments,
        train_dataset=Dataset.from_list(
            [{"input_ids": row.input_ids, "labels": row.labels} for row in training.examples]
        ),
        processing_class=load_tokenizer(settings.model),
    )
    trainer.remove_callback(PrinterCallback)
    return trainer


def _timed(build: Callable[[], Any]) -> Timing:
    _release()
    stopwatch = _Stopwatch()
    with measure() as meter:
        trainer = build()
        trainer.add_callback(stopwatch)
        loss = trainer.train().training_loss
    return Timing(stopwatch.ends[-1] - stopwatch.ends[-2], loss, meter.cost.peak_memory_bytes)


def _memory_row(work: str, estimate: int, peak: int, note: str) -> Row:
    return Row(f"Memory estimate: {work}", "measured peak", estimate / GIB, peak / GIB, 1, note, "GiB", within=0.2)


def training_rows(check: Check, method: str) -> Iterator[Row]:
    blocks = most_blocks(check, method)
    work = f"{method}, {blocks} of {check.depth} blocks"
    say(f"Training: {work}.")
    training, estimate = _training(check, check.settings(blocks, f"method={method}", "engine=single"))
    ours, tokens = _timed(partial(build_trainer, training)), sum(len(row.input_ids) for row in training.examples)
    for name, (target, options) in _STOCK.items():
        theirs = _timed(partial(_stock_trainer, training, options))
        note = f"{tokens / ours.seconds:,.0f} tokens/s; mean loss {ours.loss:.4f}, theirs {theirs.loss:.4f}"
        yield Row(f"One epoch: {work}", name, ours.seconds, theirs.seconds, target, note)
    if torch.cuda.is_available():  # a CPU's peak would include whatever this process did before
        yield _memory_row(work, estimate, ours.peak_bytes, "single engine")


def engine_rows(check: Check) -> Iterator[Row]:
    """Every weight of every block, on the engine that the product picks, if that is one of DeepSpeed's."""
    settings = check.settings(check.depth, "method=full")
    if not _fits(settings):
        say("Full fine-tuning of the whole model is skipped: it fits on no engine here, or DeepSpeed is not installed.")
    elif memory.choose(settings, settings.methods[-1]).engine != "single":
        training, estimate = _training(check, settings)
        say(f"Training: full, all blocks, on {training.engine}.")
        ranks.launch(training)
        done = read_record(Progress, training.folder.trained)
        note = (
            f"{done.engine}; {len(done.losses)} steps in {done.cost.seconds:.0f} s with loading and saving; "
            f"loss {done.losses[0]:.4f} to {done.losses[-1]:.4f}"
            if done.diverged_at is None
            else f"{done.engine}; **diverged** at step {done.diverged_at}"
        )
        yield _memory_row(f"full, {check.depth} of {check.depth} blocks", estimate, done.cost.peak_memory_bytes, note)


@torch.no_grad()
def _hooked_scores(backbone: Backbone, items: list[Item], edit: Edit) -> torch.Tensor:
    """The plain way to steer: one forward pass of the model itself for each cell."""
    scores = []
    for start in range(0, len(items), 16):
        some = items[start : start + 16]
        batch = [backbone.codec.encode(item) for item in some]
        ids, mask = backbone.pad([one.prompt for one in batch], left=True)
        with edited(backbone, edit, some, batch):
            positions = (mask.cumsum(1) - 1).clamp(min=0)
            logits = backbone.model(ids, attention_mask=mask, position_ids=positions, logits_to_keep=1).logits[:, -1]
        scores.append(logits[:, [answer[0] for answer in batch[0].answers]].float().log_softmax(1).cpu())
    return torch.cat(scores)


def steering_rows(check: Check) -> Iterator[Row]:
    settings = check.settings(check.depth)
    _save_random_model(settings)
    _release()
    say("Steering.")
    backbone = Backbone.load(settings)
    items = sorted(load_task(settings).dev, key=lambda item: len(item.question))
    states = read(backbone, items, states=True).states.float()  # also warms the kernels up
    right = torch.tensor([item.gold == 0 for item in items])
    vectors = states[right].mean(0) - states[~right].mean(0)
    cells = [
        Edit(layer, alpha, lambda view, layer=layer: vectors[layer].expand(len(view.items), -1))
        for layer in range(check.depth // 8, check.depth, max(1, check.depth // 8))
        for alpha in _ALPHAS
    ]
    start = clock()
    ours = read(backbone, items, [cells]).steered[0].scores
    middle = clock()
    theirs = torch.stack([_hooked_scores(backbone, items, cell) for cell in cells], 1)
    seconds = clock() - middle
    gap, spread = (ours - theirs).abs().max(), (theirs.amax(1) - theirs.amin(1)).max()
    note = f"log-probabilities differ by at most {gap:.1e}; steering moves them by up to {spread:.1e}"
    work = f"Steering: {len(cells)} cells, {len(items)} items, {check.depth} of {check.depth} blocks"
    yield Row(work, "hooks, a pass for each cell", middle - start, seconds, 1, note)


def rows(check: Check) -> Iterator[Row]:
    yield from steering_rows(check)
    for method in ("full", "lora"):
        yield from training_rows(check, method)
    _release()
    yield from engine_rows(check)


def main() -> int:
    if not torch.cuda.is_available():
        say("This check needs a GPU, and torch sees none. Check the driver and CUDA_VISIBLE_DEVICES.")
        return 2
    shape, found = catalogue.read_yaml(catalogue.entries("model")["mistral"])["shape"], []
    try:
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            for row in rows(Check(Path(folder), shape)):
                found.append(row)  # one by one, so that the rows before a failure are still printed
    except UserError as error:
        say(str(error))
        return 2
    finally:
        card = f"{torch.cuda.device_count()} × {torch.cuda.get_device_name()}"
        print(f"Random weights of Mistral-7B's shape on {card}, torch {torch.__version__}.\n\n{markdown(found)}")
    return 0


if __name__ == "__main__":
    sys.exit("The GPU check takes no arguments." if sys.argv[1:] else main())
