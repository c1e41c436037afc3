import pytest

from echo_bench import InputError, catalog
from echo_bench.config.request import resolve
from echo_bench.config.space import load_space
from echo_bench.training.optimizers import OPTIMIZERS
from tests.config.test_config import cells
from tests.running import BLOBS, run, sets
from tests.test_docs import blocks

ONE = ["--arms", "none", "--searches", 1]


@pytest.mark.slow
def test_every_optimizer_learns_in_its_default_space_beside_an_echo(tmp_path):
    grid = ["--grid", f"optimizer={','.join(OPTIMIZERS)}", "--arms", "example:2", "--searches", 1]
    summary = run(
        "sweep",
        BLOBS,
        *grid,
        "--trials",
        8,
        *sets(budget=3200, target=0.85),
        "--out",
        tmp_path,
        "--json",
    ).json
    assert [cell["reached"] for cell in summary["cells"]] == [1] * len(OPTIMIZERS)


def test_a_workloads_space_schedule_and_rate_are_for_its_own_optimizer_only():
    own, other = cells({"arms": "none", "grid.optimizer": "nesterov,adamw"}, "flowers").values()
    assert (own["schedule"], own["space"]) == ("linear", load_space("flowers"))
    assert (other["schedule"], other["space"]) == ("cosine", load_space("adam"))
    (asked,) = cells({"arms": "none", "optimizer": "adamw", "schedule": "constant"}).values()
    assert set(other["space"]) - set(asked["space"]) == {"decay_steps_factor", "dropout_rate"}


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("dict_nadamw", "nadamw"),
        ("list_baseline_nadamw", "nadamw"),
        ("list_three_points_mnist", "adamw"),
        ("dict_mnist", "adamw"),
        ("dict_single_point_ogbg", "nesterov"),
        ("dict_nesterov", "nesterov"),
    ],
)
def test_algoperfs_spaces_apply_unchanged(real_data, name, optimizer):
    path = real_data / "algoperf/search_spaces" / name / "tuning_search_space.json"
    (settings,) = cells(
        {"arms": "none", "optimizer": optimizer, "space": str(path)}, "digits"
    ).values()
    assert settings["space"] == load_space(path)
    assert (settings["schedule"] == "linear") == (optimizer == "nesterov")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": {"epsilon": [1e-8]}}, "epsilon is not read by nesterov"),
        ({"space": {"end_factor": [0]}, "schedule": "cosine"}, "not read by .* cosine"),
        ({"optimizer": "adamw", "momentum": 0.5}, None),
        ({"optimizer": "adamw", "rho": 0.5}, "rho is not read by adamw"),
        ({"optimizer": "adam_w"}, "Did you mean 'adamw'"),
        ({"optimizer": "missing.py"}, "no optimizer file"),
        ({"variant": "gelu"}, "Unknown variant"),
    ],
)
def test_a_name_that_nothing_reads_is_refused(changes, message):
    if message is None:
        assert "beta1" not in next(iter(cells(changes).values()))["space"]
        return
    with pytest.raises(InputError, match=message):
        cells(changes)


def test_your_own_optimizer_is_one_file_that_the_study_remembers(tmp_path):
    file = tmp_path / "lion.py"
    file.write_text(source := blocks("docs/algorithms.md", "python")[0])
    command = ["sweep", BLOBS, *ONE, "--trials", 4, "--grid", f"optimizer=nesterov,{file}"]
    command += [*sets(interpolation=0.8, target=0.8), "--out", tmp_path / "out", "--json"]
    cell = run(*command).json["cells"][1]
    assert cell["label"] == "none optimizer=lion"
    assert cell["winners"][0]["hparams"]["interpolation"] == 0.8
    file.write_text(source.replace("optax.lion(", "optax.tiger("))
    assert "optimizer's source code has changed" in run(*command).stderr
    command[command.index(tmp_path / "out")] = tmp_path / "new"
    assert f"{file}, line" in run(*command).stderr
    file.write_text(source.replace('hparams["interpolation"]', "0.9"))
    assert "'interpolation', which nothing reads" in run(*command).stderr


@pytest.mark.parametrize("name", ["digits", "fashion_mnist", "flowers", "text"])
def test_each_variant_changes_one_option_and_has_its_own_target(name):
    variants = resolve(name).workload.variants
    base, *others = cells({"arms": "none", "grid.variant": ["base", *variants]}, name).values()
    changed = [{key for key in base if base[key] != x[key]} - {"variant", "target"} for x in others]
    assert changed == [{"activation"}, {"normalization"}, {"width"}, {"init_scale"}]
    assert [x["target"] for x in others] == [x["target"] for x in variants.values()]


def test_what_the_user_sets_goes_before_a_variant():
    (settings,) = cells({"arms": "none", "variant": "narrow", "target": 0.5}, "digits").values()
    assert (settings["width"], settings["target"]) == (64, 0.5)


def test_dropout_changes_a_dense_model_only_once_it_is_set(tmp_path):
    def loss(name, **settings):
        command = ["train", catalog.WORKLOADS.entries()["digits"], *sets(budget=640, **settings)]
        trial = run(*command, "--out", tmp_path / name, "--json").json["trial"]
        return trial["curve"]["train_loss"][0], trial["hparams"].get("dropout_rate")

    plain, dropped = loss("plain"), loss("dropped", dropout_rate=0.5)
    assert (plain[1], dropped[1]) == (None, 0.5)
    assert dropped[0] > plain[0]
