"""What conf/ and recipes/ offer."""

from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

import yaml
from pydantic import Field, ValidationError

from bench.errors import UserError, unknown
from bench.files import CONF, RECIPES
from bench.settings.base import Frozen

ENTRY_POINTS = "tunesteer.methods"
METHOD_FILE = "method.py"  # a run's copy of a user's method


class Recipe(Frozen):
    """Models × tasks × methods × seeds. Each command's defaults are a recipe too."""

    about: str = ""
    models: tuple[str, ...] = ()
    tasks: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()
    seeds: tuple[int, ...] = ()
    settings: dict[str, Any] = Field(default_factory=dict)
    report: Literal["table", "paper"] = "table"
    always: tuple[str, ...] = ()  # methods that `method=` does not replace
    closed_only: tuple[str, ...] = ()  # those of `methods` that a long-form task gets only by `method=`
    bare: str | None = None  # the recipe that a command runs when given no model, task or recipe
    parts: tuple["Recipe", ...] = ()  # run one after another, each as a change to this recipe

    def changed(self, other: "Recipe") -> "Recipe":
        given = {name: getattr(other, name) for name in other.model_fields_set}
        reset = {"parts": ()} | ({"closed_only": ()} if "methods" in given else {})
        return self.model_copy(update=reset | given | {"settings": self.settings | other.settings})

    def flattened(self) -> list["Recipe"]:
        return [one for part in self.parts for one in self.changed(part).flattened()] or [self]


def entries(group: str) -> dict[str, Path]:
    folder = RECIPES if group == "recipe" else CONF / group
    return {path.stem: path for path in sorted(folder.glob("*.yaml"), key=lambda path: path.stem)}


def named(group: str, name: str, hint: str = "") -> str:
    if name.lower() not in entries(group):
        raise unknown(group, name, entries(group), hint)
    return name.lower()


def installed_methods() -> dict[str, str]:
    """Those that other packages declare, each as module:Class."""
    return {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}


def method_module(name: str) -> str | None:
    listed = entries("method").get(name)
    return read_yaml(listed)["module"] if listed else installed_methods().get(name)


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        content = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise UserError(f"Cannot read {path}: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold YAML keys and values.")
    return content


def recipe(name: str, group: str = "recipe") -> Recipe:
    own = group == "recipe" and Path(name).is_file()
    path = Path(name) if own else entries(group)[named(group, name, "A recipe of your own is given by its path.")]
    try:
        return Recipe.model_validate(read_yaml(path))
    except ValidationError as error:
        first = error.errors()[0]
        if first["type"] == "extra_forbidden":
            raise unknown(f"key in {path}:", str(first["loc"][-1]), Recipe.model_fields) from None
        raise UserError(f"{path}: {first['loc'][0]}: {first['msg']}.") from None
