"""Reports to Weights & Biases. Nothing here imports wandb unless it is asked for."""

from bench.tracking.log import check, log_grid, log_trial

__all__ = ["check", "log_grid", "log_trial"]
