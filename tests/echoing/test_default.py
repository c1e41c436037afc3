"""What `echo` does if the call names no policy: `fair`, on whole batches."""

import gc
import itertools
import random
import threading
import time
import tracemalloc
import weakref
from collections import Counter
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given

from echo_bench import echo
from tests.echoing.test_fair import Numbers
from tests.echoing.test_loop import BATCHES, lists, our_threads
from tests.echoing.test_stream import Counting, factors, sizes

MIXED = {"policy": "fair", "level": "example"}
whole_or_mixed = pytest.mark.parametrize("options", [{}, MIXED])


@pytest.mark.parametrize(
    ("options", "meaning"),
    [
        ({}, {"policy": "fair", "level": "batch"}),
        ({"policy": "fair"}, {"policy": "fair", "level": "batch"}),
        ({"memory": 12}, {"policy": "fair", "level": "batch"}),
        ({"policy": "fair", "batch_size": 3}, {"level": "example"}),
        ({"level": "example"}, {"policy": "shuffle"}),
        ({"level": "batch"}, {"policy": "shuffle"}),
        ({"buffer_size": 9}, {"policy": "shuffle", "level": "example"}),
        ({"batch_size": 3}, {"policy": "shuffle", "level": "example"}),
        ({"layout": "stacked"}, {"policy": "shuffle", "level": "example"}),
        ({"policy": "spaced"}, {"level": "example"}),
    ],
)
def test_what_a_call_leaves_out_follows_from_what_it_names(options, meaning):
    assert lists(echo(BATCHES, 3, **options)) == lists(echo(BATCHES, 3, **options | meaning))


@given(sizes, factors)
def test_batches_stay_whole_and_nothing_is_read_early(sizes, factor):
    source, uses = Counting(sizes), Counter()
    stream = echo(source, factor, prefetch=0)
    for batch in stream:
        key = tuple(batch)
        assert stream.uses == uses[key]
        uses[key], batch[:] = uses[key] + 1, -1
        assert source.seen == stream.reads == stream.fresh_examples == sum(map(len, uses))
    assert list(uses) == [tuple(x) for x in Counting(sizes) if len(x)]
    assert uses.total() == int(len(uses) * factor + 1e-9)
    assert not uses or len(stream) == uses.total()


@pytest.mark.parametrize(
    "options", [MIXED, {"buffer_size": 9}, {"spaced": True, "buffer_size": 20}]
)
def test_mixed_examples_each_have_their_uses(options):
    stream, uses = echo(BATCHES, 3, **options), Counter()
    for batch in stream:
        assert stream.uses.tolist() == [uses[x] for x in batch]
        uses.update(batch)


@dataclass
class Graphs:
    nodes: np.ndarray
    name: str


def test_a_batch_of_any_class_comes_as_a_copy_that_may_be_changed():
    class Local:
        def __init__(self, nodes):
            self.nodes = nodes

    fixed = np.arange(12_000.0).reshape(3, -1)
    fixed.flags.writeable = False
    for batch in (Graphs(fixed, "a"), Graphs(fixed.T[:3], "b"), Local(fixed.copy())):
        for copy in (stream := echo(lambda x=batch: [x, x], 3)):
            if stream.reads > 3 or stream.uses:
                assert type(copy) is type(batch)
                np.testing.assert_equal(copy.nodes, batch.nodes)
            copy.nodes[:] = 0
        assert stream.reads == 6
    assert len(list(echo([object()], 2))) == 2


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("options", [{}, MIXED | {"layout": "examples"}])
def test_memory_holds_for_the_bytes_whatever_the_order_of_sizes(order, options):
    clips = ([np.ones(n), np.ones(n)] for n in range(100, 8100, 20)[::order])
    stream = echo(
        clips, 2, memory="2MB", prefetch=0, **{"policy": "fair", "layout": "examples"} | options
    )
    tracemalloc.start()
    held = [stream.summary().bytes_held for _ in stream]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 1.8e6 < max(held) <= 2e6
    assert peak < 4e6


def test_the_papers_buffer_shrinks_to_the_memory():
    batches = (np.zeros((4, 1000)) for _ in range(999))
    next(stream := echo(batches, 4, policy="shuffle", memory="1MB"))
    assert 25 <= stream.reads <= 36
    assert stream.summary().bytes_held < 1e6


def test_a_buffer_whose_examples_grow_says_so():
    texts = (["x" * n] * 2 for n in range(1, 9000, 30))
    with pytest.warns(UserWarning, match="holds more than 10kB"):
        list(echo(texts, 2, policy="shuffle", memory="10kB"))


@whole_or_mixed
@pytest.mark.parametrize("steps", [None, 64])
def test_nothing_older_than_a_pass_is_repeated_or_held(options, steps):
    stream, held = echo(Numbers(64, 4), 4, steps=steps, **options), []
    for _ in range(8):
        for batch in stream:
            assert batch.min() >= stream.reads - 64 - 8
        held.append(stream.summary().bytes_held)
    assert len(set(held)) == 1


@whole_or_mixed
def test_the_size_of_the_examples_may_change_between_epochs(options):
    widths = iter((2, 3, 3))
    stream = echo(lambda: [np.zeros((4, next(widths)))] * 5, 3, **options)
    assert [{x.shape[1] for x in stream} for _ in range(3)][::2] == [{2}, {3}]


def test_mixed_examples_with_a_memory_in_examples_keep_earlier_epochs():
    stream = echo(Numbers(16, 4), 4, **MIXED, memory=1000)
    assert [np.concatenate(list(stream)).min() for _ in range(4)][-1] < 16


@whole_or_mixed
def test_while_the_loader_keeps_up_almost_nothing_is_kept(options):
    stream = echo([np.zeros((4, 1000))] * 300, pace=["1" * 301], **options)
    assert max(stream.summary().bytes_held for _ in stream) < 5 * 32_000
    assert "The loader kept up" in str(stream.summary())


def test_epochs_that_are_cut_short_read_no_more_than_the_loader_would():
    stream = echo(source := Counting([4] * 1000))
    for _ in range(10):
        list(itertools.islice(stream, 20))
    assert source.seen <= 10 * (20 + 2) * 4


class Slow:
    """Notes the thread of each read."""

    def __init__(self, draw=bool):
        self.threads, self.draw = [], draw

    def __iter__(self):
        for batch in BATCHES:
            time.sleep(0.002)
            self.threads.append(threading.current_thread() in our_threads())
            self.draw()
            yield batch


@pytest.mark.parametrize(
    ("draw", "prefetch", "beside"),
    [(bool, None, True), (bool, 0, False), (random.random, None, False)],
)
def test_a_slow_source_is_read_beside_the_step_unless_it_draws(draw, prefetch, beside):
    stream = echo(source := Slow(draw), 2, prefetch=prefetch, steps=60)
    assert lists(stream) == lists(echo(BATCHES, 2, steps=60))
    assert (source.threads[5], source.threads[10]) == (beside, False)


def test_threads_use_the_gpu_of_the_loop(monkeypatch):
    local = threading.local()
    cuda = SimpleNamespace(
        is_initialized=lambda: True,
        current_device=lambda: getattr(local, "device", 0),
        set_device=lambda x: setattr(local, "device", x),
    )
    monkeypatch.setattr(
        "echo_bench.echoing.prefetch.sys",
        SimpleNamespace(modules={"torch": SimpleNamespace(cuda=cuda)}),
    )
    cuda.set_device(3)
    source = ([cuda.current_device()] for _ in range(9))
    found = echo(source, prefetch=2, transform=lambda x: (*x, cuda.current_device()))
    assert set(found) == {(3, 3)}


def test_a_stream_that_its_own_source_refers_to_is_freed():
    source = Numbers(40, 4)
    source.stream = echo(source, 2)
    list(itertools.islice(source.stream, 5))
    gone = weakref.ref(source.stream)
    del source
    gc.collect()
    assert gone() is None
