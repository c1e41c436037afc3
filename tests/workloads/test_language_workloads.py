import csv
import math

import numpy as np
import pytest

from echo_bench import catalog, user_code
from tests.running import run
from tests.texts import rows, sentences
from tests.tfds_builders import build_tfds, features_of, tfds

C4_FIELDS = ["content-length", "content-type", "text", "timestamp", "url"]
# For each workload: its TFDS name, its features, and its split beside `train`.
LAYOUTS = {"lm1b": ("lm1b", ["text"], "test"), "common_crawl": ("c4/en", C4_FIELDS, "validation")}


def shipped(name):
    return user_code.load_module(catalog.find(name, catalog.WORKLOADS)).workload


def cross_entropies(folder):
    with (folder / "curves.csv").open() as file:
        return [float(row["validation/cross_entropy"]) for row in csv.DictReader(file)]


def train(name, out, *arguments, **settings):
    flags = [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]
    result = run("train", name, *arguments, *flags, "--out", out, "--json")
    assert result.code == 0, result.stderr
    return result


@pytest.mark.parametrize(("name", "steps"), [("lm1b", 20_000), ("common_crawl", 60_000)])
def test_the_protocol_is_the_papers(name, steps):
    workload = shipped(name)
    assert (workload.metric, workload.goal, workload.target) == ("cross_entropy", "min", 3.9)
    assert (workload.batch_size, workload.buffer_size, workload.budget) == (1024, 1e6, steps * 1024)
    assert (workload.optimizer, workload.schedule, workload.augment) == (
        "nesterov",
        "constant",
        None,
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", LAYOUTS)
def test_the_full_model_trains_and_evaluates_through_tfds(name, tmp_path, monkeypatch):
    dataset, fields, other = LAYOUTS[name]
    features = features_of(dataset)
    assert sorted(features.keys()) == fields
    assert all(isinstance(features[field], tfds.features.Text) for field in fields)
    splits = {
        split: [dict.fromkeys(fields, "-") | {"text": text} for text in texts]
        for split, texts in {"train": sentences(20), other: sentences(2, seed=1)}.items()
    }
    build_tfds(tmp_path / "tfds", dataset, features, splits)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    small = {"batch_size": 1, "eval_batch_size": 1, "buffer_size": 4, "budget": 2, "eval_every": 1}
    result = train(name, tmp_path / "out", learning_rate=0.01, **small)
    curve = cross_entropies(tmp_path / "out")
    assert len(curve) == 2
    assert curve[1] < min(curve[0], math.log(32_000))
    assert ("no validation split" in result.stderr) == (other == "test")


@pytest.mark.slow
def test_the_small_model_learns_far_more_than_how_common_each_token_is(real_data, tmp_path):
    data = shipped("text").load_data(str(real_data / "sotu"), {})
    seen, held = rows(data.train), rows(data.validation)
    counts = np.bincount(seen[seen > 0])
    unigram = -np.log(counts[held[held > 0]] / counts.sum()).mean()
    train("text", tmp_path, "--data", real_data / "sotu", target=unigram - 1)
    assert min(cross_entropies(tmp_path)) <= unigram - 1
