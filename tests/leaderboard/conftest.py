import itertools

import pytest

from bench.files import digest
from bench.metrics.summary import summarise
from bench.runs.records import Result, RunCost, write_run
from tests.metrics.helpers import prediction

KINDS = {
    **dict.fromkeys(["medassess", "conditional"], "steering"),
    **dict.fromkeys(["random-vector", "shuffled-labels", "medassess-global"], "control"),
    **dict.fromkeys(["full", "lora"], "fine-tuning"),
}


def merged(defaults, changes):
    if not (isinstance(defaults, dict) and isinstance(changes, dict)):
        return changes
    return defaults | {key: merged(defaults.get(key), value) for key, value in changes.items()}


@pytest.fixture
def record(tmp_path, monkeypatch):
    """Writes a run of 100 items that gets the first `right` of them right. Zero-shot gets the first 50."""
    monkeypatch.setenv("COLUMNS", "100")
    numbers = itertools.count()

    def write(method, right, model="tiny", seed=0, categories=("literature", "triage"), order=range(100), **changes):
        rows = [
            prediction(
                i,
                predicted=int(i >= right),
                baseline=int(i >= 50),
                category=categories[i >= 50],
                safety_critical=i % 5 == 0,
                supported=i < right - 10,
                gold_supported=i < 90,
            )
            for i in order
        ]
        number = next(numbers)
        fields = {
            "id": digest(number),
            "setting": digest([model, method, changes.get("provenance")]),
            "created": f"2026-01-01T00:{number:02}:00+00:00",
            "model": model,
            "task": "toy",
            "method": method,
            "kind": KINDS.get(method, "baseline"),
            "seed": seed,
            "n": len(rows),
            "partial": False,
            "track": {"open_book": True, "prompt": "default", "prompt_hash": "abc", "mode": "likelihood"},
            "metrics": summarise(rows),
            "selected": {},
            "cost": dict.fromkeys(RunCost.__annotations__, 0) | {"fit_flops": 1e12, "latency_ms": 40.0},
            "details": {},
            "provenance": {
                "model": {"fingerprint": digest(model), "role": "generalist", "twin": None, "lineage": []},
                "data": {"hashes": {"train": "a", "test": "c"}, "counts": {"train": 320, "dev": 80, "test": 100}},
                "dtype": "float32",
                "hardware": {"device": "cpu", "count": 1},
            },
        }
        folder = tmp_path / "runs" / f"run-{number}"
        write_run(folder, Result(**merged(fields, changes)), rows, "")
        return folder

    return write
