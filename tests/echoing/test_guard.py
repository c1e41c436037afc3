"""The guard, on losses that follow a formula. benchmarks/guard.py tries it on real training."""

import itertools
import json
import math
import warnings

import jax.numpy as jnp
import numpy as np
import pytest

from echo_bench import InputError, echo
from echo_bench.echoing.guard import Guard
from echo_bench.echoing.prefetch import Prefetch


@pytest.fixture(autouse=True)
def _a_loader_that_is_always_behind(monkeypatch):
    monkeypatch.setattr(Prefetch, "has", lambda self, total: False)


def falling(reads):
    return 1 + 2 * reads**-0.3


def train(gap, count=300, fresh=falling, shown=float, epochs=1, **options):
    """`gap(reads, uses)` is how much lower the loss of a repeat is. Returns the uses by read."""
    stream, noise = echo([[x] for x in range(count)], **options), np.random.default_rng(0)
    steps = np.zeros(count * epochs + 1, int)
    for _ in itertools.chain.from_iterable([stream] * epochs):
        steps[stream.reads] += 1
        loss = fresh(stream.reads) - (stream.uses and gap(stream.reads, stream.uses))
        if shown:
            stream.record_losses(shown(loss + 0.02 * noise.normal()))
    return steps[1:], stream


def harmless(reads, uses):
    return 0


def memorised(reads, uses):
    return 0.8


def test_harmless_repeats_rise_to_16_and_memorised_ones_stop():
    steps, stream = train(harmless)
    assert steps[:20].sum() < 20 + 40
    assert steps[150:].mean() == pytest.approx(16, rel=0.03)
    assert "memorised" not in str(stream.summary())
    steps, stream = train(memorised)
    assert 300 < steps.sum() < 315
    summary = stream.summary()
    assert "It held back because repeats were being memorised" in str(summary)
    assert summary.fresh_loss == pytest.approx(falling(250), abs=0.05)
    assert summary.repeat_loss == pytest.approx(summary.fresh_loss - 0.8, abs=0.1)
    assert summary.factor == steps.sum() / 300
    assert 0 < summary.waiting < 1


@pytest.mark.parametrize(("options", "most"), [({}, 4), ({"max_factor": 7}, 7)])
def test_without_losses_the_factor_is_4_unless_one_is_given(options, most):
    steps, stream = train(harmless, 50, shown=None, **options)
    assert set(steps[:-1]) == {most}
    assert "record_losses" in str(stream.summary())


@pytest.mark.parametrize("shown", [lambda x: x - 100, lambda x: x + 1e4, lambda x: x / 1024])
def test_neither_the_zero_nor_the_unit_of_the_loss_matters(shown):
    def gap(reads, uses):
        return 0.03 * uses

    usual = train(gap)[0].sum()
    assert 400 < usual < 4000
    assert train(gap, shown=shown)[0].sum() == pytest.approx(usual, rel=0.01)


def test_late_in_a_long_run_it_still_reacts_within_a_hundred_batches():
    steps, _ = train(lambda reads, uses: 0.8 * (reads > 3000), 3300, max_factor=3)
    assert steps[2000:3000].mean() > 2.5
    assert steps[3100:].mean() < 1.05


def test_it_repeats_again_once_the_memorising_ends():
    steps, _ = train(lambda reads, uses: 0.8 * (reads < 60), 900)
    assert steps[20:60].mean() < 1.2
    assert steps[700:].mean() > 8


def test_later_passes_over_small_data_get_few_repeats_whatever_their_losses():
    steps, stream = train(harmless, 20, epochs=20)
    assert steps.sum() <= 1.1 * 400
    assert "Cache the data" in str(stream.summary())


def test_those_over_large_data_go_on_until_the_gaps_add_up():
    steps, _ = train(lambda reads, uses: 0.01, 300, epochs=8, max_factor=4)
    by_pass = steps.reshape(8, -1).mean(axis=1)
    assert min(by_pass[:2]) > 3.5
    assert by_pass[-1] < 1.1


@pytest.mark.parametrize("options", [{}, {"policy": "fair", "level": "example"}])
def test_when_the_data_changes_the_old_is_forgotten_and_the_pace_replays_that(options):
    stream, given = echo([[x] for x in range(300)], **options), []
    for (read,) in stream:
        given.append(read)
        stream.record_losses(falling(stream.reads) + (read >= 150) + 0.02 * math.sin(len(given)))
    assert stream.pace[0].count("2") == 1
    assert min(given[given.index(155) :]) >= 150
    assert len(given) - given.index(250) > 50 * 10
    again = echo([[x] for x in range(300)], pace=stream.pace, **options)
    assert [read for (read,) in again] == given


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_loss_that_is_not_finite_is_passed_over(bad):
    calls = itertools.count()
    steps, stream = train(memorised, shown=lambda x: x if next(calls) % 7 else bad)
    assert 300 < steps.sum() < 320
    assert math.isfinite(stream.summary().fresh_loss)
    assert train(harmless, 50, shown=lambda x: bad)[0].max() == 4


def test_a_fixed_factor_is_left_alone_with_one_warning():
    with pytest.warns(UserWarning, match="being memorised") as notes:
        steps, stream = train(memorised, factor=4)
    assert (len(notes), set(steps)) == (1, {4})
    assert "being memorised" in str(stream.summary())
    with warnings.catch_warnings(action="error"):
        train(harmless, factor=4)


def test_mixed_examples_are_told_apart_by_their_own_losses():
    stream = echo(np.split(np.arange(80), 10), 4, policy="fair", level="example")
    for _ in stream:
        stream.record_losses(2.0)
    assert "one for each example" in str(stream.summary())
    stream = echo(np.split(np.arange(80), 10), 2, policy="fair", level="example")
    for _ in stream:
        stream.record_losses(np.where(stream.uses, 1.9, 2.0))
    summary = stream.summary()
    assert (summary.fresh_loss, summary.repeat_loss) == pytest.approx((2, 1.9))


class OnDevice:
    """Like an array of JAX's that is still being computed."""

    def __init__(self, value):
        self.value, self.ready = value, False

    def copy_to_host_async(self):
        pass

    def is_ready(self):
        return self.ready

    def __array__(self, dtype=None, copy=None):
        assert self.ready, "The loop waited for the device."
        return np.asarray(self.value)


def test_recording_never_waits_and_each_loss_still_finds_its_batch():
    stream, losses = echo([[x] for x in range(12)], 2), []
    for _ in stream:
        losses.append(OnDevice(1.0 if stream.uses else 1.01))
        stream.record_losses(losses[-1])
        for loss in losses[:-3]:
            loss.ready = True
    for loss in losses:
        loss.ready = True
    summary = stream.summary()
    assert (summary.fresh_loss, summary.repeat_loss) == pytest.approx((1.01, 1))
    stream.record_losses(jnp.ones(2))


@pytest.mark.parametrize("loss", [None, "high", {"loss": 1}])
def test_what_is_no_loss_is_named(loss):
    with pytest.raises(InputError, match="No batch has been given"):
        (stream := echo([[1]])).record_losses(1)
    next(stream)
    with pytest.raises(InputError, match="Give a number"):
        stream.record_losses(loss)


def test_its_state_is_json_and_a_resume_goes_on_holding_back():
    stream = echo(batches := [[x] for x in range(300)])
    for _ in itertools.islice(stream, 150):
        stream.record_losses(falling(stream.reads) - 0.8 * bool(stream.uses))
    state = stream.state_dict()
    (guard := Guard(16, 4)).set_state(json.loads(json.dumps(state["guard"], allow_nan=False)))
    assert guard.get_state() == state["guard"]
    (other := echo(batches)).load_state_dict(state)
    assert len(list(other)) < 1.05 * (300 - stream.reads)
