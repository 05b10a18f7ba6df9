"""Ridge regression in closed form, with its penalty chosen by leaving out each group of training items in turn."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 1000)  # times the mean squared length of a row


@dataclass(frozen=True)
class Ridge:
    weight: Tensor  # [features, targets]
    bias: Tensor
    held_out: Tensor  # [rows, targets]: each row's prediction by a fit that never saw its group
    penalty: float
    flops: float


def spread(features: Tensor) -> Tensor:
    """What to divide each feature by to give it unit variance. A constant feature is silenced."""
    deviation = features.std(0, correction=0)
    return torch.where(deviation > 1e-5 * features.abs().mean(0), deviation, torch.inf)


def ridge(features: Tensor, targets: Tensor, groups: Sequence[str], scale: Tensor | None = None) -> Ridge:
    """Fits on `features / scale`, and gives weights for `features` itself. One decomposition serves every penalty."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    scale = (spread(features) if scale is None else scale).to(device)
    features, targets = features.to(device), targets.to(device, torch.float64)
    centre, base = features.mean(0), targets.mean(0)
    x, y = (features - centre).div_(scale), targets - base
    rows, columns = x.shape
    values, vectors = torch.linalg.eigh((x @ x.T if rows <= columns else x.T @ x).double())
    real = values > max(1e-7 * float(values[-1]), 1e-12)  # the rest is rounding
    values, vectors = values[real], vectors[:, real]
    basis = vectors if rows <= columns else x.double() @ (vectors / values.sqrt())
    projected, unit, alike = basis.T @ y, max(float(values.sum()) / rows, 1e-12), _by_size(groups)

    def held_out_errors(penalty: float) -> Tensor:
        """A group's errors when it is left out are (I − H)⁻¹ times its errors, H being its block of the hat matrix."""
        kept = values / (values + penalty * unit)
        errors = y - basis @ (kept[:, None] * projected)
        for members in alike:
            part = basis[members]
            hat = (part * kept) @ part.mT + 1 / rows
            errors[members] = torch.linalg.solve(torch.eye(members.shape[1], device=device) - hat, errors[members])
        return errors

    errors = {penalty: held_out_errors(penalty) for penalty in _PENALTIES}
    penalty = min(errors, key=lambda penalty: float(errors[penalty].square().sum()))
    weight = x.T @ (basis @ (projected / (values + penalty * unit)[:, None])).float() / scale[:, None]
    bias = (base - centre.double() @ weight.double()).float()
    small = min(rows, columns)
    flops = 2.0 * rows * columns * small + 9.0 * small**3 + 2.0 * rows * small**2
    return Ridge(weight.cpu(), bias.cpu(), (targets - errors[penalty]).float().cpu(), penalty, flops)


def _by_size(groups: Sequence[str]) -> list[Tensor]:
    """The rows of each group, as [groups, size] for each size. One group cannot be left out, so then each row is."""
    members: dict[str, list[int]] = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    sizes: dict[int, list[list[int]]] = defaultdict(list)
    for rows in members.values() if len(members) > 1 else ([row] for row in range(len(groups))):
        sizes[len(rows)].append(rows)
    return [torch.tensor(rows) for rows in sizes.values()]


def temperature(scores: Tensor, gold: Tensor) -> float:
    """The positive factor that makes held-out scores the likeliest logits. It changes no answer."""
    factors = torch.logspace(-1, 2, 61)
    losses = [torch.nn.functional.cross_entropy(factor * scores, gold) for factor in factors]
    return float(factors[torch.stack(losses).argmin()])
