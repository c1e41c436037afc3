import itertools
import json
import shutil
import sys
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from flax import linen
from flax.traverse_util import flatten_dict

from echo_bench.api.check import with_random_data
from echo_bench.cluster.bundle import UserFiles
from echo_bench.config.algorithms import spelt
from echo_bench.config.request import resolve
from echo_bench.errors import InputError
from echo_bench.models.attention import Attention, Sizes
from echo_bench.models.padding import Buckets
from echo_bench.models.pure import from_nnx
from echo_bench.models.translation.network import Translator
from echo_bench.models.translation.task import translation
from echo_bench.training.cohort import Cohort
from echo_bench.training.step import Learner, State
from echo_bench.training.submissions.program import timing_compilation
from echo_bench.training.submissions.workload import AlgoPerfWorkload, Form, as_algoperf_batch
from echo_bench.tuning.worker import Worker
from tests.running import BLOBS, curves, finish, run, sets, start

PMAP, JIT = (BLOBS.parent / f"submissions/momentum_{era}.py" for era in ("pmap", "jit"))
POINT = {"learning_rate": 0.05, "one_minus_beta1": 0.1}
SHORT = {"budget": 96, "eval_every": 4, "target": 1.0}
SELECTION = "    return next(input_queue)\n"
UPDATE = "    moments, update = optimizer_state\n"


def copy_of(source, folder, *replacements, space=None):
    text = source.read_text()
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new, 1)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "submission.py").write_text(text)
    if space:
        (folder / "tuning_search_space.json").write_text(json.dumps(space))
    return folder / "submission.py"


def train(out, optimizer, workload=BLOBS, devices=1, arm="example:2", **settings):
    command = (
        "train",
        workload,
        "--arm",
        arm,
        *sets(optimizer=optimizer, **SHORT | settings),
        "--out",
        out,
    )
    return run(*command) if devices == 1 else finish(start(*command, devices=devices))


def losses(out, *arguments, **settings):
    done = train(out, *arguments, **settings)
    assert done.code == 0, done.stderr
    (curve,) = curves(out).values()
    return curve["validation/cross_entropy"]


def built_in(out, **settings):
    """The same algorithm. Its decay spans the cell's steps, as `step_hint` must."""
    decay = {"schedule": "linear", "end_factor": 0, "learning_rate": 0.05, "momentum": 0.9}
    return losses(out, "heavy_ball", **decay, **settings)


@pytest.fixture(scope="module")
def wanted(tmp_path_factory):
    return built_in(tmp_path_factory.mktemp("wanted"))


@pytest.mark.parametrize("devices", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize(("file", "point"), [(PMAP, POINT), (JIT, {})], ids=["pmap", "jit"])
def test_either_era_trains_as_the_built_in_optimizer_does(file, point, devices, wanted, tmp_path):
    found = losses(tmp_path, file, devices=devices, steps_per_call=3, **point)
    assert len(found) == 3
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("workload", "settings"),
    [
        ("normed", {"arm": "batch:1.5", "devices": 2}),
        ("sequences", {"arm": "fair:3", "mixed": True}),
        ("sequences", {"microbatch_size": 2, "devices": 2}),
        ("blobs", {"arm": "after_augment:2", "buffer_on_device": True}),
    ],
)
def test_statistics_mixup_and_other_arms_agree_too(workload, settings, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(BLOBS.parents[1]))
    settings = {"workload": BLOBS.with_stem(workload), **settings}
    expected = built_in(tmp_path / "built_in", **settings)
    np.testing.assert_allclose(losses(tmp_path / "jit", JIT, **settings), expected, rtol=1e-4)
    found = losses(tmp_path / "pmap", PMAP, **settings, **POINT)
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_buckets_change_no_result(tmp_path):
    settings = {"workload": BLOBS.with_stem("sequences"), "microbatch_size": 4}
    expected = built_in(tmp_path / "built_in", **settings)
    np.testing.assert_allclose(losses(tmp_path / "jit", JIT, **settings), expected, rtol=1e-4)


@pytest.mark.parametrize(("workload", "code"), [("blobs", 0), ("sequences", 2)])
def test_an_older_study_is_refused_only_if_buckets_now_apply(workload, code, tmp_path):
    assert train(tmp_path, JIT, BLOBS.with_stem(workload)).code == 0
    study = json.loads((tmp_path / "study.json").read_text()) | {"format_version": 2}
    study["cells"][0]["fingerprints"].pop("padding", None)
    for values in (study["config"], study["cells"][0]["settings"]):
        del values["guard"], values["drop_behind"]
    (tmp_path / "study.json").write_text(json.dumps(study))
    again = train(tmp_path, JIT, BLOBS.with_stem(workload))
    assert (again.code, "batches are padded has changed" in again.stderr) == (code, bool(code))


def test_a_padded_batch_is_computed_in_short_microbatches():
    def network(rngs):
        return Translator(512, Sizes(width=8, layers=1, heads=2, hidden=8), rngs)

    model, random = from_nnx(network), np.random.default_rng(0)
    params, _ = jax.jit(model.init)(jax.random.key(0, impl="rbg"), None)
    lengths = random.integers(1, 11, 128)
    tokens = random.integers(1, 512, (128, 32)) * (np.arange(32) < lengths[:, None])
    batch = {"source": tokens, "source_length": lengths, "target": tokens, "target_length": lengths}

    def gradient(buckets):
        given = {"names": (), "batch_size": 128, "microbatch_size": 4, "buckets": buckets}
        learner = Learner(model, translation(32), None, None, **given)
        workload = AlgoPerfWorkload(learner, State(params, {}, None, None, None), 1, {})

        def loss(params, batch):
            logits, _ = workload.model_fn(params, batch, {})
            found = workload.loss_fn(batch["targets"], logits, batch["weights"])
            return found["summed"] / found["n_valid_examples"], found["per_example"]

        arguments = workload.form.for_submission(params), as_algoperf_batch(learner, batch)
        compiled = jax.jit(jax.grad(loss, has_aux=True)).lower(*arguments).compile()
        return compiled(*arguments), compiled.memory_analysis().temp_size_in_bytes

    expected, whole = gradient(None)
    found, least = gradient(Buckets({"source": (8,), "target": (8,)}))
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-6), found, expected)
    # Not even the batch's logits are ever held.
    assert 2 * least < 128 * 32 * 512 * 4 < whole


def test_train_takes_the_first_point_of_its_space_but_for_what_is_set(wanted, tmp_path):
    file = copy_of(PMAP, tmp_path, space=[POINT | {"learning_rate": 9}, dict.fromkeys(POINT, 1)])
    found = losses(tmp_path / "out", file, learning_rate=0.05)
    np.testing.assert_allclose(found, wanted, rtol=1e-5)


def test_submissions_bring_their_spaces_and_names_and_are_ranked(tmp_path):
    words = {"optimizer": "heavy", "nesterov": False, "batch_size": 4096, "warmup_steps": 3}
    points = [POINT | words | {"learning_rate": x} for x in (1e-6, 0.1)]
    check = (
        "    h = hyperparameters\n"
        "    assert (h.optimizer, h.nesterov, h.batch_size) == ('heavy', False, 16)\n"
        "    assert type(h.warmup_steps) is int and batch['targets'].shape == (1, 16)\n"
    )
    tuned = copy_of(PMAP, tmp_path / "Tuned", (UPDATE, check + UPDATE), space=points)
    slow = copy_of(JIT, tmp_path / "slow" / "jax", ("0.05,", "1e-6,"))
    study = "sweep", BLOBS, "--arms", "none", "--searches", 1, "--out", tmp_path / "out"
    done = run(
        *study, "--grid", f"optimizer={tuned},{slow}", *sets(target=0.7, budget=320), "--json"
    )
    first, second = done.json["cells"]
    assert first["winners"][0]["hparams"] == points[1]
    assert (second["reached"], len(curves(tmp_path / "out"))) == (0, 3)
    assert "does not seem to read" not in done.stderr
    ranked = run("score", tmp_path / "out").stdout
    assert ranked.index("tuned_submission") < ranked.index("slow_submission")
    (sent := UserFiles()).add(tuned)
    assert sent.files.keys() == {tuned, tuned.with_name("tuning_search_space.json")}


def test_an_optimizer_in_a_file_called_submission_keeps_its_name(tmp_path):
    (tmp_path / "submission.py").write_text("from echo_bench import Optimizer\nupdate_params = 1")
    assert spelt("optimizer", tmp_path / "submission.py") == "submission"


def test_it_imports_from_its_package_and_its_repository(wanted, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    imports = "from .beside import RATE\nfrom entries_of_a_test.shared import MOMENTUM"
    file = copy_of(JIT, tmp_path / "entries_of_a_test/a", ("RATE, MOMENTUM = 0.05, 0.9", imports))
    file.with_name("beside.py").write_text("RATE = 0.05")
    (shared := file.parents[1] / "shared.py").write_text("MOMENTUM = 0.9")
    np.testing.assert_allclose(losses(tmp_path / "out", file), wanted, rtol=1e-5)
    shared.write_text("MOMENTUM = 0.5")
    assert "optimizer" in train(tmp_path / "out", file).stderr.splitlines()[-1]


def test_training_goes_on_from_what_was_prepared_for_evaluation_until_it_is_complete(tmp_path):
    zeros = "jax.tree.map(jnp.zeros_like, current_param_container) if others['global_step'] == 4"
    check = (
        "    assert [step for step, _ in eval_results] == [4, 8][: global_step // 4]\n"
        "    assert global_step != 4 or not current_param_container['w'].any()\n"
        "    assert train_state['accumulated_submission_time'] == global_step\n"
        "    if global_step == 7:\n"
        "        raise spec.TrainingCompleteError\n"
    )
    prepared = "state, current_param_container, model_state\n"
    changes = (prepared, f"state, {zeros} else current_param_container, model_state\n")
    found = losses(tmp_path / "out", copy_of(JIT, tmp_path, changes, (UPDATE, check + UPDATE)))
    assert found[0] == pytest.approx(np.log(3))
    assert found[0] > found[1] == found[2]


def test_it_sees_a_dict_for_each_layer_and_may_import_jraph_unused(tmp_path):
    check = (
        "    import jraph\n"
        "    kinds = jax.tree.map(lambda x: x.name, others['current_params_types']['norm'])\n"
        "    assert kinds == {'scale': 'BATCH_NORM_SCALE', 'bias': 'BATCH_NORM_BIAS'}\n"
        "    assert workload.param_shapes['output']['kernel'].shape_tuple == (12, 3)\n"
        "    assert current_param_container['output']['kernel'].shape == (12, 3)\n"
    )
    file = copy_of(JIT, tmp_path, (UPDATE, check + UPDATE))
    assert len(losses(tmp_path / "out", file, workload=BLOBS.with_stem("normed"))) == 3


def test_parameters_return_to_the_models_own_containers_by_name():
    # Nested, the first two are sorted the other way round.
    own = {"a-b": np.ones(2), "a/b": np.zeros(2), "c": [np.ones(3), (np.zeros(3),)]}
    form = Form(None, own, {})
    given = form.for_submission(own)
    assert (given["a"].keys(), given["c"]["1"].keys()) == ({"b"}, {"0"})
    np.testing.assert_equal(form.for_model(given), own)
    with pytest.raises(InputError, match="no longer have the form"):
        form.for_model(given | {"a": {"b": np.zeros((1, 2))}})


def test_attention_has_the_weights_of_linens():
    model = from_nnx(lambda rngs: Attention(Sizes(width=8, heads=2, layers=1), rngs))
    params, state = model.init(jax.random.key(0), None)
    params, x = jax.tree.map(
        lambda x: jax.random.normal(jax.random.key(x.size), x.shape), (params, np.ones((1, 3, 8)))
    )
    form = Form(model, params, state)
    given = form.for_submission(params)
    theirs = linen.MultiHeadDotProductAttention(2).apply({"params": given}, x)
    np.testing.assert_allclose(theirs, model.module(form.for_model(given), state)(x), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        (
            "flowers",
            {
                "bn1/scale": "BATCH_NORM_SCALE",
                "layer2/0/downsample/0/kernel": "CONV_WEIGHT",
                "layer2/0/downsample/1/bias": "BATCH_NORM_BIAS",
                "fc/bias": "BIAS",
            },
        ),
        (
            "text",
            {
                "tokens": "EMBEDDING",
                "blocks/0/attention_norm/bias": "LAYER_NORM_BIAS",
                "blocks/0/query_key_value/kernel": "ATTENTION_QKV",
                "blocks/0/attention_output/bias": "ATTENTION_BIAS",
                "blocks/0/output/kernel": "WEIGHT",
            },
        ),
        (
            "spoken_digits",
            {
                "encoder/blocks/0/attention/key/kernel": "ATTENTION_K",
                "encoder/blocks/0/mixing/norm/scale": "BATCH_NORM_SCALE",
                "encoder/blocks/0/norm/scale": "LAYER_NORM_SCALE",
            },
        ),
    ],
)
def test_parameters_have_algoperfs_types(name, wanted):
    workload = with_random_data(resolve(name)).workload
    model = workload.build_model(workload.load_data(None, {}), workload.options(), "float32")
    form = Form(model, *jax.eval_shape(model.init, jax.random.key(0), None))
    found = flatten_dict(form.types, sep="/")
    assert {key: found[key].name for key in wanted} == wanted


def test_compiling_is_counted_once_and_only_while_the_timer_runs():
    spans, report = [], jax.monitoring.record_event_time_span
    with timing_compilation(spans):
        for start_time, end_time in ((1, 2), (3, 4), (0, 5), (7, 9)):
            report("/jax/core/compile/jaxpr_trace_duration", start_time, end_time)
    report("/jax/core/compile/jaxpr_trace_duration", 10, 20)
    assert spans == [(0, 5), (7, 9)]
    with timing_compilation(spans):
        jax.jit(lambda x: x + 1)(1)
    assert len(spans) > 2


def test_a_submission_without_hyperparameters_is_profiled():
    done = run("profile", BLOBS, *sets(optimizer=JIT), "--seconds", 0.02)
    assert done.code == 0, done.stderr


def test_trials_share_no_globals(tmp_path):
    counting = "    STEPS.append(global_step)\n    assert len(STEPS) == global_step + 1\n"
    changes = ("def get_batch", "STEPS = []\ndef get_batch"), (UPDATE, counting + UPDATE)
    file = copy_of(PMAP, tmp_path, *changes, space=[POINT, POINT])
    study = "sweep", BLOBS, "--arms", "none", "--searches", 1, *sets(optimizer=file, **SHORT)
    assert run(*study, "--out", tmp_path / "out").code == 0
    first, second = curves(tmp_path / "out").values()
    assert first == second


@pytest.mark.parametrize(
    ("extra", "resumed_at"), [("update, 0, np.ones(2)", 6), ("update, set()", 0)]
)
def test_a_stopped_trial_ends_as_an_undisturbed_one(
    extra, resumed_at, wanted, tmp_path, monkeypatch
):
    file = copy_of(
        PMAP,
        tmp_path,
        ("import jax\n", "import jax\nimport numpy as np\n"),
        ("init(zeros)), update", f"init(zeros)), {extra}"),
        (UPDATE, "    moments, update, *rest = optimizer_state\n"),
        ("return (moments, update)", "return (moments, update, *rest)"),
    )
    calls, wants_pause, starts, reading = itertools.count(1), Worker.wants_pause, [], Cohort.reading

    def preempting(self):
        if next(calls) == 6:
            self.request_stop("preempted")
        return wants_pause(self)

    monkeypatch.setattr(Worker, "wants_pause", preempting)
    monkeypatch.setattr(Cohort, "reading", lambda self: starts.append(self.step) or reading(self))
    stopped = train(tmp_path / "out", file, **POINT)
    assert (stopped.code, "no checkpoint was written" in stopped.stderr) == (75, not resumed_at)
    np.testing.assert_allclose(losses(tmp_path / "out", file, **POINT), wanted, rtol=1e-5)
    assert starts == [0, resumed_at]


def selecting(expression):
    return [(SELECTION, f"    batch = next(input_queue)\n    return {expression}\n")]


@pytest.mark.parametrize(
    ("changes", "settings", "message"),
    [
        ([("import jax\nimport jax.numpy as jnp", "import torch")], {}, "needs PyTorch"),
        ([("def update_params", "def update")], {}, "lacks `update_params`"),
        (selecting("next(input_queue)"), {}, "selects its own data"),
        (selecting("batch if step < 9 else next(input_queue)"), {}, "at step 9"),
        (selecting("jax.tree.map(lambda x: x[::-1], batch)"), {}, "selects its own data"),
        ([(UPDATE, "    workload.train_mean\n")], {}, "line 50: `optimizer` raised AttributeError"),
        ([(UPDATE, "    import jraph; jraph.batch\n")], {}, "pip install jraph"),
        ([], {"arm": "fair:auto"}, "Give a fixed factor"),
        ([], {"placement": "one_device"}, "leave `placement` out"),
        ([], {"learning_rate": 0.1}, "learning_rate is not read by"),
    ],
)
def test_what_cannot_run_is_refused_before_any_training(changes, settings, message, tmp_path):
    done = train(tmp_path / "out", copy_of(JIT, tmp_path, *changes), **settings)
    assert (done.code, message in done.stderr) == (2, True), done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("given", [{}, {"learning_rate": 0.1}])
def test_a_missing_search_space_is_named_with_the_line_that_needs_it(given, tmp_path):
    done = train(tmp_path / "out", PMAP, **given)
    assert done.code == 2
    for words in (f"line {24 if given else 23}", "tuning_search_space.json", "--space"):
        assert words in done.stderr


def test_without_chex_the_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "chex", None)
    done = train(tmp_path / "out", copy_of(JIT, tmp_path, ("import jax\n", "import chex, jax\n")))
    assert (done.code, "needs chex" in done.stderr, "[algoperf]" in done.stderr) == (2, True, True)


def test_a_name_in_a_space_that_it_never_mentions_gets_a_warning(tmp_path):
    file = shutil.copy(JIT, tmp_path)
    Path(file).write_text(JIT.read_text().replace("assert hyperparameters is None", "pass"))
    study = "sweep", BLOBS, "--arms", "none", "--searches", 1, "--space", '[{"lerning_rate": 1}]'
    done = run(*study, *sets(optimizer=file, **SHORT), "--out", tmp_path / "out")
    assert (done.code, "does not seem to read lerning_rate" in done.stderr) == (0, True)
