import itertools
import json

import pytest

from echo_bench.tuning.worker import Worker
from tests.running import BLOBS, run, sets

SLOW = BLOBS.with_name("slow_blobs.py")


@pytest.mark.slow
def test_auto_trials_run_alone_survive_preemption_and_replay_exactly(tmp_path, monkeypatch):
    command = ["sweep", SLOW, "--arms", "example:auto,batch:auto", "--trials", 2, "--searches", 1]
    command += [*sets(objective="best_metric", budget=320, max_factor=3), "--out", tmp_path]
    calls, original = itertools.count(), Worker.wants_pause

    def wants_pause(self):
        if next(calls) == 9:
            self.request_stop("preempted")
        return original(self)

    monkeypatch.setattr(Worker, "wants_pause", wants_pause)
    assert run(*command).code == 75
    assert all(1 < cell["factor"] <= 3 for cell in run(*command, "--json").json["cells"])
    files = sorted(tmp_path.glob("cells/*/*/trial-000.json"))
    assert len(files) == 2
    for file in files:
        trial = json.loads(file.read_text())
        (pace,), curve = trial["pace"], trial["curve"]
        assert (trial["cohort_size"], trial["status"]) == (1, "exhausted")
        assert curve["fresh_examples"] == [16 * pace[:step].count("1") for step in curve["step"]]
        assert curve["fresh_examples"][-2] < 320 <= curve["fresh_examples"][-1]
        assert run("replay", SLOW, file, "--json").json["different"] == []
    metric = {"validation/accuracy": [0.99 * x for x in curve["validation/accuracy"]]}
    file.write_text(json.dumps(trial | {"curve": curve | metric}))
    assert "differs in validation/accuracy." in run("replay", SLOW, file).stdout
    assert "is within 0.02 of" in run("replay", SLOW, file, "--tolerance", 0.02).stdout
    file.write_text(json.dumps(trial | {"pace": ["1" * len(pace)]}))
    assert run("replay", SLOW, file, "--tolerance", 9).code == 1
    assert "not blobs" in run("replay", BLOBS, file).stderr
    assert "not a stored trial" in run("replay", SLOW, tmp_path / "study.json").stderr


NOISE = """
import time
import numpy as np
from flax import linen
from echo_bench import Data, Workload

def data(path):
    labels = np.random.default_rng(0).integers(2, size=960)
    ids = np.arange(960)

    class Slow:
        def __len__(self):
            return 960

        def __getitem__(self, index):
            time.sleep(0.002)
            return ids[index], labels[index]

    return Data(Slow(), (ids[:16], 1 - labels[:16]), classes=2)

workload = Workload(data=data, model=lambda data: linen.Embed(960, 2), budget=960, batch_size=16)
"""


@pytest.mark.slow
@pytest.mark.parametrize("shards", [1, 2])
def test_the_guard_holds_back_where_labels_are_memorised_and_its_pace_replays(tmp_path, shards):
    (workload := tmp_path / "noise.py").write_text(NOISE)
    command = ["train", workload, "--arm", "fair:auto", "--json"]
    command += sets(learning_rate=20, workers=1, shards=shards, eval_every=20)
    steps = {}
    for guard in (True, False):
        trial = run(*command, *sets(guard=guard), "--out", tmp_path / str(guard)).json["trial"]
        steps[guard] = trial["curve"]["step"][-1]
    # A slow machine may leave little time to repeat, with or without the guard.
    assert steps[True] <= 100
    assert steps[True] <= steps[False]
    (file,) = tmp_path.glob("True/cells/*/*/trial-000.json")
    assert run("replay", workload, file, "--json").json["different"] == []


@pytest.mark.parametrize("option", ["", ", guard: int = 7"])
def test_a_study_of_format_2_keeps_its_rule(tmp_path, option):
    source = NOISE.replace("def data(path)", f"def data(path{option})").replace("0.002", "0")
    (workload := tmp_path / "noise.py").write_text(source)
    key, out = "echo.guard" if option else "guard", tmp_path / "study"
    command = ["sweep", workload, "--searches", 1, *sets(objective="best_metric", budget=64)]
    run(*command, "--arms", "fair:auto", "--trials", 1, "--set", f"{key}=false", "--out", out)
    study = json.loads((out / "study.json").read_text())
    for values in (study["config"], study["cells"][0]["settings"]):
        del values[key], values["drop_behind"]
    study["config"]["given"].remove(key)
    (out / "study.json").write_text(json.dumps(study | {"format_version": 2}))
    for folder, guarded in ((out, False), (tmp_path / "new", True)):
        assert run(*command, "--arms", "fair:auto", "--trials", 2, "--out", folder).code == 0
        cell = json.loads((folder / "study.json").read_text())["cells"][0]
        assert cell["settings"][key] is guarded
    refused = run(*command, "--set", f"{key}=true", "--out", out)
    assert f"its {key} is false, not true" in refused.stderr
