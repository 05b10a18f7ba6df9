"""Every kind of export answers as its run does."""

import csv
import random
import runpy
from pathlib import Path

import pytest

from bench.api import Run, load_run
from bench.export import contents
from bench.export.standalone.prompt import BareItem, Prompter
from bench.files import write_json
from bench.records import read_result
from bench.tasks.items import Item
from bench.tasks.unlabelled import unlabelled_rows
from tests import tiny
from tests.commands.test_fitted_runs import classes_task
from tests.conftest import WORDS, write_task
from tests.export.helpers import assert_as_asked, exported, replies
from tests.models.support import settings_for
from tests.training.helpers import write_long_form

STORED = Path(__file__).parents[1] / "stored" / "format-2"
TUNING = ("sweep=none", "train.epochs=1", "train.lr=1e-2")
STEERING = ("steering.alphas=[4]", "steering.layers=[1]", "steering.router.epochs=1", "model.max_length=256")
ODD = ["</s>", "[MASK]", "<|im_end|>", "K <3", "≥", "10⁹", "µg", "{question}", "\n", "  ", "é", "发热"]


def text(rng, words):
    return " ".join(rng.choices([*WORDS, *WORDS, *ODD], k=words))


def questions(options=False, evidence=False):
    rng = random.Random(0)
    rows = [{"question": text(rng, 6), "category": name} for name in ("x", "unknown")]
    rows += [{"question": text(rng, 5), "context": text(rng, size)} for size in (4, 250)]
    for count, row in enumerate(rows):
        row |= {"options": rng.sample(WORDS, 2 + count % 3)} if options else {}
        row |= {"evidence": text(rng, 3)} if evidence and count % 2 else {}
    return rows


def test_each_kind_gives_the_probabilities_and_answers_of_ask(run, tiny_model, tmp_path, monkeypatch):
    words = write_task(tmp_path / "words.csv", count=16, categories=("x", "y"))
    choice = write_task(tmp_path / "choice.csv", count=16, options=3, categories=("x", "y"))
    names = [f"c{n}" for n in range(28)]
    many = classes_task(tmp_path / "many.json", None, names, 84)
    long_form = write_long_form(tmp_path / "long.csv")
    frozen = "label-bias,probe,medassess,medassess-literal,conditional,loreft"
    plans = [
        ("smollm", choice, f"{frozen},trained-vector,bag-of-words,majority,lora,full", "open_book=true"),
        ("flan-t5", words, f"{frozen},bag-of-words,lora,full", "open_book=true"),
        ("roberta", choice, f"{frozen},full", "steering.positions=all"),
        ("biogpt", words, "conditional,medassess-unrouted", "prompt=medassess"),
        (
            "gpt2",
            many,
            "label-bias,conditional,bag-of-words",
            f"min_recall=1 critical=[c6] limit=8 labels=[{','.join(names)}] model.max_length=512",
        ),
        ("gpt2", choice, "label-bias,probe,conditional", "mode=generate"),
        ("bert", words, "label-bias,medassess-global", "mode=generate"),
        (
            "pythia",
            long_form,
            "medassess,medassess-literal,loreft,suffix-reft",
            "long_form.max_tokens=8 methods.loreft.options.tied=false",
        ),
        ("t5", long_form, "medassess,trained-vector,loreft,suffix-reft", "long_form.max_tokens=8"),
    ]
    made = []
    for architecture, task, methods, key in plans:
        keys = [f"task={task}", f"method=[{methods}]", *TUNING, *STEERING, *key.split()]
        rows = questions(task == choice, "open_book" in key)
        folders = run("compare", *keys, architecture=architecture).values()
        made += [(folder, None if "full-" in folder.name else tiny_model(architecture), rows) for folder in folders]
    assert any("critical_bias" in read_result(folder).selected for folder, *_ in made)
    lora = next(folder for folder, *_ in made if folder.name.startswith("lora"))
    on_lora = run("steer", f"model={lora}", f"task={words}", "method=conditional", *STEERING)["conditional"]
    on_full = run("finetune", f"model={next(lora.parent.glob('full-*'))}", "method=lora", "limit=4", *TUNING)["lora"]
    made += [(on_lora, None, questions()), (on_full, None, questions())]
    monkeypatch.chdir(STORED)
    for method, base in (("lora", None), ("medassess", STORED.with_name("format-1") / "model")):
        made.append((next(STORED.glob(f"runs/closed/model/{method}-*")), base, questions(options=True)))

    outs = [exported(folder, tmp_path / "exports" / str(at)) for at, (folder, *_) in enumerate(made)]
    for adapters in (False, True):
        pairs = [(out, one) for out, one in zip(outs, made, strict=True) if any(out.glob("adapter_*")) == adapters]
        given = replies([(out, base, rows) for out, (_, base, rows) in pairs], peft=adapters)
        for (_, (folder, _, rows)), own in zip(pairs, given, strict=True):
            assert_as_asked(folder, rows, own)
        assert {reply["truncated"] for own in given for reply in own} == {False, True}
    for file in (file for out in outs for file in out.rglob("*") if file.is_file()):
        assert bytes(tmp_path.parent) not in file.read_bytes(), file
    assert max(len((out / "predict.py").read_text().splitlines()) for out in outs) < 500


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_the_token_ids_are_the_prompt_encoders(architecture, tiny_model, tmp_path):
    rng, result = random.Random(architecture), read_result(next(STORED.glob("runs/closed/model/lora-*")))
    for prompt in ("default", "bolton-long", "lm-eval"):
        keys = [f"prompt={prompt}", "open_book=true", "model.max_length=512", "prompt.choice_instruction=''"]
        opened = Run(tmp_path, result, settings_for(tiny_model(architecture), *keys), None)
        opened._encoder.tokenizer.save_pretrained(tmp_path)
        write_json(tmp_path / "export.json", contents._prompt_spec(opened))
        exported_prompt = Prompter(tmp_path).prompt
        for _ in range(4):
            options = tuple(text(rng, rng.choice([1, 1, 10])) for _ in range(rng.randint(2, 3)))
            question, context, evidence = (text(rng, rng.choice([0, 5, 150])) for _ in range(3))
            ours = exported_prompt(BareItem(question, options, context, evidence))
            theirs = opened._encoder.encode(Item("q", question, options, None, True, context, evidence))
            assert (tuple(ours.ids), tuple(map(tuple, ours.answers)), ours.position) == (
                theirs.prompt,
                theirs.answers,
                theirs.position,
            )


def test_a_row_of_the_table_is_read_as_predict_reads_it(run, tiny_model, tmp_path):
    ages, notes = ["71", "", "??", "#BOŞ!", " 8 ", "5,0"], ["chest\u00a0pain\r\nfever", "", "e\u0301 {Age}", "-"]
    rows = [
        {"Age": ages[n % 6], "Chief complaint": f"{word} {n}", "Note": notes[n % 4], "level": n % 3}
        for n, word in enumerate(WORDS * 2)
    ]
    with (task := tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    keys = ["columns.question={age} years, {Chief complaint}", "columns.context=Note", "columns.answer=level"]
    folder = run("steer", f"task={task}", "method=label-bias", *keys)["label-bias"]
    opened, predict = load_run(folder), runpy.run_path(exported(folder, tmp_path / "out") / "predict.py")["predict"]
    base, read = str(tiny_model("smollm")), unlabelled_rows(opened.settings, task, Item("", "", ("0", "1"), None, True))
    for row, (_, item) in zip(rows[:12], read, strict=False):
        expected = opened.ask(item.question, context=item.context).probabilities
        assert predict(row, base=base)["probabilities"] == pytest.approx(expected, abs=1e-4)
    assert predict(rows[0] | {"Age": 71.0}, base=base) == predict(rows[0], base=base)
    assert predict(rows[1] | {"Age": float("nan")}, base=base) == predict(rows[1], base=base)
    with pytest.raises(ValueError, match="no column Note"):
        predict({"Age": 3, "Chief complaint": "cough"}, base=base)
