import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from bench.methods.ridge import ridge


@pytest.mark.parametrize("columns", [5, 60])
def test_weights_and_held_out_predictions_equal_refitting_without_each_group(columns):
    rng = np.random.default_rng(0)
    features = rng.normal(3, rng.uniform(0.1, 9, columns), (30, columns))
    targets = features[:, :2] / features[:, :2].std(0) + rng.normal(size=(30, 2))
    groups = np.array([f"g{n}" for n in rng.integers(0, 14, 30)])
    fitted = ridge(torch.tensor(features).float(), torch.tensor(targets), list(groups))

    standard = features / features.std(0)
    plain = Ridge(alpha=fitted.penalty * columns)
    predicted = torch.tensor(features).float() @ fitted.weight + fitted.bias
    np.testing.assert_allclose(predicted, plain.fit(standard, targets).predict(standard), atol=1e-3)
    for group in set(groups):
        out = groups == group
        expected = plain.fit(standard[~out], targets[~out]).predict(standard[out])
        np.testing.assert_allclose(fitted.held_out[out], expected, atol=1e-3)


def test_constant_features_give_the_mean():
    fitted = ridge(torch.full((4, 3), 0.1), torch.tensor([[1.0], [1], [1], [0]]), list("abcd"))
    assert (fitted.weight.abs().sum(), fitted.bias) == (0, 0.75)
