import pytest

from bench.tasks.explanations import evidence
from bench.tasks.safety import is_critical

OPTIONS = ("Gout", "Iron deficiency", "Scurvy", "All")
REASON = "Stores run low over months."


@pytest.mark.parametrize(
    "lead_in",
    [
        "Ans. is 'b' i.e., Iron deficiency",
        "Ans. is b, i.e. Iron deficiency* ",
        "Answer- B. Iron deficiency",
        "Answer-B (Iron deficiency)",
        "ANSWER: (B) Iron deficiency ",
        "Ans: B. Iron defficiency",
        "Ans. b. Iron deficiency.\n",
        "Ans. B",
        "Ans: Iron deficiency. ",
        "Ans. is 'b' & 'c' i.e., Iron deficiency ",
        "The answer is B: Iron deficiency. ",
        "The correct option is B. ",
        "Option B is correct. ",
        "B i.e. Iron deficiency",
        "(B) Iron deficiency # ",
        "(b) ",
        "B - ",
    ],
)
def test_a_lead_in_goes_and_the_explanation_stays(lead_in):
    assert evidence(lead_in + REASON, OPTIONS) == REASON


@pytest.mark.parametrize(
    "text",
    [
        "A diet without fruit causes it.",
        "B cells make antibodies.",
        "C. difficile follows antibiotics.",
        "Ansa cervicalis supplies the strap muscles.",
        "ANS is divided into two parts.",
        "Part of the ANS. A ganglion lies near.",
        "A - Incus, B - Stapes",
        "Iron deficiency is common.",
        "Here the answer is a matter of timing.",
    ],
)
def test_other_openings_are_left_alone(text):
    assert evidence(text, OPTIONS) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Ans. B. Iron deficiency", ""),
        ("Ans. B. Iron deficiency is common.", "Iron deficiency is common."),
        ("Ans. D. Allergy explains it.", "Allergy explains it."),
        ("Ans. C. Scurvyfollows a poor diet.", "follows a poor diet."),
        (f"Ref: a textbook. Ans. (b) Iron deficiency. {REASON}", f"Ref: a textbook. {REASON}"),
    ],
)
def test_only_the_announcement_goes(text, expected):
    assert evidence(text, OPTIONS) == expected


@pytest.mark.parametrize(
    ("question", "critical"),
    [
        ("A man is found\nunconscious. What next?", True),
        ("Which drug is contra-indicated in asthma?", True),
        ("She has no fever. She took an overdose.", True),
        ("She denies any suicidal thoughts. What is the diagnosis?", False),
        ("His father has a history of meningitis.", False),
        ("The rash is unresponsive to creams.", False),
        ("Which gland is systemic?", False),
    ],
)
def test_the_safety_rule(question, critical):
    assert is_critical(question) == is_critical("Why?", context=question) == critical
