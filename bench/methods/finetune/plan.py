"""What a sweep will take, and whether it can run, before any weights are fetched."""

from bench import launch, tracking
from bench.methods.finetune import grid, memory
from bench.settings.schema import MethodSettings, Settings


def check(settings: Settings, method: MethodSettings) -> None:
    launch.check(settings.launcher)
    tracking.check(settings.wandb)


def plan(settings: Settings, method: MethodSettings) -> str:
    return f"Trials: {len(grid.trials(settings, method))}\nEngine: {memory.choose(settings, method).engine}"
