import zipfile
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import save_file

from echo_bench import InputError
from echo_bench.models import weights
from echo_bench.models.resnet import Architecture, Backbone
from echo_bench.models.weights import load_weights
from tests.models.resnet_by_hand import blank, random_weights

ARCHITECTURE = Architecture((1, 1), width=4)
WEIGHTS = random_weights(ARCHITECTURE)


@pytest.fixture(scope="module")
def model():
    return blank(ARCHITECTURE)


@pytest.mark.parametrize(
    ("prefix", "dtype"),
    [("", "float32"), ("module.", "float16"), ("backbone.0.body.", jnp.bfloat16)],
)
def test_safetensors_load_with_any_prefix_and_precision(prefix, dtype, tmp_path):
    saved = {prefix + name: x.astype(dtype) for name, x in WEIGHTS.items()}
    save_file(saved, tmp_path / "mes poids é.SAFETENSORS")
    model = blank(ARCHITECTURE)
    load_weights(model, str(tmp_path / "mes poids é.SAFETENSORS"))
    kernel = np.asarray(model.layer2[0].conv1.kernel[...])
    assert kernel.dtype == np.float32
    assert kernel[0, 1, 2, 7] == saved[prefix + "layer2.0.conv1.weight"][7, 2, 0, 1]
    np.testing.assert_array_equal(model.bn1.var[...], saved[prefix + "bn1.running_var"])


def test_a_backbone_takes_its_stages_from_a_whole_classifier(tmp_path):
    np.savez_compressed(tmp_path / "whole.npz", **WEIGHTS)
    backbone = blank(replace(ARCHITECTURE, blocks=(1,)), Backbone)
    load_weights(backbone, tmp_path / "whole.npz")
    np.testing.assert_array_equal(backbone.layer1[0].bn2.scale[...], WEIGHTS["layer1.0.bn2.weight"])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        (random_weights(replace(ARCHITECTURE, blocks=(1,))), "lacks 15 .* 'layer2.0.bn1.bias'"),
        (random_weights(replace(ARCHITECTURE, blocks=(2, 1))), "'layer1.1.bn1.bias', for which"),
        (random_weights(replace(ARCHITECTURE, width=8)), r"has shape \(8,\), not \(4,\)"),
        (WEIGHTS | {"fc.bias": np.full(5, np.nan)}, "'fc.bias' .* finite floating-point"),
        (WEIGHTS | {"fc.bias": np.ones(5, np.int8)}, "'fc.bias' .* finite floating-point"),
        ({"state": np.array([{}], object)}, "Cannot read"),
    ],
)
def test_weights_that_do_not_fit_are_refused_by_name(model, arrays, message, tmp_path):
    np.savez(tmp_path / "other.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_weights(model, tmp_path / "other.npz")


@pytest.mark.parametrize("save", [save_file, lambda arrays, path: np.savez(path, **arrays)])
@pytest.mark.parametrize("kept", [0, 4, 3000])
def test_a_download_that_was_cut_short_is_refused(model, save, kept, tmp_path):
    path = tmp_path / "weights.npz"
    save(WEIGHTS, path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"Cannot read .*weights\.npz"):
        load_weights(model, path)


def test_a_pytorch_checkpoint_is_refused_with_the_way_to_convert_it(model, tmp_path):
    with zipfile.ZipFile(tmp_path / "resnet34.pth", "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    with pytest.raises(InputError, match=r"resnet34\.pth.*safetensors\.torch\.save_file"):
        load_weights(model, tmp_path / "resnet34.pth")


def test_a_missing_file_is_named(model, tmp_path):
    with pytest.raises(InputError, match=r"no file or folder at .*nowhere\.npz"):
        load_weights(model, tmp_path / "nowhere.npz")


def test_the_limit_is_on_the_size_after_unpacking(model, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "MAX_WEIGHTS_BYTES", 10_000)
    np.savez_compressed(tmp_path / "zeros.npz", zeros=np.zeros(10_000))
    with pytest.raises(InputError, match="over the limit of 10 kB"):
        load_weights(model, tmp_path / "zeros.npz")
