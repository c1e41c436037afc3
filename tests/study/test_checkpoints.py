import os
import random

import pytest

from echo_bench.storage import files
from echo_bench.study import checkpoints
from echo_bench.study.checkpoints import Checkpoint, Checkpoints

NAME = "checkpoint-000-001.zip"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoints, "_PART_BYTES", 100)
    return Checkpoints(tmp_path)


def contents(step):
    draw = random.Random(step)
    return {str(size): memoryview(draw.randbytes(size)) for size in (0, 100, 7, 350, 43)}


def write(store, step):
    store.write(Checkpoint(NAME, step, {}, 2, {"0": {}, "1": {}}), contents(step))


def stored(store):
    found = {}
    checkpoint = store.read(NAME, lambda _, contents: found.update(contents))
    return checkpoint and (checkpoint.step, found)


def test_a_new_checkpoint_replaces_the_last_and_its_parts(store, tmp_path):
    for step in (1, 2):
        write(store, step)
        assert stored(store) == (step, contents(step))
        assert len(list(tmp_path.glob("*.parts/*"))) == 4
    store.remove_covered({0, 1})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("fails_at", range(4))
@pytest.mark.parametrize("earlier", [True, False])
def test_a_write_that_fails_leaves_the_last_one_whole(
    store, tmp_path, monkeypatch, fails_at, earlier
):
    if earlier:
        write(store, 1)
    original = files.write_bytes

    def failing(path, *pieces):
        if path.name.endswith(f"-{fails_at:05d}"):
            raise OSError("No space left")
        original(path, *pieces)

    monkeypatch.setattr(files, "write_bytes", failing)
    with pytest.raises(OSError, match="No space"):
        write(store, 2)
    assert stored(store) == ((1, contents(1)) if earlier else None)
    store.remove_covered({0, 1})
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("others_first_write", [True, False])
def test_a_worker_with_the_same_trials_may_write_in_the_middle_of_a_write(
    store, tmp_path, monkeypatch, others_first_write
):
    other, original = Checkpoints(tmp_path), os.fsync
    if not others_first_write:
        write(other, 1)

    def interrupted(file):
        monkeypatch.setattr(os, "fsync", original)
        write(other, 2)

    monkeypatch.setattr(os, "fsync", interrupted)
    monkeypatch.setattr(files, "in_parallel", lambda function, items: list(map(function, items)))
    write(store, 3)
    step = 2 if others_first_write else 3
    assert stored(store) == (step, contents(step))


@pytest.mark.parametrize("damage", ["changed", "missing"])
def test_a_damaged_part_is_never_restored(store, tmp_path, damage):
    write(store, 1)
    part = min(tmp_path.glob("*.parts/*"))
    part.write_bytes(bytes(100)) if damage == "changed" else part.unlink()
    assert stored(store) is None
