"""Real trainers, in processes of their own. The scripts print what each rank trained on."""

from collections import Counter

import pytest

from tests.peers.launching import launch

pytestmark = pytest.mark.peers
one_and_two = pytest.mark.parametrize("ranks", [1, 2])


def examples(seen, epoch):
    return [x for each in seen if each[0] == epoch for x in each[1]]


def check_shares(by_rank, share, epochs, shuffled=True):
    """In each epoch every example is on one rank, twice, and the shares change."""
    for epoch in range(epochs):
        own = [Counter(examples(seen, epoch)) for seen in by_rank]
        assert [len(x) for x in own] == [share] * len(own)
        assert sum(own, Counter()) == dict.fromkeys(range(share * len(own)), 2)
    if shuffled and len(by_rank) > 1:
        assert set(examples(by_rank[0], 0)) != set(examples(by_rank[0], 1))


@one_and_two
def test_lightning(tmp_path, ranks):
    results = launch("with_lightning.py", tmp_path, ranks)
    for case in ("argument", "whole"):
        check_shares([x[case]["seen"] for x in results], 16, 3)
    first = [set(examples(x["hook"]["seen"], 0)) for x in results]
    assert sorted(x for each in first for x in each) == list(range(16 * ranks))
    for own in results:
        assert [own[case]["steps"] for case in ("argument", "hook", "auto")] == [6, 24, 18]
        assert own["losses"] == [pytest.approx(1), pytest.approx(0.25), True]
        # The second epoch's last two batches come after the resume, in the saved order.
        unbroken, resumed = own["shuffled"]["seen"], own["shuffled resumed"]["seen"]
        assert len(resumed) == len(unbroken) - 16
        assert all(unbroken[step] in resumed[:8] for step in (18, 21))
        for step, resumed in own["resumed"].items():
            assert resumed["seen"] == own["whole"]["seen"][int(step) :], step


@one_and_two
def test_accelerate(tmp_path, ranks):
    results = launch("with_accelerate.py", tmp_path, ranks)
    for order in ("echo first", "prepare first"):
        for case in ("examples", "batches", "streamed", "whole"):
            check_shares([x[order][case] for x in results], 20, 2, shuffled=case != "streamed")
        for own in (x[order] for x in results):
            for case in ("examples", "batches", "streamed", "auto"):
                synced = [index for index, each in enumerate(own[case]) if each[2]]
                assert synced == [3, 7, 9, 13, 17, 19], (order, case)
            assert own["resumed"] == own["whole"][14:]
    for own in results:
        assert own["skipped"]["fresh"] == own["skipped"]["bare"]
        assert own["skipped"]["reads"] <= 12
        assert own["skipped first"] == [x for x in own["streamed"][3:] for _ in "ab"]
    without_steps, dispatched = results[-1]["refusals"]
    if ranks == 1:
        assert without_steps is dispatched is None
    else:
        assert "Give `steps`" in without_steps
        assert "dispatch_batches=False" in dispatched


@one_and_two
def test_hugging_faces_trainer(tmp_path, ranks):
    results = launch("with_trainer.py", tmp_path, ranks)
    for case in ("indexed", "streamed"):
        by_rank = [[(i // 8, batch) for i, batch in enumerate(x[case]["null"])] for x in results]
        check_shares(by_rank, 16, 3, shuffled=case == "indexed")
    for own in results:
        for step in (1, 4, 6):
            assert own["indexed"][str(step)] == own["indexed"]["null"][2 * step :], step
        # Without a length, Trainer itself skips only within the first pass.
        assert own["streamed"]["1"] == own["streamed"]["null"][2:]
        guarded = own["guarded"]
        assert guarded["losses"] == [pytest.approx(1), pytest.approx(0.25)]
        assert guarded["logged"]
        assert guarded["freed"]
        assert "`steps`" in guarded["refusal"]
        assert guarded["resumed"] == guarded["fresh after the checkpoint"] != []


@one_and_two
def test_webdataset_torchdata_and_grain(tmp_path, ranks):
    results = launch("with_loaders.py", tmp_path, ranks)
    for name in results[0]:
        check_shares([x[name]["seen"] for x in results], 16, 2, shuffled=name == "of_torchdata")
        for own in (x[name] for x in results):
            assert own["length"] == 8
            assert own["resumed"] == [batch for _, batch in own["seen"][11:]]
