"""Searches over simulated curves, against the definition applied to curves that were never cut."""

import dataclasses
import math
from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from echo_bench.study.records import Trial
from echo_bench.tuning.rule import Rule, first_hits, settle

STEPS = 6
CAP = 12
# None is the evaluation that finds a trial diverged.
curves = st.lists(
    st.lists(st.sampled_from([0, 0, 0, 0, 1, 1, 2, None]), min_size=STEPS, max_size=STEPS),
    min_size=CAP,
    max_size=CAP,
)


def rule(trials, target=2, rungs=()):
    return Rule("m", "max", target, trials, CAP, rungs)


def by_definition(curves, trials, target):
    deaths = [curve.index(None) if None in curve else math.inf for curve in curves]
    hits = [
        next((t for t, x in enumerate(curve) if t < death and x >= target), math.inf)
        for curve, death in zip(curves, deaths, strict=True)
    ]
    for length in range(trials, CAP + 1):
        best = min(hits[:length])
        if sum(death > min(best, STEPS) for death in deaths[:length]) >= trials:
            break
    return length, None if best == math.inf else (hits.index(best), best + 1)


def halved(curves, trials, rungs):
    """The curves, with nothing of worth after the rung at which a trial is behind."""
    curves, going = list(curves), set(range(CAP))
    for number, rung in enumerate(rungs, 1):
        going = {i for i in going if None not in curves[i][:rung]}
        ranked = sorted(going, key=lambda i: (-max(curves[i][:rung]), i))
        for place, index in enumerate(ranked):
            if sum(i < trials for i in ranked[:place]) >= max(trials / 2**number, 2):
                going.remove(index)
                curves[index] = curves[index][:rung]
    return curves


def dropped(curves, trials, share, aim):
    """The same for the trials that are far behind, with a rung at every step."""
    whole, curves, going = list(curves), list(curves), set(range(CAP))
    for rung in range(1, STEPS + 1):
        going = {i for i in going if None not in whole[i][:rung]}
        ranked = sorted(going, key=lambda i: (-max(whole[i][:rung]), i))
        rivals = [i for i in ranked if i < trials]
        if rivals and rung == 1:
            start = whole[rivals[len(rivals) // 2]][0]
        if len(rivals) < 3 or rung < 1 / share:
            continue
        if max(whole[rivals[0]][:rung]) < start + 0.75 * (aim - start):
            continue
        for index in ranked[ranked.index(rivals[2]) + 1 :]:
            if max(whole[index][:rung]) < max(whole[rivals[0]][: int(share * rung)]):
                going.remove(index)
                curves[index] = whole[index][:rung]
    return curves


def simulate(curves, index, judge, known):
    """Runs one trial, pruning it by the trials in `known`."""
    for step, value in enumerate(curves[index], 1):
        steps, values = list(range(1, step + 1)), curves[index][:step]
        curve = {"step": steps, "fresh_examples": [8 * x for x in steps], "validation/m": values}
        status = "diverged" if value is None else "reached" if judge.meets(value) else "pruned"
        trial = Trial(0, index, status, {}, curve)
        behind = judge.behind(known | {index: trial})
        hits = first_hits({i: x for i, x in known.items() if i not in behind}, judge)
        lost = index in behind or judge.to_beat(index, hits)[1] <= step
        if status != "pruned" or (lost and step < STEPS):
            return trial
    return dataclasses.replace(trial, status="exhausted")


def complete(curves, judge, stored, random):
    """Runs due trials in any order, each seeing any part of what other workers have stored."""
    while due := settle(stored, judge).due:
        for index in random.sample(due, random.randint(1, len(due))):
            known = {
                i: trial for i, trial in stored.items() if i != index and random.random() < 0.8
            }
            stored[index] = simulate(curves, index, judge, known)
    return stored


def result(stored, judge):
    outcome = settle(stored, judge)
    winner = outcome.winner
    assert not outcome.due
    return outcome.length, winner and (winner.trial.trial, winner.at("step"))


@settings(max_examples=300)
@given(curves, st.integers(1, 4), st.integers(0, 3), st.randoms())
def test_pruning_order_workers_and_raising_n_change_no_winner(curves, trials, more, random):
    stored = complete(curves, rule(trials), {}, random)
    assert result(stored, rule(trials)) == by_definition(curves, trials, 2)
    assert result(stored, rule(trials, target=1)) == by_definition(curves, trials, 1)
    raised = rule(trials + more)
    stored = complete(curves, raised, stored, random)
    assert result(stored, raised) == by_definition(curves, trials + more, 2)


@settings(max_examples=300)
@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(0, 3))
def test_with_halving_order_workers_and_raising_n_change_no_winner(seed, trials, more):
    random, stored, rungs = Random(seed), {}, (1, 2, 4)
    values = [*range(20), None]
    curves = [random.choices(values, k=STEPS) for _ in range(CAP)]
    for count in (trials, trials + more):
        stored = complete(curves, rule(count, 19, rungs), stored, random)
        for target in (19, 17):
            expected = by_definition(halved(curves, count, rungs), count, target)
            assert result(stored, rule(count, target, rungs)) == expected


@settings(max_examples=400)
@given(st.integers(0, 10**6), st.integers(1, 8), st.integers(0, 3), st.sampled_from([19, 21]))
def test_with_dropping_order_workers_and_raising_n_change_no_winner(seed, trials, more, aim):
    random, stored, counts = Random(seed), {}, tuple(range(8, 8 * STEPS + 1, 8))
    curves = [random.choices([*range(20), None], k=STEPS) for _ in range(CAP)]
    for count in (trials, trials + more):
        judge = Rule("m", "max", 19, count, CAP, counts, far_behind=0.5, aim=aim)
        stored = complete(curves, judge, stored, random)
        for target in (19, 17):
            expected = by_definition(dropped(curves, count, 0.5, aim), count, target)
            assert result(stored, dataclasses.replace(judge, target=target)) == expected


@given(curves, st.randoms())
def test_a_lost_trial_leaves_the_search_unfinished_until_it_is_run_again(curves, random):
    stored = complete(curves, rule(3), {}, random)
    lost = random.randrange(3)
    stored[lost] = dataclasses.replace(stored[lost], status="failed")
    assert settle(stored, rule(3)).winner is None
    assert result(complete(curves, rule(3), stored, random), rule(3)) == by_definition(curves, 3, 2)


def test_trials_run_again_if_their_pruner_does_worse_the_second_time():
    stored = {0: simulate([[0, 0, 0, 2]], 0, rule(2), {})}
    stored[1] = Trial(0, 1, "pruned", {}, {"step": [1], "fresh_examples": [1], "validation/m": [0]})
    assert settle(stored, rule(2)).due == [1]


def test_best_metric_takes_the_best_value_of_a_trial_that_never_diverged():
    judge = Rule("m", "min", None, 3, CAP)
    curves = [[5, 0, None], [5, 4, 3, 2, 4, 4], [5, 2, 3, 3, 3, 3], [5, 2, 2, 2, 2, 2], [1] * 6]
    stored = {index: simulate(curves, index, judge, {}) for index in range(5)}
    assert result(stored, judge) == (4, (2, 2))
