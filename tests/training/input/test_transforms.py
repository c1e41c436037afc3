from dataclasses import replace

import h5py
import numpy as np
import pytest
import zarr
from flax import linen

import echo_bench
from echo_bench import Data, InputError, Workload, classification
from echo_bench.data.splits import as_split
from echo_bench.training.input.pipeline import HostAugment
from echo_bench.training.input.transforms import Transformed, fitted_to
from tests.running import curves, run, sets
from tests.test_docs import blocks

LENGTHS, MOST = [2, 9, 20, 4], {"x": 20}
SPLIT = as_split({"x": [np.arange(1, n + 1) for n in LENGTHS]}, MOST)


def crop(rng, example):
    start = rng.integers(max(len(example["x"]) - 4, 0) + 1)
    return {**example, "x": example["x"][start : start + 4]}


def augmented(function, seed=0):
    with HostAugment(fitted_to(SPLIT, function, MOST), 1) as augment:
        return augment(next(SPLIT.one_pass(9)), seed + np.arange(4))


@pytest.mark.parametrize("seed", range(0, 40, 4))
def test_a_crop_is_of_the_real_rows_and_is_padded_again(seed):
    batch = augmented(crop, seed)
    assert batch["x_length"].tolist() == [2, 4, 4, 4]
    assert batch["x"][0].tolist() == [1, 2, 0, 0]
    assert (np.diff(batch["x"][1:]) == 1).all()


def test_a_crop_of_random_length_is_padded_to_the_limit():
    batch = augmented(lambda rng, x: {"x": x["x"][: rng.integers(1, 9)]})
    assert batch["x"].shape == (4, 20)
    np.testing.assert_array_equal((batch["x"] > 0).sum(axis=1), batch["x_length"])


def test_a_function_that_keeps_the_length_gets_the_padding():
    batch = augmented(lambda rng, x: {**x, "x": x["x"] + np.ones(20, int)})
    assert (batch["x"][0, 2:].tolist(), batch["x_length"].tolist()) == ([1] * 18, LENGTHS)


def test_a_function_that_adds_rows_keeps_them():
    batch = augmented(lambda rng, x: {**x, "x": np.append(99, x["x"])})
    assert (batch["x"][0, :4].tolist(), batch["x_length"].tolist()) == (
        [99, 1, 2, 0],
        [3, 10, 21, 5],
    )


def test_a_function_may_count_on_room_in_the_padding():
    def ended(rng, example):
        example["x"][example["x_length"]] = 99
        return example

    assert fitted_to(SPLIT, ended, MOST) is ended


def test_validation_gets_its_fixed_crop():
    (batch,) = Transformed(SPLIT, lambda x: {**x, "x": x["x"][-3:]}, MOST).one_pass(9)
    assert batch["x"].tolist() == [[1, 2, 0], [7, 8, 9], [18, 19, 20], [2, 3, 4]]


def data(path):
    random, labels = np.random.default_rng(0), np.arange(240) % 2
    rows = [np.float32(random.normal(2 * y - 1, 0.3, random.integers(2, 21))) for y in labels]
    train, test = ({"x": rows[part], "label": labels[part]} for part in (np.s_[:200], np.s_[200:]))
    return Data(train, test=test, max_lengths=MOST)


CROPPED = Workload(
    data=data,
    model=lambda data: linen.Dense(2),
    task=classification("x"),
    host_augment=crop,
    eval_transform=lambda example, start=0: {**example, "x": example["x"][start : start + 4]},
    target=1,
    budget=320,
    batch_size=16,
)


def test_a_cropping_workload_trains_tests_and_loads(tmp_path):
    asked = {"arms": "before_augment:2", "searches": 1, "trials": 1, "confirm_full": True}
    study = echo_bench.sweep(CROPPED, out=tmp_path, **asked)
    assert study.summary["cells"][0]["reached"] == 1
    assert study.summary["cells"][0]["confirmed"]["test"]["mean"] == 1
    assert echo_bench.load_model(CROPPED, tmp_path)(np.ones((1, 4))).argmax() == 1


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (None, r"\(4,\) in training and \(20,\) in validation. An `eval_transform`"),
        (lambda example: example["x"], "in `eval_transform`: it must return the whole example"),
    ],
)
def test_a_missing_or_wrong_transform_is_named(transform, message, tmp_path):
    with pytest.raises(InputError, match=message):
        echo_bench.train(replace(CROPPED, eval_transform=transform), out=tmp_path)


@pytest.mark.slow
def test_the_manuals_forecast_beats_the_recent_mean_from_netcdf_and_zarr(real_data, tmp_path):
    source, file = (
        blocks("docs/slow-data.md", "python")[0],
        real_data / "climate/A1B_north_america.nc",
    )
    with h5py.File(file) as opened:
        field = opened["air_temperature"][:]
    zarr.open_group(tmp_path / "a.zarr").create_array("air_temperature", data=field)
    for name, path in (("h5py.File", file), ("__import__('zarr').open", tmp_path / "a.zarr")):
        (tmp_path / "climate.py").write_text(source.replace("h5py.File", name))
        asked = [
            "--data",
            path,
            *sets(budget=1600, eval_every=100),
        ]
        assert run("train", tmp_path / "climate.py", *asked, "--out", tmp_path / name[0]).code == 0
    assert curves(tmp_path / "h") == curves(tmp_path / "_")
    means = np.mean([field[191 - n : 240 - n] for n in range(1, 5)], axis=0)
    found = echo_bench.load(tmp_path / "h").curves["validation/mean_squared_error"].iloc[-1]
    assert found < np.square(field[191:] - means).mean()
