import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from echo_bench import InputError
from echo_bench.models.pure import from_nnx
from echo_bench.models.transformer import Design, Transformer

TOKENS = np.random.default_rng(0).integers(0, 11, (2, 6)).astype(np.uint16)


def build(**design):
    small = {"width": 8, "layers": 2, "heads": 2}
    return from_nnx(lambda rngs: Transformer(11, 6, Design(**small | design), rngs))


def random_params(model):
    shapes, _ = jax.eval_shape(model.init, jax.random.key(0), TOKENS)
    random = np.random.default_rng(1)
    return {name: random.normal(0, 0.4, x.shape).astype(x.dtype) for name, x in shapes.items()}


def compiled(model, train=False):
    params = jax.device_put(random_params(model))

    @jax.jit
    def logits(tokens, rate=0.0, seed=0):
        hparams, key = {"dropout_rate": rate}, jax.random.key(seed)
        return model.apply(params, {}, tokens, train=train, key=key, hparams=hparams)[0]

    return logits


@pytest.mark.parametrize(("dtype", "train"), [(jnp.float32, False), (jnp.bfloat16, True)])
def test_a_future_token_never_changes_a_past_logit(dtype, train):
    logits = compiled(build(dtype=dtype), train)
    before = np.asarray(logits(TOKENS, 0.1))
    assert before.dtype == np.float32
    for place in range(6):
        changed = TOKENS.copy()
        changed[0, place] = (changed[0, place] + 1) % 11
        differs = (np.asarray(logits(changed, 0.1)) != before).any(axis=-1)
        assert differs.tolist() == [[index >= place for index in range(6)], [False] * 6]


def by_hand(params, tokens, normalization, activation):
    def linear(x, name):
        return x @ params[f"{name}/kernel"] + params[f"{name}/bias"]

    def norm(x, name):
        if normalization == "none":
            return x
        if normalization == "layer":
            x = x - x.mean(axis=-1, keepdims=True)
        x = x / np.sqrt((x**2).mean(axis=-1, keepdims=True) + 1e-6)
        return x * params[f"{name}/scale"] + params.get(f"{name}/bias", 0)

    x = (params["tokens"][tokens] + params["positions"]).astype(np.float64) * 8**0.5
    for block in ("blocks/0", "blocks/1"):
        projected = linear(norm(x, f"{block}/attention_norm"), f"{block}/query_key_value")
        query, key, value = np.split(projected, 3, axis=-1)
        mixed = np.zeros_like(x)
        for head in (slice(0, 4), slice(4, 8)):
            for place in range(6):
                scores = key[: place + 1, head] @ query[place, head] / 4**0.5
                weights = np.exp(scores - scores.max())
                mixed[place, head] = weights @ value[: place + 1, head] / weights.sum()
        x = x + linear(mixed, f"{block}/attention_output")
        hidden = linear(norm(x, f"{block}/feed_forward_norm"), f"{block}/hidden")
        x = x + linear(activation(hidden), f"{block}/output")
    return norm(x, "norm") @ params["tokens"].T


@pytest.mark.parametrize(
    ("normalization", "name", "activation"),
    [("layer", "relu", lambda x: x.clip(0)), ("rms", "tanh", np.tanh), ("none", "tanh", np.tanh)],
)
def test_logits_match_a_slow_and_obvious_version(normalization, name, activation):
    model = build(normalization=normalization, activation=name)
    expected = [by_hand(random_params(model), row, normalization, activation) for row in TOKENS]
    np.testing.assert_allclose(compiled(model)(TOKENS), expected, rtol=1e-3, atol=1e-3)


def test_dropout_follows_a_traced_rate_and_the_key_in_training_only():
    training, evaluation = compiled(build(), train=True), compiled(build())
    np.testing.assert_allclose(training(TOKENS, 0.0, 0), evaluation(TOKENS, 0.5, 0), atol=1e-5)
    np.testing.assert_array_equal(training(TOKENS, 0.5, 0), training(TOKENS, 0.5, 0))
    assert not np.allclose(training(TOKENS, 0.5, 0), training(TOKENS, 0.5, 1))


def test_init_scale_multiplies_the_matrices_alone():
    usual, half = (
        jax.jit(build(layers=1, init_scale=scale).init)(jax.random.key(0, impl="rbg"), TOKENS)[0]
        for scale in (1, 0.5)
    )
    for name, values in usual.items():
        np.testing.assert_allclose(half[name], np.asarray(values) / (2 if values.ndim == 2 else 1))


def test_the_full_model_has_the_parameters_of_its_sizes():
    model = nnx.eval_shape(lambda: Transformer(32_000, 256, Design(), nnx.Rngs(0)))
    attention, feed_forward = 4 * (512 * 512 + 512), 2 * 512 * 2048 + 2048 + 512
    expected = (32_000 + 256) * 512 + 6 * (attention + feed_forward) + 13 * 2 * 512
    assert sum(x.size for x in jax.tree.leaves(nnx.state(model, nnx.Param))) == expected


@pytest.mark.parametrize(
    ("design", "message"),
    [({"width": 7}, "multiple of the 2 attention heads"), ({"normalization": "batch"}, "'batch'")],
)
def test_an_impossible_design_is_refused(design, message):
    with pytest.raises(InputError, match=message):
        build(**design)
