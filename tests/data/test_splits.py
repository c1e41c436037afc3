import itertools

import numpy as np
import pytest

from echo_bench.data.splits import Reading, as_split
from echo_bench.training import read_once
from echo_bench.training.read_once import ReadOnce


def first(chunks, count=None):
    return list(itertools.islice((x for chunk in chunks for x in chunk["n"].tolist()), count))


@pytest.mark.parametrize("skips", [True, False])
@pytest.mark.parametrize("reading", [Reading(0, 4), Reading(0, 4, 2, 3)])
def test_an_iterable_resumes_at_its_epoch_or_with_skip_batches_at_its_batch(skips, reading):
    made = []

    def batches(seed, skip_batches=0):
        rows = np.random.default_rng(seed).permutation(100)
        for part in np.split(rows, [7, 7, *range(10, 100, 10)])[skip_batches:]:
            made.append(1)
            yield {"n": part}

    source = batches if skips else lambda seed: batches(seed)
    earlier = as_split(source)
    whole = first(earlier.stream(reading), 700)
    for start in range(3, 690, 11):
        resumed = as_split(source)
        resumed.add_marks(earlier.marks)
        assert resumed.repeatable
        made.clear()
        found = first(resumed.resume(reading, np.array([start - 3]), start), 2)
        assert found == [whole[start - 3], whole[start]]
        assert len(made) <= (5 if skips else 16)


@pytest.mark.parametrize(("share", "reads"), [(0.5, 10), (0, 20)])
def test_a_validation_split_is_decoded_once_if_the_disk_has_room(monkeypatch, share, reads):
    monkeypatch.setattr(read_once, "_DISK_SHARE", share)
    asked = []

    class Source:
        def __len__(self):
            return 10

        def __getitem__(self, index):
            asked.append(index)
            return {"n": index}

    kept = ReadOnce(as_split(Source()), 0, 1, workers=0)
    assert first(kept.chunks(3), 1) == [0]
    asked.clear()
    assert first(kept.chunks(3)) == first(kept.chunks(3)) == list(range(10))
    assert len(asked) == reads
