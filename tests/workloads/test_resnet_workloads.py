import json
import math

import jax
import numpy as np
import pytest

from echo_bench import Data, catalog, user_code
from tests.running import run
from tests.tfds_builders import build_tfds, encode, features_of

# The TFDS name, the feature beside `image` and `label`, and the split beside `train`.
LAYOUTS = {
    "cifar10": ("cifar10", "id", "test"),
    "imagenet": ("imagenet2012", "file_name", "validation"),
}


def shipped(name):
    return user_code.load_module(catalog.find(name, catalog.WORKLOADS)).workload


def train(name, out, *arguments, **settings):
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    return run("train", name, *arguments, *flags, "--out", out, "--json")


@pytest.fixture
def noise(tmp_path):
    images = np.random.RandomState(0).randint(256, size=(20, 8, 8, 3), dtype=np.uint8)
    np.savez(tmp_path / "noise.npz", x_train=images, y_train=np.arange(20) % 2)
    return tmp_path / "noise.npz"


@pytest.mark.parametrize(
    ("name", "target", "batch", "buffer", "steps", "end"),
    [("cifar10", 0.91, 128, 1e4, 150e3, 1 / 100), ("imagenet", 0.75, 1024, 1e5, 110e3, 1 / 1000)],
)
def test_the_protocol_is_the_papers(name, target, batch, buffer, steps, end):
    workload = shipped(name)
    assert (workload.metric, workload.goal, workload.target) == ("accuracy", "max", target)
    assert (workload.batch_size, workload.buffer_size) == (batch, buffer)
    assert workload.budget == steps * batch
    assert (workload.optimizer, workload.schedule) == ("nesterov", "linear")
    assert workload.hparams["end_factor"] == end
    space = json.loads(catalog.find(workload.space, catalog.SPACES).read_text())
    assert sorted(space) == ["decay_steps_factor", "learning_rate", "momentum"]


def test_imagenets_microbatches_hold_whole_virtual_batches_of_the_papers_size():
    workload = shipped("imagenet")
    assert workload.options()["virtual_batch_size"] == 32
    assert workload.microbatch_size % 32 == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "classes", "parameters"), [("cifar10", 10, 464_154), ("imagenet", 1000, 25_557_032)]
)
def test_the_full_model_trains_and_evaluates_through_tfds(
    name, classes, parameters, tmp_path, monkeypatch
):
    dataset, text, other = LAYOUTS[name]
    features = features_of(dataset)
    assert sorted(features.keys()) == sorted(["image", "label", text])
    assert features["label"].num_classes == classes
    model = shipped(name).build_model(Data(None, classes=features["label"].names), {}, "float32")
    params, _ = jax.eval_shape(model.init, jax.random.key(0), None)
    assert sum(x.size for x in params.values()) == parameters

    shape, file_format = ((32, 32, 3), "PNG") if name == "cifar10" else ((300, 400, 3), "JPEG")
    images = np.random.RandomState(0).randint(256, size=(6, *shape), dtype=np.uint8)
    examples = [{"image": encode(x, file_format), "label": 7, text: "name"} for x in images]
    build_tfds(tmp_path, dataset, features, {"train": examples[:4], other: examples[4:]})
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    small = {"batch_size": 2, "eval_batch_size": 2, "buffer_size": 2, "budget": 4, "eval_every": 1}
    result = train(name, tmp_path / "out", learning_rate=0.002, objective="best_metric", **small)

    curve = result.json["trial"]["curve"]
    assert curve["step"] == [1, 2]
    assert curve["train_loss"][0] == pytest.approx(math.log(classes), rel=0.2)
    assert curve["train_loss"][0] > curve["train_loss"][1] + 0.3
    first, second = curve["validation/cross_entropy"]
    assert first != second < math.log(classes)
    assert ("no validation split" in result.stderr) == (other == "test")


@pytest.mark.slow
def test_flowers_learns_to_twice_the_share_of_the_commonest_class(real_data, tmp_path):
    commonest = 898 / 3670
    result = train("flowers", tmp_path, "--data", real_data / "flowers-128", target=2 * commonest)
    assert result.json["trial"]["status"] == "reached"


@pytest.mark.slow
def test_microbatches_that_would_change_the_result_are_refused_before_training(noise, tmp_path):
    result = train("flowers", tmp_path / "out", "--data", noise, microbatch_size=8)
    assert result.code == 2
    assert "Microbatches of 8 examples" in result.stderr
    assert "Set microbatch_size to 32" in result.stderr
