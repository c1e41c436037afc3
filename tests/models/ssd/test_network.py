import jax
import numpy as np
import pytest
from flax import nnx

from echo_bench import InputError
from echo_bench.models.resnet import Architecture, Layers
from echo_bench.models.ssd.network import SSD, SSD_300, Design, weights_fingerprint
from tests.models.resnet_by_hand import random_weights

TINY = Design(Architecture((1,), width=4), (), (0.2, 0.4), ((2,),))


def tiny(backbone_weights=""):
    # This kind of key compiles several times faster on the CPU than the default.
    rngs = nnx.Rngs(jax.random.key(0, impl="unsafe_rbg"))
    return SSD(TINY, 2, Layers(2), backbone_weights, rngs=rngs)


def test_ssd300_has_8732_default_boxes_and_gives_float32_from_bfloat16():
    def trace():
        model = SSD(SSD_300, 80, Layers(128, "bfloat16"), rngs=nnx.Rngs(0))
        return nnx.state(model, nnx.Param), model(np.zeros((2, 300, 300, 3), np.uint8), train=True)

    params, outputs = jax.eval_shape(trace)
    assert [x.shape for x in outputs] == [(2, 8732, 81), (2, 8732, 4), (8732, 4)]
    assert all(x.dtype == np.float32 for x in outputs)
    # torchvision's ResNet-34, less its fourth stage and its classifier.
    backbone = 21_797_672 - 13_114_368 - 513_000
    extras = [(256, 256, 512), (512, 256, 512), (512, 128, 256), (256, 128, 256), (256, 128, 256)]
    heads = [(256, 4), (512, 6), (512, 6), (256, 6), (256, 4), (256, 4)]
    assert sum(x.size for x in jax.tree.leaves(params)) == (
        backbone
        + sum(a * b + 9 * b * c + 2 * (b + c) for a, b, c in extras)
        + sum((9 * channels + 1) * shapes * 85 for channels, shapes in heads)
    )


def test_a_change_in_one_corner_moves_only_the_predictions_of_boxes_there():
    images = np.zeros((2, 128, 128, 3), np.uint8)
    images[1, :8, -8:] = 255
    outputs = jax.jit(lambda x: tiny()(x))(images)
    logits, _, defaults = jax.device_get(outputs)
    moved = defaults[np.abs(logits[0] - logits[1]).max(axis=1) > 1e-5]
    x, y = ((moved[:, :2] + moved[:, 2:]) / 2).T
    assert x.min() > 0.75
    assert y.max() < 0.25


def test_backbone_weights_are_loaded_and_fingerprinted_by_content(tmp_path):
    weights = random_weights(TINY.backbone)
    first, copy, other = (str(tmp_path / f"{name}.npz") for name in "abc")
    np.savez(first, **weights)
    np.savez(copy, **weights)
    np.savez(other, **{**weights, "bn1.bias": weights["bn1.bias"] + 1})
    bias = jax.jit(lambda: tiny(first).backbone.bn1.bias[...])
    np.testing.assert_array_equal(bias(), weights["bn1.bias"])
    hashes = [weights_fingerprint(TINY, path) for path in (first, copy, other, "")]
    assert hashes[0] == hashes[1]
    assert len(set(hashes)) == 3
    with pytest.raises(InputError, match="no file or folder"):
        weights_fingerprint(TINY, str(tmp_path / "gone.npz"))
