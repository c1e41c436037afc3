"""The arm `cache`."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from echo_bench.data.splits import as_split
from echo_bench.errors import InputError
from echo_bench.training.input.example_cache import check_cacheable
from echo_bench.values import memory, size_in_bytes
from tests.running import BLOBS, curves, run, sets
from tests.training.input.test_pipeline import SOURCES, ids, noisy, take

ONE = ["--trials", 1, "--searches", 1]


@settings(max_examples=20)
@given(
    st.sampled_from(list(SOURCES)), st.integers(0, 50), st.sampled_from([1, 2]), st.integers(0, 3)
)
def test_the_batches_are_the_baselines_and_resume_with_their_reads(kind, memory, shards, workers):
    options = {"split": as_split(SOURCES[kind]), "shards": shards, "workers": workers}
    whole = take("cache", 14, memory=memory, **options)
    np.testing.assert_equal([x[:2] for x in whole], [x[:2] for x in take("none", 14, **options)])
    for step in (1, 2, 7):
        resumed = take("cache", 6, step=step, memory=memory, **options)
        np.testing.assert_equal(resumed, whole[step : step + 6])


@pytest.mark.parametrize("kind", SOURCES)
def test_a_kept_example_is_augmented_anew_as_the_baselines_is(kind):
    options = {"split": as_split(SOURCES[kind]), "host_augment": noisy([])}
    cached, plain = take("cache", 14, memory=21, **options), take("none", 14, **options)
    np.testing.assert_equal([x[:2] for x in cached], [x[:2] for x in plain])


@settings(max_examples=30)
@given(st.sampled_from(["arrays", "indexable"]), st.integers(0, 25), st.integers(1, 30))
def test_reads_are_the_misses_of_a_cache_that_never_evicts(kind, memory, batch_size):
    options = {"batch_size": batch_size, "buffer_size": 1, "memory": memory}
    kept, reads = set(), 0
    for batch in take("cache", 12, as_split(SOURCES[kind]), **options):
        for example in ids([batch]):
            reads += example not in kept
            kept |= {example} if len(kept) < memory else set()
        assert batch.reads == reads


@pytest.mark.parametrize(("memory", "calls"), [(21, 21), (15, 21 + 7 * 6)])
def test_storage_is_asked_only_for_what_is_counted(memory, calls):
    class Source(list):
        asked = 0

        def __getitem__(self, index):
            self.asked += 1
            return {"id": index}

    split = as_split(source := Source(range(21)))
    assert split.sample
    source.asked = 0
    last = take("cache", 24, split, batch_size=7, buffer_size=1, memory=memory)[-1]
    assert source.asked == last.reads == calls


@pytest.mark.parametrize(("memory", "passes"), [(21, 1), (20, 4)])
def test_an_iterables_pass_is_kept_whole_or_not_at_all(memory, passes):
    started = []
    split = as_split(lambda: started.append(1) or SOURCES["batches"]())
    assert split.sample
    started.clear()
    last = take("cache", 12, split, batch_size=7, buffer_size=1, memory=memory)[-1]
    # Reading ahead may start further passes.
    assert (len(started) == 1, last.reads) == (passes == 1, 21 * passes)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (lambda seed: SOURCES["batches"](), "shuffles itself"),
        (lambda: [{"x": np.random.default_rng().random(4)}], "the same at every reading"),
    ],
)
def test_data_of_which_a_cache_would_give_other_batches_is_refused(source, cause):
    with pytest.raises(InputError, match=cause):
        check_cacheable(as_split(source))


def test_on_the_digits_each_example_is_read_once_and_all_else_is_the_baselines(tmp_path):
    arms = ["--arms", "none,cache", "--trials", 2, "--searches", 2, *sets(budget=6400, target=0.8)]
    plain, cached = run("sweep", "digits", *arms, "--out", tmp_path, "--json").json["cells"]
    # Of the 1,797 digits, 500 are for validation.
    assert cached["reads"] == {"mean": 1297, "min": 1297, "max": 1297}
    assert (cached["gain"], cached["read_gain"]) == (1, plain["reads"]["mean"] / 1297)
    by_arm = {"none": {}, "cache": {}}
    for path, curve in curves(tmp_path).items():
        by_arm[path.parts[1]][path.parts[2:]] = curve | {"reads": None}
    assert by_arm["none"] == by_arm["cache"]


def test_a_size_is_stored_in_examples_and_cannot_change(tmp_path):
    command = ["sweep", BLOBS, "--arms", "none,cache", *ONE, "--out", tmp_path]
    assert run(*command, *sets(memory="5.6 kB")).code == 0
    cells = json.loads((tmp_path / "study.json").read_text())["cells"]
    # An example is twelve floats of 4 bytes and a label of 8.
    assert [cell["settings"]["memory"] for cell in cells] == [None, 100]
    assert run(*command, *sets(memory=100)).code == 0
    assert "its memory is 100, not 200" in run(*command, *sets(memory="11.2kB")).stderr


@pytest.mark.parametrize(
    ("text", "size"), [("8GB", 8e9), ("1.5 gib", 1.5 * 2**30), ("512MiB", 2**29), ("1e3B", 1e3)]
)
def test_sizes_are_read_with_their_unit(text, size):
    assert size_in_bytes("memory", memory("memory", text)) == size


@pytest.mark.parametrize("text", ["8G", "GB", "0GB", "-1", "1.5", "8 bananas", "1e999GB", True])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(InputError, match="memory is"):
        memory("memory", text)


def test_a_workloads_own_option_called_memory_keeps_its_name_also_in_a_released_study(tmp_path):
    source = BLOBS.read_text().replace("scale=1.0", "memory=1.0").replace("scale *", "memory *")
    (tmp_path / "w.py").write_text(source)
    command = ["sweep", tmp_path / "w.py", *ONE, *sets(target=1), "--out", tmp_path / "out"]
    assert run(*command, "--arms", "none", "--grid", "memory=0.5,2").code == 0
    study = json.loads((path := tmp_path / "out/study.json").read_text())
    for values in (study["config"], *(cell["settings"] for cell in study["cells"])):
        for later in ("echo.memory", "placement", "halving", "guard", "drop_behind"):
            del values[later]
    path.write_text(json.dumps(study | {"format_version": 1}))
    assert run(*command, "--arms", "cache", "--set", "echo.memory=400").code == 0
    found = {path.parts[1]: curve for path, curve in curves(tmp_path / "out").items()}
    losses = [found[x]["train_loss"] for x in ("cache_memory-0.5", "none_memory-0.5")]
    assert losses[0] == losses[1] != found["none_memory-2.0"]["train_loss"]
    assert found["cache_memory-0.5"]["reads"][-1] == 400
