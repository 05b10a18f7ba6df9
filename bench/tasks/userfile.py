"""The user's own file."""

from pathlib import Path

from bench.errors import UserError
from bench.tasks.draft import Draft


def user_task(path: Path) -> Draft:
    raise UserError(f"Cannot read {path}: your own files are not supported yet.")
