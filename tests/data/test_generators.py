import os
import random
from contextlib import closing
from itertools import islice

import numpy as np
import pytest

import echo_bench
from echo_bench import Examples, InputError
from echo_bench.data.dataset import concatenate
from echo_bench.data.splits import Reading, as_split
from tests.running import curves, run, sets
from tests.test_docs import blocks


def first(chunks, count):
    with closing(chunks):
        return {name: x[:count] for name, x in concatenate(list(islice(chunks, count))).items()}


def counting():
    """It is local, and so cannot be pickled by its name."""

    def generate(seed):
        reused = np.zeros(3, int)
        for number in range(20 + seed % 3):
            reused[:] = number
            yield {"x": reused, "seed": seed, "process": os.getpid()}

    return generate


def test_a_plain_generator_of_examples_is_a_split():
    found = concatenate(list(as_split(counting()).one_pass(8)))
    np.testing.assert_array_equal(found["x"], np.arange(20).repeat(3).reshape(20, 3))


def test_examples_that_look_like_batches_are_named_as_such():
    def generate():
        return ({"tokens": np.arange(n)} for n in (2, 3))

    (found,) = as_split(Examples(generate), {"tokens": 4}).one_pass(8)
    assert found["tokens"].tolist() == [[0, 1, 0, 0], [0, 1, 2, 0]]
    assert found["tokens_length"].tolist() == [2, 3]


def test_generators_have_their_own_seeds_and_processes_and_workers_change_nothing(monkeypatch):
    monkeypatch.setattr("echo_bench.machine.cores", lambda: 2)
    split = as_split(Examples(counting(), generators=3))
    alone, beside = (first(split.stream(Reading(7, 8, workers=x)), 126) for x in (0, 2))
    assert set(alone.pop("process")) == {os.getpid()}
    assert len(set(beside.pop("process")[:63]) - {os.getpid()}) == 2
    np.testing.assert_equal(alone, beside)
    # Two epochs of three generators, each with all of its examples in their order.
    assert len(set(alone["seed"])) == 6
    for seed in set(alone["seed"]):
        assert alone["x"][alone["seed"] == seed, 0].tolist() == list(range(20 + seed % 3))


def test_a_generator_that_seeds_the_global_stream_has_it_to_itself():
    def generate(seed):
        random.seed(seed)
        return ({"x": random.random(), "seed": seed} for _ in range(40))

    found = concatenate(list(as_split(Examples(generate, 2)).one_pass(8)))
    for seed in set(found["seed"].tolist()):
        assert found["x"][found["seed"] == seed].tolist() == [x["x"] for x in generate(seed)]


def test_a_failure_in_another_process_is_reported_as_what_it_is(monkeypatch):
    class UnstableError(Exception):
        pass

    def failing(seed):
        raise UnstableError("step too long")

    monkeypatch.setattr("echo_bench.machine.cores", lambda: 2)
    for generate, message in (
        (failing, "UnstableError: step"),
        (lambda seed: os._exit(3), "code 3"),
    ):
        with pytest.raises((RuntimeError, OSError), match=message):
            list(as_split(Examples(generate, 2)).one_pass(8, workers=2))


def test_shards_draw_other_examples_and_a_stream_resumes():
    split = as_split(Examples(counting(), generators=2))
    own = [first(split.stream(Reading(0, 8, shard, 2)), 60) for shard in (0, 1)]
    assert not set(own[0]["seed"]) & set(own[1]["seed"])
    resumed = first(split.resume(Reading(0, 8, 1, 2), np.array([3, 17]), 50), 12)
    np.testing.assert_equal(resumed, {k: x[[3, 17, *range(50, 60)]] for k, x in own[1].items()})


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        (Examples(lambda seed: [{"x": 1}], 2), "same examples"),
        (Examples(lambda: [{"x": 1}], 2), "parameter `seed`"),
        (Examples(lambda seed: [], 2), "no examples"),
        (Examples(iter([])), "Do not call it"),
        (Examples(lambda seed: [], 0), "at least 1"),
        (Examples(lambda: [{"x": [1]}, {"x": [1, 2]}]), "differ in shape"),
    ],
)
def test_mistakes_are_named(examples, message):
    with pytest.raises(InputError, match=message):
        list(as_split(examples).one_pass(8))


@pytest.mark.slow
def test_the_manuals_simulator_learns_alike_in_any_number_of_processes(tmp_path):
    source = blocks("docs/slow-data.md", "python")[1].replace("range(2000)", "range(400)")
    (tmp_path / "pendulum.py").write_text(source)
    for workers in (0, 2):
        asked = sets(workers=workers, budget=640, eval_every=20, learning_rate=0.03)
        out = ["--out", tmp_path / str(workers), "--arm", "fair:4"]
        assert (result := run("train", tmp_path / "pendulum.py", *asked, *out)).code == 0, result
    assert curves(tmp_path / "0") == curves(tmp_path / "2")
    # Always guessing a half has an error of 1/12.
    assert echo_bench.load(tmp_path / "0").curves["validation/mean_squared_error"].min() < 0.06
