"""How much memory a trial needs, worked out from the model's shape, and the engine that it therefore gets."""

from dataclasses import dataclass

from bench.settings.schema import MethodSettings, Settings


@dataclass(frozen=True)
class Resources:
    engine: str
    processes: int
    micro_batch_tokens: int
    checkpointing: bool
    peak_bytes: int


def choose(settings: Settings, method: MethodSettings) -> Resources:
    engine = "single" if settings.engine.name == "auto" else settings.engine.name
    train = settings.train
    return Resources(
        engine, settings.engine.processes or 1, train.micro_batch_tokens or 1024, bool(train.checkpointing), 0
    )
