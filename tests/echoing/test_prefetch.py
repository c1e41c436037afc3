import itertools
import threading

import pytest

from echo_bench.echoing.prefetch import Prefetch


def test_an_error_arrives_after_the_items_before_it():
    items = Prefetch((1 // n for n in (1, 1, 0)), depth=5)
    assert (next(items), next(items)) == (1, 1)
    with pytest.raises(ZeroDivisionError):
        next(items)


@pytest.mark.parametrize("depth", [1, 3])
def test_closing_ends_the_thread_and_bounds_the_reading(depth):
    before, source = set(threading.enumerate()), itertools.count()
    items = Prefetch(source, depth)
    assert next(items) == 0
    items.close()
    assert set(threading.enumerate()) <= before
    assert next(source) <= depth + 2


def test_a_pause_ends_the_thread_and_loses_nothing():
    before, items = set(threading.enumerate()), Prefetch(iter(range(50)), 4)
    taken = []
    for item in items:
        taken.append(item)
        items.pause()
        assert set(threading.enumerate()) <= before
    assert taken == list(range(50))
