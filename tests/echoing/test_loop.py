"""`echo` in a training loop: epochs, threads, state, and the automatic factor."""

import gc
import itertools
import pickle
import threading
from collections import Counter
from functools import partial

import grain
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from echo_bench import InputError, echo
from echo_bench.echoing.buffer import Buffer

BATCHES = np.split(np.arange(38), range(4, 38, 4))
levels = st.sampled_from(["example", "batch"])


def lists(batches):
    return [batch.tolist() for batch in batches]


def our_threads():
    return [thread for thread in threading.enumerate() if thread.name == "echo-bench prefetch"]


@given(st.sampled_from([1, 2, 2.5, 3.7]), levels, st.none() | st.integers(1, 9), st.booleans())
def test_every_epoch_has_the_stated_length(factor, level, batch_size, spaced):
    options = {"batch_size": batch_size, "spaced": spaced, "buffer_size": 40}
    stream = echo(BATCHES, factor, level=level, **options)
    assert [len(stream)] * 2 == [sum(1 for _ in stream) for _ in range(2)]
    assert stream.fresh_examples == stream.reads == 2 * 38


def test_each_epoch_is_shuffled_anew_and_the_seed_repeats_them_all():
    make = partial(echo, lambda: iter(BATCHES), 2, policy="shuffle")
    first, second = ([lists(s), lists(s)] for s in (make() for _ in "ab"))
    assert first == second
    assert first[0] != first[1]


def test_a_length_that_needs_reading_is_known_after_an_epoch():
    stream = echo(lambda: iter(BATCHES), 2)
    with pytest.raises(TypeError, match="steps"):
        len(stream)
    assert stream
    assert sum(1 for _ in stream) == len(stream) == 20


@pytest.mark.parametrize("factor", [1, 2.5, "auto"])
def test_ranks_with_unequal_data_get_equal_counts_of_whole_batches(factor):
    for batches in (BATCHES[:3], BATCHES):
        stream = echo(batches, factor, buffer_size=8, steps=25)
        assert [[len(batch) for batch in stream] for _ in range(2)] == [[4] * len(stream)] * 2


def test_an_iterator_goes_on_after_a_break_and_a_list_starts_again():
    whole = lists(echo(BATCHES, 2, buffer_size=8))
    for source, rest in ((iter(BATCHES), 16), (BATCHES, 19)):
        stream = echo(source, 2, buffer_size=8, prefetch=2)
        assert lists(itertools.islice(stream, 3)) == whole[:3]
        assert sum(1 for _ in stream) == rest
        with pytest.raises(StopIteration):
            next(stream)


@pytest.mark.parametrize("prefetch", [0, 3])
def test_the_transform_sees_every_copy_and_prefetching_changes_no_count(prefetch):
    calls = itertools.count()
    stream = echo(BATCHES, 2, level="batch", transform=lambda x: next(calls), prefetch=prefetch)
    assert [(each, stream.reads) for each in stream][:5] == [
        (0, 4),
        (1, 4),
        (2, 8),
        (3, 8),
        (4, 12),
    ]


@pytest.mark.parametrize("options", [{"prefetch": 2}, {"factor": "auto", "prefetch": 1}])
@pytest.mark.parametrize("leave", ["break", "close", "drop", "error"])
def test_no_thread_outlives_the_loop(options, leave):
    def source():
        yield from BATCHES * (1 if leave == "error" else 1000)
        raise KeyError("lost")

    before = our_threads()
    stream = echo(source(), **{"factor": 2, "buffer_size": 4, **options})
    if leave == "break":
        for _ in stream:
            assert our_threads() != before
            break
    elif leave == "error":
        with pytest.raises(KeyError, match="lost"):
            list(stream)
    elif next(stream) is not None and leave == "close":
        stream.close()
    else:
        del stream
        gc.collect()
    assert our_threads() == before


@pytest.mark.parametrize("options", [{}, {"factor": "auto", "prefetch": 1}, {"level": "batch"}])
@pytest.mark.parametrize("whole", [False, True])
def test_an_epoch_frees_its_buffer_and_its_source_without_the_collector(options, whole):
    def alive():
        return sum(type(x) in (Buffer, Pass) for x in gc.get_objects())

    class Pass(map):
        pass

    class Passes:
        def __iter__(self):
            return Pass(np.copy, BATCHES)

    gc.collect()
    gc.disable()
    try:
        before, stream = alive(), echo(Passes(), **{"factor": 2, "buffer_size": 4, **options})
        for _ in range(3):
            list(itertools.islice(stream, None if whole else 2))
        stream.close()
        assert alive() == before
    finally:
        gc.enable()


def resumable():
    return grain.MapDataset.source(BATCHES).to_iter_dataset(grain.ReadOptions(0, 0))


@pytest.mark.parametrize(
    "options",
    [
        {"buffer_size": 9, "batch_size": 3},
        {"buffer_size": 12, "spaced": True, "prefetch": 2},
        {"level": "batch", "buffer_size": 3, "prefetch": 1},
        {"level": "batch", "batch_size": 6},
        {"buffer_size": 8, "factor": "auto", "pace": ["1001010" * 20]},
        {"buffer_size": 9, "steps": 30},
    ],
)
def test_a_new_stream_goes_on_from_the_state_at_every_position(options):
    def new():
        return echo(resumable(), **{"factor": 2.5, **options})

    stream, states, seen = new(), [], []
    states.append(pickle.dumps(stream.get_state()))
    for batch in stream:
        seen.append((batch.tolist(), stream.fresh_examples, stream.reads))
        states.append(pickle.dumps(stream.get_state()))
    assert [each[0] for each in seen] == lists(new())
    for position, state in enumerate(states[:-1]):
        (other := new()).set_state(pickle.loads(state))
        assert [(x.tolist(), other.fresh_examples, other.reads) for x in other] == seen[position:]


def test_a_state_between_epochs_gives_the_next_epochs_shuffle():
    stream, other = (echo(resumable(), 2, policy="shuffle") for _ in "ab")
    first = lists(stream)
    other.set_state(stream.get_state())
    assert lists(other) == lists(stream) != first


def test_state_needs_the_same_arguments():
    with pytest.raises(InputError, match="the arguments that the state was saved with"):
        echo(resumable(), 3).set_state(echo(resumable(), 2).get_state())


class Gate:
    """A source that gives a batch only when the test lets it."""

    def __init__(self):
        self.permits, self.waiting = threading.Semaphore(0), threading.Event()

    def __iter__(self):
        for start in itertools.count(0, 4):
            if not self.permits.acquire(blocking=False):
                self.waiting.set()
                self.permits.acquire()
            yield np.arange(start, start + 4)

    def let(self, count):
        self.waiting.clear()
        self.permits.release(count)
        self.waiting.wait()


@pytest.mark.parametrize("level", ["example", "batch"])
def test_auto_repeats_only_while_nothing_is_ready_and_its_pace_replays(level):
    gate = Gate()
    stream = echo(gate, "auto", level=level, buffer_size=1, max_factor=5)
    gate.permits.release()
    taken = [next(stream) for _ in range(3)]
    gate.let(4)
    taken += [next(stream) for _ in range(6)]
    assert (stream.pace, stream.fresh_examples) == (["100111100"], 20)
    gate.permits.release(100)
    stream.close()
    again = echo(BATCHES, "auto", level=level, buffer_size=1, max_factor=5, pace=stream.pace)
    assert lists(itertools.islice(again, 9)) == lists(taken)


@given(levels, st.text("01", max_size=60), st.integers(1, 20), st.integers(1, 4))
def test_auto_loses_nothing_at_any_pace(level, pace, buffer_size, most):
    stream = echo(
        BATCHES, "auto", level=level, buffer_size=buffer_size, max_factor=most, pace=[pace]
    )
    uses = Counter(np.concatenate(list(stream)).tolist())
    assert sorted(uses) == list(range(38))
    assert max(uses.values()) <= most
    assert stream.fresh_examples == stream.reads == 38
