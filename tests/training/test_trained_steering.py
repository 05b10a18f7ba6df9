"""trained-vector and loreft: their equations, what training leaves alone, and their runs."""

import math
from dataclasses import replace
from importlib.util import find_spec

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bench.api import UserError, load_run
from bench.methods.steering.base import FILE, read_steering
from bench.methods.steering.loreft import Loreft
from bench.methods.steering.trained_vector import TrainedVector
from bench.models.backbone import Backbone, hidden_of
from bench.models.inference import forward, generate
from bench.models.loading import load_model
from bench.records import read_answers, read_predictions, read_result
from bench.runner import plan
from bench.settings.compose import compose
from bench.tasks.loading import load_task
from bench.training.sizing import ModelProfile
from tests import tiny
from tests.conftest import write_task
from tests.training.helpers import ONE_TRIAL, SGD, assert_same, sweep_of, train_first, write_long_form

BOTH, FAMILIES = "method=[loreft,trained-vector]", ["smollm", "flan-t5", "roberta"]


def untrained(method, settings, folder):
    """The backbone and the intervention, reopened from the file that a run would keep."""
    trainable = method.trainable()
    torch.manual_seed(0)
    trainable.save(trainable.attach(load_model(settings.model, torch.float32)), None, folder)
    return trainable.load(settings, folder)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("architecture", FAMILIES)
def test_loreft_equals_its_equation(make, tmp_path, architecture, tied):
    settings = make(architecture)
    backbone, intervention = untrained(Loreft(rank=3, prefix=2, suffix=4, tied=tied), settings, tmp_path)
    (tensors, setting), items = read_steering(tmp_path), load_task(settings).dev[:3]
    assert setting["layers"] == list(range(tiny.BLOCKS))
    found = forward(backbone, items, [[intervention]])
    assert (found.steered[0][:, 0] - found.scores).abs().max() > 1e-3

    def edit(layer, output, last):
        hidden = hidden_of(output)[0]
        places = {0: -1} if not last else {0: 0, 1: 0} | dict.fromkeys(range(last - 3, last + 1), -1)
        for place, which in places.items():
            rows, weight, bias = (tensors[f"{layer}.{name}"][which] for name in "RWb")
            assert_same(rows @ rows.T, torch.eye(3), atol=1e-5)
            hidden[place] += rows.T @ (weight @ hidden[place] + bias - rows @ hidden[place])

    plain = Backbone.load(settings.model_copy(update={"backend": "reference"}))
    for item, scores in zip(items, found.steered[0][:, 0], strict=True):
        last = plain.encoder.encode(item).position
        hooks = [
            module.register_forward_hook(lambda _, __, output, layer=layer, last=last: edit(layer, output, last))
            for layer, module in enumerate(plain.layers)
        ]
        assert_same(scores, forward(plain, [item]).scores[0], atol=1e-4)
        for hook in hooks:
            hook.remove()


def test_loreft_halves_a_short_prompt_and_leaves_padding_and_the_answer_alone():
    method, position, answer = Loreft(), torch.arange(-2, 8)[None], torch.tensor([[4]])
    assert position[method.in_prefix(position, answer)].tolist() == [0, 1]
    assert position[method.in_suffix(position, answer)].tolist() == [2, 3, 4]


@pytest.mark.parametrize("architecture", ["smollm", "flan-t5"])
def test_both_backends_generate_the_same_under_loreft(make, tmp_path, architecture):
    keys = f"task={write_long_form(tmp_path / 'long.csv')}", "long_form.max_tokens=5"
    tokens = []
    for settings in (make(architecture, *keys, f"backend={backend}") for backend in ("auto", "reference")):
        backbone, intervention = untrained(Loreft(tied=False), settings, tmp_path)
        tokens.append(generate(backbone, [item.hidden() for item in load_task(settings).dev], intervention).tokens)
    assert tokens[0] == tokens[1] != generate(backbone, [item.hidden() for item in load_task(settings).dev]).tokens


@pytest.mark.parametrize("method", [TrainedVector(), Loreft(identity=True)], ids=["trained-vector", "loreft"])
@pytest.mark.parametrize("architecture", FAMILIES)
def test_it_starts_as_the_base_model_and_training_changes_no_weight(make, tmp_path, architecture, method):
    settings = make(architecture, *ONE_TRIAL)
    backbone, intervention = untrained(method, settings, tmp_path)
    found = forward(backbone, load_task(settings).dev[:3], [[intervention]])
    assert_same(found.steered[0][:, 0], found.scores, atol=1e-5)

    model = load_model(settings.model, torch.float32)
    train_first(replace(sweep_of(settings, rows=4), trainable=method.trainable()), model)
    assert (
        method.trainable()
        .intervention(model)
        .function(hidden := torch.ones(1, 1, tiny.WIDTH), 0, None)
        .ne(hidden)
        .any()
    )
    del model.steering
    assert_same(model.state_dict(), backbone.model.state_dict())


def test_a_run_keeps_only_its_tensors_ignores_test_labels_and_reopens(run, tmp_path, tiny_model, monkeypatch):
    monkeypatch.setattr("bench.training.trainable.load_model", None)  # the tensors are saved without the frozen weights
    tasks = [write_task(tmp_path / f"{flip}.csv", count=24, flip_test=flip) for flip in (False, True)]
    plain, flipped = (run("steer", BOTH, *ONE_TRIAL, "train.lr=3e-2", f"task={task}") for task in tasks)
    item = load_task(load_run(plain["loreft"]).settings).test[0]
    model, tokenizer = (kind.from_pretrained(tiny_model("smollm")) for kind in (AutoModelForCausalLM, AutoTokenizer))
    answers = [tokenizer.encode(word)[0] for word in (" True", " False")]

    def recorded(folder):
        return next(one["scores"] for one in read_predictions(folder) if one["id"] == item.id)

    for name in ("loreft", "trained-vector"):
        folder, result = plain[name], read_result(plain[name])
        assert (folder / FILE).read_bytes() == (flipped[name] / FILE).read_bytes()
        assert result.selected == read_result(flipped[name]).selected
        assert (result.kind, result.cost["stored_bytes"]) == ("steering", (folder / FILE).stat().st_size)
        assert recorded(folder) != pytest.approx(recorded(plain["zero-shot"]), abs=1e-3)
        asked = torch.tensor([*load_run(folder).ask(item.question).probabilities.values()]).log()
        with load_run(folder).steer(model, tokenizer, item.question) as inputs:
            steered = model(**inputs).logits[0, -1, answers].log_softmax(0)
        for scores in (asked, steered):
            assert scores.tolist() == pytest.approx(recorded(folder), abs=1e-4)


@pytest.mark.parametrize("architecture", ["gpt2", "flan-t5"])
def test_long_form_runs_lower_the_dev_loss_and_answer_again(run, tmp_path, architecture):
    keys = f"task={write_long_form(tmp_path / 'long.csv')}", "long_form.max_tokens=4", "train.epochs=[1,3]"
    folders = run("steer", "method=[loreft,trained-vector,suffix-reft]", *ONE_TRIAL, *keys, architecture=architecture)
    for folder in (folders["loreft"], folders["trained-vector"], folders["suffix-reft"]):
        first, third = (cell["dev_bits_per_byte"] for cell in read_result(folder).details["grid"])
        assert third < first and read_result(folder).selected["epochs"] == 3
        item = load_task((reopened := load_run(folder)).settings).test[0]
        assert reopened.ask(item.question).answer == read_answers(folder)[item.id]


@pytest.mark.parametrize("architecture", ["smollm", "pythia", "flan-t5"])
def test_long_form_suffix_reft_equals_its_equation_at_every_answer_token(run, make, tmp_path, architecture):
    keys = f"task={write_long_form(tmp_path / 'long.csv')}", "long_form.max_tokens=5", *ONE_TRIAL, "train.lr=3e-2"
    folder = run("steer", "method=suffix-reft", *keys, architecture=architecture)["suffix-reft"]
    tensors, plain = read_steering(folder)[0], Backbone.load(make(architecture, *keys, "backend=reference"))
    item = load_task(load_run(folder).settings).test[0]
    start, unshifted = plain.encoder.encode(item).position, forward(plain, [item]).scores.item()

    def shift(name, output):
        mean, deviation, scale, down, up, bias = (
            tensors[f"{name}.{one}"] for one in ("mean", "deviation", "scale", "down", "up", "bias")
        )
        assert up.any()
        for x in hidden_of(output)[0, start:]:
            z = (x - mean) / deviation
            x += scale * (z / (1 + z.square().mean()).sqrt() @ down @ up + bias)

    for site, modules in (("hidden", plain.layers), ("query", plain.queries)):
        for layer, module in enumerate(modules):
            module.register_forward_hook(lambda _, __, output, name=f"{layer}.{site}": shift(name, output))
    nats = -math.log(2) * read_predictions(folder)[0]["bits"]
    assert forward(plain, [item]).scores.item() == pytest.approx(nats, rel=1e-5) != unshifted

    reference, items = Backbone.load(plain.encoder.settings), load_task(load_run(folder).settings).test
    texts = generate(reference, [one.hidden() for one in items], load_run(folder).predictor.intervention).texts
    assert texts == list(read_answers(folder).values())


@pytest.mark.parametrize("architecture", ["pythia", "flan-t5"])
def test_both_backends_train_the_same_long_form_steering(run, tmp_path, architecture):
    model = tiny.build(architecture, tmp_path / "model", **({"dropout_rate": 0} if "t5" in architecture else {}))
    keys = f"task={write_long_form(tmp_path / 'long.csv')}", "long_form.max_tokens=2", *ONE_TRIAL, *SGD
    keys += f"model={model}", "method=[trained-vector,suffix-reft]", "train.lr=0.1", "train.batch_size=4"
    fast, plain = (run("steer", *keys, f"backend={backend}") for backend in ("auto", "reference"))
    for method, trained in (("trained-vector", "0.vector"), ("suffix-reft", "0.query.up")):
        ours, theirs = (read_steering(folders[method])[0] for folders in (fast, plain))
        assert theirs[trained].abs().max() > 1e-4
        assert_same(ours, theirs, atol=1e-5)


def test_steer_trains_suffix_reft_on_long_form_answers_only_when_asked(tmp_path):
    def planned(*keys):
        return "suffix-reft" in plan(compose("steer", [*keys, "model=pythia-14m", f"out={tmp_path}"])[0])

    long_form = f"task={write_long_form(tmp_path / 'long.csv')}"
    assert [planned("task=starter"), planned(long_form), planned(long_form, "method=suffix-reft")] == [1, 0, 1]


def test_t5s_encoder_is_charged_no_backward_pass(make):
    t5, decoder = (ModelProfile(make(name), Loreft().trainable()) for name in ("flan-t5", "smollm"))
    assert t5.backward_flops < 0.3 * t5.item_flops and decoder.backward_flops > 0.5 * decoder.item_flops


@pytest.mark.parametrize(("option", "message"), [("rank=9999", "at most the model's width"), ("layers=[99]", "has 99")])
def test_options_that_the_model_cannot_take_are_refused(run, option, message):
    with pytest.raises(UserError, match=message):
        run("steer", "method=loreft", f"methods.loreft.options.{option}")


@pytest.mark.skipif(not find_spec("deepspeed"), reason="DeepSpeed is not installed")
def test_zero3_trains_the_same_loreft(run):
    keys = ("method=loreft", *ONE_TRIAL, *SGD, "train.lr=0.1", "limit=7", "train.batch_size=4")
    engines = (["engine=single"], ["engine=zero3", "engine.processes=2"])
    single, sharded = (read_steering(run("finetune", *keys, *engine)["loreft"])[0] for engine in engines)
    assert_same(sharded, single, atol=1e-5)
