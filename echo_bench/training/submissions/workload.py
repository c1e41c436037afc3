"""A model, its parameters and its task, in the form of an AlgoPerf workload."""

from collections.abc import Callable, Container, Mapping
from functools import partial

import jax
import jax.numpy as jnp
from flax import nnx
from flax.traverse_util import unflatten_dict

from echo_bench.errors import InputError
from echo_bench.models.attention import Attention
from echo_bench.models.clicks.task import CLICKS
from echo_bench.models.graphs.task import GRAPH_LABELS
from echo_bench.models.mri.task import RECONSTRUCTION
from echo_bench.models.padding import Buckets
from echo_bench.models.pure import DEVICE_AXIS, Adapted, Hparams, Model, Pair, PyTree, name_of
from echo_bench.models.speech.task import TRANSCRIPTION
from echo_bench.models.task import (
    CLASSIFICATION,
    MIXED_SHARE,
    DeviceBatch,
    Sums,
    as_function,
    regression,
)
from echo_bench.training.step import Learner, State, in_field
from echo_bench.training.submissions import stand_ins as spec
from echo_bench.training.weights import by_name

Shape = tuple[int, ...]

# Any other task's loss is a softmax.
_LOSS_TYPES = (
    (CLICKS, spec.LossType.SIGMOID_CROSS_ENTROPY),
    (GRAPH_LABELS, spec.LossType.SIGMOID_CROSS_ENTROPY),
    (RECONSTRUCTION, spec.LossType.MEAN_ABSOLUTE_ERROR),
    (regression(), spec.LossType.MEAN_SQUARED_ERROR),
    (TRANSCRIPTION, spec.LossType.CTC_LOSS),
)
_PROJECTIONS = {"query": "Q", "key": "K", "value": "V", "query_key_value": "QKV"}
_PROJECTIONS |= {"out": "OUT", "attention_output": "OUT"}


class AlgoPerfWorkload:
    """What one trial's submission calls `workload`. `hparams` are those of the model and the loss.

    A step counts as a second, so that a submission that watches the time trains alike everywhere.
    """

    metrics_logger = None

    def __init__(
        self, learner: Learner, state: State, steps: int, hparams: Mapping[str, float]
    ) -> None:
        self._learner, self._hparams = learner, hparams
        self.step_hint = self.max_allowed_runtime_sec = steps
        self.form = Form(learner.model, state.params, state.model)
        self.param_shapes, self.model_params_types = self.form.shapes, self.form.types
        self.target_metric_name = learner.task.metric
        kinds = (kind for task, kind in _LOSS_TYPES if task.loss is learner.task.loss)
        self.loss_type = next(kinds, spec.LossType.SOFTMAX_CROSS_ENTROPY)
        # The outputs that `model_fn` gave last, and how to get their losses in buckets.
        self._latest: tuple[PyTree, Callable[..., Sums]] | None = None

    def model_fn(
        self,
        params: PyTree,
        augmented_and_preprocessed_input_batch: PyTree = None,
        model_state: PyTree = None,
        mode: spec.ForwardPassMode = spec.ForwardPassMode.TRAIN,
        rng: jax.Array | None = None,
        update_batch_norm: bool = True,
        use_running_average_bn: bool | None = None,
        dropout_rate: float | None = None,
        *,
        batch: PyTree = None,
    ) -> Pair:
        learner, inputs = self._learner, (batch or augmented_and_preprocessed_input_batch)["inputs"]
        params, train = self.form.for_model(params), mode.name == "TRAIN"
        hparams = self._with(inputs, dropout_rate=dropout_rate)
        key = jax.random.key(0) if rng is None else rng
        key = jax.random.wrap_key_data(key) if key.dtype == jnp.uint32 else key

        def apply(inputs: PyTree, key: jax.Array) -> Pair:
            inputs = as_function(learner.task.inputs)(inputs) if learner.buckets else inputs
            with in_field("model"):
                mode = {"train": train, "key": key, "hparams": hparams}
                return learner.model.apply(params, model_state, inputs, **mode)

        outputs, state = _as_one_device(apply, inputs, key)
        if learner.buckets and not jax.tree.leaves(state):
            self._latest = outputs, partial(self._in_buckets, learner.buckets, apply, inputs, key)
        return outputs, state if train and update_batch_norm else model_state

    def loss_fn(
        self,
        label_batch: PyTree,
        logits_batch: PyTree,
        mask_batch: jax.Array | None = None,
        label_smoothing: float = 0.0,
    ) -> DeviceBatch:
        batch = label_batch if isinstance(label_batch, Mapping) else {"label": label_batch}
        hparams = self._with(batch, label_smoothing=label_smoothing)
        if self._latest and logits_batch is self._latest[0]:
            # Then nothing uses the outputs at full length, and the compiler drops them.
            sums = _as_one_device(self._latest[1], batch, hparams)
        else:
            sums = _as_one_device(self._sums, logits_batch, batch, hparams)
        each, counts = sums if mask_batch is None else (x * mask_batch for x in sums)
        return {"summed": each.sum(), "n_valid_examples": counts.sum(), "per_example": each}

    def _sums(self, outputs: PyTree, batch: DeviceBatch, hparams: Hparams) -> Sums:
        def by_example(values: jax.Array) -> jax.Array:
            if values.shape[:1] != (count := _length(batch),):
                return jnp.full(count, values.sum(dtype=jnp.float32) / count)
            return values.reshape(count, -1).sum(axis=1, dtype=jnp.float32)

        with in_field("task.loss"):
            result = self._learner.task.loss(outputs, batch, hparams)
        losses, weights = result if isinstance(result, tuple) else (result, jnp.ones_like(result))
        return by_example(jnp.asarray(losses)), by_example(jnp.asarray(weights))

    def _in_buckets(
        self,
        buckets: Buckets,
        apply: Callable[..., Pair],
        inputs: DeviceBatch,
        key: jax.Array,
        targets: DeviceBatch,
        hparams: Hparams,
    ) -> Sums:
        """Each device sorts its examples by length, and takes a microbatch at a time."""
        count, learner = _length(inputs), self._learner
        # Under pmap, this is one device's share already.
        devices = jax.device_count() if count == learner.batch_size else 1
        share, most = count // devices, learner.microbatch_size or count
        parts = next(n for n in range(1, share + 1) if share % n == 0 and share // n <= most)
        order = jnp.argsort(buckets.of_examples(inputs).reshape(devices, -1))

        def arranged(x: jax.Array) -> jax.Array:
            rows = jax.vmap(lambda x, at: x[at])(x.reshape(devices, -1, *x.shape[1:]), order)
            by_part = rows.reshape(devices, parts, -1, *x.shape[1:]).swapaxes(0, 1)
            return by_part.reshape(parts, -1, *x.shape[1:])

        def sums(targets: DeviceBatch, key: jax.Array, cut: DeviceBatch) -> Sums:
            shorter = {x: targets[x][:, : cut[x].shape[1]] for x in buckets.lengths if x in targets}
            return self._sums(apply(cut, key)[0], {**targets, **shorter}, hparams)

        # Without the checkpoints, the gradient would keep the activations of all parts and buckets.
        @jax.checkpoint
        def of_part(part: tuple[DeviceBatch, DeviceBatch, jax.Array]) -> Sums:
            return buckets.call(jax.checkpoint(partial(sums, *part[1:])), part[0])

        batches = jax.tree.map(arranged, (inputs, targets))
        losses, weights = jax.lax.map(of_part, (*batches, jax.random.split(key, parts)))
        back = jnp.argsort(arranged(jnp.arange(count)).ravel())
        return losses.ravel()[back], weights.ravel()[back]

    def _with(self, batch: PyTree, **given: float | None) -> PyTree:
        values = {**self._hparams, **{name: x for name, x in given.items() if x is not None}}
        return {name: jnp.float32(x) for name, x in values.items()} | {"batch_size": _length(batch)}


def as_algoperf_batch(learner: Learner, batch: DeviceBatch) -> dict[str, PyTree]:
    """`targets` is the whole batch unless the labels will do, and with buckets so is `inputs`."""
    with in_field("task.inputs"):
        inputs = batch if learner.buckets else as_function(learner.task.inputs)(batch)
    plain = learner.task.loss is CLASSIFICATION.loss and MIXED_SHARE not in batch
    weights = jnp.ones(_length(batch))
    return {"inputs": inputs, "targets": batch["label"] if plain else batch, "weights": weights}


def _length(batch: PyTree) -> int:
    return len(jax.tree.leaves(batch)[0])


def _as_one_device(function: Callable[..., Pair], *arguments: PyTree) -> Pair:
    """A model may sum over our axis of devices, which a submission does not map."""
    results = jax.vmap(lambda: function(*arguments), axis_name=DEVICE_AXIS, axis_size=1)()
    return jax.tree.map(lambda x: x[0], results)


class Form:
    """A dict for each layer, as in Linen, since submissions tell a bias from a kernel by its key.

    `shapes` are AlgoPerf's `param_shapes`, and `types` its `model_params_types`.
    """

    def __init__(self, model: Model, params: PyTree, state: PyTree) -> None:
        module = model.module(params, state) if isinstance(model, Adapted) else None
        layers = nnx.iter_graph(module) if isinstance(module, nnx.Module) else ()
        heads = {"/".join(map(str, at)): x.heads for at, x in layers if isinstance(x, Attention)}
        self._own = jax.tree.map(lambda x: spec.ShapeTuple(x.shape), params)
        leaves = by_name(params)
        self._shapes = {name: _shape(name, x.shape, heads) for name, x in leaves.items()}
        self.shapes = _nested({name: spec.ShapeTuple(x) for name, x in self._shapes.items()})
        names = {*leaves, *(x.removeprefix("batch_stats/") for x in by_name(state))}
        self.types = _nested(
            {name: spec.ParameterType[_type(name, x.ndim, names)] for name, x in leaves.items()}
        )

    def for_submission(self, params: PyTree) -> PyTree:
        return _nested({name: x.reshape(self._shapes[name]) for name, x in by_name(params).items()})

    def for_model(self, params: PyTree) -> PyTree:
        leaves = by_name(params)
        if {name: jnp.shape(x) for name, x in leaves.items()} != self._shapes:
            raise InputError("the parameters no longer have the form of `param_shapes`.")
        return jax.tree.map_with_path(
            lambda path, x: leaves[name_of(path)].reshape(x.shape_tuple), self._own
        )


def _shape(name: str, shape: Shape, heads: Mapping[str, int]) -> Shape:
    """AlgoPerf's attention weights have an axis of heads, which Amos and others look for."""
    *layer, projection, last = ["", *name.split("/")]
    if not (count := heads.get("/".join(layer[1:]))):
        return shape
    split = (count, shape[-1] // count)
    if projection == "out":
        return (*split, shape[-1]) if last == "kernel" else shape
    return (*shape[:-1], *split)


def _type(name: str, axes: int, names: Container[str]) -> str:
    """By the names that Flax and the built-in models give. `names` has the statistics' too."""
    layer, _, last = name.rpartition("/")
    if last in ("scale", "bias") and f"{layer}/scale" in names:
        return f"{'BATCH' if f'{layer}/mean' in names else 'LAYER'}_NORM_{last.upper()}"
    projection = _PROJECTIONS.get(layer.rpartition("/")[2])
    if projection and ("attention" in layer.lower() or projection == "QKV"):
        return f"ATTENTION_{'BIAS' if last == 'bias' else projection}"
    if last == "bias":
        return "BIAS"
    if "embed" in name.lower() or last in ("tokens", "positions"):
        return "EMBEDDING"
    return "CONV_WEIGHT" if axes > 2 else "WEIGHT"


_nested = partial(unflatten_dict, sep="/")
