import re
import stat
from contextlib import nullcontext
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, AutoTokenizer, Cache

from bench import launch, runner
from bench.api import load_run
from bench.errors import UserError
from bench.launch import GIB, Node
from bench.methods.context import FitContext
from bench.methods.steering.probes import logits
from bench.methods.steering.suffix_reft import SuffixReft
from bench.models.backbone import Backbone
from bench.models.hooks import intervened
from bench.models.inference import forward
from bench.records import read_predictions, read_result
from bench.settings.compose import compose
from bench.tasks.items import TRUE_FALSE, Item
from bench.training.fast.prompt_cache import CachedPrompts
from bench.training.suffix import SuffixSearch
from tests import tiny
from tests.conftest import WORDS, write_task
from tests.export.helpers import assert_as_asked, exported, replies
from tests.models.cards import Cards, spread
from tests.models.support import settings_for
from tests.test_tracking import logged

NAME, FAMILIES = "suffix-reft", ("smollm", "flan-t5", "roberta")
KEYS = (f"method={NAME}", f"methods.{NAME}.options.epochs=2", "train.batch_size=8", "sweep=none")
# The answer is in the question's first word, far from the answer position.
ITEMS = [
    Item(f"q{n}", " ".join([("heart", "liver")[n % 2], *WORDS[n % 5 : 5 + n % 7]]), TRUE_FALSE, n % 2)
    for n in range(48)
]


def context_for(model, folder, *keys, sweep="none"):
    settings = settings_for(model, "train.batch_size=8", f"sweep={sweep}", *keys)
    return FitContext(settings, ITEMS[:32], ITEMS[32:], settings.methods[-1], lambda _: folder)


def scores(context, fit):
    return forward(context.backbone, context.dev, [[fit.candidates[0].intervention]]).steered[0][:, 0]


def stored(folder):
    return load_file(folder / "steering.safetensors")


@pytest.mark.parametrize("architecture", FAMILIES)
def test_it_learns_with_the_weights_unchanged_and_answers_as_dev_saw(tiny_model, tmp_path, architecture):
    context = context_for(tiny_model(architecture), tmp_path)
    before = {name: weight.clone() for name, weight in context.backbone.model.state_dict().items()}
    fit = SuffixReft(epochs=4, rates=(0.01,)).fit(context, 0)
    found, gold = scores(context, fit), torch.tensor([item.gold for item in context.dev])
    assert fit.candidates[0].selected["dev_accuracy"] == (found.argmax(-1) == gold).float().mean()
    ((first, *_, last),) = fit.details["loss_curves"].values()
    assert last[1] < 0.9 * first[1]
    torch.testing.assert_close(context.backbone.model.state_dict(), before, atol=0, rtol=0)
    assert all(weight.grad is None for weight in context.backbone.model.parameters())


@pytest.mark.parametrize("architecture", [*FAMILIES, "bart", "modernbert"])
def test_an_untrained_shift_is_the_base_model(tiny_model, tmp_path, architecture, monkeypatch):
    monkeypatch.setattr(SuffixSearch, "_epoch", lambda *_: [])
    context = context_for(tiny_model(architecture), tmp_path)
    fit = SuffixReft(epochs=1, probes=False).fit(context, 0)
    torch.testing.assert_close(scores(context, fit), forward(context.backbone, context.dev).scores)


@pytest.mark.parametrize("architecture", FAMILIES)
def test_the_probes_logits_are_added_to_the_models_own(tiny_model, tmp_path, architecture, monkeypatch):
    monkeypatch.setattr(SuffixSearch, "_epoch", lambda *_: [])
    context = context_for(tiny_model(architecture), tmp_path)
    fit = SuffixReft(epochs=1).fit(context, 0)
    plain = forward(context.backbone, context.dev, pooled=context.pooled_layers)
    added = logits(fit.candidates[0].tensors, plain)
    assert (added.argmax(-1) == torch.tensor([item.gold for item in context.dev])).float().mean() > 0.7
    torch.testing.assert_close(scores(context, fit), (plain.scores + added).log_softmax(-1), atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("architecture", FAMILIES)
def test_plain_hooks_train_the_same_shifts_at_a_higher_cost(tiny_model, tmp_path, architecture):
    fast, plain = (context_for(tiny_model(architecture), tmp_path / x, f"backend={x}") for x in ("auto", "reference"))
    fits = [SuffixReft(epochs=1).fit(context, 0) for context in (fast, plain)]
    torch.testing.assert_close(scores(fast, fits[0]), scores(plain, fits[1]), atol=2e-3, rtol=0)
    assert not torch.allclose(scores(fast, fits[0]), forward(fast.backbone, fast.dev).scores, atol=0.02)
    lengths = [len(fast.encoder.encode(item).prompt) for item in ITEMS]
    assert sum(map(fast.backbone.shape.prompt, lengths)) < fits[0].cost.flops < fits[1].cost.flops / 2


@pytest.mark.parametrize("architecture", ["gpt2", "pythia"])
def test_a_fused_projection_keeps_its_keys_and_values(tiny_model, tmp_path, architecture):
    context = context_for(tiny_model(architecture), tmp_path)
    backbone, encoded = context.backbone, context.encoder.encode(ITEMS[0])
    fitted = SuffixReft(epochs=1).fit(context, 0).candidates[0].intervention
    outputs = []
    for one in (None, fitted):
        with torch.no_grad(), intervened(backbone, one, ITEMS[:1], [encoded]):
            outputs.append(backbone.model(torch.tensor([encoded.prompt]), use_cache=True))
    plain, shifted = (next(x for x in output.values() if isinstance(x, Cache)).layers[0] for output in outputs)
    assert plain.keys.equal(shifted.keys) and plain.values.equal(shifted.values)
    assert (fitted.queries.tensors["query.scale"] > 0).sum(1).tolist() == [tiny.WIDTH] * tiny.BLOCKS


def test_on_several_gpus_it_fits_what_it_fits_on_the_cpu(tiny_model, tmp_path, monkeypatch):
    def step(optimizer, real=torch.optim.Adam.step):
        with (
            torch.overrides._pop_mode_temporarily()
        ):  # autograd makes the gradients, and the pretence cannot place them
            real(optimizer)

    here, there = (context_for(tiny_model("smollm"), tmp_path / name) for name in ("cpu", "gpus"))
    expected, backbone = SuffixReft(epochs=1).fit(here, 0), Backbone.load(there.settings)
    monkeypatch.setattr(torch.optim.Adam, "step", step)
    with Cards():
        there.backbone = replace(backbone, model=spread(backbone.model))
        found = SuffixReft(epochs=1).fit(there, 0)
        assert all(tensor.is_cpu for tensor in found.candidates[0].tensors.values())
        answers = scores(there, found)
    torch.testing.assert_close(answers, scores(here, expected), atol=2e-3, rtol=0)


def test_a_model_without_attention_has_its_hidden_states_shifted(tiny_model, tmp_path):
    context = replace(context_for(tiny_model("mamba"), tmp_path), whole_train=ITEMS[:4], whole_dev=ITEMS[4:6])
    tensors = SuffixReft(epochs=1).fit(context, 0).candidates[0].tensors
    assert tensors["hidden.up"].any() and all(name.startswith("hidden.") for name in tensors)


def test_a_learning_rate_that_diverges_loses_and_if_all_do_the_user_is_told(tiny_model, tmp_path):
    context = context_for(tiny_model("smollm"), tmp_path, sweep="auto")
    fit = SuffixReft(epochs=1, rates=(1e-3, 1e38)).fit(context, 0)
    assert [cell["lr"] for cell in fit.details["grid"] if cell["dev_accuracy"] is None] == [1e38]
    with pytest.raises(UserError, match="diverged at every"):
        SuffixReft(epochs=1, rates=(1e38,)).fit(context, 0)


def test_flipped_test_labels_change_nothing_that_is_fitted(run, tmp_path):
    tasks = [write_task(tmp_path / f"{flip}.csv", flip_test=flip) for flip in (False, True)]
    plain, flipped = (run("steer", *KEYS, f"task={task}", f"out={task}.runs")[NAME] for task in tasks)
    one, other = read_result(plain), read_result(flipped)
    assert one.metrics["accuracy"] == pytest.approx(1 - other.metrics["accuracy"])
    assert (one.selected, one.details) == (other.selected, other.details)
    torch.testing.assert_close(stored(plain), stored(flipped), atol=0, rtol=0)


def test_it_resumes_from_a_private_folder_that_it_then_removes(run, tmp_path, monkeypatch):
    epoch, trained = SuffixSearch._epoch, []
    expected = run("steer", *KEYS, f"out={tmp_path / 'whole'}")[NAME]

    def killed_once(search, point, number, *rest):
        trained.append(number)
        if trained == [0, 1]:
            raise KeyboardInterrupt
        return epoch(search, point, number, *rest)

    monkeypatch.setattr(SuffixSearch, "_epoch", killed_once)
    monkeypatch.setattr("bench.tracking.sending", nullcontext)
    with pytest.raises(KeyboardInterrupt):
        run("steer", *KEYS, "wandb=offline")
    assert [len(one.rows) for one in logged(tmp_path / "runs", "trial")] == [5]  # the first epoch, at once
    (cache,) = (tmp_path / "runs" / ".work").glob("*/prompts")
    assert list(cache.glob("*.safetensors")) and stat.S_IMODE(cache.stat().st_mode) == 0o700
    monkeypatch.delattr(CachedPrompts, "_read")  # no prompt is read twice
    resumed = run("steer", *KEYS, "wandb=offline")[NAME]
    assert trained == [0, 1, 1] and not cache.parent.exists()
    torch.testing.assert_close(stored(resumed), stored(expected), atol=0, rtol=0)
    assert read_result(resumed).cost["fit_flops"] == read_result(expected).cost["fit_flops"]
    (trial,) = logged(tmp_path / "runs", "trial")
    history = trial.rows
    assert trial.summary and trial.header["name"].endswith(f"tiny {NAME} lr=0.001 seed=0")
    assert [row["epoch"] for row in history if "dev_accuracy" in row] == [1, 2]
    assert sum("loss" in row for row in history) == 8


def test_a_stored_run_answers_in_ask_and_in_the_users_own_generate(run, tiny_model, tiny_task):
    folder = run("steer", *KEYS, "mode=generate", f"methods.{NAME}.options.rates=[0.03]")[NAME]
    reopened, row = load_run(folder), read_predictions(folder)[0]
    question = next(line for line in tiny_task.read_text().splitlines() if line.startswith(f"{row['id']},")).split(",")[
        1
    ]
    reply = reopened.ask(question)
    model, tokenizer = (kind.from_pretrained(tiny_model("smollm")) for kind in (AutoModelForCausalLM, AutoTokenizer))
    with reopened.steer(model, tokenizer, question) as inputs:
        steered = model.generate(**inputs, max_new_tokens=1, do_sample=False)[0, -1]
    assert steered != model.generate(**inputs, max_new_tokens=1, do_sample=False)[0, -1]
    assert reply.answer.startswith(tokenizer.decode(steered).strip()) and len(reply.probabilities) == 2


def test_an_export_answers_as_its_run_does(run, tiny_model, tmp_path):
    keys, rows = [*KEYS, f"methods.{NAME}.options.rates=[0.03]", "limit=8"], [{"question": "Is the liver dose high?"}]
    modes = {"pythia": "generate", "flan-t5": "likelihood", "roberta": "likelihood"}
    folders = {name: run("steer", *keys, f"mode={mode}", architecture=name)[NAME] for name, mode in modes.items()}
    given = replies([(exported(folder, tmp_path / name), tiny_model(name), rows) for name, folder in folders.items()])
    for folder, own in zip(folders.values(), given, strict=True):
        assert_as_asked(folder, rows, own)


@pytest.mark.parametrize("free", [1000, 100])
def test_mistral_on_all_of_medqa_fits_one_80_gb_gpu_whatever_the_disk(monkeypatch, tmp_path, free):
    monkeypatch.setattr(launch, "node", lambda _: Node(128 * GIB, 16, 1, 80 * 10**9))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=free * GIB))
    keys = ["model=mistral", "task=medqa", "dtype=bfloat16", f"method={NAME}", "dry_run=true", f"out={tmp_path}"]
    lines = dict(re.findall(r"^  (\w+) +(.*)$", runner.plan(*compose("steer", keys)), re.MULTILINE))
    size, millions = map(float, re.findall(r"[\d.]+", lines["Cache"])[:2])
    assert size * GIB == pytest.approx(millions * 1e6 * 2 * 32 * 1024 * 2, rel=0.01) and millions > 2
    assert lines["Fits"] == "yes" and ("read again" in lines["Cache"]) == (free < size)


def test_each_repeat_has_a_seed_and_a_search_of_its_own(run):
    keys = ("method=suffix-reft", "methods.suffix-reft.options.epochs=1", "sweep=none")
    home = run("steer", *keys, "methods.suffix-reft.repeats=2")["suffix-reft"].parent
    first, second = map(read_result, sorted(home.glob("suffix-reft-*")))
    assert (first.seed, second.seed, first.setting) == (0, 1, second.setting)
    assert first.details["loss_curves"].keys() == {"lr0.001-seed0"} != second.details["loss_curves"].keys()
    assert first.details["reading_flops"] == second.details["reading_flops"] > 0  # each is charged for the shared cache
