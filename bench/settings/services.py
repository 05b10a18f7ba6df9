"""Settings of where trials run, and where they report."""

from typing import Literal

from bench.settings.base import Frozen


class LauncherSettings(Frozen):
    name: Literal["local", "slurm"]


class WandbSettings(Frozen):
    mode: Literal["off", "offline", "online"]
