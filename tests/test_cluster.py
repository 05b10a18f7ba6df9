"""With launcher=slurm the command loads no weights. Here a job is a copy of its function, called in this process."""

import pickle
from contextlib import nullcontext
from types import SimpleNamespace

import cloudpickle
import pytest
import torch

from bench import api, cluster, launch
from bench.methods.steering.base import FILE
from bench.models import loading, precision
from bench.models.source import Source
from bench.records import read_predictions, read_result
from bench.settings.compose import compose
from tests.conftest import write_task
from tests.test_tracking import logged
from tests.training.helpers import write_long_form

SLURM = ("launcher=slurm", "launcher.gpus=0")
ONE_TRIAL = ("sweep=none", "train.epochs=1", "train.lr=1e-3")


@pytest.fixture
def slurm(monkeypatch):
    """`asked` has each submission, as the command's ledger would know it. Loading weights outside a job fails."""
    state, real = SimpleNamespace(asked=[], inside=False, stop_at=None), loading._open

    def run_on_slurm(launcher, function, arguments, folder, processes):
        assert not state.inside
        state.asked.append((folder, [*map(repr, arguments)]))
        if len(state.asked) == state.stop_at:
            raise KeyboardInterrupt
        state.inside = True
        for job, argument in (pickle.loads(cloudpickle.dumps((function, one))) for one in arguments):
            job(argument)
        state.inside = False

    def guarded(loader, *given, **options):
        assert state.inside or not loader.startswith("AutoModel")
        return real(loader, *given, **options)

    monkeypatch.setattr(launch, "check", lambda _: None)
    monkeypatch.setattr(launch, "_run_on_slurm", run_on_slurm)
    monkeypatch.setattr(loading, "_open", guarded)
    monkeypatch.setattr("gc.collect", lambda: 0)  # it takes longer than a tiny trial
    return state


def test_every_kind_of_method_runs_in_jobs_and_gives_the_local_runs(run, slurm, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.tracking.sending", nullcontext)
    task = write_task(tmp_path / "t.csv", count=16, categories=("x", "y"))
    keys = (f"task={task}", f"verifier={tiny_model('nli')}", "method=[medassess,suffix-reft,full]", *ONE_TRIAL)
    keys += ("methods.suffix-reft.options.epochs=1", "steering.router.epochs=1", "steering.alphas=[1,2]")
    made = run("compare", *keys, *SLURM, "wandb=offline")
    assert len(slurm.asked) == 4  # the frozen methods, suffix-reft, the trials, and the winner's test pass
    assert [len(logged(tmp_path / "runs", kind)) for kind in ("trial", "steering-grid", "result")] == [2, 1, 3]
    assert run("compare", *keys, *SLURM) == made and len(slurm.asked) == 4
    assert not list((tmp_path / "runs" / ".work").iterdir())
    slurm.inside = True
    for method, folder in run("compare", *keys, f"out={tmp_path / 'local'}").items():
        assert (folder.name, read_predictions(folder)) == (made[method].name, read_predictions(made[method]))

    again = ("evaluate", [f"run={made['full']}", f"task={task}"])
    assert compose(*again)[0].launcher.name == "local"
    assert compose(again[0], [*again[1], "launcher=slurm"])[0].launcher == compose("steer", [*keys, *SLURM])[0].launcher


def test_trained_steering_measures_the_hidden_states_in_a_job_and_learns_the_local_vectors(run, slurm, tmp_path):
    keys = ("method=trained-vector", *ONE_TRIAL, "limit=8")
    made = run("finetune", *keys, *SLURM)["trained-vector"]
    slurm.inside = True
    assert (made / FILE).read_bytes() == (
        run("finetune", *keys, f"out={tmp_path / 'local'}")["trained-vector"] / FILE
    ).read_bytes()


def test_the_same_command_on_another_machine_asks_for_the_same_jobs(run, slurm, monkeypatch):
    here = torch.float32

    def resolve_dtype(name):
        return getattr(torch, name) if name != "auto" else torch.bfloat16 if slurm.inside else here

    for module in ("bench.models.precision", "bench.identity"):
        monkeypatch.setattr(f"{module}.resolve_dtype", resolve_dtype)
    monkeypatch.setattr(precision, "bfloat16_error", lambda _: 0.0 if slurm.inside else 1 / 0)
    keys, slurm.stop_at = (*SLURM, *ONE_TRIAL, "dtype=auto", "limit=4"), 3  # the dtype, zero-shot, and the trials
    with pytest.raises(KeyboardInterrupt):
        run("finetune", *keys)
    here = torch.bfloat16
    made = run("finetune", *keys, "disk_gib=5")
    assert len(slurm.asked) == 5 and slurm.asked[3] == slurm.asked[2]
    assert {read_result(folder).provenance["dtype"] for folder in made.values()} == {"bfloat16"}


def test_each_fold_has_its_trials_and_then_its_test_pass_and_a_finished_one_is_not_repeated(run, slurm, tmp_path):
    (task := tmp_path / "all.csv").write_text(
        "question,answer\n" + "".join(f"Is dose {n} of drug {n * n} high?,{n % 2 == 0}\n" for n in range(30))
    )
    keys, slurm.stop_at = (f"task={task}", "folds=3", *SLURM, *ONE_TRIAL), 4
    with pytest.raises(KeyboardInterrupt):
        run("finetune", *keys)
    assert not list(tmp_path.glob("runs/.work/**/model.safetensors"))  # the first fold's model has gone
    result = read_result(run("finetune", *keys)["full"])
    folds = [folder.parent.name.partition("-")[2] for folder, _ in slurm.asked]
    assert folds == ["", "fold1", "", "fold2", "fold2", "", "fold3", ""]
    assert (result.n, len(result.details["folds"])) == (30, 3)


def test_answers_from_elsewhere_meet_the_verifier_in_a_job(slurm, tiny_model, tmp_path):
    keys = (f"task={write_long_form(tmp_path / 't.csv')}", f"verifier={tiny_model('nli')}", f"out={tmp_path}")
    (given := tmp_path / "vendor.csv").write_text("id,answer\n" + "".join(f"q{n},Low dose.\n" for n in range(24)))
    keys += (f"answers={given}", "dtype=float32")
    [folder] = api.run("evaluate", *keys, *SLURM)
    assert len(slurm.asked) == 1
    slurm.inside = True
    [local] = api.run("evaluate", *keys, f"out={tmp_path}/b")
    assert (folder.name, read_result(folder).metrics) == (local.name, read_result(local).metrics)


@pytest.mark.parametrize(("model", "gpus"), [("mistral", 1), ("gemma3", 2)])
def test_inference_asks_for_no_more_gpus_than_it_needs(model, gpus):
    assert cluster._gpus(compose("steer", [f"model={model}", "launcher=slurm", "launcher.gpus=8"])[0]) == gpus


@pytest.mark.parametrize("weights", ["model-00001-of-00002.safetensors", "pytorch_model.bin"])
def test_the_command_downloads_one_format_of_the_weights_for_nodes_with_no_network(tmp_path, monkeypatch, weights):
    from huggingface_hub.utils import filter_repo_objects

    files = {"config.json", "tokenizer.model", weights}

    def snapshot_download(_, revision, **patterns):
        others = ("pytorch_model.bin", "consolidated.safetensors", "onnx/config.json")
        for name in filter_repo_objects([*files, *others], **patterns):
            (tmp_path / name).touch()
        return tmp_path

    monkeypatch.setattr(cluster, "snapshot_download", snapshot_download)
    cluster._download(Source("owner/name", "commit", "commit"))
    assert {file.name for file in tmp_path.iterdir()} == files
