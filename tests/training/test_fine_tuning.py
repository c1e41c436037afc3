import json
from dataclasses import replace

import jax
import numpy as np
import pytest
from flax import linen, nnx
from safetensors.numpy import save_file

import echo_bench
from echo_bench import Data, InputError
from echo_bench.config.cells import Hardware, expand
from echo_bench.config.request import resolve
from echo_bench.models.resnet import Architecture
from echo_bench.models.weights import load_weights
from echo_bench.tuning.prepared import PreparedWorkload
from tests.models.resnet_by_hand import random_weights
from tests.running import finish, run, sets, start, start_hosts
from tests.test_docs import blocks

SOURCE = """
import numpy as np
from flax import nnx
from echo_bench import Data, Workload

def data(path):
    points = np.random.default_rng(0).normal(size=(160, 4)).astype("f")
    return Data((points, np.int32(points[:, 0] > 0)))

class Network(nnx.Module):
    def __init__(self, rngs):
        self.body, self.head = nnx.Linear(4, 256, rngs=rngs), nnx.Linear(256, 2, rngs=rngs)

    def __call__(self, x):
        return self.head(nnx.relu(self.body(x)))

workload = Workload(
    data=data, model=lambda data, rngs: Network(rngs), budget=64, batch_size=8, buffer_size=8,
    optimizer="adamw", steps_per_call=2, eval_every=4,
)
"""
exec(SOURCE, NAMES := {})
WORKLOAD = NAMES["workload"]
SHAPES = {"body.weight": (256, 4), "body.bias": (256,), "head.weight": (7, 256), "head.bias": (7,)}
TORCH = {k: np.random.default_rng(0).normal(size=x).astype("f") for k, x in SHAPES.items()}
SEARCH = {"arms": "none", "searches": 1, "trials": 2, "objective": "best_metric"}


@pytest.fixture
def weights(tmp_path):
    (tmp_path / "model").mkdir()
    save_file(TORCH, tmp_path / "model/model.safetensors")
    return tmp_path / "model"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    return tmp_path / "mine.py"


def cohort_of(workload, **settings):
    request = resolve(workload, {"arms": "none"} | settings)
    (cell,) = expand(request.workload, request.config, Hardware.present())
    cohort = PreparedWorkload(request).cohort(cell, 0, {0: {}, 1: {}})
    cohort.start()
    return cohort


def test_a_run_loads_the_body_draws_a_new_head_and_says_so(file, weights, tmp_path):
    asked = sets(weights=weights, freeze="body", ema=0.5, keep_weights=True)
    said = run("train", file, *asked, "--out", tmp_path / "out").stderr
    assert f"1,280 numbers in 2 arrays from {weights}. New: head.bias, head.kernel." in said
    assert "514 of 1,794 parameters train" in said
    model = echo_bench.load_model(str(file), tmp_path / "out")
    np.testing.assert_array_equal(model.module.body.kernel[...], TORCH["body.weight"].T)
    assert np.abs(model.module.head.bias[...]).min() > 0


@pytest.mark.slow
def test_freezing_equals_giving_those_weights_no_gradient(weights, tmp_path):
    class Stopped(NAMES["Network"]):
        def __call__(self, x):
            return self.head(jax.lax.stop_gradient(nnx.relu(self.body(x))))

    stopped = replace(WORKLOAD, model=lambda data, rngs: Stopped(rngs))
    asked = {"weights": weights, "weight_decay": 0, "microbatch_size": 4}
    expected = echo_bench.train(stopped, out=tmp_path / "a", **asked).curves
    found = echo_bench.train(WORKLOAD, out=tmp_path / "b", freeze="^body", **asked).curves
    for name in ("train_loss", "validation/cross_entropy"):
        np.testing.assert_allclose(found[name], expected[name], rtol=1e-5)


def test_trials_share_one_copy_of_what_is_frozen(weights):
    cohort = cohort_of(WORKLOAD, weights=weights, freeze="body")
    with cohort.reading():
        cohort.advance()
    first, second = (x.measured[1].frozen["body/kernel"] for x in cohort.trials.values())
    assert first.unsafe_buffer_pointer() == second.unsafe_buffer_pointer()
    trial = cohort.trials[0]
    # The head and Adam's two moments of it, and a few counters.
    assert 3 * 514 < sum(x.size for x in trial.program.saved(trial.state)) < 3 * 514 + 20


@pytest.mark.parametrize("in_model", [False, True])
def test_no_compiled_program_holds_the_weights(in_model, weights, tmp_path):
    def model(data, rngs):
        load_weights(network := NAMES["Network"](rngs), weights)
        return network

    workload = replace(WORKLOAD, model=model) if in_model else replace(WORKLOAD, weights=weights)
    jax.config.update("jax_dump_ir_to", str(tmp_path / "programs"))
    try:
        cohort = cohort_of(workload, freeze="body.kernel")
    finally:
        jax.config.update("jax_dump_ir_to", "")
    programs = [x.read_text() for x in (tmp_path / "programs").iterdir()]
    assert sum("tensor<4x256xf32>" in x for x in programs) >= 2
    assert not any(TORCH["body.bias"][:8].tobytes().hex().upper() in x for x in programs)
    state = cohort.trials[0].measured[1]
    np.testing.assert_array_equal(state.params["body/bias"], TORCH["body.bias"])


@pytest.mark.slow
def test_a_linen_model_starts_from_the_weights_that_a_study_kept(tmp_path):
    class Normed(linen.Module):
        @linen.compact
        def __call__(self, x, train):
            return linen.Dense(2)(linen.BatchNorm(not train)(linen.Dense(4)(x)))

    workload = replace(WORKLOAD, model=lambda data: Normed())
    echo_bench.train(workload, out=tmp_path, keep_weights=True)
    kept, (file,) = echo_bench.load_model(workload, tmp_path), tmp_path.rglob("*.safetensors")
    state = cohort_of(workload, weights=file, freeze="Dense_0").trials[0].measured[1]
    found, expected = (state.all_params, state.model), (kept.params, kept.state)
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def test_a_study_lets_its_weights_move_and_refuses_others(weights, tmp_path):
    echo_bench.train(WORKLOAD, out=tmp_path / "out", weights=weights)
    weights = weights.rename(tmp_path / "moved")
    assert len(echo_bench.train(WORKLOAD, out=tmp_path / "out", weights=weights).trials) == 1
    save_file(TORCH | {"body.bias": TORCH["body.bias"] + 1}, weights / "model.safetensors")
    with pytest.raises(InputError, match="content of the pretrained weights has changed"):
        echo_bench.train(WORKLOAD, out=tmp_path / "out", weights=weights)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"freeze": "trunk"}, "found in none .* body.bias"),
        ({"freeze": "."}, "found in all"),
        ({"freeze": "*.bias"}, "no regular expression"),
        ({"weights": "runs/typo.safetensors"}, "no file or folder at runs/typo"),
        ({"weights": "."}, "has no model.safetensors"),
    ],
)
def test_mistakes_are_refused_before_anything_is_stored(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        echo_bench.train(WORKLOAD, out=tmp_path / "out", **settings)
    assert not (tmp_path / "out/study.json").exists()


def test_freezing_a_new_head_gets_a_warning(file, weights, tmp_path):
    said = run("train", file, *sets(weights=weights, freeze="head"), "--out", tmp_path / "o").stderr
    assert "head.bias, head.kernel are frozen, though they are not pretrained" in said


def test_an_option_called_weights_stays_the_workloads(tmp_path):
    def model(data, rngs, weights="none.npz"):
        assert weights == "mine.npz"
        return NAMES["Network"](rngs)

    echo_bench.train(replace(WORKLOAD, model=model), out=tmp_path, weights="mine.npz")
    settings = json.loads((tmp_path / "study.json").read_text())["cells"][0]["settings"]
    assert (settings["weights"], settings["echo.weights"]) == ("mine.npz", None)


def partitioned(data, rngs):
    init = nnx.with_partitioning(nnx.initializers.zeros, (None, "model"))
    return nnx.Linear(4, 2, kernel_init=init, rngs=rngs)


def constrained(data, rngs):
    def spread(x):
        return jax.lax.with_sharding_constraint(x, jax.P("data"))

    return nnx.Sequential(nnx.Linear(4, 2, rngs=rngs), spread)


@pytest.mark.parametrize("model", [partitioned, constrained])
def test_a_partitioned_model_is_told_that_it_must_fit_on_one_device(model, tmp_path):
    with pytest.raises(InputError, match="must fit on one device") as error:
        echo_bench.train(replace(WORKLOAD, model=model), out=tmp_path)
    assert "mesh" not in str(error.value)


@pytest.mark.slow
def test_frozen_weights_give_the_same_curves_on_any_devices(file, weights, tmp_path):
    asked = ["sweep", file, *sets(weights=weights, freeze="body", space="rate", shards=1, **SEARCH)]
    assert run(*asked, "--out", tmp_path / "one").code == 0
    for placement in ("all_devices", "one_device"):
        more = [*sets(placement=placement), "--out", tmp_path / placement]
        assert (ended := finish(start(*asked, *more, devices=2))).code == 0, ended.stderr
    for host in start_hosts(2, *asked, "--out", tmp_path / "hosts"):
        assert (ended := finish(host)).code == 0, ended.stderr
    expected = echo_bench.load(tmp_path / "one").curves["validation/cross_entropy"]
    for name in ("all_devices", "one_device", "hosts"):
        found = echo_bench.load(tmp_path / name).curves["validation/cross_entropy"]
        np.testing.assert_allclose(found, expected, rtol=1e-3)


@pytest.mark.slow
def test_the_manuals_resnet_gets_a_head_for_its_own_classes(tmp_path):
    exec(blocks("docs/fine-tuning.md", "python")[0], names := {})
    save_file(arrays := random_weights(Architecture((2, 2, 2, 2))), tmp_path / "w.safetensors")
    pixels = np.random.default_rng(0).integers(256, size=(8, 8, 8, 3), dtype=np.uint8)
    examples = {"image": pixels, "label": np.arange(8) % 3}
    workload = replace(names["workload"], data=lambda path: Data(examples), batch_size=2)
    state = cohort_of(workload, weights=tmp_path / "w.safetensors").trials[0].measured[1]
    assert (len(arrays["fc.bias"]), state.params["fc/kernel"].shape) == (5, (512, 3))
    assert len(jax.tree.leaves(state.params)) == 2
    np.testing.assert_array_equal(state.model["bn1/var"], arrays["bn1.running_var"])
