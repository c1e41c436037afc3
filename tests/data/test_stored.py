"""Chunked stores are read by the chunk, and still well mixed."""

import itertools

import h5py
import numpy as np
import pytest

from echo_bench.data.splits import Reading, as_split, stored

SIZE, ROWS, WIDTH = 20_000, 50, 25


class Counted:
    """A stored array that counts its reads."""

    def __init__(self, array):
        self.array, self.reads = array, 0
        self.shape, self.dtype, self.chunks = array.shape, array.dtype, array.chunks

    def __getitem__(self, key):
        self.reads += 1
        return self.array[key]


@pytest.fixture
def store(tmp_path, monkeypatch):
    # Room for 64 of the 400 chunks.
    monkeypatch.setattr(stored, "_MIXED_BYTES", 64 * ROWS * WIDTH * 4)
    with h5py.File(tmp_path / "data.h5", "w") as file:
        values = np.arange(SIZE, dtype=np.int32)[:, None].repeat(WIDTH, 1)
        yield Counted(file.create_dataset("x", data=values, chunks=(ROWS, WIDTH)))


def numbers(chunks, count):
    with_all = itertools.chain.from_iterable(chunk["x"][:, 0] for chunk in chunks)
    found = np.fromiter(with_all, int, count)
    chunks.close()
    return found


def stream(split, count, shard=0, shards=1, earlier=(), start=0):
    reading = Reading(0, 100, shard, shards, 2)
    return numbers(split.resume(reading, np.array(earlier, int), start), count)


def test_a_pass_has_each_row_once_and_reads_each_chunk_about_once(store):
    first, second = stream(as_split({"x": store}), 2 * SIZE).reshape(2, -1)
    assert sorted(first) == sorted(second) == list(range(SIZE))
    assert (first == second).mean() < 0.01
    assert store.reads < 2 * 1.2 * SIZE / ROWS


def test_a_batch_comes_from_many_chunks_all_over_the_store(store):
    batches = stream(as_split({"x": store}), SIZE).reshape(-1, 100) // ROWS
    assert np.median([len(set(batch)) for batch in batches]) > 45
    assert abs(np.corrcoef(batches.ravel(), np.arange(SIZE))[0, 1]) < 0.15


def test_shards_share_a_pass_and_a_stream_resumes_where_it_was(store):
    split = as_split({"x": store})
    halves = [stream(split, SIZE // 2, shard, 2) for shard in (0, 1)]
    assert sorted(np.concatenate(halves)) == list(range(SIZE))
    resumed = stream(split, 302, 1, 2, earlier=[5, 700], start=1000)
    assert list(resumed) == list(halves[1][[5, 700, *range(1000, 1300)]])
