"""The arms whose policy has a memory: `fair`, and users' own."""

import json
from collections import deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from echo_bench.data.splits import as_split
from tests.echoing.test_own_policy import HARDEST, UNIFORM
from tests.echoing.test_spill import limit_disk
from tests.running import BLOBS, curves, run, sets
from tests.training.input.test_pipeline import SOURCES, ids, take
from tests.training.test_checkpoint import STUDY, preempted

ONE = ["--trials", 1, "--searches", 1]


@settings(max_examples=25)
@given(
    st.sampled_from(list(SOURCES)), st.integers(8, 60), st.sampled_from([1, 2]), st.integers(0, 3)
)
def test_an_index_changes_no_batch_and_a_resumed_run_counts_alike(kind, memory, shards, workers):
    split = as_split(SOURCES[kind])
    options = {"split": split, "shards": shards, "workers": workers, "memory": memory}
    whole = take("fair:1.5", 30, indexed=split.size, **options)
    np.testing.assert_equal(
        [x[:2] for x in whole], [x[:2] for x in take("fair:1.5", 30, **options)]
    )
    for step in (1, 2, 19):
        resumed = take("fair:1.5", 8, step=step, indexed=split.size, **options)
        np.testing.assert_equal(resumed, whole[step : step + 8])


@pytest.mark.slow
@settings(max_examples=40)
@given(st.sampled_from(["arrays", "indexable"]), st.integers(0, 25), st.integers(1, 30))
def test_an_example_that_is_still_remembered_costs_no_read(kind, room, batch_size):
    split, memory = as_split(SOURCES[kind]), batch_size + room
    remembered, reads = deque(maxlen=memory if memory < split.size else None), 0
    for batch in take("fair:1", 25, split, batch_size=batch_size, memory=memory, indexed=21):
        for example in ids([batch]):
            reads += example not in remembered
            remembered.append(example)
        assert batch.reads == reads


@pytest.mark.parametrize("memory", [15, 21])
def test_storage_is_asked_only_for_what_is_counted(memory):
    class Source(list):
        asked = 0

        def __getitem__(self, index):
            self.asked += 1
            return {"id": index}

    split = as_split(source := Source(range(21)))
    assert split.sample
    source.asked = 0
    last = take("fair:2", 48, split, batch_size=7, memory=memory, indexed=21)[-1]
    assert source.asked == last.reads < 24 * 7


def test_fair_reads_data_that_fits_once_and_has_one_cell_for_all_buffers(tmp_path):
    command = ["sweep", BLOBS, "--arms", "none,fair:2", "--grid", "buffer_size=16,64", *ONE]
    report = run(*command, *sets(objective="best_metric"), "--out", tmp_path, "--json").json
    labels = [cell["label"] for cell in report["cells"]]
    assert labels == ["none buffer_size=16", "fair:2", "none buffer_size=64"]
    (trial,) = tmp_path.glob("cells/fair*/*/trial-000.json")
    curve = json.loads(trial.read_text())["curve"]
    assert curve["reads"] == [min(x, 400) for x in curve["fresh_examples"]]
    stored = json.loads((tmp_path / "study.json").read_text())["cells"][1]["settings"]
    assert stored["memory"] == 8 * 10**9 // (12 * 4 + 8)


@pytest.fixture
def policies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rules").mkdir()
    (tmp_path / "rules/uniform.py").write_text(UNIFORM)
    (tmp_path / "rules/hardest.py").write_text(HARDEST)
    return tmp_path / "rules"


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["fair:2.5", "rules/uniform.py:2.5", "rules/hardest.py:2.5"])
def test_a_preempted_study_goes_on_bit_for_bit(tmp_path, policies, arm, monkeypatch):
    study = [arm if word == "example:2.5" else word for word in STUDY] + sets(memory=100)
    monkeypatch.setattr("tests.training.test_checkpoint.STUDY", study)
    assert run(*study, "--out", "whole").code == 0
    assert preempted(tmp_path / "parts", 27)
    assert run(*study, *sets(spill="disk"), "--out", "parts").code == 0
    assert curves(tmp_path / "parts") == curves(tmp_path / "whole")
    sizes = {json.loads(x.read_text())["cohort_size"] for x in tmp_path.glob("whole/**/trial-*")}
    assert sizes == {1 if "hardest" in arm else 3}


def test_pruning_changes_no_winner_of_fair(tmp_path):
    command = ["sweep", BLOBS, "--arms", "fair:3", "--trials", 6, "--searches", 2, "--json"]
    pruned, full = (
        run(*command, *sets(prune=x, target=0.8), "--out", tmp_path / str(x)).json["cells"][0]
        for x in (True, False)
    )
    assert pruned["trials"]["pruned"] > 0
    assert pruned["winners"] == full["winners"]


def test_a_policy_is_told_each_examples_own_loss(tmp_path, policies):
    (policies / "watch.py").write_text(
        "import numpy as np\n"
        "class Watch:\n"
        "    needs_losses = True\n"
        "    def plan(self, stage):\n"
        "        self.stage, self.reads = stage, 0\n"
        "        return self\n"
        "    def __next__(self):\n"
        "        np.save('losses.npy', self.stage.losses[: self.reads])\n"
        "        self.reads += self.stage.fresh\n"
        "        rows = np.arange(self.reads - self.stage.fresh, self.reads) % 99\n"
        "        return rows, np.resize(rows[::-1], self.stage.batch_size)\n"
        "policy = Watch()\n"
    )
    (tmp_path / "known.py").write_text(
        "import numpy as np\n"
        "from echo_bench import Data, Model, Task, Workload\n"
        "batches = lambda: [{'x': np.float32(np.arange(64))}]\n"
        "loss = lambda out, *_: (out[:, None] * np.ones(3), np.full((len(out), 3), 2))\n"
        "model = lambda data: Model(lambda *_: (0.0, {}), lambda w, s, x, **_: (x + 0 * w, s))\n"
        "workload = Workload(\n"
        "    data=lambda path: Data(batches, batches), target=-1, budget=99, batch_size=8,\n"
        "    task=Task(loss, lambda out, batch: {'cross_entropy': out}), metric='cross_entropy',\n"
        "    model=model, microbatch_size=4)\n"
    )
    result = run(
        "train", "known.py", "--arm", "rules/watch.py:1", *sets(allow_overlap=True), "--out", "out"
    )
    assert result.code == 0, result.stderr
    assert np.load("losses.npy").tolist() == [x % 64 / 2 for x in range(88)]


def test_a_policys_file_is_fingerprinted_and_remembered(policies):
    command = ["sweep", BLOBS, *ONE, "--out", "out", "--json"]
    first = run(*command, "--arms", "none,rules/uniform.py:2").json
    assert [cell["arm"] for cell in first["cells"]] == ["none", "uniform.py:2"]
    (policies / "uniform.py").write_text(f"# A comment.\n{UNIFORM}")
    assert len(run(*command, "--arms", "fair:2").json["cells"]) == 3
    (policies / "uniform.py").write_text(UNIFORM.replace("[fill, repeats]", "[repeats, fill]"))
    assert "the policy's source code has changed" in run(*command).stderr
    (policies / "uniform.py").unlink()
    assert "no longer at" in run(*command).stderr
    assert len(run("report", "out", "--json").json["cells"]) == 3


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("policy = Uniform()", "policy = Uniform", "defines no policy"),
        ("(stage.seed)", "()", "a plan depends on `stage` alone"),
        ("min(reads, stage.memory)", "stage.memory", "only rows that have been filled"),
        ("stage.batch_size", "stage.size", "line 13: `plan` raised AttributeError"),
    ],
)
def test_a_policys_mistake_is_named_before_anything_is_stored(policies, old, new, message):
    (policies / "uniform.py").write_text(UNIFORM.replace(old, new))
    result = run("sweep", BLOBS, "--arms", "rules/uniform.py:2", "--out", "out")
    assert (result.code, (policies.parent / "out").exists()) == (2, False)
    assert message in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("arm", ["fair:2", "cache"])
def test_a_full_disk_fails_the_trial_and_a_free_one_changes_nothing(tmp_path, monkeypatch, arm):
    command = ["sweep", BLOBS, "--arms", arm, *ONE, *sets(objective="best_metric", memory=300)]
    spilled = [*command, *sets(spill=tmp_path / "disk"), "--out", tmp_path / "spilled"]
    with monkeypatch.context() as patch:
        limit_disk(patch, 1000)
        result = run(*spilled)
    assert result.code
    assert "has no room" in result.stderr
    (trial,) = tmp_path.glob("spilled/cells/*/*/trial-000.json")
    assert json.loads(trial.read_text())["status"] == "failed"
    assert run(*spilled).code == run(*command, "--out", tmp_path / "plain").code == 0
    assert curves(tmp_path / "spilled") == curves(tmp_path / "plain")


def test_a_workload_keeps_its_own_option_named_spill(tmp_path):
    source = BLOBS.read_text().replace("scale=1.0", "spill=1.0").replace("scale *", "spill *")
    (path := tmp_path / "own.py").write_text(source)
    command = ["sweep", path, "--arms", "fair:2", *ONE, "--out", tmp_path / "out"]
    for _ in range(2):
        assert run(*command, *sets(spill=0.5), "--set", f"echo.spill={tmp_path}/disk").code == 0
    stored = json.loads((tmp_path / "out/study.json").read_text())
    assert (stored["cells"][0]["settings"]["spill"], (tmp_path / "disk").is_dir()) == (0.5, True)
