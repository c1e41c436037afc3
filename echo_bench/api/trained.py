"""Brings a stored trial back: `load_model` its trained model, and `replay` its curve."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import jax
import safetensors

from echo_bench import options
from echo_bench.api.answer import Answer
from echo_bench.config import algorithms, names, revision
from echo_bench.config.request import Changes, Request, Source, resolve
from echo_bench.errors import InputError
from echo_bench.models.pure import Adapted, Arguments
from echo_bench.models.task import as_function
from echo_bench.report.results import CellResult, Results
from echo_bench.study.checkpoints import Checkpoints
from echo_bench.study.folder import Folder, locate_trial
from echo_bench.study.records import Cell, Study
from echo_bench.training import devices, hosts, tracing, weights
from echo_bench.tuning import reruns
from echo_bench.tuning.prepared import PreparedWorkload
from echo_bench.tuning.rule import Winner, kept_trial

# A GPU adds in an order that varies from run to run, and training enlarges the differences.
_GPU_TOLERANCE = 0.05
_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TrainedModel:
    """Call it on a batch of the model's inputs, as evaluation did.

    Attributes:
        module: The NNX module in evaluation mode, or the bound Linen module. A `Model` has None.
        params: Like `state`, as a `Model`'s `apply` takes it.
        value: The stored validation value of these weights.
    """

    search: int
    trial: int
    value: float
    hparams: Mapping[str, Any]
    classes: Sequence[str] = field(repr=False)
    module: Any = field(repr=False)
    params: Any = field(repr=False)
    state: Any = field(repr=False)
    _apply: Callable[..., Any] = field(repr=False)

    def __call__(self, first: Any, *more: Any) -> Any:
        inputs = Arguments((first, *more)) if more else first
        return self._apply(self.params, self.state, inputs)[0]


def load_model(
    name: Source, out: str, label: str | None, search: int | None, changes: Changes
) -> TrainedModel:
    results = Results.read(folder := Folder(out))
    study, result = results.study, _cell(results, label)
    cell, winner = result.cell, _winner(results, result, search)
    request = _request(name, changes, study, out)
    if not request.config.was_given("data"):
        execution = replace(request.config.execution, data=study.config.execution.data)
        request = replace(request, config=replace(request.config, execution=execution))
    prepared, workload = PreparedWorkload(request), request.workload
    hparams, data = winner.trial.hparams, prepared.data(cell.settings.named)
    named = {
        **cell.settings.named,
        **{x: hparams[x] for x in names.choices(workload) & {*hparams}},
    }
    model = workload.build_model(data, named, cell.settings.precision, cell.settings.weights)
    inputs = as_function(workload.task.inputs)
    sample = prepared.evaluated(data.validation, cell.settings).sample
    like = tracing.trace(lambda x: model.init(jax.random.key(0), inputs(x)), sample)
    store = folder.checkpoints(cell, winner.trial.search)
    params, state = jax.device_put(_weights(request, prepared, cell, winner, store, like[1]))
    given = {**algorithms.of_model(workload), **hparams, "batch_size": cell.settings.batch_size}
    return TrainedModel(
        winner.trial.search,
        winner.trial.trial,
        winner.at(result.metric_column),
        hparams,
        data.classes,
        model.module(params, state) if isinstance(model, Adapted) else None,
        params,
        state,
        jax.jit(partial(model.apply, train=False, key=jax.random.key(0), hparams=given)),
    )


def replay(asked: options.Replay) -> Answer:
    """Runs a trial at its own seed and pace. Nothing is stored."""
    if asked.distributed:
        hosts.connect()
    folder, cell, trial, rerun = locate_trial(file := asked.file)
    request = _request(asked.name, asked.changes, folder.read_study(), str(folder.path))
    if not trial.steps:
        raise InputError(f"{file} holds a trial that took no step. Choose another.")
    workload = PreparedWorkload(request)
    if change := revision.difference(cell, workload.fingerprinted(cell)):
        raise InputError(f"{file} cannot be replayed: {change}. Use the files that it ran with.")
    cohort = reruns.cohort_of(workload, cell, trial, rerun)
    reruns.train(cohort, trial.steps)
    curve, tolerance = cohort.trials[trial.trial].curve, asked.tolerance
    if tolerance is None:
        tolerance = _GPU_TOLERANCE if devices.platform() == "gpu" else 0.0
    compared = {name: x for name, x in trial.curve.items() if not name.endswith("seconds")}
    # Every look of a replay is full.
    full = [not cell.full_looks or step in trial.curve["step"] for step in curve["step"]]
    gaps = {k: _gap(x, list(compress(curve.get(k, []), full))) for k, x in compared.items()}
    different, equal = (
        [k for k, gap in gaps.items() if not gap <= tolerance],
        not any(gaps.values()),
    )
    how = "equals" if equal else f"is within {tolerance:g} of"
    verdict = f"The replay {how} the stored trial over all {trial.steps:,} steps."
    if different:
        verdict = (
            f"The replay differs in {', '.join(different)}. Losses and metrics are the same only "
            "on the same hardware, number of devices and versions."
        )
    document = {"steps": trial.steps, "different": different, "equal": equal}
    document |= {"tolerance": tolerance, "curve": curve}
    return Answer(document, verdict, failed=bool(different))


def _request(name: Source, changes: Changes, study: Study, where: str) -> Request:
    request = resolve(name, changes).with_files_of(study.config)
    revision.check_same_workload(request.name, study, where)
    return request


def _gap(stored: Sequence[float | None], found: Sequence[float | None]) -> float:
    """The largest difference, as a share of the largest value. It is infinite if counts differ."""
    pairs = [pair for pair in zip(stored, found, strict=False) if pair[0] != pair[1]]
    gaps = [abs(x - y) for x, y in pairs if isinstance(x, float) and isinstance(y, float)]
    if len(stored) != len(found) or len(gaps) < len(pairs):
        return math.inf
    return max(gaps) / max(abs(x or 0) for x in (*stored, *found)) if gaps else 0.0


def _cell(results: Results, label: str | None) -> CellResult:
    cells = results.cells if label is None else results.select([label]).cells
    if len(cells) > 1:
        raise InputError(f"Say which `cell`: {', '.join(repr(x.label) for x in cells)}.")
    return cells[0]


def _winner(results: Results, result: CellResult, search: int | None) -> Winner:
    """That of one search, or the best of all that are finished."""
    if search not in (None, *range(len(result.searches))):
        raise InputError(f"search is {search!r}, and there are 0 to {len(result.searches) - 1}.")
    finished = [k for k, x in enumerate(result.outcomes) if not x.due and search in (None, k)]
    kept = (kept_trial(results.study, result.cell, result.searches[k]) for k in finished)

    def rank(winner: Winner) -> tuple[float, float]:
        value = winner.at(result.metric_column)
        fresh = winner.at("fresh_examples") if result.rule.meets(value) else math.inf
        return fresh, -result.rule.merit(value)

    if not (winners := list(filter(None, kept))):
        cause = "all its trials diverged" if finished else "the search is not finished"
        raise InputError(f"{result.label} has no model in {results.where}: {cause}.")
    return min(winners, key=rank)


def _weights(
    request: Request,
    prepared: PreparedWorkload,
    cell: Cell,
    winner: Winner,
    store: Checkpoints,
    like: tuple[Any, Any],
) -> tuple[Any, Any]:
    index, step = winner.trial.trial, int(winner.at("step"))
    if store.has_model(index, step):
        try:
            found = weights.read_model(store.model_path(index, step).read_bytes(), like)
        except safetensors.SafetensorError as error:
            raise InputError(
                f"{store.model_path(index, step)} is damaged ({error}). Restore it from a copy, or "
                "delete it to train the winner again."
            ) from error
    elif store.has_weights(index) and reruns.last_weights_won(cell, winner):
        found = weights.read_last(store, index, like)
    else:
        return weights.arranged(_train_again(prepared, cell, winner, store), like)
    if change := revision.changed_source(cell.fingerprints, request.fingerprints()):
        _log.warning("Warning: %s since the study ran, so the model may compute otherwise.", change)
    return found


def _train_again(
    prepared: PreparedWorkload, cell: Cell, winner: Winner, store: Checkpoints
) -> weights.Weights:
    if change := revision.difference(cell, prepared.fingerprinted(cell)):
        raise InputError(
            f"The winner's weights were not kept, and it cannot be trained again: {change}. "
            "Use the files that it ran with."
        )
    index, step = winner.trial.trial, int(winner.at("step"))
    _log.warning(f"The winner's weights were not kept, so it takes its {step:,} steps again.")
    cohort = reruns.cohort_of(prepared, cell, winner.trial, None)
    reruns.train(cohort, step)
    reruns.warn_if_different(cell, winner, cohort.trials[index])
    found = weights.evaluated(cohort.trials[index])
    try:
        weights.save_model(store, index, step, found)
    except OSError as error:
        _log.warning("Warning: the weights cannot be stored in the study: %s", error)
    return found
