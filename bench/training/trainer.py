"""transformers' Trainer, taking one global batch per step and splitting it into padded micro-batches.

The library keeps the loop, the optimiser, the schedule, clipping and DeepSpeed. The split never changes the gradient:
every micro-batch's loss is divided by the whole step's count of labels.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainingArguments
from transformers.utils import SAFE_WEIGHTS_NAME

from bench.models.backbone import Backbone
from bench.models.batching import batches, pad
from bench.models.hooks import intervened
from bench.models.prompt_encoder import IGNORED, Example, PromptEncoder
from bench.training.outcomes import Sweep
from bench.training.trainable import expect_snapshot, float32_weights, save_snapshot

Examples = Sequence[Example]


class TrainerArguments(TrainingArguments):
    @classmethod
    def quiet(cls, dtype: torch.dtype, **options: Any) -> Any:
        """For a trainer that reports to nobody, and saves a checkpoint only when a callback asks."""
        device = {"bf16": dtype == torch.bfloat16, "use_cpu": not torch.cuda.is_available()}
        return cls(**device, save_strategy="no", report_to="none", disable_tqdm=True, **options)

    @property
    def n_gpu(self) -> int:
        return min(super().n_gpu, 1)  # or one process would spread over all GPUs with DataParallel


def step_rows(count: int, batch_size: int, seed: int, step: int) -> list[int]:
    """The global batch of an optimiser step. It is the same on all ranks, and wherever the trial resumed."""
    epoch, within = divmod(step, math.ceil(count / batch_size))
    order = np.random.default_rng([seed, epoch]).permutation(count)
    return order[within * batch_size : (within + 1) * batch_size].tolist()


def micro_batches(examples: Examples, rows: list[int], fits: Callable[[Examples], bool]) -> list[list[int]]:
    lengths = [len(examples[row].input_ids) for row in rows]
    parts = batches(lengths, lambda part: fits([examples[rows[at]] for at in part]))
    return [[rows[at] for at in part] for part in parts]


class PaddedTrainer(Trainer):
    """Runs the model's own forward pass, so it trains any architecture, and defines the right gradient."""

    arguments = TrainerArguments
    loss_is_scaled_for_ga = True

    def __init__(self, sweep: Sweep, model: Any, encoder: PromptEncoder, **options: Any) -> None:
        self.items, self.encoder, self.examples = sweep.train, encoder, [encoder.example(item) for item in sweep.train]
        super().__init__(model=sweep.trainable.attach(model), data_collator=list, **options)
        self.remove_callback(PrinterCallback)
        self.batch_size, self.micro_batch_tokens = sweep.settings.train.batch_size, sweep.resources.micro_batch_tokens
        self.network, self.backbone = model, Backbone(model, encoder)
        self.intervention = sweep.trainable.intervention(self.model)
        if not self.is_deepspeed_enabled:
            expect_snapshot(self.model)

    def get_train_dataloader(self) -> DataLoader:
        """It only counts an epoch's steps."""
        return DataLoader(range(0, len(self.examples), self.batch_size))  # type: ignore[arg-type]

    def get_batch_samples(self, *_: Any) -> tuple[list[list[int]], int]:
        rows = step_rows(len(self.examples), self.batch_size, self.args.seed, self.state.global_step)
        return [rows], sum(self.examples[row].answer_tokens for row in rows)

    def floating_point_ops(self, inputs: list[int]) -> int:
        return 0  # CheckpointCallback counts them

    def training_step(self, model: nn.Module, inputs: list[int], num_items_in_batch: int) -> Tensor:
        rank, ranks = self.args.process_index, self.args.world_size
        rows = sorted(inputs, key=lambda row: -len(self.examples[row].input_ids))
        shares = [micro_batches(self.examples, rows[at::ranks], self.fits) for at in range(ranks)]
        passes: list[tuple[list[int], float]] = [(part, num_items_in_batch) for part in shares[rank]]
        # ZeRO's ranks talk in every pass, so one that has run out of rows makes passes whose loss counts for nothing.
        passes += [(rows[-1:], math.inf)] * (max(map(len, shares)) - len(passes))
        if self.intervention:
            self.network.eval()  # the first check runs the model to find its layers, and dropout would fail it
            self.backbone.checked(self.intervention)
        # Dropout then depends on the step alone, and not on what ran before it or on where the trial resumed.
        torch.manual_seed(np.random.default_rng([self.args.seed, self.state.global_step, rank, 1]).integers(2**63))
        loss = torch.zeros((), device=self.args.device)
        with self.kernels():
            for number, (part, labels) in enumerate(passes, 1):
                self.accelerator.sync_gradients = number == len(passes)
                batch, context = self.collate([self.examples[row] for row in part])
                items = [self.items[row] for row in part]
                prompts = [self.encoder.encode(item) for item in items] if self.intervention else []
                with context, intervened(self.backbone, self.intervention, items, prompts):
                    loss += super().training_step(model, batch, labels)
        return loss

    def kernels(self) -> AbstractContextManager:
        """Holds for one optimiser step."""
        return nullcontext()

    def fits(self, examples: Examples) -> bool:
        return self.size(examples) <= self.micro_batch_tokens

    def size(self, examples: Examples) -> int:
        """In tokens. An encoder-decoder's long-form answers are the larger part. An option's few are left out."""
        apart = self.encoder.family == "encoder-decoder" and examples[0].answer_bytes
        answer = max(len(one.labels) for one in examples) if apart else 0
        return len(examples) * (max(len(one.input_ids) for one in examples) + answer)

    def collate(self, examples: Examples) -> tuple[dict[str, Any], AbstractContextManager]:
        """The model's inputs, and the context in which it runs forward and backward."""
        ids, mask = pad([one.input_ids for one in examples], self.encoder.pad_id)
        labels, _ = pad([one.labels for one in examples], IGNORED)
        return {"input_ids": ids, "attention_mask": mask.long(), "labels": labels}, nullcontext()

    def answer_logits(self, model: nn.Module, inputs: dict[str, Tensor], labels: Tensor) -> Tensor:
        """[labels, vocabulary]"""
        if self.encoder.family == "encoder-decoder":
            inputs = inputs | {"labels": labels}  # it makes its decoder's inputs from them
        if self.encoder.family == "decoder":
            labels = labels.roll(-1, 1)  # each position predicts the next
        return model(**inputs, use_cache=False).logits[labels != IGNORED]

    def summed_loss(self, model: nn.Module, inputs: dict[str, Tensor], labels: Tensor) -> Tensor:
        logits = self.answer_logits(model, inputs, labels)
        return nn.functional.cross_entropy(logits.float(), labels[labels != IGNORED], reduction="sum")

    def compute_loss(self, model: nn.Module, inputs: dict[str, Tensor], num_items_in_batch: float) -> Tensor:
        loss = self.summed_loss(model, inputs, inputs.pop("labels"))
        return loss * self.args.world_size / num_items_in_batch  # the ranks' gradients are averaged

    def save_model(self, output_dir: str, **_: Any) -> None:
        if not self.is_deepspeed_enabled:  # DeepSpeed's own checkpoint has the weights
            save_snapshot(float32_weights(self.model, sharded=False), Path(output_dir, SAFE_WEIGHTS_NAME))
