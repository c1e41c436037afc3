"""Tells bad data from divergence, when a loss or a metric is not finite."""

import logging
import math

from echo_bench.data.splits import Split
from echo_bench.errors import InputError
from echo_bench.study.records import metric_column
from echo_bench.training import bad_examples
from echo_bench.training.bad_examples import BadExample
from echo_bench.training.cohort import Cohort, RunningTrial
from echo_bench.training.evaluation import Evaluator, Metrics
from echo_bench.training.step import State
from echo_bench.training.trainer import Trainer
from echo_bench.workload import name_example

_log = logging.getLogger(__name__)
_VALIDATION = metric_column("")
_AT_FIRST_STEP = (
    "Warning: a loss is not finite at the first step, so the learning rate is not the cause. Check "
    "the model and the loss, and whether an augmentation makes NaN or a label that is not among "
    "the model's outputs."
)


class Diagnosis:
    """Raises an InputError that names the example, if one is to blame. All hosts must ask."""

    def __init__(self) -> None:
        # What need not be looked through, or said, again.
        self._done: set[tuple[object, ...]] = set()

    def check_cohort(self, cohort: Cohort) -> None:
        """For a cohort that has just been evaluated."""
        trainer, trials = cohort.trainer, cohort.trials.values()
        sound = {x.program for x in trials if x.curve["train_loss"][-1] is not None}
        for program, trial in {x.program: x for x in trials}.items():
            # A bad example spoils every trial that trains on it.
            if program not in sound:
                self._check_training(cohort, trial)
        for trial in trials:
            last = {name: values[-1] for name, values in trial.curve.items()}
            spoilt = [x for x in last if last[x] is None and x.startswith(_VALIDATION)]
            metrics = {name.removeprefix(_VALIDATION): math.nan for name in spoilt}
            self.check_metrics("validation", trainer.evaluator, trainer, trial, metrics)

    def check_metrics(
        self,
        name: str,
        evaluator: Evaluator,
        trainer: Trainer,
        trial: RunningTrial,
        metrics: Metrics,
    ) -> None:
        """For what `evaluator` gave on the split called `name`."""
        program = trial.program
        spoilt = [x for x, value in metrics.items() if not math.isfinite(value)]
        # The built-in accuracy stays finite, and is wrong, where its cross entropy is not.
        deciding = [x for x in spoilt if program.learner.classifies or x == trainer.metric]
        for group in (deciding, [x for x in spoilt if x not in deciding]):
            if not group or (key := (program, evaluator, *group)) in self._done:
                continue
            state = _initial_state(trainer, trial, 0)
            if found := bad_examples.in_evaluation(evaluator, program, state, group):
                message = _message(name, evaluator.split, found, " or ".join(group))
                if group is deciding:
                    raise InputError(message)
                _log.warning("Warning: %s", message)
            self._done.add(key)

    def _check_training(self, cohort: Cohort, trial: RunningTrial) -> None:
        trainer, split, reads = cohort.trainer, cohort.trainer.train, trial.curve["reads"][-1]
        if (trial.program, split) in self._done:
            return
        state = _initial_state(trainer, trial, cohort.seed)
        if found := bad_examples.in_training(trainer, trial.program, state, cohort.seed, reads):
            raise InputError(_message("train", split, found, "the loss or its gradient"))
        if not math.isfinite(trial.loss_limit or 0) and (_AT_FIRST_STEP,) not in self._done:
            self._done.add((_AT_FIRST_STEP,))
            _log.warning(_AT_FIRST_STEP)
        if reads >= (split.size or math.inf):
            self._done.add((trial.program, split))


def _initial_state(trainer: Trainer, trial: RunningTrial, seed: int) -> State:
    (state,) = trial.program.start(seed, trainer.schedule_length, [trial.hparams])
    return trial.program.plain(state)


def _message(name: str, split: Split, found: BadExample, spoilt: str) -> str:
    example = name_example(name, split, found.index)
    if found.outputs:
        return (
            f"{example} has the label {found.value:g}, which is not among the model's outputs, "
            f"0 to {found.outputs - 1}. Number the classes from 0, and give the model an output "
            "for each."
        )
    return (
        f"{example} has {found.value:g} in {found.field!r}, so {spoilt} is not finite at any "
        "learning rate. Mend or remove such examples, or have the model handle them."
    )
