import itertools
import pickle

import grain
import numpy as np
import pytest

from echo_bench import InputError, echo
from echo_bench.echoing.loop import states
from tests import pins
from tests.echoing.test_fair import Numbers
from tests.echoing.test_loop import BATCHES, lists
from tests.resuming import check_resumes


def shuffled_by_grain():
    data = grain.MapDataset.range(14).shuffle(0).batch(4)
    return data.to_iter_dataset(grain.ReadOptions(0, 0))


def as_list(batch):
    return (batch["x"] if isinstance(batch, dict) else batch).tolist()


OPTIONS = [
    {"buffer_size": 6},
    {"buffer_size": 12, "spaced": True, "prefetch": 2, "transform": np.copy},
    {"level": "batch"},
    {"factor": "auto", "buffer_size": 8, "pace": ["100101" * 9] * 3},
]


@pytest.mark.parametrize("source", [lambda: Numbers(14, 4), shuffled_by_grain])
@pytest.mark.parametrize("options", [*OPTIONS, {"policy": "fair"}, {"steps": 6, "buffer_size": 6}])
def test_a_resume_after_every_batch_of_three_epochs_is_exact(source, options):
    check_resumes(lambda: echo(source(), **{"factor": 2.5, **options}), as_list)


def test_so_it_is_for_a_source_that_starts_itself_again():
    check_resumes(lambda: echo(pins.Numbers(), 1.5, buffer_size=20), as_list)


@pytest.mark.slow
@pytest.mark.parametrize("source", [lambda: Numbers(14, 4), shuffled_by_grain, lambda: BATCHES[:4]])
@pytest.mark.parametrize("options", OPTIONS)
def test_without_the_buffer_it_is_exact_by_reading_the_epoch_again(source, options):
    check_resumes(lambda: echo(source(), **{"factor": 2.5, **options}, save_buffer=False), as_list)


@pytest.mark.parametrize("options", [{"policy": "fair"}, {"steps": 2500}])
def test_a_state_without_the_buffer_is_small_and_keeps_the_epochs_length(options):
    def make(save):
        return echo(Numbers(10_000, 8), 2, save_buffer=save, **options)

    sizes = {}
    for save in (None, False):
        list(stream := make(save))
        list(itertools.islice(stream, 700))
        sizes[save] = len(pickle.dumps(state := stream.state_dict()))
        (restored := make(save)).load_state_dict(state)
        rest = list(restored)
        assert len(rest) == 1800
        assert np.concatenate(rest).max() > 15_000
    assert sizes[False] < 1000 < 40_000 < sizes[None]


@pytest.mark.parametrize("steps", [None, 7])
def test_a_save_on_the_last_batch_ends_the_epoch(steps):
    stream, other = (echo(Numbers(14, 4), 2, steps=steps) for _ in range(2))
    list(itertools.islice(stream, 7))
    other.load_state_dict(stream.state_dict())
    assert other.epoch == 1
    assert lists(other) == lists(stream) != []


def test_a_restored_epoch_outlasts_a_trainers_extra_iter():
    stream, other = (echo(Numbers(14, 4), 2) for _ in range(2))
    next(stream)
    other.load_state_dict(stream.state_dict())
    iter(other)
    assert lists(other) == lists(stream)


def test_a_rank_never_takes_anothers_examples(monkeypatch):
    stream, other = (echo(Numbers(14, 4), 2, transform=x) for x in (None, np.negative))
    next(stream)
    state = stream.state_dict()
    monkeypatch.setattr(states, "rank", lambda: (1, 2))
    with pytest.warns(UserWarning, match="examples of rank 0"):
        other.load_state_dict(state)
    assert lists(other) == lists(-x for x in stream)


def test_a_buffer_cannot_be_saved_without_the_sources_position():
    next(stream := echo(BATCHES, 2, save_buffer=True))
    with pytest.raises(InputError, match="a list, has no state"):
        stream.state_dict()
