"""Settings of fine-tuning."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt

from bench.settings.base import Frozen


class TrainSettings(Frozen):
    lr: PositiveFloat | tuple[PositiveFloat, ...] | None = None
    epochs: PositiveInt | tuple[PositiveInt, ...] | None = None


class SweepSettings(Frozen):
    name: str
    seeds: PositiveInt


class EngineSettings(Frozen):
    name: Literal["auto", "single", "zero2", "zero3", "zero3-offload"]
    processes: PositiveInt | None = None
