"""What a method is: it fits candidates on train, and reopens the one that dev chose."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from bench.cost import Cost
from bench.errors import UserError
from bench.files import folder_bytes
from bench.methods.context import FitContext
from bench.models.evaluation import Answers, EvaluationPass
from bench.models.intervention import Intervention
from bench.models.source import Source
from bench.settings.base import Frozen
from bench.settings.schema import Kind, MethodSettings, Settings
from bench.tasks.items import Item
from bench.training.plan import Plan
from bench.training.sizing import ModelProfile

__all__ = ["Answers", "EvaluationPass", "Fit", "FitContext", "Method", "Predictor", "ask_all"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Predictor:
    """One way to answer. This base class is the backbone itself, under an intervention if there is one."""

    intervention: Intervention | None = None  # scored in the pass that all methods share
    selected: dict[str, Any] = field(default_factory=dict)  # what sets it apart from its method's other candidates

    def prepare(self, items: Sequence[Item]) -> Cost:
        """Work that must come before the shared pass, such as routing."""
        return Cost()

    def predict(self, evaluation: EvaluationPass) -> Answers:
        return evaluation.answers(self.intervention)

    def variants(self) -> dict[str, "Predictor"]:
        """Predictors whose test accuracy is recorded beside this one's, by the name to record it under."""
        return {}

    def report(self, items: Sequence[Item]) -> dict[str, Any]:
        """Details for the record, given the test items without their answers."""
        return {}

    def save(self, folder: Path) -> None:
        """Writes what was fitted into the run's folder."""

    def stored_bytes(self, folder: Path) -> int:
        """What must be kept in order to answer. Unless a method knows better, that is what `save` wrote."""
        return folder_bytes(folder)


@dataclass(frozen=True)
class Fit:
    candidates: Sequence[Predictor]  # if there are several, dev chooses
    cost: Cost = field(default_factory=Cost)  # so far, with shared work charged in full
    details: dict[str, Any] = field(default_factory=dict)


class Method(Frozen):
    """Its fields are its options: `methods.<name>.options.<field>=` sets one."""

    version: ClassVar[int] = 1  # raised when a change alters its results; see versions.py
    # The keys that it reads, besides the model, data and prompt. A change to one makes another run.
    depends_on: ClassVar[tuple[str, ...]] = ("steering", "train", "sweep", "engine", "model.rates")
    kind: ClassVar[Kind] = "steering"  # a listed method's is in conf/method/, since one class can play several parts
    long_form: ClassVar[bool] = False  # whether it applies to long-form tasks too
    long_form_class: ClassVar[str | None] = None  # module:Class, if another takes its place there
    trains: ClassVar[bool] = False  # by gradient, in a sweep, which needs the memory to itself and logs its own trials
    reads_answers: ClassVar[bool] = False  # whether it needs `context.exemplars.answer_states`

    @abstractmethod
    def fit(self, context: FitContext, seed: int) -> Fit: ...

    def load(self, folder: Path, settings: Settings) -> Predictor:
        """Reopens what a run saved, for `ask` and the Python API."""
        raise UserError(f"{settings.methods[-1].name} keeps nothing that could answer a new question. Ask another run.")

    def applies(self, settings: Settings, items: Sequence[Item]) -> bool:
        """Whether it has a meaning for these training items. If not, it is left out."""
        return True

    def other_models(self, settings: Settings, train: Sequence[Item]) -> list[Source]:
        """Checkpoints that it uses besides the backbone. A change to one makes another run."""
        return []

    def plan(self, profile: ModelProfile, config: MethodSettings, work_folder: Path | None) -> Plan | None:
        """What it will take. A dry run prints that, and a run that would not fit is refused before any download."""


def ask_all(
    context: FitContext,
    items: Sequence[Item],
    groups: Sequence[Sequence[Predictor]],
    label: str,
    generating: bool = False,
    folder: Path | None = None,
) -> list[list[Answers]]:
    """Each group is one method's candidates, and its preparation is part of each one's shared cost.

    No predictor sees an item's answer, except a long-form reference whose likelihood is asked for.
    """
    hidden = [item.hidden() for item in items]
    prepared = [group[0].prepare(hidden) for group in groups]
    grids = [grid for group in groups if (grid := [one.intervention for one in group if one.intervention])]
    shown = items if items[0].long_form and not generating else hidden
    evaluation = EvaluationPass(context.settings, lambda: context.backbone, shown, grids, generating, label, folder)
    return [
        [replace(answers, shared=answers.shared + cost) for answers in (one.predict(evaluation) for one in group)]
        for group, cost in zip(groups, prepared, strict=True)
    ]
