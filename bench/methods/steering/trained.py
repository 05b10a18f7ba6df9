"""Steering that is trained by gradient through a sweep, with the weights frozen."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr
from torch import Tensor, nn

from bench import launch
from bench.cost import Cost, measure
from bench.errors import UserError
from bench.files import private_folder
from bench.methods.base import FitContext, Predictor
from bench.methods.fine_tuning import TrainedMethod
from bench.methods.steering.base import Steering, SteeringMethod, Tensors, read_steering
from bench.models.backbone import Backbone
from bench.models.flops import Shape
from bench.models.intervention import Intervention
from bench.models.loading import library_settings
from bench.settings.schema import Settings
from bench.tasks.items import Item
from bench.training.sweep import SweepResult, Winner

LayerTensors = Callable[[int, Tensor], Tensors]  # a layer's tensors, on the device of the given hidden state
_MEASURED_ITEMS = 16


class TrainedSteeringMethod(TrainedMethod, SteeringMethod):
    """A run keeps the tensors `<layer>.<name>`, and answers in the pass that the frozen methods share."""

    layers: tuple[int, ...] | None = None  # 0-based, and negative from the top. None: all

    _measured: Tensors = PrivateAttr(default_factory=dict)  # a plan has none

    def measure(self, backbone: Backbone, items: Sequence[Item]) -> tuple[Tensors, float]:
        """What `module` needs to know of the hidden states of a few training items, and the FLOPs that it took."""
        return {}, 0

    def measured(self, layer: int) -> Tensors:
        return _of_layer(self._measured, layer)

    def sweep(self, context: FitContext) -> SweepResult:
        """It measures once, in a job of its own on Slurm, so that all trials and every resumption start alike."""
        if type(self).measure is TrainedSteeringMethod.measure:
            return super().sweep(context)
        settings, work = context.settings, context.begin_work(context.method).resolve()
        if not (folder := work / "measured").exists():
            job = partial(_measure, self, settings, context.train[:_MEASURED_ITEMS])
            launch.run_jobs(settings.launcher, job, [folder], work / launch.JOBS, max(1, settings.launcher.gpus))
        self._measured, cost = read_steering(folder)
        result = super().sweep(context)
        return replace(result, cost=Cost(**cost) + result.cost)

    @abstractmethod
    def module(self, layer: int, width: int) -> nn.Module:
        """What is trained at one layer. Called with no arguments, it gives that layer's float32 tensors by name."""

    @abstractmethod
    def applying(self, layers: list[int], tensors: LayerTensors) -> Intervention:
        """The same in training and afterwards."""

    def intervention(self, tensors: Tensors, **setting: Any) -> Intervention:
        @cache
        def on_device(layer: int, device: Any) -> Tensors:
            return {name: one.to(device) for name, one in _of_layer(tensors, layer).items()}

        return self.applying(setting["layers"], lambda layer, hidden: on_device(layer, hidden.device))

    def trainable(self) -> "SteeringModules":
        return SteeringModules(self)

    def predictor(self, winner: Winner, settings: Settings, selected: dict[str, Any]) -> Predictor:
        return replace(self.load(winner.folder, settings), selected=selected)

    def load(self, folder: Path, settings: Settings) -> Predictor:
        return SteeringMethod.load(self, folder, settings)


def _of_layer(tensors: Tensors, layer: int) -> Tensors:
    return {name.removeprefix(f"{layer}."): one for name, one in tensors.items() if name.startswith(f"{layer}.")}


@library_settings()  # a Slurm job starts here
def _measure(method: TrainedSteeringMethod, settings: Settings, items: Sequence[Item], folder: Path) -> None:
    backbone, draft = Backbone.load(settings), private_folder(folder.with_name(f".{folder.name}"))
    with measure() as meter:
        tensors, meter.flops = method.measure(backbone, items)
    Steering(tensors, asdict(meter.cost)).save(draft)
    draft.rename(folder)


@dataclass(frozen=True)
class SteeringModules:
    """The Trainable of such a method."""

    method: TrainedSteeringMethod

    def attach(self, model: Any) -> Any:
        shape = Shape.of(model)
        asked = self.method.layers or range(shape.layers)
        if outside := [layer for layer in asked if not -shape.layers <= layer < shape.layers]:
            raise UserError(f"The option layers has {outside[0]}, but this model's are 0 to {shape.layers - 1}.")
        layers = sorted({layer % shape.layers for layer in asked})
        modules = {str(layer): self.method.module(layer, shape.width) for layer in layers}
        model.requires_grad_(False).steering = nn.ModuleDict(modules)
        return model

    def intervention(self, model: Any) -> Intervention:
        def tensors(layer: int, hidden: Tensor) -> Tensors:
            return model.steering[str(layer)]()

        return self.method.applying([*map(int, model.steering)], tensors)

    def save(self, model: Any, tokenizer: Any, folder: Path) -> None:
        modules = model.steering.items()
        tensors = {f"{layer}.{name}": one.detach() for layer, module in modules for name, one in module().items()}
        options = self.method.model_dump(mode="json", exclude={"rates"})
        Steering(tensors, options | {"layers": [*map(int, model.steering)]}).save(folder)

    def load(self, settings: Settings, folder: Path) -> tuple[Backbone, Intervention]:
        tensors, setting = read_steering(folder)
        return Backbone.load(settings), self.method.intervention(tensors, **setting)
