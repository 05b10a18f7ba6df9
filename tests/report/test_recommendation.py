import pytest

from tests.report.conftest import triage_rows


def test_the_five_sentences(triage, nurses, said):
    triage("zero-shot", 60, flops=0)
    triage("majority", (0, 100, 100), flops=0)
    triage("bag-of-words", 35, 0.62, 1e9)
    triage("conditional", (10, 20, 30), 0.80)
    triage("full", (10, 20, 27), 0.81, 5e13)
    nurses((12, 22, 29))
    assert said() == [
        "Choose conditional on tiny, which costs less than full fine-tuning and cannot be told apart from it on the "
        "400 dev cases set aside for choosing.",
        "On 300 test cases it was right 80.0% of the time: 1.0 points above nurses (-0.7 to +2.7), 1.0 points below "
        "full fine-tuning (-2.9 to +0.9), 15.0 points above bag-of-words (+10.8 to +19.2) and 46.7 points above always "
        "giving the commonest answer (+40.2 to +53.1).",
        "It took 10 seconds to learn from the labelled cases, and takes 40 milliseconds for each answer, against 8.3 "
        "minutes and 40 milliseconds for full fine-tuning.",
        "It got 10 of the 100 critical cases wrong (nurses: 12) and rated 30 of all 300 cases less urgent than they "
        "were (nurses: 34).",
        "Its true accuracy is probably 75.1% to 84.1% (the 95% interval).",
    ]


def test_dev_chooses_and_a_row_that_did_better_on_test_is_owned_up_to(triage, said):
    triage("conditional", 25, 0.85)
    triage("probe", 10, 0.70)
    triage("medassess", 40, 0.75)
    first, second, *_ = said()
    assert first == "Choose conditional on tiny, which scored best of 3 on the 400 dev cases set aside for choosing."
    assert "15.0 points below probe (-19.2 to -10.8)" in second


@pytest.mark.parametrize(
    ("wrong", "dev", "flops", "chosen"),
    [
        ((10, 20, 20), 0.79, 1e12, "conditional"),
        ((10, 20, 20), 0.77, 1e12, "full fine-tuning"),  # over one standard error behind on dev
        ((10, 20, 20), 0.79, 4.9e13, "full fine-tuning"),  # hardly cheaper
        ((10, 40, 40), 0.79, 1e12, "full fine-tuning"),  # clearly worse on test
        ((30, 10, 10), 0.79, 1e12, "full fine-tuning"),  # as accurate, and clearly less safe
    ],
)
def test_a_cheaper_method_is_preferred_only_if_it_is_as_good(triage, said, wrong, dev, flops, chosen):
    triage("full", (10, 20, 20), 0.80, 5e13)
    triage("conditional", wrong, dev, flops)
    assert said()[0].startswith(f"Choose {chosen} on tiny,")


@pytest.mark.parametrize(("wrong", "how"), [(20, "costs less than full"), (5, "scored best of 2 on the test cases")])
def test_a_choice_on_test_says_that_it_flatters(triage, said, wrong, how):
    triage("zero-shot", wrong, flops=0)
    triage("full", 20, 0.8, 5e13)
    assert said()[0].startswith(f"Choose zero-shot on tiny, which {how}") and "flatter" in said()[0]


def test_a_choice_in_cross_validation_says_that_it_flatters(triage, said):
    for method, dev in (("probe", 0.8), ("conditional", 0.7)):
        triage(method, 20, dev, details={"folds": [{}] * 5})
    assert "cross-validation" in said()[0] and "flattered" in said()[0]


def test_controls_and_constant_rows_are_never_chosen(triage, said):
    for control in ("shuffled-labels", "question-only", "evidence-only"):
        triage(control, 5, 0.99, 1e9)
    triage("medassess", (0, 100, 100), 0.98, rows=[row | {"predicted": 0} for row in triage_rows((0, 0, 0))])
    assert said()[0].startswith("No method can be recommended, since each gives one answer")
    triage("probe", 30, 0.7)
    assert said()[0].startswith("Choose probe on tiny")


def test_it_says_when_nothing_beats_the_commonest_answer_or_bag_of_words(triage, said):
    triage("conditional", 65, 0.4)
    assert said()[0].startswith("No method can be recommended: conditional on tiny")
    assert said()[0].endswith("is not clearly more accurate than always giving the commonest answer.")
    triage("bag-of-words", 30, 0.7, 1e9)
    assert said()[0].startswith("Choose bag-of-words, which scored best")
    assert "no language model is clearly more accurate than bag-of-words" in said()[0]


@pytest.mark.parametrize(
    ("wrong", "fault"),
    [((20, 5, 5), "less accurate"), ((2, 29, 29), "more critical cases wrong"), ((20, 2, 38), "less urgent")],
)
def test_better_answers_from_elsewhere_are_not_replaced(triage, nurses, said, wrong, fault):
    triage("conditional", 20, 0.8)
    nurses(wrong)
    assert said()[0].startswith("Do not replace nurses: the best candidate") and fault in said()[0]
    assert "; that is conditional on tiny" in said()[0]


def test_a_trial_on_the_starter_set_with_few_cases_says_all_of_that(triage, said):
    note = {"data": {"note": "model-written and model-labelled; not for clinical claims"}}
    triage("conditional", 0, 0.9, rows=triage_rows((10, 10, 10))[::5], partial=True, provenance=note)
    first, *_, last = said()
    assert first.startswith("Decide nothing from this, since this is a partial run") and "model-written" in first
    assert last.endswith("60 test cases are too few to rely on; 20 critical cases are too few to judge safety.")


def test_macro_f1_and_a_recall_floor_choose_as_they_did_within_each_method(triage, said):
    triage("conditional", 20, 0.9, details={"dev_macro_f1": 0.6})
    triage("probe", 20, 0.8, details={"dev_macro_f1": 0.7})
    assert said()[0].startswith("Choose probe on tiny, which scored best of 2 by macro-F1")
    floor = {"settings": {"min_recall": 0.9}}
    triage("medassess", 20, 0.7, details={"dev_recall": 0.92}, provenance=floor)
    triage("lora", 20, 0.9, details={"dev_recall": 0.85}, provenance=floor)
    assert said()[0].startswith("Choose medassess on tiny") and "got 90% of its critical cases right" in said()[0]


def test_long_form_answers_are_called_automatic_scores(long_form, said):
    long_form("zero-shot", 1, cost={"fit_flops": 0})
    long_form("medassess", 2, details={"dev_bits_per_byte": 1.2})
    for seed in range(2):
        long_form("full", 6, seed=seed, selected={"dev_bits_per_byte": 0.9}, cost={"fit_flops": 5e13})
    first, second, _, misses, last = said()
    assert "review is full fine-tuning on tiny" in first and "covered 65.0% of what the reference answers say" in second
    assert misses.startswith("On average over 2 repeats, it contradicted the reference in 5 of 40 answers")
    assert "no clinician has read the answers" in last


def test_answers_that_loop_are_not_put_before_clinicians(long_form, said):
    long_form("full", 6, item={"repetition": 0.9}, selected={"dev_bits_per_byte": 0.9})
    assert said()[0].startswith("No method can be recommended: full fine-tuning on tiny")
    assert said()[0].endswith("mostly repeats itself in 40 of its 40 answers.")
    long_form("medassess", 2, item={"repetition": 0.1}, details={"dev_bits_per_byte": 1.2})
    assert "review is medassess on tiny" in said()[0]


@pytest.mark.parametrize(
    ("kappa", "found", "sentence", "expected"),
    [
        (0.7, 9, 3, "in 5 of 40 answers (zero-shot: 5)"),
        (0.7, 3, 3, "critical cases wrong, by a verifier that has not been shown to find such mistakes."),
        (0.2, 9, 0, "No method can be recommended, since the verifier agrees too little with medical annotators."),
    ],
)
def test_a_recommendation_rests_only_on_what_the_verifier_can_judge(long_form, said, kappa, found, sentence, expected):
    agreement = {"kappa": kappa, "pairs": 205, "contradictions": 12, "found": found, "false_alarms": 2}
    for method, covered in (("zero-shot", 1), ("full", 6)):
        long_form(method, covered, provenance={"verifier": {"agreement": agreement}})
    assert expected in said()[sentence]


def test_unscored_answers_get_no_recommendation(long_form, said):
    long_form("full", 6, item=dict.fromkeys(["entailed", "statements", "covered", "contradicts"]))
    assert said()[0].startswith("No method can be recommended") and "review export" in said()[1]
