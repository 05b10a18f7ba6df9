from dataclasses import replace
from functools import partial

import pytest
import torch
from filelock import FileLock
from transformers import AutoModelForSeq2SeqLM, AutoModelForSequenceClassification, AutoTokenizer, DebertaV2Config

from bench.errors import UserError
from bench.models.backend import classifier_kernels
from bench.models.batching import pad
from bench.models.fast import deberta
from bench.models.judges import verifier_for
from bench.models.verifier import NliVerifier, _encoded
from bench.settings.compose import compose
from bench.tasks.items import Item
from tests.models.support import items


def opened(given, out, *keys):
    return verifier_for(compose("evaluate", [f"verifier={given}", f"out={out}", "dtype=float32", *keys])[0]).fresh()


def test_support_equals_the_models_own_judgement_and_is_computed_once(tiny_model, tmp_path, monkeypatch):
    path = str(tiny_model("nli"))
    model, tokenizer = AutoModelForSequenceClassification.from_pretrained(path), AutoTokenizer.from_pretrained(path)

    def chance(verdict, premise, hypothesis):
        logits = model(**tokenizer(premise, hypothesis, return_tensors="pt")).logits[0]
        return float(logits.detach().softmax(0)[model.config.label2id[verdict]])

    def favoured(item):
        if item.lettered:
            hypotheses = [f"{item.question} The answer is: {option}" for option in item.options]
            chances = [chance("entailment", item.evidence, hypothesis) for hypothesis in hypotheses]
        elif item.question.endswith("?"):
            chances = [chance("entailment", item.evidence, f"{item.question} {reply}.") for reply in ("Yes", "No")]
        else:
            chances = [chance(verdict, item.evidence, item.question) for verdict in ("entailment", "contradiction")]
        return item.options[chances.index(max(chances))]

    words = [replace(item, question=item.question[: 9 * n + 9] + ".?"[n % 2]) for n, item in enumerate(items(12))]
    asked = [(item, option) for item in words + items(3, lettered=True) for option in (0, 1)]
    expected = [item.options[option] == favoured(item) for item, option in asked]
    assert set(expected) == {True, False}
    assert opened(path, tmp_path).supports(asked) == expected
    monkeypatch.setattr(NliVerifier, "_judge", None)
    assert opened(path, tmp_path).supports(asked) == expected
    assert not any(words[0].evidence in file.read_text() for file in tmp_path.glob(".cache/*"))


@pytest.mark.parametrize(
    ("changes", "shortened"),
    [
        ({}, True),
        ({"position_buckets": -1, "max_relative_positions": 6, "position_biased_input": True}, True),
        ({"share_att_key": False}, False),
        ({"pos_att_type": ["c2p"]}, False),
        ({"conv_kernel_size": 3}, False),
    ],
)
@torch.no_grad()
def test_a_deberta_classifier_gives_its_own_logits_for_rows_of_any_length(changes, shortened):
    sizes = {"vocab_size": 50, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 24}
    sizes |= {"hidden_size": 16, "pooler_hidden_size": 16, "initializer_range": 0.5, "type_vocab_size": 2}
    v3 = {"relative_attention": True, "share_att_key": True, "pos_att_type": ["p2c", "c2p"], "position_buckets": 8}
    v3 |= {"norm_rel_ebd": "layer_norm", "position_biased_input": False, "max_position_embeddings": 40}
    torch.manual_seed(0)
    model = AutoModelForSequenceClassification.from_config(DebertaV2Config(**sizes, **v3 | changes)).eval()
    ids, mask = pad([torch.randint(1, 50, (length,)).tolist() for length in (3, 40, 17, 1)], 0)
    inputs = {"input_ids": ids, "attention_mask": mask.long(), "token_type_ids": ids % 2}
    own = model(**inputs).logits
    with classifier_kernels(model, "auto"):
        assert ("forward" in vars(model.deberta)) == deberta.suits(model) == shortened
        torch.testing.assert_close(model(**inputs).logits, own, atol=1e-4, rtol=0)
    assert own.std(0).min() > 0.01
    rounded = model.bfloat16()(**inputs).logits
    with classifier_kernels(model, "auto"):
        assert (model(**inputs).logits - own).abs().max() < 2 * (rounded - own).abs().max()


def test_a_command_that_is_judging_keeps_no_other_waiting(tiny_model, tmp_path, monkeypatch):
    first, second = (opened(tiny_model("nli"), tmp_path) for _ in range(2))
    pairs, plain, inner = [("fever", "pain"), ("dose", "drug")], NliVerifier._judge, []

    def judging(self, asked):
        if self is first:
            inner.extend(second.judge(pairs[1:]))
        yield from plain(self, asked)

    monkeypatch.setattr("bench.models.verifier.FileLock", partial(FileLock, timeout=0))
    monkeypatch.setattr(NliVerifier, "_judge", judging)
    outer = first.judge(pairs[:1])
    monkeypatch.setattr(NliVerifier, "_judge", None)
    assert first.judge(pairs) == outer + inner


def test_no_evidence_is_null_and_an_unreadable_answer_is_unsupported(tiny_model, tmp_path):
    verifier, item = opened(tiny_model("nli"), tmp_path), items()[0]
    assert verifier.supports([(replace(item, evidence=""), 0), (item, None)]) == [None, False]


def test_a_model_that_is_no_verifier_is_refused(tiny_model, run):
    with pytest.raises(UserError, match="entailment"):
        run("evaluate", f"verifier={tiny_model('roberta')}")


def test_a_pair_that_is_too_long_keeps_its_answer_and_is_counted(tiny_model, tmp_path):
    path, long = str(tiny_model("nli")), "the patient is old " * 200
    item = replace(items(lettered=True)[0], question=long, evidence=long)
    for _ in ("judged", "cached"):
        verifier = opened(path, tmp_path)
        assert verifier.supports([(item, option) for option in range(3)]).count(True) == 1
        verifier.supports([(items()[0], 0)])
        assert len(verifier.truncated) == 3


@pytest.mark.parametrize(("premise", "claim", "kept"), [(90, 10, (50, 10)), (10, 90, (10, 50)), (90, 90, (30, 30))])
def test_a_premise_loses_its_end_and_a_claim_its_start(tiny_model, premise, claim, kept):
    tokenizer = AutoTokenizer.from_pretrained(tiny_model("nli"))
    encoded, cut = _encoded(tokenizer, " high" + " is" * (premise - 1), " is" * (claim - 1) + " low", limit=64)
    parts = encoded.sequence_ids()  # four of the tokens are special
    assert (parts.count(0), parts.count(1), cut) == (*kept, True)
    assert tokenizer.decode([encoded.input_ids[1], encoded.input_ids[-2]]) == " high low"


def test_an_instruction_models_verdicts_are_its_own_probabilities_of_the_three_replies(tiny_model, tmp_path):
    path, pairs = tiny_model("flan-t5"), [("the patient is old", "the fever is high"), ("low dose", "the dose is low")]
    model, verifier = AutoModelForSeq2SeqLM.from_pretrained(path), opened(path, tmp_path)
    for (text, claim), found in zip(pairs, verifier.judge(pairs), strict=True):
        encoded = verifier._backbone.encoder.encode(Item("", claim, ("True", "False", "Unknown"), None, context=text))
        assert encoded.text.startswith(f"Text: {text}\n\nClaim: {claim}\n")
        with torch.no_grad():
            losses = [
                model(torch.tensor([encoded.prompt]), labels=torch.tensor([r])).loss * len(r) for r in encoded.answers
            ]
        assert found == pytest.approx(torch.stack(losses).neg().log_softmax(0).tolist(), abs=1e-4)
    verifier.judge([("the patient is old " * 600, "the fever is high")])
    assert len(verifier.truncated) == 1
