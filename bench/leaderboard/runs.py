"""Finds run folders and reads them, refusing a record that its own predictions contradict."""

import math
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from bench.errors import UserError
from bench.metrics.prediction import Prediction
from bench.metrics.summary import summarise
from bench.runs.records import PREDICTIONS, RESULT, Result, read_predictions, read_result

MEND = "Delete its folder and repeat the run."


class Ancestor(BaseModel):
    model: str
    task: str
    method: str
    fit_seconds: float
    fit_flops: float


class Model(BaseModel):
    fingerprint: str
    role: str | None = None
    twin: str | None = None
    lineage: list[Ancestor] = []


class Splits(BaseModel):
    train: str | None = None
    test: str


class Data(BaseModel):
    hashes: Splits
    counts: dict[str, int]
    official_counts: dict[str, int | None] | None = None
    safety: str | None = None
    note: str | None = None


class Verifier(BaseModel):
    path: str
    fingerprint: str


class Hardware(BaseModel):
    device: str
    count: int


class Provenance(BaseModel):
    """The parts of Result.provenance that tables depend on."""

    model: Model
    data: Data
    dtype: str
    hardware: Hardware
    verifier: Verifier | None = None
    truncated: int = 0
    unknown_tokens: int = 0


@dataclass(frozen=True)
class Run:
    result: Result
    provenance: Provenance
    created: datetime
    predictions: list[Prediction]  # ordered by id, so that runs pair by position
    metrics: dict[str, Any]  # recomputed

    @property
    def hardware(self) -> str:
        return f"{self.provenance.hardware.count} × {self.provenance.hardware.device}"


def find_runs(root: Path) -> list[Path]:
    found = []
    for folder, children, files in os.walk(root):
        children[:] = sorted(name for name in children if not name.startswith("."))
        if RESULT in files:
            found.append(Path(folder))
    if not found:
        raise UserError(f"There are no finished runs under {root}. Run `tunesteer compare`, or point runs= at them.")
    return found


def load_run(folder: Path) -> Run:
    result, predictions = read_result(folder), read_predictions(folder)
    try:
        provenance = Provenance.model_validate(result.provenance)
        created = datetime.fromisoformat(result.created)
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        raise UserError(f"{folder / RESULT} is damaged: provenance.{key}: {first['msg']}. {MEND}") from None
    except ValueError:
        raise UserError(f"{folder / RESULT} is damaged: created is not an ISO 8601 time. {MEND}") from None
    if not predictions or len(predictions) != result.n:
        raise UserError(f"{folder} records {result.n} items but holds {len(predictions)} predictions. {MEND}")
    try:
        metrics = summarise(predictions)
        predictions.sort(key=lambda p: p["id"])
    except (LookupError, TypeError, ValueError) as error:
        raise UserError(f"{folder / PREDICTIONS} has a line that is not a prediction ({error!r}). {MEND}") from None
    for key, value in metrics.items():
        if key in result.metrics and not _agrees(result.metrics[key], value):
            detail = "" if isinstance(value, dict) else f" ({result.metrics[key]} recorded, {value} recomputed)"
            raise UserError(f"{folder / RESULT} disagrees with its own predictions on {key}{detail}. {MEND}")
    return Run(result, provenance, created if created.tzinfo else created.replace(tzinfo=UTC), predictions, metrics)


def _agrees(recorded: Any, actual: Any) -> bool:
    if isinstance(recorded, dict) and isinstance(actual, dict):
        return all(key in actual and _agrees(value, actual[key]) for key, value in recorded.items())
    if isinstance(recorded, list) and isinstance(actual, list):
        return len(recorded) == len(actual) and all(map(_agrees, recorded, actual))
    if isinstance(recorded, int | float) and isinstance(actual, int | float):
        return math.isclose(recorded, actual, abs_tol=1e-9)
    return recorded == actual
