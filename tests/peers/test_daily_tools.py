"""Jupyter and W&B themselves, offline."""

import json
import struct
from pathlib import Path

import pytest

import echo_bench
from tests.running import BLOBS, finish, sets, start

pytestmark = pytest.mark.peers
TOUR = Path(__file__).parents[2] / "examples/tour.ipynb"


def executed(folder):
    """What the notebook's cells show at the end, and each update of a display on the way."""
    import nbclient
    import nbformat

    notebook, updates = nbformat.read(TOUR, 4), []

    class Client(nbclient.NotebookClient):
        def process_message(self, message, *more):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/html"])
            return super().process_message(message, *more)

    Client(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return json.dumps([cell.get("outputs") for cell in notebook.cells]), updates


def test_the_notebook_runs_and_a_new_kernel_resumes_it(tmp_path):
    shown, updates = executed(tmp_path)
    model = echo_bench.load(tmp_path / "runs/tour").summary["cells"][1]["winners"]
    value = min(model, key=lambda x: (x["fresh_examples"], -x["value"]))["value"]
    assert f"Stored: {value:.4f}. Now: {value:.4f}." in shown
    assert all(x in shown for x in ("Recommendation:", "<td>Uniform():3</td>", "data:image/png"))
    assert any("<progress" in x and "of 15 searches finished" in x for x in updates)
    shown, updates = executed(tmp_path)
    assert (f"Now: {value:.4f}." in shown, any(updates)) == (True, False)


def records(file):
    """An offline run is a LevelDB log, in blocks of 32 kB, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, at, pieces = file.read_bytes(), 7, b""
    while at < len(content):
        length, kind = struct.unpack_from("<4xHB", content, at)
        pieces, at = pieces + content[at + 7 : at + 7 + length], at + 7 + length
        # These kinds are a whole record and the last piece of one.
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""
        at += left if (left := -at % 32768) < 7 else 0


def test_wandb_gets_a_run_for_each_trial_and_a_tag_for_the_winner(tmp_path):
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    command = ["sweep", BLOBS, "--arms", "none", *sets(trials=3, searches=1), "--wandb", "mine"]
    result = finish(start(*command, "--out", tmp_path / "out", WANDB_DIR=str(tmp_path), **offline))
    assert (result.code, "raised" in result.stderr) == (0, False), result.stderr
    study, losses, tagged = echo_bench.load(tmp_path / "out"), {}, []
    for file in tmp_path.glob("wandb/offline-run-*/*.wandb"):
        runs = [x.run for x in records(file) if x.HasField("run")]
        config = {x.key: json.loads(x.value_json) for x in runs[0].config.update}
        trial, items = config["trial"], (y for x in records(file) for y in x.history.item)
        assert (runs[0].project, config["momentum"]) == (
            "mine",
            study.trials["hparams/momentum"][trial],
        )
        losses[trial] = [
            float(x.value_json) for x in items if "train_loss" in (x.key, *x.nested_key)
        ]
        tagged += [trial] * ("winner" in runs[-1].tags)
    assert losses == study.curves.groupby("trial").train_loss.apply(list).to_dict()
    assert tagged == [study.summary["cells"][0]["winners"][0]["trial"]]
