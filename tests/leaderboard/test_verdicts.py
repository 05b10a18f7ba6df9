import re

import pytest

from bench.errors import UserError
from bench.leaderboard.summary import bounds
from tests.leaderboard.conftest import descendant, dev, labels, merged, tuned

TWIN = {"provenance": {"model": {"role": "specialist", "twin": "tiny", "true_twin": True}}}


def outcomes(built, **options):
    return [one["outcome"] for one in built("verdicts", **options)]


@pytest.mark.usefixtures("study")
def test_a_whole_study_has_four_verdicts_and_no_verdict_word_elsewhere(built, tmp_path, capsys):
    verdicts = built("verdicts")
    assert [(one["outcome"], len(one["pairs"]), one["difference"]["estimate"]) for one in verdicts] == [
        ("inconclusive", 10, -0.01),
        ("no worse", 1, 0.03),
        ("better", 12, 0.24),
        ("no worse", 12, 0.01),
    ]
    assert verdicts[0]["sentence"].startswith("Steering (by suffix-reft) against fine-tuning is inconclusive")
    assert verdicts[0]["gain_recovered"] == pytest.approx(24 / 25)
    others = {(one["first"], one["second"]): one["difference"]["estimate"] for one in built("comparisons")}
    for state in ("zero-shot", "steered", "fine-tuned"):
        assert others[f"the {state} medical model", f"its {state} twin"] == 0.03
    assert others["the fine-tuned medical model", "its steered twin"] == 0.04
    assert any(first == "steering a larger backbone" for first, _ in others)
    assert "medroberta, against distilroberta (its true twin), by full" in (tmp_path / "out" / "README.md").read_text()
    tables = [capsys.readouterr().out.partition("Verdicts")[0], (tmp_path / "out" / "results.tex").read_text()]
    tables.append((tmp_path / "out" / "README.md").read_text().partition("<!-- /answer -->")[2])
    tables.append((tmp_path / "out" / "index.html").read_text().partition("<main>")[2])
    assert not re.findall("better|worse|inconclusive|equivalent", " ".join(tables))


def test_dev_picks_each_side_whatever_test_says(record, pairs):
    for method, right, score in (
        *(
            ("conditional", 60, 0.8),
            ("suffix-reft", 90, 0.79),
            ("mine", 99, None),
            ("full", 95, 0.8),
            ("lora", 61, 0.9),
        ),
        *(("label-bias", 55, 0.6), ("shuffled-labels", 51, 0.61), ("random-vector", 70, 0.5), ("medassess", 58, 0.7)),
        *(("medassess-global", 80, 0.75), ("probe", 97, 0.95)),
    ):
        record(method, right, setting=method, **({"kind": "steering"} if score is None else dev(score)))
    assert [pairs(number) for number in (0, 2, 3)] == [
        [("conditional", "lora")],
        [("conditional", "shuffled-labels")],
        [("medassess", "shuffled-labels")],
    ]


def test_a_lone_control_is_not_said_to_be_ranked_on_test(long_form, built):
    long_form("zero-shot", 1)
    long_form("medassess", 2, details={"dev_bits_per_byte": 1.2})
    said = [*built("summary")[0]["answers"].values()][2][0]
    assert "medassess against zero-shot" in said and "ranked on test" not in said


def test_a_control_with_no_dev_score_is_ranked_on_test_and_that_is_said(record, built, pairs):
    record("conditional", 80, setting="steered", **dev(0.8))
    record("shuffled-labels", 60, **dev(0.6))
    assert outcomes(built)[2] == "not tested"  # label-bias is the bar
    record("label-bias", 55)
    record("zero-shot", 65, setting="plain")
    assert pairs(2) == [("steered", "plain")]
    assert "ranked on test" in [*built("summary")[0]["answers"].values()][2][0]


def test_more_rows_change_no_verdict(record, built):
    record("medassess", 62, **dev(0.7))
    record("label-bias", 50)
    before = [one | {"pairs": None} for one in built("verdicts")]
    for method in ("medassess-global", "medassess-literal", "probe", "few-shot", "bag-of-words"):
        record(method, 75, **dev(0.75))
    record("zero-shot", 40, **descendant("kqa"))
    for changes in (labels(50), {"partial": True}, {"task": "clinical-tf"}):
        record("medassess", 90, **changes)
        record("label-bias", 50, **changes)
    assert [one | {"pairs": None} for one in built("verdicts")] == before and before[2]["outcome"] == "better"


def test_tasks_count_alike_and_one_at_chance_stays_out_of_the_pool(record, built):
    for task, model, right, score in (
        ("a", "x", 60, 0.7),
        ("a", "y", 80, 0.7),
        ("b", "x", 90, 0.7),
        ("c", "x", 5, 0.6),
    ):
        record("conditional", right, model, task=task, **dev(score))
        record("label-bias", 50, model, task=task)
    verdict = built("verdicts")[2]
    assert verdict["difference"]["estimate"] == 0.3
    assert [one["pooled"] for one in verdict["pairs"]] == [True, True, True, False]
    assert any(note.startswith("The verdicts leave out c, since") for note in built("summary")[0]["notes"])
    record("majority", 50, task="c", **dev(0.4))  # dev's commonest answer is rarer than test's
    assert built("verdicts")[2]["difference"]["estimate"] == 0.05


def test_a_weak_task_and_older_methods_are_owned_up_to(record, built):
    public = {"task": "clinical-tf", "provenance": {"data": {"sources": {"pubmedqa/a.json": "1"}}}}
    record("conditional", 80, **public)
    record("label-bias", 50, **public)
    weak, tasks, methods, older, *_ = built("summary")[0]["notes"]
    assert "settle nothing" in weak and "negation" in weak and "an earlier clinical-tf of 100 test items" in older
    assert "mqp and ktas) have no rows" in tasks and "trained-vector) have no rows" in methods
    record("loreft", 70, task="mqp")
    assert "no rows" not in str(built("summary"))


def test_a_medical_model_meets_its_twin_only_with_the_same_labels_and_method(record, built, pairs):
    def sentence():
        return built("verdicts")[1]["sentence"]

    record("conditional", 70, setting="general", **dev(0.7))
    record("zero-shot", 50)
    record("zero-shot", 90, "bio", **TWIN)
    record("full", 90, "bio", **TWIN, **dev(0.9))
    record("conditional", 90, "bio", **merged(TWIN, {"provenance": {"data": {"hashes": {"train": "others"}}}}))
    record("conditional", 95, **descendant("toy"))  # it has seen these labels twice
    assert "is not tested" in sentence()
    record("conditional", 50, setting="stand-in", **descendant("kqa"), **dev(0.7))
    assert sentence().startswith("The medical model (a stand-in) is worse than its twin: -20.0 points")
    assert "for 3,001 times the compute" in sentence()
    alike = {"provenance": {"model": {"role": "specialist", "twin": "tiny"}}}
    record("conditional", 90, "like", **alike, **dev(0.7))
    assert sentence().startswith("The medical model (only like its twin) is better than its twin: +20.0 points")


def test_the_cost_is_set_against_the_winning_trial_and_then_the_search(record, built):
    for changes in ({}, descendant("kqa")):
        record("label-bias", 50, **changes)
        record("conditional", 77, **changes)
        record("full", 80, **changes, **tuned([0.7, 0.8, 0.75], 2))
    verdict = built("verdicts")[0]
    assert verdict["sentence"].endswith(
        "10% of the compute of fine-tuning's winning trial, or 2.0% of its whole search."
    )
    assert verdict["gain_recovered_interval"][0] < verdict["gain_recovered"] == 0.9


@pytest.mark.parametrize("right", [45, 51])
def test_no_share_is_claimed_of_a_gain_that_is_not_there(record, built, right):
    record("zero-shot", 20)
    record("label-bias", 50)
    record("conditional", 60)
    record("full", right)
    assert built("verdicts")[0]["gain_recovered"] is None


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        (tuned([0.7, 0.8, 0.825], 3), "dev accuracy was still improving, from 80.0 at epoch 2 to 82.5 at 3"),
        (tuned([0.7], 1), "Only one length of training"),
        (tuned([0.7, 0.8, 0.75], 2), None),
        (tuned([0.7, 0.8, 0.8], 3), None),
    ],
)
def test_fine_tuning_that_may_not_have_converged_is_named(record, built, changes, words):
    record("conditional", 70)
    record("full", 60, **changes)
    notes = [note for note in built()[0]["notes"] if "converged" in note or "undertrained" in note]
    assert [words in note for note in notes] == [True] * bool(words)
    assert ("converged for full on tiny" in str(built("summary"))) == bool(words)


def test_fewer_bits_per_byte_is_an_improvement(long_form, built, pairs):
    long_form("full", 5, setting="full", **tuned([1.3, 1.2], 2, "dev_bits_per_byte"))
    assert any("still improving, from 1.300 at epoch 1 to 1.200 at 2" in note for note in built()[0]["notes"])
    for method, bits in (("loreft", 1.1), ("medassess", 1.4)):
        long_form(method, 3, setting=method, details={"dev_bits_per_byte": bits})
    assert pairs(0) == [("loreft", "full")]


def test_capped_rows_have_their_own_table_and_no_verdict(record, built, pairs, tmp_path):
    for count, right in ((50, 90), (100, 65), (320, 70)):
        record("conditional", right, setting=f"steered {count}", **labels(count))
    for count in (50, 320):
        record("full", 60, setting=f"full {count}", **labels(count))
    record("probe", 94, **labels(100))
    assert pairs(0) == [("steered 320", "full 320")]
    ranking, fewer = (tmp_path / "out" / "README.md").read_text().split("With fewer labels")
    assert "| tiny | conditional | 70.0 |" in ranking and "train)" not in ranking
    assert "| tiny | probe (100 train) | 94.0 |" in fewer


def test_the_margin_decides_what_is_no_worse(record, built):
    record("conditional", 50)
    record("label-bias", 51)
    assert [outcomes(built, margin=margin)[2] for margin in (0.03, 0.06)] == ["inconclusive", "no worse"]
    for wrong in (2, 0, float("nan")):
        with pytest.raises(UserError, match="must be a fraction"):
            built(margin=wrong)


def test_rounding_never_puts_an_intervals_end_on_the_wrong_side():
    assert bounds((-0.0002, 0.05), 0.03) == "-0.020 to +5.0"
    assert bounds((-0.0298, 0.0004), 0.03) == "-2.980 to +0.040"


def test_transfer_pairs_tuned_weights_with_their_base_on_other_tasks(record, long_form, built):
    record("zero-shot", 50)
    record("zero-shot", 90, provenance={"dtype": "bfloat16"})
    record("zero-shot", 35, **descendant("essays"))
    record("zero-shot", 80, **descendant("toy"))
    record("zero-shot", 40, **descendant("essays", "lonely"))
    long_form("zero-shot", 3)
    long_form("zero-shot", 5, **descendant("toy"))
    assert [(one["fitted_on"], one["metric"], one["difference"]["estimate"]) for one in built("transfer")] == [
        (["essays"], "accuracy", -0.15),
        (["toy"], "completeness", 0.2),
    ]
