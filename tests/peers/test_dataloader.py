"""`echo` over PyTorch's DataLoader, torchdata's, and Hugging Face's streams."""

import io
import itertools
import os
import pickle
import random
from collections import Counter
from dataclasses import dataclass

import datasets
import numpy as np
import pytest
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset, default_collate
from torchdata.stateful_dataloader import StatefulDataLoader
from transformers import BatchEncoding

import echo_bench
from echo_bench import InputError, echo
from echo_bench.echoing.adapters import pytorch
from tests.resuming import check_resumes
from tests.running import run

pytestmark = pytest.mark.peers
levels = pytest.mark.parametrize("level", ["example", "batch"])


@dataclass
class Graphs:
    nodes: torch.Tensor
    sizes: list


def image(i):
    return torch.full((4, 2), i)


# A data set's example, its collate function, and the numbers of the examples in a batch.
KINDS = {
    "pairs": (lambda i: (f"{i}", f"{i}"), None, lambda x: zip(*x, strict=True)),
    "captions": (
        lambda i: (image(i), [f"{i}"] * 4),
        None,
        lambda x: zip(x[0], *x[1], strict=True),
    ),
    "detection": (
        lambda i: (image(i), {"boxes": torch.full((4, 4), i)}),
        lambda x: tuple(zip(*x, strict=True)),
        lambda x: [(a, b["boxes"]) for a, b in zip(*x, strict=True)],
    ),
    "list": (image, list, lambda x: [(each,) for each in x]),
    "padded": (
        lambda i: torch.full((1 + i % 5,), i),
        lambda x: BatchEncoding({"ids": pad_sequence(x, batch_first=True, padding_value=-1)}),
        lambda x: [(row[row >= 0],) for row in x.ids],
    ),
    "graphs": (
        lambda i: torch.full((1 + i % 3,), i),
        lambda x: Graphs(torch.cat(x), list(map(len, x))),
        lambda x: [(each,) for each in x.nodes.split(x.sizes)],
    ),
}


@levels
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("workers", [0, 1])
def test_examples_stay_whole_and_batches_keep_their_type(kind, level, workers):
    example, collate, take_apart = KINDS[kind]
    loader = DataLoader(list(map(example, range(10))), 4, collate_fn=collate, num_workers=workers)
    stream, uses = echo(loader, 2, level=level), Counter()
    for batch in (batches := list(stream)):
        for parts in take_apart(batch):
            (number,) = {int(x) for part in parts for x in np.ravel(part)}
            uses[number] += 1
    assert uses == dict.fromkeys(range(10), 2)
    assert (stream.reads, len(batches)) == (10, len(stream))
    assert {type(x) for x in batches} == {type(next(iter(loader)))}


@pytest.mark.parametrize("policy", ["shuffle", "spaced", "fair"])
def test_collating_after_the_echo_gives_the_batches_of_the_arrays(policy):
    data = TensorDataset(torch.arange(30.0).bfloat16(), torch.arange(30))
    loaders = (DataLoader(data, 4, collate_fn=x) for x in (None, lambda x: default_collate(x)))
    arrays, examples = (
        [[x.tolist() for x in batch] for batch in echo(x, 2.5, policy=policy)] for x in loaders
    )
    assert arrays == examples


@pytest.mark.parametrize("options", [{}, {"policy": "fair"}, {"level": "batch", "batch_size": 4}])
@pytest.mark.parametrize("collate", [None, list])
def test_drop_last_gives_full_batches_at_any_factor(options, collate):
    stream = echo(DataLoader(range(22), 4, drop_last=True, collate_fn=collate), 1.25, **options)
    assert [[len(x) for x in stream] for _ in range(2)] == [[4] * len(stream)] * 2 == [[4] * 6] * 2


@levels
@pytest.mark.parametrize("collate", [None, torch.tensor])
def test_batches_are_pinned_after_the_echo(monkeypatch, level, collate):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(pytorch, "pin_memory", lambda x: ("pinned", len(x)))
    loader = DataLoader(range(8), 4, pin_memory=True, collate_fn=collate)
    assert list(echo(loader, 2, level=level)) == [("pinned", 4)] * 4


@pytest.mark.parametrize("persistent", [False, True])
def test_every_view_differs_and_the_number_of_workers_changes_none(persistent):
    def augment(i):
        return i, torch.rand(()), random.random(), np.random.random(), os.getpid()  # noqa: NPY002

    def views(workers):
        loader = DataLoader(
            range(12), 4, num_workers=workers, persistent_workers=persistent and workers
        )
        stream = echo(loader, 3, augment=augment)
        next(iter(stream))
        batches = [*stream, *stream]
        assert next(iter(loader)).tolist() == [0, 1, 2, 3]
        return [torch.cat(column).tolist() for column in zip(*batches, strict=True)]

    *drawn, processes = views(2)
    assert drawn == views(0)[:-1]
    assert [len(set(x)) for x in drawn] == [12, 72, 72, 72]
    assert os.getpid() not in processes


def test_large_examples_of_changing_size_reach_the_workers_whole():
    data = [np.full(20_000 + 3000 * i, i) for i in range(24)]
    stream = echo(DataLoader(data, 4, num_workers=2), 3, augment=lambda x: (x.mean(), len(x)))
    seen = Counter((int(a), int(b)) for batch in stream for a, b in zip(*batch, strict=True))
    assert seen == {(i, len(x)): 3 for i, x in enumerate(data)}


def test_an_error_in_a_worker_reaches_the_loop():
    with pytest.raises(ZeroDivisionError):
        list(echo(DataLoader(range(8), 4, num_workers=1), 2, augment=lambda x: 1 / x))


def test_a_slice_does_not_bring_its_whole_tensor():
    data = TensorDataset(torch.zeros(10_000, 100))
    for options in ({"buffer_size": 8}, {"level": "batch"}):
        next(stream := echo(StatefulDataLoader(data, 4, collate_fn=list), 2, **options))
        assert len(stream.state_dict()["buffer"]) < 40_000


def test_a_data_set_is_collated_or_refused():
    pairs = TensorDataset(torch.arange(8.0)[:, None], torch.arange(8))
    assert [x[:, 0].tolist() == y.tolist() for x, y in echo(pairs, 2, batch_size=4)] == [True] * 4
    with pytest.raises(InputError, match="batch_size"):
        echo(pairs, 2)
    images = TensorDataset(torch.zeros(8, 3, 5))
    with pytest.raises(InputError, match="an example or a batch"):
        echo(images, 2, batch_size=4)
    assert next(echo(images, 2, batch_size=4, layout="single"))[0].shape == (4, 3, 5)


def test_it_stands_in_for_its_loader():
    loader = DataLoader(range(8), 4, sampler=DistributedSampler(range(8), 2, 0), num_workers=1)
    stream = echo(loader, 2)
    assert isinstance(stream, DataLoader)
    for name in ("dataset", "sampler", "batch_size", "num_workers", "drop_last"):
        assert getattr(stream, name) is getattr(loader, name)
    assert len(list(pickle.loads(pickle.dumps(stream)))) == 2
    with pytest.warns(UserWarning, match="does not echo"):
        list(DataLoader(stream.dataset, collate_fn=stream.collate_fn))


@pytest.mark.parametrize("how", ["stream", "sampler", "steps"])
def test_a_distributed_sampler_gives_each_epoch_its_share(how):
    sampler = DistributedSampler(range(32), 2, 0)
    options = {"steps": 8, "buffer_size": 1} if how == "steps" else {}
    stream = echo(DataLoader(range(32), 4, sampler=sampler), 2, **options)
    expected = DistributedSampler(range(32), 2, 0)
    for epoch in range(3):
        (stream if how == "stream" else stream.sampler).set_epoch(epoch)
        expected.set_epoch(epoch)
        assert set(torch.cat(list(stream)).tolist()) == set(expected)


def test_prefetching_changes_no_random_transform():
    def batches(**options):
        torch.manual_seed(0)
        loader = DataLoader(torch.arange(12.0), 4, shuffle=True)
        stream = echo(loader, 2, transform=lambda x: x + torch.rand(4), buffer_size=4, **options)
        return [(x.tolist(), torch.rand(()).item()) for _ in range(2) for x in stream]

    for steps in (None, 20):
        assert batches(prefetch=3, steps=steps) == batches(steps=steps)


def through_torch(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def stateful(**options):
    torch.manual_seed(0)
    return StatefulDataLoader(range(10), 4, **{"shuffle": True, **options})


def hugging_face():
    return datasets.Dataset.from_dict({"id": list(range(10))}).to_iterable_dataset(2)


def as_list(batch):
    return np.asarray(batch["id"] if isinstance(batch, dict) else batch).tolist()


SOURCES = {
    "shuffled": stateful,
    "own collate": lambda: stateful(collate_fn=lambda x: torch.tensor(x) + torch.rand(())),
    "distributed": lambda: StatefulDataLoader(
        range(20), 4, sampler=DistributedSampler(range(20), 2, 1)
    ),
    "stream": lambda: hugging_face().batch(4),
    "stream in a loader": lambda: StatefulDataLoader(hugging_face(), 4),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("numbered", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"buffer_size": 6},
        {"policy": "fair", "prefetch": 2},
        {"steps": 5, "buffer_size": 6},
        {"save_buffer": False},
    ],
)
def test_a_resume_after_every_batch_of_three_epochs_is_exact(source, numbered, options):
    check_resumes(lambda: echo(SOURCES[source](), 1.5, **options), as_list, numbered, through_torch)


def test_so_it_is_with_workers_that_augment():
    def make():
        loader = stateful(num_workers=1)
        return echo(loader, 1.5, policy="fair", augment=lambda x: x + random.random())

    check_resumes(make, as_list, stored=through_torch)


def test_a_new_process_gets_the_shuffles_of_the_saved_one():
    stream, other = echo(stateful(), 2), echo(StatefulDataLoader(range(10), 4, shuffle=True), 2)
    list(stream)
    other.set_state(stream.get_state())
    assert list(map(as_list, [*other, *other])) == list(map(as_list, [*stream, *stream]))


def test_a_state_of_collated_arrays_as_the_first_release_saved_it_still_loads():
    def make(**options):
        return echo(stateful(collate_fn=torch.tensor), 2, buffer_size=4, **options)

    stream, other = make(layout="stacked"), make()
    next(stream)
    state = stream.get_state()
    other.set_state({key: state[key] for key in ("settings", "epoch", "pace", "counts")})
    assert list(map(as_list, [*other, *other])) == list(map(as_list, [*stream, *stream]))


PADDED = """
import time, torch
from torch.nn.utils.rnn import pad_sequence

class Text(torch.utils.data.Dataset):
    def __getitem__(self, i):
        time.sleep(0.002)
        return torch.ones(1 + i // 4)

def loader():
    pad = lambda x: pad_sequence(x, batch_first=True)
    return torch.utils.data.DataLoader(Text(), 4, sampler=range(10**12), collate_fn=pad)
"""


def test_the_profile_recommends_a_call_that_works_on_padded_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "padded.py").write_text(PADDED)
    call = run("profile", "padded:loader", "--step-time", 0.002, "--seconds", 0.1, "--json").json[
        "call"
    ]
    assert 'policy="fair"' in call
    names = {"echo_bench": echo_bench}
    exec(PADDED, names)
    names["loader"] = names["loader"]()
    assert len(list(itertools.islice(eval(call, names), 30))) == 30
