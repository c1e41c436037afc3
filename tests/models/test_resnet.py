from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from echo_bench import InputError
from echo_bench.models.norm import Mode
from echo_bench.models.pure import from_nnx
from echo_bench.models.resnet import (
    RESNET_32,
    RESNET_34_FOR_SSD,
    RESNET_50,
    Architecture,
    Backbone,
    Layers,
    ResNet,
)
from echo_bench.models.weights import load_weights
from tests.models import resnet_by_hand

IMAGES = np.random.RandomState(0).randint(256, size=(4, 16, 16, 3), dtype=np.uint8)
TINY = Architecture((1,), width=4)


def count(module):
    return sum(x.size for x in jax.tree.leaves(nnx.state(module, nnx.Param)))


@pytest.mark.parametrize(
    ("architecture", "classes", "published"),
    [(RESNET_32, 10, 464_154), (RESNET_50, 1000, 25_557_032)],
)
def test_parameter_counts_are_the_published_ones(architecture, classes, published):
    model = nnx.eval_shape(lambda: ResNet(architecture, classes, Layers(32), rngs=nnx.Rngs(0)))
    assert count(model) == published


def test_ssds_backbone_is_resnet_34_without_its_last_stage_and_gives_38_cells():
    backbone = resnet_by_hand.blank(RESNET_34_FOR_SSD, Backbone)
    whole, last_stage, classifier = 21_797_672, 13_114_368, 513_000
    assert count(backbone) == whole - last_stage - classifier
    images = np.zeros((1, 300, 300, 3), np.uint8)
    features = jax.eval_shape(lambda x: backbone.features(x, Mode(False)), images)
    assert features.shape == (1, 38, 38, 256) == (1, 38, 38, backbone.channels)


@pytest.mark.parametrize("full", [RESNET_32, RESNET_50, Architecture((2, 2, 2, 2))])
def test_logits_are_those_of_a_network_in_numpy(full, tmp_path):
    architecture = replace(full, blocks=(2, 1), width=4)
    weights = resnet_by_hand.random_weights(architecture)
    np.savez(tmp_path / "weights.npz", **weights)
    model = resnet_by_hand.blank(architecture)
    load_weights(model, tmp_path / "weights.npz")
    expected = resnet_by_hand.logits(architecture, weights, IMAGES)
    np.testing.assert_allclose(jax.jit(lambda x: model(x))(IMAGES), expected, atol=1e-4)


@pytest.mark.parametrize("train", [False, True])
def test_running_statistics_change_only_in_training(train):
    model, key = from_nnx(lambda rngs: ResNet(TINY, 5, Layers(2), rngs=rngs)), jax.random.key(0)
    shapes = jax.eval_shape(model.init, key, IMAGES)
    params, state = jax.tree.map(lambda x: np.full(x.shape, 0.5, x.dtype), shapes)
    step = jax.jit(lambda *args: model.apply(*args, train=train, key=key, hparams={}))
    _, after = step(params, state, IMAGES)
    assert [bool((after[name] != state[name]).any()) for name in state] == [train] * 6


def test_the_global_batch_size_reaches_batch_norm():
    model = resnet_by_hand.blank(TINY)
    with pytest.raises(InputError, match="Microbatches of 2 examples"):
        nnx.eval_shape(lambda model: model(IMAGES[:2], True, {"batch_size": 8}), model)


def test_bfloat16_is_for_the_convolutions_alone():
    model = resnet_by_hand.blank(TINY, dtype=jnp.bfloat16)
    features, logits = nnx.eval_shape(
        lambda model: (model.features(IMAGES, Mode(True)), model(IMAGES, True)), model
    )
    assert (features.dtype, logits.dtype) == (jnp.bfloat16, jnp.float32)
    assert {x.dtype.name for x in jax.tree.leaves(nnx.state(model))} == {"float32"}


def test_a_one_channel_image_is_read_as_grey():
    model = resnet_by_hand.blank(TINY)
    model = jax.tree.map(lambda x: x + 0.1, jax.device_get(model))
    grey = IMAGES[..., :1]
    ours, expected = jax.jit(lambda x: (model(x), model(x.repeat(3, axis=-1))))(grey)
    np.testing.assert_allclose(ours, expected, rtol=1e-5)


@pytest.mark.parametrize(("name", "together"), [("group", 2), ("layer", 16)])
def test_group_and_layer_norm_standardise_neighbouring_channels_of_one_example(name, together):
    x = np.random.RandomState(0).normal(size=(2, 9, 16)).astype(np.float32)
    expected = np.concatenate(
        [
            (part - part.mean((1, 2), keepdims=True)) / part.std((1, 2), keepdims=True)
            for part in np.split(x, 16 // together, axis=-1)
        ],
        axis=-1,
    )
    norm = Layers(4, normalization=name).norm(16)
    np.testing.assert_allclose(jax.jit(lambda x: norm(x, Mode(True)))(x), expected, atol=1e-4)


def test_without_normalization_values_pass_unchanged():
    x = np.arange(8, dtype=np.float32).reshape(2, 1, 4)
    np.testing.assert_array_equal(Layers(4, normalization="none").norm(4)(x, Mode(True)), x)


def test_kernels_start_at_hes_spread_times_the_initial_scale():
    kernel = Layers(4, init_scale=3.0).conv(16, 64, 3, 1, nnx.Rngs(0)).kernel[...]
    assert np.std(np.asarray(kernel)) == pytest.approx(3 * (2 / (9 * 64)) ** 0.5, rel=0.03)


def test_bad_variants_are_refused_by_name():
    with pytest.raises(InputError, match=r"Unknown normalization 'batchnorm'.*'batch'"):
        Layers(4, normalization="batchnorm")
    with pytest.raises(InputError, match="width is 0"):
        replace(RESNET_32, width=0)
