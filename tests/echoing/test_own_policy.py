import itertools
import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

import echo_bench
from echo_bench import InputError, echo
from echo_bench.echoing.arm import Arm
from echo_bench.echoing.pace import Fixed
from echo_bench.echoing.policies import POLICIES
from tests.echoing.test_fair import Numbers, check_resumes

PAGE = (Path(__file__).parents[2] / "docs/policies.md").read_text()
UNIFORM, HARDEST = re.findall(r'(?s)```python\n(""".*?)```', PAGE)


def documented(source):
    exec(source, names := {})
    return names["policy"]


class Giving:
    def __init__(self, *items):
        self.items = items

    def plan(self, stage):
        return iter(self.items)


def test_the_built_in_policies_and_the_documented_ones_share_the_protocol():
    policies = [*POLICIES.values(), documented(UNIFORM), documented(HARDEST)]
    assert all(isinstance(x, echo_bench.Policy) for x in policies)
    assert max(UNIFORM.count("\n"), HARDEST.count("\n")) < 30


def test_fair_keeps_the_rules_and_records_what_we_would():
    class Checked:
        def plan(self, stage):
            return (move[:2] for move in POLICIES["fair"].plan(stage))

    pace = Fixed(Fraction(7, 2))
    plans = [Arm(policy=x).plan(pace, 9999, 8, 0) for x in (POLICIES["fair"], Checked())]
    for own, checked in itertools.islice(zip(*plans, strict=True), 500):
        np.testing.assert_equal(tuple(own), tuple(checked))


def test_copies_in_one_batch_are_different_uses():
    policy = Giving(([5, 3, 1], [3, 3, 5]), ([], [3, 1, 3]))
    first, second = itertools.islice(Arm(policy=policy).plan(Fixed(Fraction(2)), 6, 3, 0), 2)
    assert (first.reads.tolist(), first.uses.tolist()) == ([1, 1, 0], [0, 1, 0])
    assert (second.reads.tolist(), second.uses.tolist()) == ([1, 2, 1], [2, 0, 3])


def test_an_own_policy_gets_epochs_memory_and_states():
    policy = documented(UNIFORM)
    assert sum(map(len, echo(Numbers(50, 8), 2.5, policy=policy))) == 125
    check_resumes(lambda: echo(Numbers(22, 4), 2.5, policy=policy, memory=12))


def test_a_policy_that_needs_losses_gets_them_and_resumes_exactly():
    def make(**options):
        return echo(Numbers(22, 4), policy=documented(HARDEST), **{"factor": 3} | options)

    def record(stream, batch):
        stream.record_losses(np.where(batch % 7, 0.01, 5))

    check_resumes(make, record)
    check_resumes(lambda: make(factor="auto", pace=["100" * 20] * 3), record)
    stream, seen = make(factor=8), []
    for batch in stream:
        record(stream, batch)
        seen += batch.tolist()
    assert np.bincount(seen)[:14:7].min() > 2 * np.median(np.bincount(seen))
    with pytest.raises(InputError, match="After each step, call"):
        list(make())
    with pytest.raises(InputError, match="and no mean"):
        next(stream := make()), stream.record_losses(0.5)
    with pytest.raises(InputError, match="Drop prefetch"):
        make(prefetch=2)


class Unsaveable:
    needs_losses = True

    def plan(self, stage):
        yield [0, 1], [0, 1]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Giving(), "iterator that never ends"),
        (Giving(np.arange(3)), r"each item is `\(fill, rows\)`"),
        (Giving(([0, 1], [0.0, 1.0])), "sequences of integers. It gave float64"),
        (Giving(([0, 1], [[0], [1, 1]])), "sequences of integers"),
        (Giving(([0], [0, 0])), "one row for each of the `stage.fresh` new reads"),
        (Giving(([0, 0], [0, 0])), "no row twice"),
        (Giving(([0, 1], [0])), "`stage.batch_size` entries. It gave 1, not 2"),
        (Giving(([0, 4], [0, 0])), r"from 0 to `stage.memory` - 1. It gave \[4\] of 4"),
        (Giving(([0, 1], [0, -1])), "from 0 to"),
        (Giving(([0, 1], [0, 3])), "only rows that have been filled. It gave row 3"),
        (Unsaveable(), "so that it can be checkpointed. It gave a generator"),
        (Giving, r"Give an instance: Giving\(\)"),
        (len, r"an object with `plan\(stage\)`"),
    ],
)
def test_a_broken_rule_is_named(policy, message):
    with pytest.raises(InputError, match=message):
        list(echo(Numbers(8, 2), 2, policy=policy, memory=4))
