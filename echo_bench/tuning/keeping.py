"""Keeps the weights of a search's winner, or of its best trial if none won."""

from collections.abc import Mapping

from echo_bench.study.checkpoints import Checkpoints
from echo_bench.study.records import Cell, Study, Trial
from echo_bench.training import hosts, weights
from echo_bench.training.cohort import Cohort, RunningTrial
from echo_bench.training.optimizers import OPTIMIZERS, Optimizer
from echo_bench.tuning.rule import Rule, Winner, settle


def kept_trial(study: Study, cell: Cell, trials: Mapping[int, Trial]) -> Winner | None:
    """The report's winner so far, or else the trial and the evaluation with the best value."""
    rules = (Rule.of(study, cell, target) for target in (cell.settings.target, None))
    return next(filter(None, (settle(trials, rule).leader for rule in rules)), None)


def last_weights_won(cell: Cell, winner: Winner) -> bool:
    """Whether the weights after a trial's last step are known to be those that it won with."""
    optimizer = OPTIMIZERS.get(winner.trial.hparams.get("optimizer", cell.settings.optimizer))
    as_trained = optimizer is not None and optimizer.evaluated is Optimizer.evaluated
    return as_trained and winner.at("step") == winner.trial.steps


class Keeper:
    """Stores a search's leaders as they end.

    A trial may train on after the evaluation that makes it the winner, so a copy of the weights at
    the best evaluation so far waits here. If it is lost in a restart, the winner is trained again.
    """

    def __init__(self, study: Study, cell: Cell, store: Checkpoints) -> None:
        self._study, self._cell, self._store = study, cell, store
        self._rule = Rule.of(study, cell, cell.settings.target)
        self._rank: tuple[float, ...] | None = None
        self._best: tuple[int, int, weights.Weights] | None = None

    def evaluated(self, cohort: Cohort) -> None:
        rule, step = self._rule, cohort.step
        ranks = [
            (0, cohort.fresh_examples, step, i) if rule.meets(x) else (1, -rule.merit(x), step, i)
            for i, x in cohort.values().items()
        ]
        if ranks and (self._rank is None or min(ranks) < self._rank):
            self._rank = rank = min(ranks)
            self._best = rank[-1], step, weights.evaluated(cohort.trials[rank[-1]])

    def ended(self, trial: Trial, running: RunningTrial, trials: Mapping[int, Trial]) -> None:
        """`trials` are all that the search knows, with this one."""
        leader = kept_trial(self._study, self._cell, trials)
        # A replacement may yet come to count, so its weights stay until the search is over.
        later = trial.trial >= self._rule.trials and trial.status != "diverged"
        if later or (leader and leader.trial.trial == trial.trial):
            weights.save_last(self._store, trial.trial, running)
        if self._best and self._best[0] == trial.trial:
            weights.save_model(self._store, *self._best)
            self._best = None

    def remove_losers(self, trials: Mapping[int, Trial]) -> None:
        winner = kept_trial(self._study, self._cell, trials)
        hosts.on_first(self._store.remove_weights, winner and winner.trial.trial)
