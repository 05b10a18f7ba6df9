"""Finds a method's class: a listed one, an installed package's, or the one in a user's file."""

import ast
import inspect
import pkgutil
import shutil
import sys
from functools import cache
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import cloudpickle
from huggingface_hub import cached_assets_path
from pydantic import ValidationError

from bench.errors import UserError, unknown
from bench.files import digest, file_version
from bench.methods.base import Method
from bench.methods.reused import Reused
from bench.settings import catalogue
from bench.settings.compose import flattened
from bench.settings.schema import MethodSettings, Settings


def method_of(config: MethodSettings) -> Method:
    """The method, with its options checked."""
    method_class = _class_of(config)
    try:
        method = method_class.model_validate(config.options)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(part for part in map(str, first["loc"]) if part.isidentifier())
        if first["type"] == "extra_forbidden":
            raise unknown(
                f"option of {config.name}:",
                key,
                flattened(config.options).keys() - {key} | set(method_class.model_fields),
            ) from None
        raise UserError(f"methods.{config.name}.options.{key} is not valid. {first['msg']}.") from None
    return Reused.of(config.fitted, method) if config.fitted else method


def described(settings: Settings) -> Settings:
    """With the kind of each method that conf/ does not list taken from its class."""
    kinds = [(config, method_of(config).kind) for config in settings.methods]
    listed = catalogue.entries("method")
    methods = (
        one if one.name in listed or one.fitted else one.model_copy(update={"kind": kind}) for one, kind in kinds
    )
    return settings.model_copy(update={"methods": tuple(methods)})


def version_of(config: MethodSettings) -> str:
    """A user's file also counts by its code, less comments, so that an edit is never served the old results."""
    code = f"+{_code_digest(Path(config.module))[:8]}" if config.is_file else ""
    return f"{_class_of(config).version}{code}"


def listed_version(name: str) -> str | None:
    module = catalogue.method_module(name)
    return version_of(MethodSettings(name=name, module=module)) if module else None


def keep_code(config: MethodSettings, folder: Path) -> None:
    """A run holds a copy of the user's file, so that it reopens after the file has changed or gone."""
    if config.is_file:
        shutil.copyfile(config.module, folder / catalogue.METHOD_FILE)
        _approval(Path(config.module)).touch()


def _class_of(config: MethodSettings) -> type[Method]:
    if not config.module:
        raise UserError(f"The method {config.name} is not installed. Install the package that provides it.")
    if not config.is_file:
        found = pkgutil.resolve_name(config.module)
        if not (inspect.isclass(found) and issubclass(found, Method)):
            raise UserError(f"{config.module} must name a subclass of bench.methods.base.Method, as module:Class.")
        return pkgutil.resolve_name(found.long_form_class) if config.long_form and found.long_form_class else found
    path = Path(config.module)
    if not path.is_file():
        raise UserError(f"There is no file {path}. Give method= a Python file, or a name from `tunesteer list`.")
    if config.from_run and not _approval(path).exists():  # a run may be a stranger's
        raise UserError(f"This run's method is code that you have not run before. Read it, then give method={path}.")
    return _class_in(path.resolve(), _code_digest(path))


def _approval(path: Path) -> Path:
    """Exists once this user has made a run with that code."""
    return cached_assets_path("tunesteer", "methods") / _code_digest(path)


def _code_digest(path: Path) -> str:
    return _parsed_digest(path.resolve(), file_version(path))


@cache
def _parsed_digest(path: Path, _: object) -> str:
    try:
        return digest(ast.unparse(ast.parse(path.read_bytes())))
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}.") from None


@cache
def _class_in(path: Path, code: str) -> type[Method]:
    spec = spec_from_file_location(f"tunesteer_method_{code[:16]}", path)
    assert spec
    module = sys.modules[spec.name] = module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))  # an import would leave bytecode in a run's folder
    cloudpickle.register_pickle_by_value(module)  # ranks and Slurm jobs cannot import it
    classes = (one for _, one in inspect.getmembers(module, inspect.isclass) if one.__module__ == spec.name)
    found = [one for one in classes if issubclass(one, Method) and not inspect.isabstract(one)]
    if len(found) != 1:
        raise UserError(f"{path} must define one subclass of Method that has all its functions, and has {len(found)}.")
    return found[0]
