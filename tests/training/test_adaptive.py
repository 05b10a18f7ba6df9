"""sweep=adaptive: the rule on made-up scores, and whole sweeps on tiny models."""

import random
import re
from importlib.util import find_spec
from types import SimpleNamespace

import pytest

from bench import launch
from bench.cost import Cost
from bench.leaderboard.notes import unconverged
from bench.leaderboard.runs import load_run
from bench.selection import DevScore
from bench.settings.compose import compose
from bench.tracking.outbox import PendingRun
from bench.training import adaptive, plan, train, trial
from bench.training.adaptive import Point, SearchSpace, decide, replay
from bench.training.outcomes import EpochScore, TrialOutcome, read
from tests.training.helpers import arguments_of, assert_same, fit, weights_of, write_long_form

SPACE = SearchSpace((1e-5, 2e-5, 5e-5), (1, 2, 3, 5, 7, 10, 14, 20), range(3))


def searched(right, space=SPACE):
    """The winner, and the epoch that each learning rate and seed reached. `right` gives None for divergence."""
    scores = replay(space, lambda one: None if (n := right(*one)) is None else DevScore("accuracy", n, 100))
    return decide(space, scores).winner, {(lr, seed): epochs for lr, epochs, seed in sorted(scores)}


def test_losers_are_dropped_the_leader_stops_early_and_only_it_gets_the_other_seeds():
    winner, reached = searched(lambda lr, epochs, seed: {1e-5: 50, 2e-5: 70, 5e-5: 60}[lr] + min(epochs, 5))
    assert winner == (2e-5, 5)
    assert reached == {(1e-5, 0): 5, (5e-5, 0): 10, (2e-5, 0): 14, (2e-5, 1): 5, (2e-5, 2): 5}


def test_the_mean_of_the_seeds_picks_the_epoch():
    winner, _ = searched(lambda lr, epochs, seed: 50 * (lr == 2e-5) + min(epochs, 5) + (epochs == (5 if seed else 7)))
    assert winner == (2e-5, 5)


@pytest.mark.parametrize(("ideal", "added"), [(1.2e-4, {1.3e-4, 3.4e-4}), (1e-9, {5e-6, 2.5e-6})])
def test_a_winner_at_the_edge_widens_the_learning_rates(ideal, added):
    (lr, _), reached = searched(lambda lr, epochs, seed: -abs(lr - ideal))
    assert sorted({lr for lr, _ in reached} - set(SPACE.rates)) == pytest.approx(sorted(added), rel=0.1)
    assert lr == min((lr for lr, _ in reached), key=lambda lr: abs(lr - ideal))


@pytest.mark.parametrize(("peak", "last"), [(20, 30), (30, 45), (45, 45)])
def test_a_trial_that_still_improves_outlasts_the_grid(peak, last):
    winner, reached = searched(lambda lr, epochs, seed: 50 * (lr == 2e-5) + min(epochs, peak))
    assert (winner, reached[2e-5, 0]) == ((2e-5, peak), last)


def test_an_axis_of_one_value_is_not_widened():
    assert searched(lambda *_: 1, SearchSpace((1e-3,), (2,), [4, 5])) == ((1e-3, 2), {(1e-3, 4): 2, (1e-3, 5): 2})


def test_divergence_passes_the_win_on_or_lowers_the_learning_rates():
    ranks = {1e-5: 60, 2e-5: 70, 5e-5: 50}
    assert searched(lambda lr, epochs, seed: None if (lr, seed) == (2e-5, 2) else ranks[lr])[0] == (1e-5, 1)
    assert searched(lambda lr, epochs, seed: 1 if lr == 5e-6 else None)[0] == (5e-6, 1)
    assert searched(lambda *_: None)[0] is None


def test_what_is_dropped_is_never_needed_again_and_order_does_not_matter():
    for seed in range(300):
        check_random_search(random.Random(seed))


def check_random_search(rng):
    rates, epochs = rng.sample([1.0, 2.0, 4.0, 8.0], rng.randint(1, 4)), rng.sample(range(1, 21), rng.randint(1, 9))
    space = SearchSpace(tuple(sorted(rates)), tuple(sorted(epochs)), range(rng.randint(1, 3)), rng.randint(0, 2))
    scores, removed, ended = {}, set(), set()
    while (decision := decide(space, scores)).wanted:
        running = {(lr, seed) for lr, _, seed in decision.wanted}
        assert not running & ended
        ended |= {(lr, seed) for lr, _, seed in scores} - running
        removed |= {one for one in scores if one[:2] not in decision.kept}
        held = {*scores, *decision.wanted} - removed
        assert len(held) <= adaptive.most_kept(len(rates), space.epochs, len(space.seeds), space.widen)
        for point in rng.sample(decision.wanted, len(decision.wanted)):
            assert decide(space, scores) == decision  # a kill may come after any of a round's trials
            scores[point] = (
                DevScore("accuracy", rng.randint(0, 9) + point.epochs // 4, 20) if rng.random() > 0.1 else None
            )
    if decision.winner:
        needed = {Point(*decision.winner, seed) for seed in space.seeds}
        assert all(map(scores.get, needed)) and not needed & removed


def test_compare_is_adaptive_and_the_published_exams_are_not():
    assert compose("compare", ["model=gpt2"])[0].sweep.adaptive
    assert {one.sweep.name for one in compose("compare", ["recipe=published-exams"])} == {"auto"}


def test_the_plan_says_what_it_supposes(make):
    settings = make("gpt2", "sweep=adaptive")
    text = plan.plan(settings, *arguments_of(settings)).lines["Trials"]
    assert re.search(r"^5 .* 49 epochs in all if 1e-05 wins at epoch 7", text)


@pytest.fixture
def racing(make, tmp_path):
    """On long-form, where dev scores never tie. GPT-2 has dropout."""
    keys = (f"task={write_long_form(tmp_path / 'long.csv')}", "sweep.seeds=2", "train.batch_size=7")
    return lambda *more: make("gpt2", *keys, "sweep=adaptive", "sweep.widen=0", "train.lr=[1e-4,1e-3]", *more)


def test_it_trains_the_grids_own_trials_charges_them_all_and_resumes(racing, monkeypatch):
    settings, write = racing("train.epochs=[1,2]", "train.lr=[1e-4,1e-3,1e30]", "wandb=offline"), train.write
    work = settings.out / ".work" / "sweep"

    def killed_in_the_second_round(path, progress):
        return 1 / 0 if 2 in progress.cost_by_epoch else write(path, progress)

    for module, name, stand_in in (
        (trial, "EvaluationPass", lambda *_: 1 / 0),
        (train, "write", killed_in_the_second_round),
    ):
        with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
            patch.setattr(module, name, stand_in)
            fit(settings)
    found, names = fit(settings), ["lr0.0001-seed0", "lr0.001-epochs2-seed1", "lr0.001-seed0", "lr1e+30-seed0"]
    logged = [PendingRun.read(file) for file in settings.out.glob("wandb/*/*.jsonl")]
    rows = {one.header["name"].partition("lr=")[2]: len(one.rows) for one in logged if one.summary}
    assert len(logged) == len(rows) == 4  # each has two steps and a dev score in an epoch
    assert (rows["0.0001 seed=0"], rows["0.001 seed=0"], rows["0.001 seed=1"]) == (3, 6, 6)

    whole = fit(racing("train.epochs=[1,2]", "sweep=auto", "train.lr=1e-3"))
    assert found.selected == whole.selected
    cells = found.winners[0].details["grid"]
    assert [(cell["lr"], cell["epochs"], len(cell["by_seed"])) for cell in cells] == [
        (1e-4, 1, 1),
        (1e-3, 1, 2),
        (1e-3, 2, 2),
        (1e30, 1, 1),
    ]
    assert cells[1:3] == whole.winners[0].details["grid"]
    for seed, winner in found.winners.items():
        assert_same(weights_of(found, seed), weights_of(whole, seed))
        assert winner.details["winner_cost"]["flops"] == whole.winners[seed].details["winner_cost"]["flops"]
    losers = [read(TrialOutcome, work / name / "outcome.json").cost.flops for name in (names[0], names[3])]
    assert found.cost.flops == pytest.approx(whole.cost.flops + sum(losers))
    kept = {winner.folder / "model.safetensors" for winner in found.winners.values()}
    assert {path for path in work.rglob("*") if path.suffix in (".safetensors", ".pt")} == kept


def test_a_decaying_schedule_trains_each_length_anew_and_each_job_has_its_own_name(racing, monkeypatch):
    jobs, run_jobs = [], launch.run_jobs
    monkeypatch.setattr(launch, "run_jobs", lambda *given: jobs.extend(given[2]) or run_jobs(*given))
    found = fit(racing("train.epochs=[1,2]", "train.schedule=linear", "sweep.seeds=1"))
    assert [run.name for _, run in jobs] == ["lr0.0001-epochs1-seed0", "lr0.001-epochs1-seed0", "lr0.001-epochs2-seed0"]
    assert (found.selected["epochs"], len(set(map(repr, jobs)))) == (2, 3)


@pytest.mark.parametrize(("peak", "flagged"), [(2, False), (9, True)])
def test_the_leaderboard_doubts_only_a_winner_that_outlasted_the_widening(run, monkeypatch, peak, flagged):
    def scored(sweep, folder, epoch):
        real(sweep, folder, epoch)
        return EpochScore(DevScore("accuracy", min(epoch, peak), 10), Cost())

    real = trial._score_on_dev
    monkeypatch.setattr(trial, "_score_on_dev", scored)
    keys = ("train.lr=1e-3", "train.epochs=[1,2]", "sweep.widen=1", "sweep.seeds=2", "limit=4")
    stored = load_run(run("compare", "method=trained-vector", *keys)["trained-vector"])
    assert stored.result.selected["epochs"] == min(peak, 3)
    assert bool(unconverged(SimpleNamespace(newest=stored, result=stored.result))) == flagged
    assert all(name.startswith("lr0.001-") for name in stored.loss_curves()) and len(stored.loss_curves()) == 2


@pytest.mark.skipif(not find_spec("deepspeed"), reason="DeepSpeed is not installed")
def test_a_trial_goes_on_from_its_round_under_zero(racing, tiny_model):
    keys = (f"model={tiny_model('smollm')}", "train.epochs=[1,2]", "train.lr=1e-3", "sweep.seeds=1")
    sharded, whole = fit(racing(*keys, "engine=zero2", "engine.processes=2")), fit(racing(*keys, "sweep=auto"))
    assert sharded.selected["epochs"] == 2
    assert_same(weights_of(sharded), weights_of(whole), atol=1e-4)  # AdamW magnifies rounding
