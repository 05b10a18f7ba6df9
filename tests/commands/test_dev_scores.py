"""The baselines have nothing to select, and still get a dev score, so that test never picks the strongest."""

from collections import Counter

from bench.api import load_run
from bench.records import read_result
from bench.tasks.loading import load_task
from tests.conftest import write_task


def test_a_baseline_records_its_dev_accuracy_and_is_not_charged_for_it(run, tmp_path):
    task = f"task={write_task(tmp_path / 't.csv', count=44, options=3)}"
    folders = run("steer", task, "method=[majority,label-bias]")
    items = load_task(load_run(folders["label-bias"]).settings)
    results = {name: read_result(folder) for name, folder in folders.items()}
    commonest = Counter(item.gold for item in items.train).most_common(1)[0][0]
    assert results["majority"].details["dev_accuracy"] == sum(one.gold == commonest for one in items.dev) / 11
    for name in ("zero-shot", "label-bias"):
        ask = load_run(folders[name]).ask
        right = [ask(one.question, options=one.options).option == one.options[one.gold] for one in items.dev]
        assert results[name].details["dev_accuracy"] == sum(right) / 11
    assert results["zero-shot"].cost["fit_flops"] == results["zero-shot"].cost["fit_seconds"] == 0


def test_evaluate_reads_no_dev_item(run):
    assert not read_result(run("evaluate")["zero-shot"]).details
