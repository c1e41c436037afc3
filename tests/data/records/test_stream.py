import itertools
import json
import random
from contextlib import closing

import numpy as np
import pytest

from echo_bench import InputError
from echo_bench.data.checks import Checks
from echo_bench.data.listing import File
from echo_bench.data.records import files
from echo_bench.data.records.stream import InRecords
from echo_bench.data.splits import Reading
from tests import web
from tests.record_files import SUFFIXES, found_in, write_split
from tests.record_numbers import Numbers

RECORDS = 900
# Record n fills n % 3 examples.
EXAMPLES = [10 * n + k for n in range(RECORDS) for k in range(n % 3)]


@pytest.fixture(scope="module", params=SUFFIXES)
def folder(request, tmp_path_factory):
    draw = random.Random(0)
    rows = [{"label": n, "image": draw.randbytes(300)} for n in range(RECORDS)]
    return write_split(tmp_path_factory.mktemp("records"), request.param, rows, files=5)


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(files, "_LEAST_BLOCK_BYTES", 4000)
    monkeypatch.setattr(files, "_RECORDS_A_BLOCK", 8)


def opened(place):
    return InRecords(found_in(place).splits["train"], Numbers(), Checks())


def first(chunks, count):
    with closing(chunks):
        return list(itertools.islice((x for chunk in chunks for x in chunk["n"].tolist()), count))


def test_an_epoch_has_every_example_once_in_an_order_that_only_the_seed_decides(folder):
    count = len(EXAMPLES)
    order = first(opened(folder).stream(Reading(0, 7)), 2 * count)
    assert sorted(order[:count]) == sorted(order[count:]) == EXAMPLES
    assert order[:count] != order[count:]
    assert order == first(opened(folder).stream(Reading(0, 50, workers=2)), 2 * count)
    assert order != first(opened(folder).stream(Reading(1, 7)), 2 * count)
    assert {x // 1800 for x in order[300:340]} == set(range(5)), "it mixes all five files"


@pytest.mark.parametrize("shards", [5, 9])
def test_data_shards_divide_an_epoch(folder, shards):
    streams = [opened(folder).stream(Reading(3, 7, shard, shards)) for shard in range(shards)]
    parts = [set(first(stream, len(EXAMPLES) // shards // 2)) for stream in streams]
    assert sum(map(len, parts)) == len(set.union(*parts)) == len(EXAMPLES) // shards // 2 * shards


def test_a_pass_and_its_parts_keep_the_files_order(folder):
    assert first(opened(folder).one_pass(64, 2), None) == EXAMPLES
    parts = [first(opened(folder).one_part(n, 3, 64, 0), None) for n in range(3)]
    assert sorted(itertools.chain(*parts)) == EXAMPLES


@pytest.mark.slow
@pytest.mark.parametrize("marked", [0, 500, 2500])
@pytest.mark.parametrize("reading", [Reading(5, 7), Reading(5, 7, 1, 2), Reading(5, 7, 6, 7)])
def test_a_stream_resumes_exactly_whatever_is_marked(folder, marked, reading):
    whole, earlier, random = first(opened(folder).stream(reading), 2100), opened(folder), np.random
    first(earlier.stream(reading), marked)
    for start in (0, 333, 2000):
        remembered = np.flatnonzero(random.default_rng(start).random(start) < 0.02)
        resumed = opened(folder)
        resumed.add_marks(json.loads(json.dumps(earlier.marks)))
        expected = [whole[x] for x in remembered] + whole[start : start + 100]
        assert first(resumed.resume(reading, remembered, start), len(expected)) == expected


def test_resuming_reads_what_is_remembered_and_the_blocks_being_mixed(folder, monkeypatch):
    earlier, resumed, read, original = opened(folder), opened(folder), [], File.read
    first(earlier.stream(Reading(0, 7)), 5000)
    resumed.add_marks(earlier.marks)
    first(resumed.stream(Reading(1, 7)), 200)  # The files' own indices are read once.
    monkeypatch.setattr(File, "read", lambda *x: read.append(x[2] - x[1]) or original(*x))
    first(resumed.resume(Reading(0, 7), np.arange(4950, 5000), 5000), 51)
    assert len(read) <= 16 + 50 // 8 + 2


def test_a_server_gives_the_stream_of_the_disk_in_few_requests(folder):
    with web.serving(folder) as server:
        server.faults = (None for _ in iter(lambda: requests.append(1), 1))
        requests = []
        remote = first(opened(server.url).stream(Reading(0, 7)), len(EXAMPLES))
    assert remote == first(opened(folder).stream(Reading(0, 7)), len(EXAMPLES))
    assert 0 < len(requests) < RECORDS / 4


def test_a_shard_that_gets_no_example_is_an_error_and_not_a_wait(tmp_path):
    folder = write_split(tmp_path, "tfrecord", [{"label": 1}], files=1)
    with pytest.raises(InputError, match="too few examples for 2 data shards"):
        next(opened(folder).stream(Reading(0, 7, 1, 2)))
