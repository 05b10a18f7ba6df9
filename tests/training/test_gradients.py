"""One optimiser step equals the plain computation, however it is split up and whichever kernels run."""

from copy import deepcopy

import pytest
import torch
from trl import SFTTrainer

from bench.errors import UserError
from bench.models.fast.layouts import LAYOUTS, is_verified
from bench.models.loading import load_config, load_model
from bench.models.prompt_encoder import IGNORED, Example
from bench.training.fast.head_loss import head_loss
from bench.training.fast.kernels import drop
from bench.training.fast.packing import pack, packed
from bench.training.fast.unpadded import join, unpadded
from bench.training.trainable import FullWeights, trained_weights
from bench.training.trainer import PaddedTrainer, step_rows
from tests import tiny
from tests.training.helpers import (
    ONE_TRIAL,
    assert_same,
    examples_of,
    first_trainer,
    plain_loss,
    sweep_of,
    without_dropout,
    write_long_form,
)

# One of each architecture in layouts.py, and those whose settings change attention.
MODELS = ["smollm", "mistral", "qwen2", "qwen3", "gemma2", "gemma3", "gemma3_text", "biomedlm", "pythia", "biogpt"]
MODELS += ["t5", "flan-t5", "bert", "roberta"]


def gradients(model):
    found = {name: weight.grad.clone() for name, weight in trained_weights(model).items()}
    model.zero_grad()
    return found


def step(trainer):
    if trainer.args.activation_checkpointing:
        trainer.model.activation_checkpointing_enable()
    model, labels = trainer.accelerator.prepare(trainer.model), sum(row.answer_tokens for row in trainer.examples)
    return trainer.training_step(model, list(range(len(trainer.examples))), labels).item(), gradients(trainer.model)


def assert_like(found, plain):
    assert found[0] == pytest.approx(plain[0], abs=1e-5)
    assert_same(found[1], plain[1], atol=2e-5 * max(values.abs().max().item() for values in plain[1].values()))


def plain_step(model, rows):
    loss = plain_loss(model, rows)
    loss.backward()
    return loss.item(), gradients(model)


def model_of(sweep):
    model = load_model(sweep.settings.model, torch.float32)
    model.set_attn_implementation("eager")  # SDPA ignores Gemma 2's cap on attention scores
    return without_dropout(model)


@pytest.mark.parametrize("architecture", MODELS)
def test_every_way_to_split_a_step_gives_the_plain_gradient(make, architecture):
    sweep = sweep_of(make(architecture, *ONE_TRIAL), rows=5)
    model = model_of(sweep)
    expected = plain_step(FullWeights().attach(deepcopy(model)), examples_of(sweep))
    trainer = first_trainer(sweep, model)
    ways = [(True, False, 1), (True, False, 300), (True, False, 10**6), (False, False, 400)]
    if load_model(sweep.settings.model, torch.float32).config._attn_implementation == "sdpa":
        ways += [(False, True, 300), (False, True, 10**6)]  # as on one GPU
    for trainer.on_one_cpu, trainer.fused, trainer.micro_batch_tokens in ways:
        assert_like(step(trainer), expected)


@pytest.mark.parametrize("frozen", [False, True])
def test_the_fused_head_gives_the_cross_entropy_in_any_chunks_and_of_a_hopeless_label(monkeypatch, frozen):
    torch.manual_seed(0)
    hidden, weight = torch.randn(11, 8, requires_grad=True), (20 * torch.randn(50, 8)).requires_grad_(not frozen)
    logits, wanted = hidden @ weight.T, [hidden, weight][: 2 - frozen]
    labels = logits.argmin(1)
    assert (logits.softmax(1).min(1).values == 0).any()
    plain = torch.nn.functional.cross_entropy(logits, labels, reduction="sum") / 3
    expected = torch.autograd.grad(plain, wanted)
    for most in (1, 200, 10**6):
        monkeypatch.setattr("bench.training.fast.head_loss._MOST_LOGITS", most)
        loss = head_loss(hidden, weight, labels, torch.float32) / 3
        torch.testing.assert_close((loss, *torch.autograd.grad(loss, wanted)), (plain, *expected))


def test_the_fast_path_is_for_the_architectures_above_alone(make):
    configs = {name: load_config(make(name).model) for name in MODELS}
    assert {config.model_type for config in configs.values() if is_verified(config)} == set(LAYOUTS)
    configs["bert"].is_decoder = configs["gemma3_text"].use_bidirectional_attention = True
    assert not is_verified(configs["bert"]) and not is_verified(configs["gemma3_text"])


@pytest.mark.parametrize("method", ["full", "lora"])
@pytest.mark.parametrize("architecture", [*tiny.REFERENCE_ONLY, "gemma3", "flan-t5", "roberta"])
def test_any_architecture_gets_the_gradient_of_its_own_forward_pass(make, architecture, method):
    backend = "auto" if architecture in tiny.REFERENCE_ONLY else "reference"
    sweep = sweep_of(make(architecture, *ONE_TRIAL, f"method={method}", f"backend={backend}"), rows=4)
    trainer = first_trainer(sweep, without_dropout(load_model(sweep.settings.model, torch.float32)))
    assert type(trainer) is PaddedTrainer
    for weight in trained_weights(trainer.model).values() if method == "lora" else ():
        weight.data.normal_(std=0.05)
    expected = plain_step(trainer.model, trainer.examples)
    assert method == "full" or all(values.any() for values in expected[1].values())
    for trainer.micro_batch_tokens in (200, 10**6):
        assert_like(step(trainer), expected)


@pytest.mark.parametrize(("architecture", "side_by_side"), [("mistral", False), ("mistral", True), ("bert", False)])
def test_fast_attention_refuses_an_option_that_it_does_not_know(make, architecture, side_by_side):
    sweep = sweep_of(make(architecture, *ONE_TRIAL), rows=2)
    model, examples = model_of(sweep), examples_of(sweep)
    batch = join(examples, model.config) if architecture == "bert" else pack(examples, share=True)
    context = unpadded(model, batch) if architecture == "bert" else packed(model, batch["pack"], side_by_side)
    with context, pytest.raises(UserError, match=r"know s_aux\. Use backend=reference"):
        model(**{key: batch[key] for key in batch if "labels" not in key}, s_aux=torch.zeros(4))


@pytest.mark.parametrize("architecture", ["smollm", "gpt2", "flan-t5"])
def test_bfloat16_kernels_are_as_exact_as_autocast(make, architecture):
    sweep = sweep_of(make(architecture, *ONE_TRIAL, "dtype=bfloat16"), rows=5)
    model = model_of(sweep)
    exact = plain_step(model, examples_of(sweep))[1]
    with torch.autocast("cpu", torch.bfloat16):
        loss = plain_loss(model, examples_of(sweep))
    loss.backward()
    stock = gradients(model)
    ours = step(first_trainer(sweep, model))[1]

    def error(found):
        return sum((found[name] - exact[name]).square().sum() for name in exact).sqrt()

    assert {values.dtype for values in ours.values()} == {torch.float32}
    assert 0 < error(ours) < 1.5 * error(stock)


@pytest.mark.parametrize("architecture", ["smollm", "gpt2", "flan-t5", "bert"])
def test_checkpointing_keeps_the_adapters_gradients(make, architecture):
    found = []
    for checkpointing in (False, True):
        sweep = sweep_of(make(architecture, *ONE_TRIAL, "method=lora"), rows=4, checkpointing=checkpointing)
        trainer = first_trainer(sweep, model_of(sweep))
        for weight in trained_weights(trainer.model).values():
            weight.data.normal_(std=0.05)  # half of each adapter starts at zero, which zeroes the other's gradient
        expected = plain_step(trainer.model, examples_of(sweep))[1]
        found.append(step(trainer)[1])
        assert trainer.network.is_activation_checkpointing == checkpointing
        assert_same(found[-1], expected, atol=1e-4)
    assert all("lora_" in name and values.any() for name, values in found[1].items())
    assert_same(*found, atol=1e-6)


@pytest.mark.parametrize("method", ["full", "lora"])
@pytest.mark.parametrize("architecture", ["smollm", "flan-t5"])
def test_long_form_gives_the_plain_gradient_in_micro_batches_that_count_its_answers(
    make, tmp_path, architecture, method
):
    task = write_long_form(tmp_path / "long.csv")
    sweep = sweep_of(make(architecture, *ONE_TRIAL, f"method={method}", f"task={task}"), rows=5)
    trainer, rows = first_trainer(sweep, model_of(sweep)), examples_of(sweep)
    expected = plain_step(trainer.model, rows)
    for trainer.on_one_cpu in (True, False):
        assert_like(step(trainer), expected)
    assert trainer.size(rows[:1] * 2) == 2 * (rows[0].prompt_tokens + rows[0].answer_tokens)


@pytest.mark.parametrize("checkpointing", [False, True])
@pytest.mark.parametrize("method", ["full", "lora"])
def test_a_gpus_packing_gives_the_plain_gradient_of_long_form(make, tmp_path, method, checkpointing):
    settings = make("mistral", *ONE_TRIAL, f"method={method}", f"task={write_long_form(tmp_path / 'long.csv')}")
    sweep = sweep_of(settings, rows=5, checkpointing=checkpointing)
    trainer = first_trainer(sweep, without_dropout(load_model(settings.model, torch.float32)))
    trainer.on_one_cpu = False
    assert trainer.fused
    for name, weight in trained_weights(without_dropout(trainer.model)).items():
        if "lora_" in name:
            weight.data.normal_(std=0.05)
    expected = plain_step(trainer.model, examples_of(sweep))
    assert_like(step(trainer), expected)


def test_packed_examples_do_not_see_each_other(make):
    sweep = sweep_of(make("mistral", *ONE_TRIAL), rows=2)
    model, (first, second) = model_of(sweep), examples_of(sweep)
    edited = Example([*first.input_ids[:-9], 7, *first.input_ids[-8:]], first.labels, False)

    def logits(rows):
        batch = pack(rows, share=True)
        assert batch["pack"].lengths[0] > 0
        with packed(model, batch["pack"]):
            return model(batch["input_ids"], position_ids=batch["position_ids"], pack=batch["pack"]).logits[0]

    before, after, own = logits([first, second]), logits([edited, second]), first.answer_tokens
    assert not torch.allclose(before[:own], after[:own])
    assert_same(before[own:], after[own:])


def test_identical_rows_keep_their_own_labels():
    row = Example([5, 6, 7, 8], [IGNORED, IGNORED, 7, 8], False)
    batch = pack([row, row], share=True)
    assert batch["input_ids"].tolist() == [[5, 6, 7, 6, 7]]
    assert batch["position_ids"].tolist() == [[0, 1, 2, 1, 2]]
    assert batch["shift_labels"].tolist() == [[7, 8, 7, 8]]


def test_the_prefix_is_shared_only_without_dropout(make):
    trainers = [first_trainer(sweep_of(make(name, *ONE_TRIAL))) for name in ("smollm", "gpt2", "biogpt")]
    assert [trainer.share_prefix for trainer in trainers] == [True, False, False]
    assert all(isinstance(trainer, SFTTrainer) for trainer in trainers)


def test_only_the_answer_and_its_end_token_are_supervised_when_that_token_also_pads(make):
    sweep = sweep_of(make("gpt2", *ONE_TRIAL), rows=4)
    trainer = first_trainer(sweep)
    tokenizer, examples = trainer.encoder.tokenizer, trainer.examples
    assert trainer.encoder.pad_id == tokenizer.eos_token_id
    padded = [labels[labels != IGNORED] for labels in PaddedTrainer.collate(trainer, examples)[0]["labels"]]
    assert {tokenizer.decode(labels) for labels in padded} == {" True<|endoftext|>", " False<|endoftext|>"}
    assert pack(examples, share=True)["shift_labels"][0].tolist() == torch.cat(padded).tolist()


@pytest.mark.parametrize(
    ("count", "ranks", "loss"), [(7, 2, "reference"), (1, 2, "fused"), (1, 2, "trl"), (10, 3, "reference")]
)
def test_ranks_make_as_many_passes_and_their_losses_add_up(make, monkeypatch, count, ranks, loss):
    backend = "reference" if loss == "reference" else "auto"
    sweep = sweep_of(make("smollm", *ONE_TRIAL, f"backend={backend}"), rows=count, micro_batch_tokens=200)
    trainer, passes, losses = first_trainer(sweep), [], []
    if loss == "trl":  # as under ZeRO
        monkeypatch.setattr(type(trainer), "fuses_head", False)
    whole = step(trainer)[0]
    monkeypatch.setattr(type(trainer.args), "world_size", ranks)
    for rank in range(ranks):
        monkeypatch.setattr(type(trainer.args), "process_index", rank)
        with trainer.model.get_input_embeddings().register_forward_hook(lambda *_, rank=rank: passes.append(rank)):
            losses.append(step(trainer)[0])
    assert len({passes.count(rank) for rank in range(ranks)}) == 1
    # TRL learns the number of ranks from elsewhere.
    assert sum(losses) / (1 if loss == "trl" else ranks) == pytest.approx(whole, abs=1e-5)


def test_an_epoch_has_every_row_once_in_an_order_of_its_own():
    epochs = [[step_rows(35, 16, seed, first + at) for at in range(3)] for seed, first in [(0, 0), (0, 3), (1, 0)]]
    for batches in epochs:
        assert [len(batch) for batch in batches] == [16, 16, 3]
        assert sorted(row for batch in batches for row in batch) == list(range(35))
    assert epochs[0] != epochs[1] != epochs[2] != epochs[0]


def test_dropout_drops_its_share_keeps_the_mean_and_follows_torchs_seed():
    ones, draws = torch.ones(401, 499), []
    for seed in (0, 0, 1):
        torch.manual_seed(seed)
        draws.append(drop(ones, 0.1))
    assert (draws[0] == 0).float().mean() == pytest.approx(0.1, abs=0.003)
    assert draws[0].mean() == pytest.approx(1, abs=0.003)
    assert draws[0].equal(draws[1])
    assert (draws[0] != draws[2]).float().mean() == pytest.approx(0.18, abs=0.005)
