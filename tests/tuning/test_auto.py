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
