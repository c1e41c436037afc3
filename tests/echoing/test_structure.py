"""Whatever the form of a batch, examples come out whole or the call is refused."""

import warnings
from collections import Counter, OrderedDict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from echo_bench import InputError, echo

# Each makes a part of example `i`, all of whose values tell the example. `n` is its length.
FIELDS = {
    "number": lambda i, n: i,
    "text": lambda i, n: f"{i}",
    "array": lambda i, n: np.full(n, i),
    "image": lambda i, n: np.full((n, 2), i, np.float32),
    "ragged": lambda i, n: np.full(n + i % 2, i),
    "captions": lambda i, n: [f"{i}"] * n,
    "tokens": lambda i, n: [i] * n,
    "target": lambda i, n: {"boxes": np.full((n, 4), i)},
}


def stack(column):
    """As PyTorch's default collate function does."""
    first = column[0]
    if isinstance(first, dict):
        return {key: stack([x[key] for x in column]) for key in first}
    if isinstance(first, list | tuple):
        return [stack(each) for each in zip(*column, strict=True)]
    return tuple(column) if isinstance(first, str) else np.stack(column)


def unstack(node):
    if isinstance(node, dict):
        return [dict(zip(node, x, strict=True)) for x in unstack(list(node.values()))]
    return list(zip(*map(unstack, node), strict=True)) if isinstance(node, list) else list(node)


def rows(columns):
    return list(zip(*columns, strict=True))


# How examples become a batch, how to get them back, and the layout that says so.
FORMS = {
    "list of tuples": (list, list, "examples"),
    "list of dicts": (lambda x: [dict(enumerate(each)) for each in x], list, "examples"),
    "list of first parts": (lambda x: [each[0] for each in x], list, "examples"),
    "tuple of tuples": (lambda x: tuple(rows(x)), rows, "columns"),
    "list of columns": (rows, rows, "columns"),
    "list of lists": (lambda x: [list(each) for each in rows(x)], rows, "columns"),
    "dict of lists": (
        lambda x: dict(enumerate(map(list, rows(x)))),
        lambda x: rows(x.values()),
        "columns",
    ),
    "stacked": (stack, unstack, "stacked"),
}


def values(node):
    if isinstance(node, dict | list | tuple):
        return [
            x for each in (node.values() if isinstance(node, dict) else node) for x in values(each)
        ]
    return [int(x) for x in np.ravel(node)]


@settings(max_examples=400)
@given(
    st.sampled_from(list(FORMS)),
    st.lists(st.tuples(st.sampled_from(list(FIELDS)), st.integers(1, 4)), min_size=1, max_size=4),
    st.integers(1, 4),
    st.sampled_from(["example", "batch"]),
)
def test_examples_come_out_whole_or_the_call_is_refused(form, fields, size, level):
    collate, take_apart, layout = FORMS[form]
    fields = [x for x in fields if (form, x[0]) != ("stacked", "ragged")] or [("array", 2)]
    examples = [tuple(FIELDS[name](i, n) for name, n in fields) for i in range(3 * size)]
    batches = [collate(examples[i : i + size]) for i in range(0, len(examples), size)]
    expected = Counter(tuple(values(x)) for batch in 2 * batches for x in take_apart(batch))

    def check(**options):
        stream = echo(batches, 2, level=level, **options)
        assert Counter(tuple(values(x)) for batch in stream for x in take_apart(batch)) == expected
        assert stream.reads == len(examples)

    with warnings.catch_warnings(action="error"):
        check(layout=layout)
        try:
            check()
        except (InputError, UserWarning) as refusal:
            assert "layout" in str(refusal)  # noqa: PT017


@pytest.mark.parametrize(
    "batch",
    [
        [("en0", "en1"), ("de0", "de1")],
        [np.zeros((3, 8, 8))] * 4,
        [{"tokens": np.zeros(5)}] * 4,
        ((np.zeros((3, 8, 8)),) * 3, (0, 1, 2)),
        [np.zeros((2, 8)), [("a0", "a1"), ("b0", "b1")]],
    ],
)
def test_a_batch_that_can_be_read_in_two_ways_is_refused(batch):
    with pytest.raises(InputError, match=r"several ways.*layout="):
        list(echo([batch], 2, level="example"))


@pytest.mark.parametrize(
    "batch",
    [
        (np.zeros((4, 8)), np.zeros((4, 8))),
        [np.zeros((4, 8)), np.zeros(4, int)],
        [["a", "b", "c", "d"], [0, 1, 2, 3]],
        ((np.zeros((3, 8, 8)),) * 4, (0, 1, 2, 3)),
        [np.zeros(n) for n in (1, 2, 3, 4)],
        {"tokens": [[1, 2, 3, 4]] * 4, "nothing": {}},
    ],
)
@pytest.mark.parametrize("level", [None, "example"])
def test_the_data_settles_what_it_can(batch, level):
    stream = echo([batch], 2, level=level)
    assert (len(list(stream)), stream.reads) == (2, 4)


def test_the_sources_batch_size_settles_it():
    class Images(list):
        batch_size = 4

    (first, _) = echo(Images([[np.full((3, 8), i) for i in range(4)]]), 2, level="example")
    assert [len(np.unique(x)) for x in first] == [1] * 4


def test_a_mapping_keeps_its_type():
    assert {type(x) for x in echo([OrderedDict(x=np.zeros(2))], 2, level="example")} == {
        OrderedDict
    }


def test_two_copies_in_one_batch_are_two_objects():
    (batch,) = echo([{"tokens": [[1]]}], 2, batch_size=2)
    batch["tokens"][0].append(2)
    assert batch["tokens"] == [[1, 2], [1]]


def test_single_examples_come_out_singly_or_in_lists():
    assert sorted(echo(iter("abc"), 2, layout="single")) == list("aabbcc")
    stream = echo(list("abcd"), 2, layout="single", batch_size=4, augment=str.upper)
    assert len(stream) == 2
    assert sorted(x for batch in stream for x in batch) == list("AABBCCDD")
