import math
import random
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ks_2samp

from echo_bench.echoing.arm import Arm
from echo_bench.echoing.plan import ShufflePlan, plan_for

factors = st.fractions(1, 6, max_denominator=10)


def repeat_then_shuffle(factor, buffer_size, draw):
    """The paper's recipe, one example at a time. Yields (read, use)."""
    buffer, read = [], 0
    while True:
        for use in range(math.floor((read + 1) * factor) - math.floor(read * factor)):
            if buffer_size == 1:
                yield read, use
            elif len(buffer) < buffer_size:
                buffer.append((read, use))
            else:
                slot = draw(buffer_size)
                yield buffer[slot]
                buffer[slot] = (read, use)
        read += 1


def gaps(reads):
    last, found = {}, []
    for position, read in enumerate(reads):
        if read in last:
            found.append(position - last[read])
        last[read] = position
    return found


@given(factors, st.integers(1, 300), st.integers(1, 20), st.integers(0, 99))
def test_the_plan_equals_the_slow_recipe_given_the_same_draws(factor, buffer_size, batch, seed):
    bits = np.random.PCG64(seed)
    slow = repeat_then_shuffle(factor, buffer_size, lambda n: (bits.random_raw() >> 32) * n >> 32)
    plan = ShufflePlan(factor, buffer_size, batch, seed)
    for _ in range(40):
        move = next(plan)
        assert list(zip(move.reads, move.uses, strict=True)) == [next(slow) for _ in range(batch)]


@pytest.mark.parametrize("factor", [2, Fraction(5, 2), 8])
def test_copies_are_spaced_as_by_an_independent_repeat_then_shuffle(factor):
    plan = ShufflePlan(Fraction(factor), 200, 50, seed=0)
    ours = gaps(np.concatenate([next(plan).reads for _ in range(400)]))

    def theirs(buffer_size):
        slow = repeat_then_shuffle(factor, buffer_size, random.Random(1).randrange)
        return gaps(next(slow)[0] for _ in range(20_000))

    assert ks_2samp(ours, theirs(200)).statistic < 0.025
    assert ks_2samp(ours, theirs(160)).statistic > 0.05


@given(
    st.sampled_from(["before_augment", "batch"]),
    factors,
    st.integers(1, 200),
    st.integers(1, 9),
    st.integers(1, 40),
)
def test_no_row_is_overwritten_while_a_copy_waits(place, factor, buffer_size, batch, batches):
    plan = plan_for(
        Arm(place, factor),
        buffer_size=buffer_size,
        batch_size=batch,
        batch_buffer_size=batches,
        seed=0,
    )
    rows, reads = np.full(plan.capacity, -1), 0
    for _ in range(300):
        move = next(plan)
        rows[move.fill] = np.arange(reads, reads + len(move.fill))
        reads += len(move.fill)
        assert (rows[move.rows] == move.reads).all()


def test_the_buffer_has_at_most_an_eighth_more_rows_than_slots():
    assert ShufflePlan(Fraction(4), 100_000, 1024, 0).capacity <= 112_501
