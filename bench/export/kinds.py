"""What each method's export consists of. A new method needs a function here, and a class in `standalone/`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from bench.api import Run
from bench.errors import UserError
from bench.export.standalone import baselines, models, steering
from bench.methods import bag_of_words
from bench.methods.critical_bias import CriticalBias
from bench.methods.fine_tuning import FineTuning
from bench.methods.label_bias import LabelBias
from bench.methods.majority import Majority
from bench.methods.probe import Probe
from bench.methods.prompting import Prompting
from bench.methods.registry import method_of
from bench.methods.steering.conditional import Conditional
from bench.methods.steering.loreft import Loreft
from bench.methods.steering.medassess import MedAssess
from bench.methods.steering.suffix_long_form import LongFormSuffixReft
from bench.methods.steering.suffix_reft import SuffixReft
from bench.methods.steering.trained_vector import TrainedVector
from bench.models.source import source_of
from bench.settings.schema import MethodSettings


@dataclass(frozen=True)
class ExportPlan:
    about: str  # for the model card: what it is, in a sentence
    parts: Sequence[type] = (models.LanguageModel,)  # the classes of its predict.py
    setting: dict[str, Any] = field(default_factory=dict)  # JSON, which they read as spec["setting"]
    tensors: dict[str, Tensor] = field(default_factory=dict)  # and these as self.tensors
    modules: dict[str, Sequence[nn.Module]] = field(default_factory=dict)  # to hook, besides the layers
    files: dict[str, Path] = field(default_factory=dict)  # of the run, by their names in the export
    generates: bool = True  # whether mode=generate applies to it


def _fine_tuned(run: Run, predictor: Any) -> ExportPlan:
    if source_of(run.settings.model).base:
        return ExportPlan("A LoRA adapter for the base model, in PEFT's format.", [models.AdapterModel])
    return ExportPlan("The base model with fine-tuned weights, in transformers' format.")


def _label_bias(run: Run, predictor: Any) -> ExportPlan:
    setting = {"overall": predictor.overall, "by_category": predictor.by_category}
    return ExportPlan("The base model's scores, plus a fitted constant for each option.", [models.BiasedModel], setting)


def _probe(run: Run, predictor: Any) -> ExportPlan:
    about, layer = "A linear probe on a hidden state of the base model.", predictor.selected["layer"]
    tensors = {"weight": predictor.weight, "bias": predictor.bias}
    return ExportPlan(about, [steering.ProbeModel], {"layer": layer}, tensors, generates=False)


def _steering(about: str, *parts: type) -> Callable[[Run, Any], ExportPlan]:
    """For a `Steering` predictor that consists of its tensors and its setting."""

    def export(run: Run, predictor: Any) -> ExportPlan:
        if not predictor.intervention:
            return ExportPlan("The base model as it is, with a prompt: on dev, no steering did better.")
        return ExportPlan(f"{about} The weights are unchanged.", parts, predictor.setting, predictor.tensors)

    return export


def _medassess(run: Run, predictor: Any) -> ExportPlan:
    router, at_head = predictor.vectors.router, predictor.setting["layer"] == run._backbone.depth
    parts = [*[steering.RoutedModel] * bool(router), *[steering.HeadModel] * at_head] or [steering.VectorModel]
    about = "A steering vector that is added to a hidden state of the base model."
    export = _steering(about + " A classifier of the question picks it." * bool(router), *parts)(run, predictor)
    if not (router and predictor.intervention):
        return export
    setting = export.setting | {"leading_tokens": router.notes["leading_tokens"]}
    return replace(export, setting=setting, files={"router": router.folder})


def _suffix_reft(run: Run, predictor: Any) -> ExportPlan:
    where = "through the answer" if run.result.long_form else "at the answer position, and probes"
    about = f"Trained low-rank shifts of the hidden states and attention queries {where}."
    part = steering.LongFormSuffixModel if run.result.long_form else steering.SuffixModel
    return replace(_steering(about, part)(run, predictor), modules={"queries": run._backbone.queries})


def _majority(run: Run, predictor: Any) -> ExportPlan:
    about = "The share of each answer in training, whatever the question."
    return ExportPlan(about, [baselines.MajorityModel], {"counts": predictor.counts.tolist()}, generates=False)


def _bag_of_words(run: Run, predictor: Any) -> ExportPlan:
    about = f"TF-IDF and logistic regression. {bag_of_words.FILE} holds words and word pairs of the training items."
    setting, files = (
        {"token_pattern": predictor.words.token_pattern},
        {bag_of_words.FILE: run.folder / bag_of_words.FILE},
    )
    return ExportPlan(about, [baselines.WordModel], setting, files=files, generates=False)


KINDS: dict[type, Callable[[Run, Any], ExportPlan]] = {
    Prompting: lambda *_: ExportPlan("The base model as it is, with a prompt. Nothing was fitted."),
    FineTuning: _fine_tuned,
    LabelBias: _label_bias,
    Probe: _probe,
    MedAssess: _medassess,
    Conditional: _steering("Steering by a vector that probes read from each item.", steering.ConditionalModel),
    SuffixReft: _suffix_reft,
    LongFormSuffixReft: _suffix_reft,
    TrainedVector: _steering("A trained steering vector for each layer.", steering.TrainedVectorModel),
    Loreft: _steering("LoReFT, a trained low-rank edit of the prompt's hidden states.", steering.LoreftModel),
    Majority: _majority,
    bag_of_words.BagOfWords: _bag_of_words,
}


def _refusal(config: MethodSettings, reason: str = "its code needs this package") -> UserError:
    return UserError(f"{config.name} cannot be exported, since {reason}. `tunesteer predict` runs it here.")


def check_exportable(config: MethodSettings) -> None:
    """Before the run is opened, which would run a user's code, or read their task for its shots."""
    if config.options.get("shots"):
        raise _refusal(config, "its prompt holds training items' text")
    if config.is_file:
        raise _refusal(config)


def export_of(run: Run) -> ExportPlan:
    if not (describe := KINDS.get(type(method_of(config := run.settings.methods[-1])))):
        raise _refusal(config)
    if not isinstance(run.predictor, CriticalBias):
        return describe(run, run.predictor)
    export = describe(run, run.predictor.fitted)
    about = f"{export.about} The critical classes' scores are raised for recall, and their probabilities with them."
    return replace(export, about=about, parts=[baselines.RecallModel, *export.parts])
