"""The committed leaderboard and the README's answer. `python -m tests.leaderboard.test_published` writes both."""

import json
import os
from pathlib import Path

import pytest

from bench.cli import main
from bench.leaderboard.page import END, START
from bench.settings import catalogue
from bench.settings.compose import compose, stored

ROOT = Path(__file__).parents[2]
PUBLISHED, README = ROOT / "leaderboard", ROOT / "README.md"
REBUILD = "Run `python -m tests.leaderboard.test_published`, with the versions in constraints.txt."


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file() and path.name[0] != "."}


def readme():
    """With the leaderboard's answer between its markers."""
    own, source = (path.read_text(encoding="utf-8") for path in (README, PUBLISHED / "README.md"))
    answer = source[source.index(START) : source.index(END)].replace("](chart-", "](leaderboard/chart-")
    return own[: own.index(START)] + answer + own[own.index(END) :]


def test_the_published_leaderboard_is_rebuilt_byte_for_byte(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert main(["leaderboard", "runs=leaderboard/records", f"out={tmp_path}"]) == 0
    rebuilt, committed = files(tmp_path), files(PUBLISHED)
    assert not sorted(name for name in rebuilt | committed if rebuilt.get(name) != committed.get(name)), REBUILD


def test_the_readme_has_the_leaderboards_answer():
    assert README.read_text(encoding="utf-8") == readme(), REBUILD


def test_the_leaderboard_takes_under_15_mb():
    assert sum(path.stat().st_size for path in PUBLISHED.rglob("*") if path.is_file()) < 15e6


def test_the_published_runs_show_the_figures_that_they_recorded():
    recorded = {
        record["id"]: record["metrics"]
        for record in (json.loads(path.read_bytes()) for path in (PUBLISHED / "records").rglob("result.json"))
    }
    tables = json.loads((PUBLISHED / "results.json").read_bytes())["tables"]
    runs = [run for table in tables for row in table["rows"] for run in row["runs"]]
    assert runs
    for run in runs:
        for key in ("accuracy", "accuracy_interval", "completeness", "fc", "ser"):
            assert run["metrics"].get(key) == pytest.approx(recorded[run["id"]].get(key))


def test_a_published_recipe_repeats_each_published_run():
    def searches(settings):
        """For each method, the settings that it uses."""
        shared = settings.model_dump(include={"open_book", "prompt", "mode", "seed", "dtype", "verifier", "limit"})
        del shared["prompt"]["prose_instruction"]  # the closed runs of format 1 have none
        for method in settings.methods:
            own = ("train_size", *(("train", "sweep") if method.tunes else ("steering",))) * method.needs_training
            search = settings.model_dump(include=set(own), exclude={"sweep": {"task_epochs"}})
            yield [
                settings.model.name,
                settings.task.name,
                method.model_dump(exclude={"about", "long_form"}),
                shared,
                search,
            ]

    recipes = [name for name in catalogue.entries("recipe") if name.startswith("published-")]
    offered = [one for name in recipes for s in compose("compare", [f"recipe={name}"]) for one in searches(s)]
    for path in (PUBLISHED / "records").rglob("*-seed0-*/config.yaml"):
        if path.parent.name.startswith("answers-"):  # the nurses' own, which no model gave
            continue
        *_, own = searches(stored(path))
        own[0] = own[0].removesuffix("+full(kqa)")  # the stand-in takes its base model's recipe, with model=
        assert own in offered, path


if __name__ == "__main__":
    os.chdir(ROOT)
    assert main(["leaderboard", "runs=leaderboard/records", "out=leaderboard"]) == 0
    README.write_text(readme(), encoding="utf-8")
