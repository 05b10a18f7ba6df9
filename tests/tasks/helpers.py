"""Settings and invented items for the task tests."""

import random
from pathlib import Path

import pytest
import yaml

from bench.files import CONF
from bench.settings.schema import Settings, TaskSettings
from bench.tasks.items import TRUE_FALSE, Item

SHARED = Path(__file__).parents[3] / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the public data is not in ../shared/data")


def settings(task, **keys):
    """Only the keys that loading reads. `task` is a name or a file."""
    if isinstance(task, Path):
        task = TaskSettings(name=task.stem, path=task)
    else:
        task = TaskSettings(**yaml.safe_load((CONF / "task" / f"{task}.yaml").read_text()))
    defaults = {"data_dir": None, "seed": 0, "train_size": None, "limit": None, "open_book": False}
    return Settings.model_construct(task=task, **defaults | keys)


def everything(task):
    return [*task.train, *task.dev, *task.test]


def sentence(seed, words=8):
    chance = random.Random(str(seed))
    return " ".join(f"w{chance.randrange(10**5)}" for _ in range(words))


def item(name, question=None, options=TRUE_FALSE, gold=0, **rest):
    return Item(str(name), question or sentence(name), options, gold, lettered=options != TRUE_FALSE, **rest)
