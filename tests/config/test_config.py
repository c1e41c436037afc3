import pytest

from echo_bench import InputError, catalog, values
from echo_bench.config import hparams
from echo_bench.config.cells import expand
from echo_bench.config.request import resolve
from tests.running import BLOBS


def cells(changes, name=BLOBS):
    request = resolve(str(name), changes)
    return {x.name: x.settings.as_dict() for x in expand(request.workload, request.config)}


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("budget", "1e5", 100_000),
        ("budget", "100_000", 100_000),
        ("weight_decay", "1e-3", 0.001),
        ("stop_at", "0.99", 0.99),
        ("eval_every", "none", None),
        ("prune", "False", False),
        ("scale", "2", 2.0),
        ("arms", "none, example:2", ["none", "before_augment:2"]),
        ("arms", '["none", "batch:2", "batch:2.0"]', ["none", "batch:2"]),
        ("grid", '{"batch_size": [8, "1.6e1"]}', {"batch_size": [8, 16]}),
    ],
)
def test_text_takes_the_type_of_its_setting(key, text, value):
    found = resolve(str(BLOBS), {key: text}).config.as_dict()[key]
    assert (found, type(found)) == (value, type(value))


@pytest.mark.parametrize(
    ("default", "text", "value"),
    [
        (0, "1e-4", 1e-4),
        (None, "1e5", 100_000),
        ((1, 2), "[3,4]", [3, 4]),
        (None, "a.npz", "a.npz"),
    ],
)
def test_an_option_takes_the_kind_of_its_default(default, text, value):
    assert values.like(default)("option", text) == value


def test_a_grid_crosses_arms_and_shuffles_batches_only_in_the_batch_arm():
    found = cells({"arms": "none,batch:2", "grid.batch_buffer_size": "1,4"})
    assert [each["batch_buffer_size"] for each in found.values()] == [1, 1, 4]


def test_a_fixed_hyperparameter_leaves_the_space():
    (settings,) = cells({"arms": "none", "momentum": "0.5"}).values()
    assert (list(settings["space"]), settings["momentum"]) == (["learning_rate"], 0.5)


def test_a_study_file_finds_its_files_and_varies_the_budget(tmp_path):
    (tmp_path / "mine.py").write_text(BLOBS.read_text())
    (tmp_path / "space.json").write_text('{"learning_rate": [0.1, 0.2]}')
    (tmp_path / "study.py").write_text(
        "from ml_collections import ConfigDict\n"
        "def get_config():\n"
        "    return ConfigDict(dict(workload='mine.py', space='space.json', arms=['none'],\n"
        "        grid={'batch_size': [8, 32]},\n"
        "        overrides=[{'when': {'batch_size': 32}, 'set': {'budget': 4e3}}]))\n"
    )
    found = cells({}, tmp_path / "study.py").values()
    assert [(each["batch_size"], each["budget"]) for each in found] == [(8, 960), (32, 4000)]
    (tmp_path / "study.py").write_text(
        "def get_config(): return dict(workload='mine.py', trails=3)"
    )
    with pytest.raises(InputError, match=r"study\.py.*'trails'.*Did you mean 'trials'"):
        resolve(str(tmp_path / "study.py"))


def test_algoperfs_names_set_ours():
    point = {"one_minus_beta_1": 0.25, "warmup_steps": 10}
    read = {"momentum": 0.9, "warmup_factor": 0}
    assert hparams.translate(point, read, steps=200) == {"momentum": 0.75, "warmup_factor": 0.05}


@pytest.mark.parametrize("name", [*catalog.WORKLOADS.entries(), *catalog.STUDIES.entries()])
def test_every_shipped_workload_and_study_makes_cells(name):
    assert len(cells({}, name)) >= 2


def test_a_value_that_is_set_goes_before_the_space_and_earlier_overrides():
    space = {"optimizer": ["nesterov"], "scale": [0.5], "learning_rate": [0.1]}
    overrides = [{"when": {"seed": 1}, "set": {"budget": 4e3}}]
    study = {"arms": "none", "space": space, "grid": {"seed": [1]}, "overrides": overrides}
    request = resolve(str(BLOBS), study, {"optimizer": "heavy_ball", "scale": 2, "budget": 320})
    (cell,) = expand(request.workload, request.config)
    assert (list(cell.settings.space), cell.settings.budget) == (["learning_rate"], 320)
