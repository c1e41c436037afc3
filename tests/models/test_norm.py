import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from echo_bench import InputError
from echo_bench.models.norm import BatchNorm, Mode
from echo_bench.models.pure import DEVICE_AXIS

RANDOM = np.random.RandomState(0)
# Examples differ in level, so that a wrong grouping changes every output.
IMAGES = (RANDOM.normal(size=(24, 3, 3, 2)) + RANDOM.normal(size=(24, 1, 1, 2))).astype("float32")
WEIGHTS = RANDOM.normal(size=IMAGES.shape).astype("float32")


def by_hand(size):
    """Outputs, gradient and running statistics, one virtual batch at a time."""
    outputs, gradients, mean, var = [], [], 0.0, 0.9
    for start in range(0, len(IMAGES), size):
        x, weights = IMAGES[start : start + size].astype(float), WEIGHTS[start : start + size]
        axes, share = (0, 1, 2), len(x) / len(IMAGES)
        std = np.sqrt(x.var(axes) + 1e-5)
        y = (x - x.mean(axes)) / std
        outputs.append(y)
        gradients.append((weights - weights.mean(axes) - y * (weights * y).mean(axes)) / std)
        mean, var = mean + 0.1 * share * x.mean(axes), var + 0.1 * share * x.var(axes)
    return np.concatenate(outputs), np.concatenate(gradients), mean, var


def part(size):
    """What one device does with one microbatch."""

    def loss(x, weights):
        norm = BatchNorm(2, size)
        y = norm(x, Mode(True, len(IMAGES)))
        return (y * weights).sum(), (y, norm.mean[...], norm.var[...])

    return jax.grad(loss, has_aux=True)


def check(function, layout, size):
    inputs = (x.reshape(*layout, -1, *x.shape[1:]) for x in (IMAGES, WEIGHTS))
    gradient, (outputs, mean, var) = jax.device_get(function(*inputs))
    whole = [x.reshape(IMAGES.shape) for x in (outputs, gradient)]
    averaged = [x.reshape(-1, 2).mean(0) for x in (mean, var)]
    for actual, expected in zip(whole + averaged, by_hand(size), strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-5)


def check_under_pmap():
    for devices, size in [(4, 3), (4, 7), (3, 100)]:
        check(jax.pmap(part(size), DEVICE_AXIS), (devices,), size)


@pytest.mark.parametrize("size", [4, 7, 24, 100])
def test_each_run_of_the_batch_is_normalised_alone(size):
    check(jax.jit(part(size)), (), size)


def test_outputs_gradients_and_statistics_do_not_depend_on_the_number_of_devices():
    flags = {"XLA_FLAGS": "--xla_force_host_platform_device_count=4", "JAX_PLATFORMS": "cpu"}
    code = f"import runpy; runpy.run_path({__file__!r})['check_under_pmap']()"
    subprocess.run([sys.executable, "-c", code], env=os.environ | flags, check=True, timeout=300)


def test_microbatches_of_whole_virtual_batches_change_nothing():
    check(jax.jit(jax.vmap(jax.vmap(part(2)), axis_name=DEVICE_AXIS)), (2, 3), 2)


@pytest.mark.parametrize(
    ("size", "remedy"), [(4, "to 24 or to a multiple of 4 that divides 24"), (16, "to 24, or set")]
)
def test_microbatches_that_split_a_virtual_batch_are_refused(size, remedy):
    with pytest.raises(InputError, match=f"of 6 examples.*batches of {size}.*{remedy}"):
        jax.eval_shape(part(size), IMAGES[:6], WEIGHTS[:6])


def test_evaluation_uses_the_running_statistics_and_leaves_them_alone():
    norm = BatchNorm(2, 4)
    norm.mean[...], norm.var[...] = jnp.array([1.0, -2.0]), jnp.array([4.0, 9.0])
    outputs = norm(IMAGES, Mode(False, 1024))
    np.testing.assert_allclose(outputs, (IMAGES - [1, -2]) / [2, 3], atol=1e-5)
    assert (norm.mean[...].tolist(), norm.var[...].tolist()) == ([1, -2], [4, 9])


def test_statistics_of_bfloat16_inputs_are_taken_in_float32():
    norm, x = BatchNorm(2, 24), IMAGES.astype(jnp.bfloat16)
    assert nnx.jit(lambda norm: norm(jnp.asarray(x), Mode(True)))(norm).dtype == jnp.bfloat16
    np.testing.assert_allclose(norm.var[...], 0.9 + 0.1 * x.astype(float).var((0, 1, 2)), 1e-5)


def test_an_empty_virtual_batch_is_refused():
    with pytest.raises(InputError, match="virtual_batch_size is 0"):
        BatchNorm(2, 0)
