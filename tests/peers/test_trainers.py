"""Real trainers, in processes of their own. The scripts print what each rank trained on."""

import json
import os
import shutil
import socket
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.test_docs import ROOT, blocks

pytestmark = pytest.mark.peers
one_and_two = pytest.mark.parametrize("ranks", [1, 2])
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "GLOO_SOCKET_IFNAME": "lo"}


def launch(script, folder, ranks=1, arguments=(), **variables):
    """The last line that each rank printed, as JSON."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    job |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(ranks))
    command = [
        sys.executable,
        Path(__file__).with_name("scripts") / script,
        *(arguments or [folder]),
    ]
    processes, logs = [], [folder / f"{rank}.log" for rank in range(ranks)]
    for rank, log in enumerate(logs):
        place = job | {"RANK": str(rank), "LOCAL_RANK": str(rank)} if ranks > 1 else {}
        env = os.environ | OFFLINE | {"OMP_NUM_THREADS": "1"} | variables | place
        with log.open("w") as errors:
            options = {"stdout": subprocess.PIPE, "stderr": errors, "cwd": folder, "text": True}
            processes.append(subprocess.Popen(command, env=env, **options))
    try:
        printed = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    for process, log in zip(processes, logs, strict=True):
        assert process.returncode == 0, log.read_text()[-4000:]
    return [json.loads(text.splitlines()[-1]) for text in printed]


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


@pytest.mark.parametrize("backend", ["jax", "tensorflow", "torch"])
def test_keras(tmp_path, backend):
    (results,) = launch("with_keras.py", tmp_path, KERAS_BACKEND=backend, KERAS_HOME=str(tmp_path))
    assert results == dict.fromkeys(results, [[2] * 10, [4] * 10])  # noqa: RUF024


@one_and_two
def test_webdataset_torchdata_and_grain(tmp_path, ranks):
    results = launch("with_loaders.py", tmp_path, ranks)
    for name in results[0]:
        check_shares([x[name]["seen"] for x in results], 16, 2, shuffled=name == "of_torchdata")
        for own in (x[name] for x in results):
            assert own["length"] == 8
            assert own["resumed"] == [batch for _, batch in own["seen"][11:]]


def test_the_manuals_recipes_run(tmp_path):
    (script := tmp_path / "recipes.py").write_text(
        "\n".join([*blocks("docs/trainers.md", "python"), "print(1)"])
    )
    assert launch(script, tmp_path, KERAS_HOME=str(tmp_path), KERAS_BACKEND="torch") == [1]


def test_the_example_trains_on_photos_from_a_server(tmp_path, real_data):
    for folder in (real_data / "flowers-128").glob("*/"):
        (tmp_path / "photos" / folder.name).mkdir(parents=True)
        for photo in sorted(folder.iterdir())[:30]:
            shutil.copy(photo, tmp_path / "photos" / folder.name)
    arguments = [tmp_path / "photos", "--seeds=1", "--epochs=1", "--target=1"]
    script = ROOT / "examples/lightning_photos.py"
    (echoed,) = launch(script, tmp_path, arguments=arguments, PYTHONPATH=str(ROOT))
    assert (echoed["steps"], echoed["reads"]) == (16, 128)
