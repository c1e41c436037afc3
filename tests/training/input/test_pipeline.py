import itertools
import math
from collections import Counter, defaultdict
from contextlib import closing
from dataclasses import replace

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from echo_bench.data.splits import as_split
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.policies import POLICIES
from echo_bench.training import hosts
from echo_bench.training.input.pipeline import Pipeline
from echo_bench.training.program import augment_stack

PLACES = ["batch", "after_augment", "before_augment"]
MANY = as_split({"id": np.arange(100_000)})

SOURCES = {
    "arrays": {"id": np.arange(21)},
    "indexable": [{"id": i} for i in range(21)],
    "batches": lambda: ({"id": np.arange(i, i + 7)} for i in (0, 7, 14)),
}


def take(arm, count, split=MANY, seed=0, step=0, batch_size=8, buffer_size=24, **options):
    batches = Pipeline(Arm.parse(arm), batch_size, buffer_size, **options).batches(
        split, seed, step
    )
    return list(itertools.islice(batches, count))


def ids(batches):
    return np.concatenate([each.batch["id"] for each in batches]).tolist()


@pytest.mark.parametrize("place", PLACES)
def test_factor_one_gives_the_baselines_batches_and_keys(place):
    for ours, plain in zip(take(f"{place}:1", 30), take("none", 30), strict=True):
        np.testing.assert_equal(ours[:3], plain[:3])


@pytest.mark.parametrize(("place", "keys"), list(zip(PLACES, [1, 1, 3], strict=True)))
def test_copies_are_augmented_anew_only_before_augment(place, keys):
    batches = take(f"{place}:3", 100)
    augmented = augment_stack(
        lambda key, example: {"noise": jax.random.bits(key)},
        {"id": np.stack([each.batch["id"] for each in batches])},
        np.stack([each.keys for each in batches]),
    )
    seen = defaultdict(list)
    for example, noise in zip(ids(batches), augmented["noise"].ravel().tolist(), strict=True):
        seen[example].append(noise)
    assert {len(set(found)) for found in seen.values() if len(found) == 3} == {keys}
    assert len({found[0] for found in seen.values()}) == len(seen)


@given(st.sampled_from(PLACES), st.integers(10, 45), st.integers(1, 3), st.sampled_from([1, 2]))
def test_reads_are_what_a_counting_source_saw_and_each_is_used_in_full(
    place, tenths, batches, shards
):
    class Source:
        calls = 0

        def __len__(self):
            return 10_000

        def __getitem__(self, index):
            self.calls += 1
            return {"id": index}

    source, factor = Source(), tenths / 10
    split = as_split(source)
    assert split.sample
    source.calls = 0
    taken = take(f"{place}:{factor}", 120, split, batch_buffer_size=batches, shards=shards)
    assert 0 <= source.calls - taken[-1].reads < 8
    uses = Counter(ids(taken))
    assert {uses[i] for i in ids(taken[:10])} <= {math.floor(factor), math.ceil(factor)}


@pytest.mark.parametrize(
    ("arm", "reads"), [("none", 80 + 24), ("before_augment:2", 40 + 12), ("batch:2", 40 + 24)]
)
def test_reads_add_the_buffers_fill(arm, reads):
    assert take(arm, 10)[-1].reads == Pipeline(Arm.parse(arm), 8, 24).reads(10) == reads


def test_echoed_batches_are_shuffled_whole():
    batches = [tuple(each.batch["id"]) for each in take("batch:2", 200, batch_buffer_size=10)]
    assert {batches.count(batch) for batch in batches[:50]} == {2}
    assert sum(a == b for a, b in itertools.pairwise(batches)) < 30


@pytest.mark.parametrize("kind", ["arrays", "indexable", "batches"])
@pytest.mark.parametrize("shards", [1, 2])
def test_every_epoch_reads_each_example_once(kind, shards):
    source = SOURCES[kind]
    read = ids(take("none", 21, as_split(source), batch_size=2, buffer_size=1, shards=shards))
    assert Counter(read) == dict.fromkeys(range(21), 2)
    assert (read[:21] == read[21:]) == (kind == "batches")


def test_batches_depend_on_the_seed_and_not_on_the_workers():
    split = as_split([{"id": i} for i in range(50)])
    runs = [
        ids(take("example:2", 30, split, seed, workers=n)) for seed, n in [(0, 0), (0, 3), (1, 3)]
    ]
    assert runs[0] == runs[1] != runs[2]


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("arm", ["none", "batch:2.5", "before_augment:2.5"])
def test_a_stream_resumes_at_every_step(kind, arm):
    options = {"split": as_split(SOURCES[kind]), "shards": 2, "batch_buffer_size": 3}
    whole = take(arm, 24, **options)
    for step in range(18):
        np.testing.assert_equal(take(arm, 6, step=step, **options), whole[step : step + 6])


@pytest.mark.parametrize(("shards", "count"), [(2, 2), (4, 2), (1, 4), (3, 2), (2, 3)])
def test_hosts_parts_add_up_to_one_hosts_batch_and_reads(shards, count, monkeypatch):
    options = {"batch_size": 12, "shards": shards}
    whole, parts = take("example:2", 9, **options)[-1], []
    monkeypatch.setattr(hosts, "count", lambda: count)
    for index in range(count):
        monkeypatch.setattr(hosts, "index", lambda index=index: index)
        parts.append(take("example:2", 9, **options)[-1])
    assert ids(parts) == ids([whole])
    assert (np.concatenate([part.keys for part in parts]) == whole.keys).all()
    assert sum(part.reads for part in parts) == whole.reads


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("parts", [2, 30])
def test_hosts_shares_of_a_pass_hold_each_example_once(kind, parts):
    split = as_split(SOURCES[kind])
    chunks = [chunk["id"] for part in range(parts) for chunk in split.one_part(part, parts, 4, 0)]
    assert sorted(np.concatenate(chunks)) == list(range(21))


def noisy(calls):
    def host_augment(rng, example):
        calls.append(int(example["id"]))
        return {"id": example["id"], "noise": rng.random()}

    return host_augment


@pytest.mark.parametrize(("place", "runs"), list(zip(PLACES, [1, 1, 3], strict=True)))
def test_host_augmentation_runs_once_a_read_or_once_a_use(place, runs):
    calls, noises = [], defaultdict(list)
    batches = take(f"{place}:3", 100, host_augment=noisy(calls))
    for each in batches:
        for example, noise in zip(each.batch["id"], each.batch["noise"], strict=True):
            noises[example].append(noise)
    whole = [example for example, found in noises.items() if len(found) == 3 and example]
    assert {calls.count(example) for example in whole} == {runs}
    assert {len(set(noises[example])) for example in whole} == {runs}


@pytest.mark.parametrize("place", PLACES)
def test_host_augmentation_depends_neither_on_threads_nor_on_a_restart(place):
    whole = take(f"{place}:2", 20, host_augment=noisy([]))
    np.testing.assert_equal(
        take(f"{place}:2", 9, step=11, host_augment=noisy([]), workers=3), whole[11:]
    )


@pytest.mark.parametrize("place", PLACES)
def test_spaced_and_recorded_automatic_streams_resume(place):
    def batches(step, arm):
        pipeline = Pipeline(arm, 8, 24, batch_buffer_size=3)
        stream = pipeline.batches(MANY, 0, step, paces=pipeline.paces(["1001010" * 20]))
        with closing(stream):
            return list(itertools.islice(stream, 30 - step))

    spaced = replace(Arm.parse(f"{place}:2.5"), policy=POLICIES["spaced"])
    for arm in (Arm.parse(f"{place}:auto", 4), spaced):
        np.testing.assert_equal(batches(13, arm), batches(0, arm)[13:])
