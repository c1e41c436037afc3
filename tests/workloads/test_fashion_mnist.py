import jax
import numpy as np
import pytest

from echo_bench import InputError, catalog, user_code
from tests.tfds_builders import build_tfds, encode, features_of

WORKLOAD = user_code.load_module(catalog.find("fashion_mnist", catalog.WORKLOADS)).workload


@pytest.fixture
def prepared(tmp_path, monkeypatch):
    """Fashion-MNIST's layout in TFDS's folder. Class n is a bright row n."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    images = np.zeros((10, 28, 28), np.uint8)
    images[np.arange(10), np.arange(10)] = 255
    rows = [{"image": encode(images[n % 10]), "label": n % 10} for n in range(100)]
    build_tfds(
        tmp_path, "fashion_mnist", features_of("fashion_mnist"), {"train": rows, "test": rows}
    )


@pytest.mark.usefixtures("prepared")
def test_without_data_it_reads_tfds_into_a_784_256_10_network():
    data = WORKLOAD.load_data(None, {})
    assert (data.classes[1], data.train.size, data.validation.size) == ("Trouser", 90, 10)
    model = WORKLOAD.build_model(data, {}, "float32")
    params, _ = jax.eval_shape(model.init, jax.random.key(0), data.train.sample["image"])
    assert sum(x.size for x in jax.tree.leaves(params)) == 785 * 256 + 257 * 10


@pytest.mark.parametrize("shift", [0, 2])
def test_the_shift_option_sets_how_far_images_move(shift):
    image = np.zeros((28, 28, 1), np.uint8)
    image[14, 14] = 255
    augment = jax.jit(jax.vmap(WORKLOAD.bind("augment", {"shift": shift}), (0, None)))
    moved = augment(jax.random.split(jax.random.key(0), 100), {"image": image})["image"]
    assert set(np.nonzero(np.asarray(moved))[1] - 14) == set(range(-shift, shift + 1))


def test_a_shift_off_the_image_is_refused():
    with pytest.raises(InputError, match="shift is 28"):
        WORKLOAD.bind("augment", {"shift": 28})(None, {})
