import random
from itertools import pairwise

import pytest

from bench.tasks.duplicates import without_leaks
from tests.tasks.helpers import item, sentence

EXACT, NEAR = "duplicate of a dev or test item", "near duplicate of a dev or test item"
DRUGS, OTHERS = ("aspirin", "heparin", "insulin", "digoxin"), ("femur", "tibia", "ulna", "radius")
LONG = sentence("long", 40)
STEM = "Which of the following is true?"


@pytest.mark.parametrize(
    ("train", "held", "reason"),
    [
        (item(1, "Is it  SAFE?"), item(2, "is it safe"), EXACT),
        (item(1, "Is it safe?", gold=1), item(2, "Is it safe?"), EXACT),
        (item(1, STEM, DRUGS[::-1]), item(2, STEM, DRUGS), EXACT),
        (item(1, f"Aged 45 {LONG}", DRUGS), item(2, f"Aged 46 {LONG}", DRUGS), NEAR),
        (item(1, STEM, ("morphine", *DRUGS[1:])), item(2, STEM, DRUGS), NEAR),
        (item(1, LONG, (DRUGS[0], *OTHERS[1:])), item(2, LONG, DRUGS), NEAR),
        (item(1, STEM, OTHERS), item(2, STEM, DRUGS), None),
        (item(1, STEM, (*OTHERS, "All of these"), 4), item(2, STEM, (*DRUGS, "All of these"), 4), None),
        (item(1, "Treat Na <120?"), item(2, "Treat Na >120?"), None),
        (item(1, "Is it urgent?", context=LONG), item(2, "Is it urgent?", context=sentence(3, 40)), None),
        (item(1, "Is it urgent?", context=LONG), item(2, "Is it catching?", context=LONG), None),
    ],
)
def test_what_counts_as_a_duplicate(train, held, reason):
    assert without_leaks([train], [held]) == (([], {reason: 1}) if reason else ([train], {}))


def test_a_near_duplicate_is_found_among_many_items_with_the_same_stem():
    held = [item(number, STEM, tuple(sentence(number, 4).split())) for number in range(300)]
    train = [item(f"t{one.id}", STEM, ("other", *one.options[1:])) for one in held]
    assert without_leaks(train, held) == ([], {NEAR: 300})


@pytest.mark.parametrize("seed", range(4))
def test_the_index_finds_what_comparing_every_pair_finds(seed):
    chance = random.Random(seed)
    held = [item(number, sentence((seed, number), chance.randint(5, 60))) for number in range(60)]
    train = []
    for one in held:
        words = one.question.split()
        for _ in range(chance.randint(0, 4)):
            words[chance.randrange(len(words))] = chance.choice(chance.choice(held).question.split())
        train.append(item(f"t{one.id}", " ".join(words)))

    def jaccard(one, other):
        first, second = (set(pairwise(["", *each.question.split(), ""])) for each in (one, other))
        return len(first & second) / len(first | second)

    expected = [one for one in train if all(jaccard(one, other) < 0.8 for other in held)]
    assert 0 < len(expected) < len(train)
    assert without_leaks(train, held)[0] == expected
