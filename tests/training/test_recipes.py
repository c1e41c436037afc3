from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import linen

import echo_bench
from echo_bench import Data, InputError, Model, Optimizer, Task, Workload
from echo_bench.training.additions import averaged, clipped
from echo_bench.training.optimizers import OPTIMIZERS
from echo_bench.training.schedules import SCHEDULES

SGD = Optimizer(build=lambda rate, hparams: optax.sgd(rate), hparams={"learning_rate": 1.0})
# Its one weight has the gradient -4 wherever it is, and is its metric.
SLOPE = Workload(
    data=lambda path: Data({"x": np.arange(8.0)}, {"x": np.arange(8.0, 12)}),
    model=lambda data: Model(
        lambda key, x: (jnp.zeros(()), {}), lambda w, state, x, **_: (w + 0 * x, state)
    ),
    task=Task(lambda w, batch, hparams: -4 * w, lambda w, batch: {"w": w}, metric="w"),
    goal="max",
    optimizer=replace(SGD, schedule="constant"),
    budget=8,
    batch_size=2,
    buffer_size=2,
)


def weights_along(workload, out, **settings):
    return echo_bench.train(workload, out=out, **settings).curves["validation/w"].tolist()


def updates(optimizer, gradients, params, **hparams):
    built = optimizer.build(lambda step: 1.0, optimizer.hparams | hparams)
    built = optax.with_extra_args_support(built)
    return built.update(gradients, built.init(params), params, grad_fn=lambda at: gradients)[0]


def test_wsd_rises_stays_and_then_falls_in_a_line():
    schedule = SCHEDULES["wsd"]
    given = {"learning_rate": 2, "warmup_factor": 0.1, "cooldown_factor": 0.5}
    hparams = schedule.hparams | given | {"decay_steps_factor": 0.8}
    rates = schedule.rate(jnp.array([0, 4, 9, 40, 50, 60, 80, 99]), 100, hparams)
    np.testing.assert_allclose(rates, [0.2, 1, 2, 2, 1.5, 1, 0, 0], atol=1e-5)


def test_muon_evens_out_a_kernels_singular_values_and_leaves_tables_to_adam():
    random = np.random.default_rng(0)
    turn = [np.linalg.qr(random.normal(size=(n, 4)))[0] for n in (18, 4)]
    matrix = np.float32(turn[0] * [10, 3, 1, 0.3] @ turn[1])
    gradients = {"conv/kernel": matrix.reshape(3, 3, 2, 4), "tokens": matrix, "bias": matrix[0]}
    found = updates(OPTIMIZERS["muon"], gradients, jax.tree.map(np.zeros_like, gradients))
    direction = -found["conv/kernel"].reshape(18, 4) / (0.2 * 18**0.5)
    np.testing.assert_allclose(direction, turn[0] @ turn[1], atol=0.2)
    assert np.linalg.cond(direction) < 1.8
    for name in ("tokens", "bias"):
        np.testing.assert_allclose(found[name] / found[name].max(), -np.sign(gradients[name]), 1e-3)


@pytest.mark.parametrize(("clip", "share"), [(1, 0.2), (10, 1), (0, 1)])
def test_clip_limits_the_norm_of_all_gradients_together(clip, share):
    gradients = [jnp.float32(3), jnp.float32(4)]
    found = updates(clipped(SGD), gradients, gradients, clip=clip)
    np.testing.assert_allclose(found, [-3 * share, -4 * share], rtol=1e-6)


def test_clip_also_limits_a_second_gradient():
    def build(rate, hparams):
        def update(gradients, state, params, grad_fn):
            return grad_fn(params), state

        return optax.GradientTransformationExtraArgs(lambda params: (), update)

    assert updates(clipped(replace(SGD, build=build)), jnp.float32(5), 0.0, clip=2) == 2


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_every_optimizer_takes_its_own_steps_under_an_average_of_what_it_evaluates(name):
    optimizer, start = OPTIMIZERS[name], {"kernel": jnp.eye(3) + 1}

    @jax.jit(static_argnums=0)
    def path(wrapped):
        chosen = averaged(clipped(optimizer)) if wrapped else optimizer
        built = chosen.build(lambda step: 0.1, optimizer.hparams | {"ema": 0.5, "clip": 99})
        built, params, seen = optax.with_extra_args_support(built), start, []
        state = built.init(params)
        for _ in range(2):
            change, state = built.update(params, state, params, grad_fn=lambda at: at)
            params = optax.apply_updates(params, change)
            seen.append(chosen.evaluated(state, params)["kernel"])
        return params["kernel"], seen

    (plain, (first, second)), (last, means) = path(False), path(True)
    np.testing.assert_allclose(last, plain, rtol=1e-5)
    np.testing.assert_allclose(means, [first, (0.5 * first + second) / 1.5], rtol=1e-5)


def test_the_average_is_what_is_evaluated_and_loaded(tmp_path):
    curve = weights_along(SLOPE, tmp_path, clip=1, ema=0.5, keep_weights=True)
    expected = [np.average(range(n, 0, -1), weights=0.5 ** np.arange(n)) for n in (1, 2, 3, 4)]
    np.testing.assert_allclose(curve, expected, rtol=1e-6)
    np.testing.assert_allclose(echo_bench.load_model(SLOPE, tmp_path).params, expected[-1], 1e-6)


def test_both_can_be_searched(tmp_path):
    space = [{"clip": 1, "one_minus_ema": 1}, {"clip": 2, "ema": 1}, {"clip": 0}]
    asked = {"arms": "none", "searches": 1, "trials": 3, "objective": "best_metric"}
    trials = echo_bench.sweep(SLOPE, out=tmp_path, space=space, **asked).trials
    np.testing.assert_allclose(trials["validation/w"], [4, 5, 16], rtol=1e-6)


def test_a_workloads_hparams_give_their_defaults(tmp_path):
    assert weights_along(replace(SLOPE, hparams={"clip": 1}), tmp_path / "a") == [1, 2, 3, 4]
    with pytest.raises(InputError, match="ema would be 99"):
        weights_along(replace(SLOPE, hparams={"ema": 0.9}), tmp_path / "b", ema=99)


def test_an_optimizer_of_ones_own_may_be_called_muon(tmp_path):
    own = replace(SGD, schedule="constant", name="muon")
    assert weights_along(SLOPE, tmp_path, optimizer=own) == [4, 8, 12, 16]


def test_muon_takes_all_heads_of_flaxs_attention_as_outputs():
    matrix = np.random.default_rng(0).normal(size=(5, 6)).astype("f")
    gradients = {"query": {"kernel": matrix.reshape(5, 2, 3)}, "kernel": matrix}
    found = updates(OPTIMIZERS["muon"], gradients, jax.tree.map(np.zeros_like, gradients))
    np.testing.assert_allclose(found["query"]["kernel"].reshape(5, 6), found["kernel"], atol=1e-5)


def scaled_by_clip(rate, hparams):
    return optax.chain(optax.sgd(rate), optax.scale(hparams["clip"]))


CLIPS = {"learning_rate": 1, "clip": 1}


@pytest.mark.parametrize(
    "fields",
    [
        {"optimizer": Optimizer(build=scaled_by_clip, hparams=CLIPS, schedule="constant")},
        {
            "task": replace(SLOPE.task, loss=lambda w, batch, hparams: -4 * hparams["clip"] * w),
            "hparams": {"clip": 1},
        },
        {"model": lambda data, clip=1: SLOPE.model(data), "hparams": {"learning_rate": 2}},
    ],
    ids=["optimizer", "loss", "option"],
)
def test_a_clip_of_the_users_own_is_only_theirs(fields, tmp_path):
    assert weights_along(replace(SLOPE, **fields), tmp_path, clip=2) == [8, 16, 24, 32]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ema": 99}, "ema would be 99"),
        ({"clip": -1}, "clip would be -1"),
        ({"space": {"ema": {"min": 0.5, "max": 2}}}, "ema would be 2"),
        ({"schedule": "wsd", "cooldown_factor": 3}, "from 0 to 1"),
    ],
)
def test_values_out_of_range_are_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        echo_bench.sweep(SLOPE, out=tmp_path, target=1, **settings)


@pytest.mark.slow
def test_muon_learns_with_its_own_space_and_schedule(tmp_path):
    points = np.random.default_rng(0).normal(size=(400, 4)).astype("f")
    workload = Workload(
        data=lambda path: Data((points, np.int32(points[:, 0] > 0))),
        model=lambda data: linen.Sequential([linen.Dense(8), linen.relu, linen.Dense(2)]),
        target=0.9,
        budget=3200,
        batch_size=32,
    )
    asked = {"arms": "none", "searches": 1, "trials": 4, "optimizer": "muon"}
    trials = echo_bench.sweep(workload, out=tmp_path, **asked).trials
    assert "reached" in trials["status"].tolist()
    assert any("cooldown_factor" in name for name in trials)
