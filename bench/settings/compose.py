"""Keys → Hydra → settings. Hydra goes no further than this package.

From weakest to strongest: conf/config.yaml, the command's defaults, the recipe, the user's keys.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from pathlib import Path
from string import Formatter
from typing import Any

from pydantic import BaseModel, ValidationError

from bench.errors import UserError, unknown
from bench.files import CONF
from bench.records import read_result
from bench.settings import catalogue
from bench.settings.arguments import GROUPS, parse
from bench.settings.catalogue import Recipe
from bench.settings.schema import PromptSettings, Settings, TaskSettings
from bench.settings.server import without_url

_ADAPTER = "adapter_config.json"


def compose(command: str, words: Sequence[str]) -> list[Settings]:
    """The experiments that a command asks for."""
    return [settings for keys in parse(words) for settings in _experiments(command, keys)]


def recipe_of(command: str, keys: dict[str, Any]) -> Recipe:
    defaults = catalogue.recipe(command, "command")
    name = keys.get("recipe", None if {"model", "task", "config"} & set(keys) else defaults.bare)
    return defaults.changed(catalogue.recipe(name)) if name else defaults


def stored(path: Path, keys: dict[str, Any] | None = None) -> Settings:
    """The settings in a run's config.yaml, with any keys changed."""
    tree, keys = catalogue.read_yaml(path) | {"out": "runs"}, dict(keys or {})
    tree["verifier"] = without_url(tree.get("verifier"))
    file = keys.pop("method")[0] if str(keys.get("method", [""])[0]).endswith(".py") else None
    if "launcher" in keys:  # where it runs changes no result
        keys["launcher.name"] = keys.pop("launcher")
    if groups := {*GROUPS, "method", "recipe"} & set(keys):
        raise UserError(f"config= repeats a run, so {min(groups)}= cannot be changed with it.")
    settings = _validated(tree, keys)
    model, copy = settings.model, {"module": file or str(path.with_name(catalogue.METHOD_FILE)), "from_run": not file}
    # A run may be a stranger's, and must not choose what gets imported.
    methods = tuple(
        one.model_copy(update=copy if one.is_file else {"module": catalogue.method_module(one.name) or ""})
        for one in settings.methods
    )
    if model.revision is None and "model.path" not in keys and not Path(model.path).is_dir():
        model = model.model_copy(update={"path": str(Path(model.path).absolute())})  # it was a folder, and is no Hub id
    return settings.model_copy(update={"methods": methods, "model": model})


def on_other_data(folder: Path, keys: dict[str, Any]) -> Settings:
    """A fitted run's settings, for a task in which every row is a test item. Its columns are read as the run's were."""
    data, task = read_result(folder).provenance["data"], _own_task(keys.pop("task", ""))
    if task is None or not task["name"]:
        raise UserError("With run=, give task= the file to answer.")
    if fixed := sorted(key for key in keys if not key.startswith(_WITH_RUN)):
        raise UserError(f"run= uses a run unchanged, so {fixed[0]}= cannot be given with it.")
    unset = dict.fromkeys(["limit", "train_size", "folds", "min_recall", "corpus", "answers", "answers_column", "name"])
    whole = {"all_test": True, "model.labels": data.get("options") or data["labels"], "columns.subgroups": []}
    settings = stored(folder / "config.yaml", unset | whole | {"launcher": "local"} | keys)
    own = settings.methods[-1].model_copy(update={"fitted": folder, "needs_training": False, "repeats": 1})
    methods = (settings.baseline, own) if len(settings.methods) > 1 else settings.methods
    changed = {"task": TaskSettings(**task), "methods": methods, "seed": read_result(folder).seed}
    return settings.model_copy(update=changed)


_WITH_RUN = (
    *("columns.", "encoding", "answers", "name", "limit", "out", "dry_run", "hourly_rate", "verifier", "launcher"),
    *("model.path", "model.revision", "method", "dtype", "backend", "ignore_estimates"),
)


def _experiments(command: str, keys: dict[str, Any]) -> Iterator[Settings]:
    if "run" in keys and command == "evaluate":
        yield on_other_data(Path(keys.pop("run")), keys)
        return
    if "config" in keys:
        yield stored(Path(keys.pop("config")), keys)
        return
    for recipe in recipe_of(command, keys).flattened():
        own = recipe.settings | {key: value for key, value in keys.items() if key != "recipe"}
        closed_only = () if "method" in own else recipe.closed_only
        chosen = own.pop("method", recipe.methods)
        methods = ["zero-shot", *recipe.always, *map(str, chosen if isinstance(chosen, list | tuple) else [chosen])]
        axes = {"model": recipe.models, "task": recipe.tasks, "seed": recipe.seeds or (0,)}
        for values in product(*([own[axis]] if axis in own else options for axis, options in axes.items())):
            yield _experiment(own | dict(zip(axes, values, strict=True)), methods, closed_only)


def _experiment(keys: dict[str, Any], given: Sequence[str], closed_only: Sequence[str]) -> Settings:
    import hydra  # here, since opening a finished run does not need it
    from omegaconf import OmegaConf

    if "model.path" in keys and (base := moved_base(keys["model"], keys["model.path"])):
        keys = {key: value for key, value in keys.items() if key != "model.path"} | {"model.base": base}
    own = {
        "model": _own_model(keys["model"]),
        "task": _own_task(keys["task"]),
        "prompt": _own_prompt(keys.get("prompt")),
    }
    methods = dict(map(_method, given))
    overrides = [f"+method@methods.{name}={name}" for name, fields in methods.items() if not fields]
    for group in GROUPS:
        # YAML reads a recipe's `wandb: off` as false.
        name = "off" if keys.get(group) is False else keys.get(group)
        if name is not None and not own.get(group):
            overrides.append(f"{group}='{catalogue.named(group, str(name), _HINTS.get(group, ''))}'")
    with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
        composed = hydra.compose("config", overrides)
    values = {key: value for key, value in keys.items() if key not in GROUPS}
    if "sweep.seeds" in values:  # methods refer to it
        composed.sweep.seeds = values["sweep.seeds"]
    # The user's values go in afterwards, because Hydra would read "${...}" in a path or a prompt as a reference.
    tree: Any = OmegaConf.to_container(composed, resolve=True)
    tree["methods"] = {name: fields or tree["methods"][name] for name, fields in methods.items()}
    for name in tree["methods"].keys() & closed_only:
        tree["methods"][name]["closed_only"] = True
    tree |= {group: (tree[group] if group == "prompt" else {}) | fields for group, fields in own.items() if fields}
    if "model.path" in values:
        tree["model"]["shape"] = None
    if values.get("model.twin", tree["model"].get("twin")) != tree["model"].get("twin"):
        tree["model"]["true_twin"] = False
    if folder := _fine_tuning_run(values.get("model.path", tree["model"]["path"])):
        tree = _as_fine_tuned(tree, folder, keys)
        values.pop("model.path", None)
    settings = _validated(tree, values)
    _check_placeholders(settings.prompt)
    return settings


_HINTS = {
    "model": "A Hub id has the form owner/name, and a folder must exist.",
    "task": "A file of your own is given by its path.",
    "prompt": "A YAML file of your own is given by its path.",
}


def _method(given: str) -> tuple[str, dict[str, Any] | None]:
    """Its name, and its settings unless conf/ lists it."""
    name, listed = Path(given).stem if given.endswith(".py") else given, catalogue.entries("method")
    if name.lower() in listed:
        if name != given:
            raise UserError(
                f"{given} has the name of a listed method, and tables could not tell them apart. Rename it."
            )
        return name.lower(), None
    if not (module := given if name != given else catalogue.method_module(name)):
        raise unknown("method", name, [*listed, *catalogue.installed_methods()], "Your own is given as a .py file.")
    return name, {"name": name, "module": module, "repeats": 1, "options": {}}


def _fine_tuning_run(given: str) -> Path | None:
    """The run that a path to its folder, or to the weights in it, names."""
    folder = Path(given).parent if Path(given).name == "model" else Path(given)
    if not (folder / "result.json").is_file():
        return None
    if not any((folder / "model" / name).is_file() for name in ("config.json", _ADAPTER)):
        raise UserError(f"{given} is a run with no weights. model= takes a fine-tuning run; `ask run=` takes any.")
    return folder


def moved_base(model: str, given: str) -> str | None:
    """Where `model` is an adapter or a LoRA run, and `model.path=` is not, that says where its base model is now."""

    def weights(path: str) -> Path:
        return Path(path, "model") if Path(path, "result.json").is_file() else Path(path)

    if not (weights(model) / _ADAPTER).is_file() or (weights(given) / _ADAPTER).is_file():
        return None
    return given if weights(given) == Path(given) else str(weights(given))


def _as_fine_tuned(tree: dict[str, Any], folder: Path, keys: dict[str, Any]) -> dict[str, Any]:
    """Unless keys say otherwise, weights keep the prompt and labels of their training, and on that task its track."""
    run, data = stored(folder / "config.yaml"), read_result(folder).provenance["data"]
    name = f"{run.model.name}+{run.methods[-1].name}({run.task.name})"
    model = run.model.model_dump() | {"name": name, "role": "specialist", "twin": run.model.name, "true_twin": True}
    model = tree["model"] if "model.path" in keys else model
    weights = {"path": str(folder / "model"), "revision": None, "labels": data.get("options") or data["labels"]}
    kept = {"prompt", *(("open_book", "mode") if run.task.name == tree["task"]["name"] else ())} - set(keys)
    return tree | run.model_dump(include=kept) | {"model": model | weights | {"base": None}}


def _own_model(given: str) -> dict[str, Any] | None:
    folder = Path(given)
    if given.lower() in catalogue.entries("model") or not (folder.is_dir() or "/" in given):
        return None
    return {"name": folder.resolve().name if folder.is_dir() else given, "path": given}


def _own_task(given: str) -> dict[str, Any] | None:
    file = Path(given)
    if given.lower() in catalogue.entries("task") or not (file.exists() or file.suffix or "/" in given):
        return None
    return {"name": Path(file.name.removesuffix(".gz")).stem, "path": given}


def _own_prompt(given: str | None) -> dict[str, Any] | None:
    """The pieces in which the user's file differs from the default prompt."""
    if given is None or not given.endswith((".yaml", ".yml")):
        return None
    pieces = {"name": Path(given).stem} | catalogue.read_yaml(Path(given))
    for key in pieces.keys() - PromptSettings.model_fields.keys():
        raise unknown(f"key in {given}:", str(key), PromptSettings.model_fields)
    name = "custom" if pieces["name"] in catalogue.entries("prompt") else pieces["name"]
    return {key: _typed(value) for key, value in pieces.items()} | {"name": name}


def _typed(piece: Any) -> Any:
    return piece.replace("\\n", "\n").replace("\\t", "\t") if isinstance(piece, str) else piece


def _check_placeholders(prompt: PromptSettings) -> None:
    """A piece that has lost its placeholder would keep the question, or an option, from the model."""
    needed = {name: {name} for name in ("question", "context", "evidence", "option")}
    allowed = {"option": {"option", "letter"}, "choice_answer_tail": {"option"}}
    allowed |= {name: {"labels"} for name in ("choice_intro", "choice_instruction", "word_instruction")}
    for name, valid in (needed | allowed).items():
        try:
            found = {field for _, field, _, _ in Formatter().parse(getattr(prompt, name)) if field is not None}
        except ValueError:
            found = {"{"}
        if not needed.get(name, set()) <= found <= valid:
            holds = " and ".join(f"{{{field}}}" for field in sorted(valid))
            verb = "must" if name in needed else "may"
            raise UserError(f"prompt.{name} {verb} hold {holds}, and nothing else in braces. Write a brace twice.")


def flattened(tree: dict[str, Any]) -> dict[str, Any]:
    """Nested settings by dotted key."""
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        nested = isinstance(value, dict) and value
        flat |= {f"{name}.{key}": leaf for key, leaf in flattened(value).items()} if nested else {name: value}
    return flat


def _keys(model: type[BaseModel]) -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield name
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from (f"{name}.{key}" for key in _keys(field.annotation))


# These take any key. A method checks its own options.
_OPEN = (
    "verifier_server.options.",
    "model.tokenizer.",
    "model.shape.",
    "launcher.sbatch.",
    "sweep.task_epochs.",
    "long_form.thresholds.",
)


def _validated(tree: dict[str, Any], values: dict[str, Any]) -> Settings:
    if isinstance(tree.get("methods"), list):
        tree["methods"] = {str(one.get("name")): one for one in tree["methods"]}
    valid = {*_keys(Settings), *flattened(tree), "method", "recipe", "config"} - {"methods"}
    for key, value in values.items():
        name = next((name for name in tree["methods"] if key.startswith(f"methods.{name}.")), "")
        rest = key.removeprefix(f"methods.{name}.")
        if key not in valid and not key.startswith(_OPEN) and not (name and rest.startswith("options")):
            raise unknown("key", key, sorted(valid))
        *parents, last = ["methods", name, *rest.split(".")] if name else key.split(".")
        branch = tree
        for parent in parents:
            branch[parent] = branch.get(parent) or {}
            if not isinstance(branch := branch[parent], dict):
                raise UserError(f"{key}: {parent} is set to a value, and has no keys.")
        if parents == ["prompt"]:
            value = _typed(value)
            if value != branch.get(last) and "prompt.name" not in values:
                branch["name"] = "custom"
        branch[last] = None if key in ("verifier", "data_dir") and str(value).lower() in ("none", "null") else value
    try:
        return Settings.model_validate(tree | {"methods": list(tree.get("methods", {}).values())})
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in map(str, first["loc"]) if part.isidentifier())
        raise UserError(f"{key}={first['input']} is not valid. {first['msg']}.") from None
