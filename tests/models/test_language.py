import jax
import numpy as np
import pytest
from scipy.special import log_softmax

from echo_bench.models.language import NEXT_TOKEN

BATCH = {"tokens": np.array([[3, 4, 2, 1], [4, 1, 0, 0]], np.uint16)}
REAL = [(0, 0, 3), (0, 1, 4), (0, 2, 2), (0, 3, 1), (1, 0, 4), (1, 1, 1)]
LOGITS = np.random.default_rng(0).normal(size=(2, 4, 5)).astype(np.float32)
LOG_P = log_softmax(LOGITS, axis=-1)


def test_the_model_sees_only_the_tokens_before_the_one_that_it_predicts():
    assert NEXT_TOKEN.inputs(BATCH).tolist() == [[0, 3, 4, 2], [0, 4, 1, 0]]


def test_the_metric_is_the_mean_over_real_tokens_not_over_examples():
    rows = jax.device_get(jax.jit(NEXT_TOKEN.measure)(LOGITS, BATCH))
    expected = -np.mean([LOG_P[place] for place in REAL])
    assert NEXT_TOKEN.summarize(rows, None) == {"cross_entropy": pytest.approx(expected)}


def test_the_loss_is_smoothed_and_padding_has_no_gradient():
    def loss(logits):
        losses, weights = NEXT_TOKEN.loss(logits, BATCH, {"label_smoothing": 0.1})
        return losses.sum() / weights.sum()

    value, gradient = jax.device_get(jax.jit(jax.value_and_grad(loss))(LOGITS))
    expected = -np.mean([0.9 * LOG_P[place] + 0.1 * LOG_P[place[:2]].mean() for place in REAL])
    assert value == pytest.approx(expected)
    assert gradient.any(axis=-1).tolist() == [[True] * 4, [True, True, False, False]]
