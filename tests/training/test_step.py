import jax
import numpy as np
import pytest

from echo_bench import Model, Task
from echo_bench.training import devices
from echo_bench.training.optimizers import OPTIMIZERS
from echo_bench.training.program import Program
from echo_bench.training.schedules import SCHEDULES
from echo_bench.training.step import Learner

RANDOM = np.random.RandomState(0)
X, Y = np.float32(RANDOM.randn(5, 8, 3)), np.float32(RANDOM.randn(5, 8))
WEIGHT = np.float32(RANDOM.randint(3, size=(5, 8)))
HPARAMS = {"learning_rate": 0.05, "momentum": 0.8, "weight_decay": 0.1, "warmup_factor": 0.0}


def program(optimizer, microbatch_size=None):
    model = Model(
        lambda key, x: ({"w": np.ones((3, 1), np.float32)}, {}),
        lambda params, state, x, **_: ((x @ params["w"])[:, 0], state),
    )
    task = Task(
        loss=lambda out, batch, _: (batch["weight"] * (out - batch["y"]) ** 2, batch["weight"]),
        measure=lambda out, batch: {},
        inputs=lambda batch: batch["x"],
    )
    learner = Learner(
        model,
        task,
        OPTIMIZERS[optimizer],
        SCHEDULES["constant"],
        tuple(HPARAMS),
        8,
        microbatch_size,
    )
    return Program(learner, {"x": X[0, :1]}, None)


def advance(compiled, state, steps, count):
    batches = {"x": X[None, steps], "y": Y[None, steps], "weight": WEIGHT[None, steps]}
    return compiled.advance(devices.shard(batches), devices.replicate(np.int32(count)), state)[0]


def by_hand(nesterov, steps):
    w, velocity = np.ones(3), np.zeros(3)
    for x, y, weight in zip(X[:steps], Y, WEIGHT, strict=False):
        gradient = 2 * x.T @ (weight * (x @ w - y)) / weight.sum() + 0.1 * w
        velocity = 0.8 * velocity + gradient
        w = w - 0.05 * (gradient + 0.8 * velocity if nesterov else velocity)
    return w


@pytest.mark.parametrize(
    ("optimizer", "microbatch_size"), [("nesterov", None), ("heavy_ball", None), ("nesterov", 3)]
)
def test_updates_match_the_textbook_with_and_without_accumulation(optimizer, microbatch_size):
    compiled = program(optimizer, microbatch_size)
    (state,) = compiled.start(0, 5, [HPARAMS])
    for step in range(5):
        state = advance(compiled, state, [step], 1)
    expected = by_hand(optimizer == "nesterov", 5)
    np.testing.assert_allclose(np.asarray(state.params["w"])[:, 0], expected, atol=1e-5)


def test_a_fused_call_ignores_its_padding_and_donates_only_its_own_state():
    compiled = program("nesterov")
    first, second = compiled.start(0, 5, [HPARAMS, HPARAMS])
    state = advance(compiled, first, [0, 1, 2, 3, 4], 3)
    np.testing.assert_allclose(np.asarray(state.params["w"])[:, 0], by_hand(True, 3), atol=1e-5)
    assert first.params["w"].is_deleted()
    assert not any(leaf.is_deleted() for leaf in jax.tree.leaves(second))


@pytest.mark.parametrize(
    ("name", "hparams", "expected"),
    [
        ("constant", {}, {0: 1, 99: 1}),
        ("constant", {"warmup_factor": 0.1}, {0: 0.1, 4: 0.5, 9: 1, 50: 1}),
        ("linear", {"decay_steps_factor": 0.5}, {0: 1, 25: 0.505, 50: 0.01, 99: 0.01}),
        ("cosine", {"warmup_factor": 0.2}, {9: 0.5, 20: 1, 60: 0.5}),
        ("warmup", {}, {0: 0.2, 5: 1, 64: 1, 66: 0.1, 86: 0.01}),
    ],
)
def test_schedules_are_fractions_of_the_run(name, hparams, expected):
    schedule = SCHEDULES[name]
    hparams = {**schedule.hparams, "learning_rate": 2.0, **hparams}
    rates = {step: float(schedule.rate(step, 100, hparams)) / 2 for step in expected}
    assert rates == pytest.approx(expected, rel=1e-5)
