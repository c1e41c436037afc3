import sys

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import echo_bench
from tests.running import BLOBS, run, sets
from tests.training.test_checkpoint import STUDY, preempted


def read(folder):
    """A run's hyperparameters, and its accuracy by step, as TensorBoard's own reader finds them."""
    events = EventAccumulator(str(folder), {"tensors": 0}).Reload()
    (content,) = events.PluginTagToContent("hparams").values()
    hparams = parse_session_start_info_plugin_data(content).hparams
    assert "train_loss" in events.PluginTagToContent("scalars")
    return (
        {name: getattr(x, x.WhichOneof("kind")) for name, x in hparams.items()},
        {x.step: x.tensor_proto.float_val[0] for x in events.Tensors("validation/accuracy")},
    )


def test_runs_grow_as_trials_train_and_resume_and_the_winner_is_marked(tmp_path):
    out, runs = tmp_path / "out", tmp_path / "board/blobs/before_augment-2.5/search-00"
    preempted(out, 25, "--tensorboard", tmp_path / "board")
    assert list(read(runs / "trial-001")[1]) == [128]
    assert run(*STUDY, "--tensorboard", tmp_path / "board", "--out", out).code == 0
    study = echo_bench.load(out)
    (winner,) = study.summary["cells"][0]["winners"]
    for name, trial in [*((f"trial-00{i}", i) for i in range(3)), ("winner", winner["trial"])]:
        hparams, curve = read(runs / name)
        rows = study.curves[study.curves.trial == trial].set_index("fresh_examples")
        assert curve == pytest.approx(rows["validation/accuracy"].to_dict())
        assert hparams["momentum"] == study.trials["hparams/momentum"][trial]
        assert (hparams["trial"], hparams["winner"]) == (trial, name == "winner")


def test_a_folder_that_cannot_be_written_fails_no_trial(tmp_path):
    (tmp_path / "file").touch()
    result = run("train", BLOBS, *sets(tensorboard=tmp_path / "file"), "--out", tmp_path / "out")
    assert (result.code, result.stderr.count("TensorBoard raised NotADirectoryError")) == (0, 1)


@pytest.mark.parametrize(
    ("flag", "module"), [("tensorboard", "tensorboard.compat.proto.event_pb2"), ("wandb", "wandb")]
)
def test_a_missing_extra_is_named_before_anything_runs(tmp_path, monkeypatch, flag, module):
    monkeypatch.setitem(sys.modules, module, None)
    result = run("train", BLOBS, f"--{flag}", "place", "--out", tmp_path / "out")
    assert (result.code, f"'.[{flag}]'" in result.stderr) == (2, True)
    assert not (tmp_path / "out").exists()
