"""The built-in tasks, and how their inputs reach a model."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import linen, nnx

from echo_bench import Data, InputError, Model, Workload, classification, next_token, regression
from echo_bench.models.task import as_function

A, B = np.float32([[1, 2], [3, 4]]), np.float32([[10, 20], [50, 70]])
BATCH = {"a": A, "b": B, "label": np.array([0, 1])}


class Two(nnx.Module):
    def __call__(self, a, b, train):
        return b - a


class Optional(nnx.Module):
    def __call__(self, a, b=None):
        return a[1] - a[0] if b is None else b - a


class Whole(nnx.Module):
    def __call__(self, pair, train):
        return pair[1] - pair[0]


class TwoInLinen(linen.Module):
    @linen.compact
    def __call__(self, a, b):
        return self.param("one", linen.initializers.ones, ()) * (b - a)


def pair(batch):
    return batch["a"], batch["b"]


PURE = Model(lambda key, x: ({}, {}), lambda p, s, x, **_: (jnp.subtract(*x[::-1]), s))


@pytest.mark.parametrize(
    ("model", "inputs"),
    [
        *((lambda data, rngs: Two(), x) for x in (["a", "b"], pair)),
        *((lambda data: TwoInLinen(), x) for x in (("a", "b"), pair)),
        *((lambda data, rngs: Optional(), x) for x in (["a", "b"], pair)),
        (lambda data, rngs: Whole(), pair),
        (lambda data: PURE, ["a", "b"]),
    ],
)
def test_several_inputs_reach_the_model_in_their_order(model, inputs):
    workload = Workload(data=lambda path: Data(BATCH), model=model, budget=1)
    built, key = workload.build_model(Data(BATCH), {}, "float32"), jax.random.key(0)
    given = as_function(classification(inputs).inputs)(BATCH)
    outputs, _ = built.apply(*built.init(key, given), given, train=False, key=key, hparams={})
    np.testing.assert_array_equal(outputs, B - A)


def test_an_input_that_examples_lack_is_named():
    with pytest.raises(InputError, match=r"Unknown input 'bb'.*Did you mean 'b'"):
        as_function(["a", "bb"])(BATCH)
    with pytest.raises(InputError, match="names of entries"):
        classification(inputs=3)


def test_classes_are_counted_whatever_the_inputs_are():
    task = classification(["a", "b"])
    workload = Workload(data=lambda path: Data(BATCH), model=lambda data: PURE, task=task, budget=1)
    assert workload.load_data(None, {}).classes == ("0", "1")


@pytest.mark.parametrize("outputs", [(3,), (3, 1)])
@pytest.mark.parametrize("labels", [(3,), (3, 1)])
def test_regression_never_broadcasts(outputs, labels):
    predicted, batch = jnp.reshape(jnp.array([1.0, 2, 3]), outputs), {"label": np.ones(labels)}
    np.testing.assert_array_equal(regression().loss(predicted, batch, {}), [0, 1, 4])
    rows = regression().measure(predicted, batch)
    np.testing.assert_array_equal(rows["mean_absolute_error"], [0, 1, 2])
    with pytest.raises(InputError, match="one output for each number"):
        regression().loss(jnp.ones((3, 3)), batch, {})


@pytest.mark.parametrize(
    ("task", "metric"), [(regression(), "mean_squared_error"), (next_token(), "cross_entropy")]
)
def test_a_task_brings_its_metric_and_its_goal(task, metric):
    workload = Workload(data=lambda path: None, model=lambda data: None, task=task, budget=1)
    assert (workload.metric, workload.goal) == (metric, "min")


def test_no_input_of_next_token_shows_the_token_to_predict():
    batch = {"source": np.array([[7, 8]]), "tokens": np.array([[4, 5, 6]])}
    for inputs in (["source", "tokens"], lambda x: (x["source"], x["tokens"])):
        source, tokens = next_token(inputs).inputs(batch)
        assert (source.tolist(), tokens.tolist()) == ([[7, 8]], [[0, 4, 5]])
