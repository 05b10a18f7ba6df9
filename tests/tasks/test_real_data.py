"""The counts that the sources publish, on their real files."""

import re
from collections import Counter, defaultdict
from pathlib import Path

import pytest

from bench.records import read_run
from bench.tasks.items import TRUE_FALSE
from bench.tasks.loading import load_folds, load_task, pooled, read_given_answers, stored_items
from tests.tasks.helpers import SHARED, everything, needs_shared, settings, typed

pytestmark = needs_shared


def load(name):
    return load_task(settings(name, data_dir=SHARED))


@pytest.mark.parametrize(
    ("name", "golds"),
    [("medqa", [353, 309, 346, 265]), ("medmcqa", [1348, 1085, 925, 825]), ("pubmedqa", [276, 169, 55])],
)
def test_official_test_splits_are_whole(name, golds):
    task = load(name)
    assert Counter(one.gold for one in task.test) == dict(enumerate(golds))
    assert len({one.id for one in everything(task)}) == len(everything(task))
    assert sum(one.safety_critical for one in task.test) < 0.1 * len(task.test)


def test_medmcqa_evidence_does_not_open_with_the_key():
    evidence = [one.evidence for one in load("medmcqa").test if one.evidence]
    assert len(evidence) > 2150  # of 2,206 explanations, a few of which hold nothing but the key
    assert not [text for text in evidence if re.match(r"\W*ans(wer)?\b", text, re.IGNORECASE)]


@pytest.mark.parametrize(
    ("name", "questions", "referenced", "digest"),
    [
        ("healthsearchqa", 3156, 0, "f9a08e03f059"),
        ("liveqa", 104, 104, "2efd10810e5c"),
        ("medicationqa", 647, 634, "0678804df569"),
        ("kqa", 201, 201, "7756d2621a34"),
    ],
)
def test_long_form_sets_are_whole_and_still_the_items_of_earlier_records(name, questions, referenced, digest):
    task = load(name)
    assert (len(task.test), sum(bool(one.reference) for one in task.test)) == (questions, referenced)
    assert task.provenance["hashes"]["test"].startswith(digest)
    assert not [one.id for one in task.test if re.search(r'^\d*,|^"[^"]*"$|\\', one.question)]


def test_clinical_tf():
    task = load("clinical-tf")
    items = everything(task)
    assert task.provenance["counts"] == settings("clinical-tf").task.counts
    assert Counter((one.category, one.gold) for one in items) == {
        ("literature", 0): 552, ("literature", 1): 338,
        ("patient-facing", 0): 202, ("patient-facing", 1): 125,
        ("triage", 0): 81, ("triage", 1): 81,
    }  # fmt: skip
    assert all(one.options == TRUE_FALSE and not one.lettered and one.evidence for one in items)
    groups = [{one.group for one in split} for split in (task.train, task.dev, task.test)]
    assert sum(map(len, groups)) == len(set().union(*groups))


def test_a_diagnosis_has_one_group_and_no_urgency():
    groups = defaultdict(set)
    for one in everything(load("clinical-tf")):
        if one.category == "triage":
            groups[one.evidence.lower()].add(one.group)
    assert all(len(names) == 1 for names in groups.values())
    assert not [text for text in groups if re.search("emergen|severe|self.care", text)]


def test_no_vignette_holds_a_note_for_graders():
    assert not [one.id for one in everything(load("clinical-tf")) if re.search("(?i)centor|in study", one.context)]


def test_a_released_clinical_tf_run_finds_the_items_that_it_had():
    result, predictions = read_run(Path(__file__).with_name("released-clinical-tf"))
    ids = [one["id"] for one in predictions]
    items = stored_items(settings("clinical-tf", data_dir=SHARED), result.provenance["data"], ids)
    assert len(ids) == 281 and [one.gold for one in items] == [one["gold"] for one in predictions]


@pytest.mark.parametrize(
    ("name", "digest"), [("evidence-inference", "fe4464a62a3d"), ("mqp", "9472ae05f154"), ("ktas", "5ccea48e103d")]
)
def test_the_splits_and_wording_are_fixed(name, digest):
    data = load(name).provenance
    assert data["counts"] == settings(name).task.counts and data["hashes"]["test"].startswith(digest)


def test_the_nurses_put_34_of_the_246_emergent_visits_lower():
    keys = settings("ktas", data_dir=SHARED)
    task = pooled(load_folds(keys.model_copy(update={"folds": 3})))
    nurses = zip(task.test, read_given_answers(keys, task, None, None), strict=True)
    assert Counter(level > 0 for one, level in nurses if one.safety_critical) == {False: 212, True: 34}


def test_the_ktas_file_goes_in_as_it_is():
    keys = ["columns.question={Age} years, {Chief_complain}, pain {NRS_pain}", "columns.answer=KTAS_expert"]
    keys += ["columns.group=none", "encoding=cp1254", "labels=[1,2,3,4,5]", "critical=[1,2]"]
    task = typed(SHARED / "ktas" / "data.csv.gz", *keys, "all_test=true")
    assert Counter(one.gold for one in task.test) == dict(enumerate([26, 220, 487, 459, 75]))
