from fractions import Fraction

import pytest

from echo_bench.echoing.arm import Arm
from echo_bench.errors import InputError


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("none", "none"),
        ("example:2.50", "before_augment:2.5"),
        (" Batch : 2.0 ", "batch:2"),
        ("after_augment:1e1", "after_augment:10"),
        ("batch:1.1", "batch:1.1"),
        ("shuffle:auto", "before_augment:auto"),
        ("Spaced:4", "spaced:4"),
    ],
)
def test_an_arm_has_one_spelling(text, canonical):
    assert str(Arm.parse(text)) == canonical
    assert str(Arm.parse(canonical)) == canonical


@pytest.mark.parametrize("factor", ["0.99", "0", "-2", "nan", "inf", "two", "1e300", ""])
def test_a_factor_must_be_finite_and_at_least_one(factor):
    with pytest.raises(InputError, match="factor"):
        Arm.parse(f"batch:{factor}")


def test_counts_follow_the_papers_formula():
    arm = Arm.parse("example:1.1")
    assert arm.pace.factor == Fraction(11, 10)
    assert arm.steps(budget=1000, batch_size=10) == 110
    assert arm.pace.fresh_batches(110) == 100
    assert arm.pace.fresh_examples(before=0, index=0, size=10, used=10) == 10


def test_a_policy_that_counts_copies_refuses_auto():
    with pytest.raises(InputError, match=r"spaced policy.*Give a fixed factor"):
        Arm.parse("spaced:auto")
