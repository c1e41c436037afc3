"""The one runner of trials.

A study is cells times searches. A search runs its due trials in cohorts, and a cohort trains until
each of its trials has ended. The methods below follow that order.
"""

import logging
import traceback
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from echo_bench import user_code
from echo_bench.config import revision
from echo_bench.config.cells import Hardware
from echo_bench.config.request import Request
from echo_bench.errors import InputError, OutOfMemory, RunFailed
from echo_bench.study.checkpoints import Checkpoint
from echo_bench.study.folder import Folder
from echo_bench.study.live_trials import Unfinished
from echo_bench.study.records import Status, Trial
from echo_bench.training import checkpoint, devices, hosts
from echo_bench.training.cohort import Cohort
from echo_bench.training.step import FieldError
from echo_bench.tuning import shared_cache
from echo_bench.tuning.callbacks import Callbacks, Observer, Progress
from echo_bench.tuning.environment import environment
from echo_bench.tuning.prepared import PreparedWorkload
from echo_bench.tuning.reruns import Rerun, Retraining, reruns_due
from echo_bench.tuning.search import Search, seed_of
from echo_bench.tuning.worker import Shard, Stopped, Worker

# What says when a cohort's trials end, and stores them.
Work = Search | Rerun | Retraining
_log = logging.getLogger(__name__)


class Runner:
    """One worker's run of a study.

    Making one checks the request and compiles all that is due, which finds mistakes. Only then is
    the study stored, with the unchanged cells of an `earlier` one.
    """

    def __init__(
        self,
        request: Request,
        folder: Folder,
        shard: Shard,
        max_hours: float | None = None,
        earlier: Folder | None = None,
        command: str = "",
    ) -> None:
        self.folder, where = folder, str(folder.path)
        self.failures: list[Trial] = []
        self._observer, self.callbacks = Observer(), Callbacks()
        if earlier:
            hosts.on_first(earlier.read_study)
        stored = hosts.on_first(folder.find_study)
        self.worker = Worker(folder, shard, request.config.execution.checkpoint_seconds, max_hours)
        study = revision.draft(request, stored, where, Hardware.present())
        self.workload = PreparedWorkload(replace(request, config=study.config))
        shared_cache.fetch_vocabularies(folder, study.config.execution.cache)
        study = self.workload.placed(study)
        cells = list(map(self.workload.fingerprinted, study.cells))
        self.study = replace(study, cells=cells, commands=[command] if command else [])
        revision.check_hosts_agree(hosts.gather(cells))
        if stored:
            revision.merged(self.study, stored, where)
        self.searches = self._own_searches()
        self._compile()
        own_files = (Path(x) for kind in study.config.files.values() for x in kind.values())
        for file in (request.path, *own_files):
            user_code.check_unchanged(file)
        hosts.on_first(self._store_study)
        hosts.on_first(shared_cache.offer_vocabularies, folder, self.workload.vocabularies())
        if earlier:
            hosts.on_first(self._take_over, earlier)
            self.searches = self._own_searches()
        self._environment = hosts.on_first(lambda: folder.write_environment(environment()))

    def run(self, observer: Observer) -> None:
        """Runs each search that has trials due for this worker, and then the winners' reruns."""
        self._observer = observer
        due = [search for search in self.searches if search.due()]
        # A worker may have died between a search's last trial and its tidying.
        for search in self.searches:
            if search not in due:
                search.tidy()
        if not due and not any(any(reruns_due(x, self.workload)) for x in self.searches):
            return
        with self.worker.on_duty():
            if self.study.config.execution.pilot and due:
                self._run_pilots()
            for search in due:
                self._run_search(search)
                observer.searched(search)
                self.callbacks.searched(search)
            for search in self.searches:
                for work in reruns_due(search, self.workload):
                    if isinstance(work, Rerun) or not self.failures:
                        self.worker.stop_if_due()
                        saved = hosts.on_first(work.checkpoints.list)
                        self._run_cohort(search, work, work.cohort(), saved[0] if saved else None)
        hosts.on_first(self.folder.tidy_running)
        # Another worker's extension of the study may have crossed ours.
        hosts.on_first(self._store_study)

    def _run_search(self, search: Search) -> None:
        """Runs cohorts until this worker has nothing left to do here, or a trial fails."""
        cell, seed, failed = search.cell, seed_of(search.cell, search.number), len(self.failures)
        search.refresh()
        while (due := search.due()) and len(self.failures) == failed:
            self.worker.stop_if_due()
            points = search.points(due[-1] + 1)
            hosts.on_first(self.folder.write_points, cell, search.number, points)
            # The trials of the latest checkpoint go first, and together.
            saved = [x for x in hosts.on_first(search.checkpoints.list) if x.indices & set(due)]
            latest = max(saved, key=lambda each: each.step, default=None)
            wanted = {i: points[i] for i in due if latest is None or i in latest.indices}
            cohort = self.workload.cohort(cell, seed, wanted)
            search.restart(cohort)
            self._run_cohort(search, search, cohort, latest)
            search.refresh()
            search.tidy()

    def _run_cohort(
        self, search: Search, work: Work, cohort: Cohort, saved: Checkpoint | None
    ) -> None:
        """Trains until `work` has ended every trial, or the worker must stop."""
        worker, name = self.worker, f"{min(cohort.trials):03d}-{max(cohort.trials):03d}"
        saver = checkpoint.Saver(work.checkpoints, f"checkpoint-{name}.zip")
        # A write would take the network and cores from a run whose time counts.
        timed = isinstance(work, Rerun) or cohort.trainer.train.streamed
        try:
            with devices.fitting(cohort.size):
                cohort.start()
                if saved:
                    checkpoint.restore(work.checkpoints, saved.name, cohort)
            worker.start_interval()
            self._show(search, work.rerun, cohort, best := None)
            with devices.fitting(cohort.size), cohort.reading(), closing(saver):
                if not timed:
                    saver.find_memory(cohort)
                while cohort.trials:
                    if evaluated := cohort.advance(worker.wants_pause):
                        self.workload.diagnosis.check_cohort(cohort)
                    if values := cohort.values():
                        best = search.rule.best(list(values.values()))
                    agreed = worker.agree()
                    if agreed.refresh and work is search:
                        search.refresh()
                    if evaluated:
                        self._judge(search, work, cohort)
                    self._show(search, work.rerun, cohort, best)
                    if agreed.checkpoint and cohort.trials:
                        saver.save(cohort, search.done())
                        if timed or agreed.stop:
                            saver.wait()
                        if agreed.stop:
                            raise Stopped(agreed.stop)
                        worker.start_interval(0 if timed else saver.seconds)
                saver.wait()
        except Exception as error:
            # After an error the other hosts are elsewhere in the program, so none can be asked.
            if hosts.count() > 1:
                raise
            for index in list(cohort.trials):
                self._end_trial(search, work, cohort, index, "failed")
            worker.training = []
            cause = error.__cause__ if isinstance(error, FieldError) else error
            if isinstance(cause, InputError | OSError | OutOfMemory):
                raise cause from None

    def _judge(self, search: Search, work: Work, cohort: Cohort) -> None:
        """Ends the trials that end at this evaluation. They are stored before a callback hears."""
        ended = work.judge(cohort)
        trials = cohort.looked()
        for index, status in ended.items():
            self._end_trial(search, work, cohort, index, status)
        if not isinstance(work, Retraining):
            self.callbacks.evaluated(search, work.rerun, trials, ended)

    def _end_trial(
        self, search: Search, work: Work, cohort: Cohort, index: int, status: Status
    ) -> None:
        running, compiling = cohort.trials[index], 0.0
        # All compiling precedes the first trial, which alone is charged for it.
        if work is search:
            compiling, running.program.compile_seconds = running.program.compile_seconds, 0
        trial = Trial(
            search=search.number,
            trial=index,
            status=status,
            hparams=running.hparams,
            curve=running.curve,
            cohort_size=cohort.size,
            compile_seconds=round(compiling, 3),
            environment=self._environment,
            error=traceback.format_exc() if status == "failed" else None,
            elapsed_seconds=round(compiling + cohort.clock.elapsed_seconds, 3),
            streamed=cohort.trainer.train.streamed,
            pace=cohort.pace_records(),
        )
        work.store(trial, running)
        del cohort.trials[index]
        self.failures += [trial] if trial.error else []

    def _show(self, search: Search, rerun: int | None, cohort: Cohort, best: float | None) -> None:
        cell, number, step, steps = search.cell, search.number, cohort.step, cohort.expected_steps
        label = self.study.label(cell)
        self.worker.report(cell=label, search=number, step=step, steps=steps, best=best)
        self.worker.training = [
            Unfinished(cell.name, number, index, rerun, trial.hparams, dict(trial.curve))
            for index, trial in cohort.trials.items()
        ]
        self._observer.trained(Progress(cell, number, rerun, step, steps, len(cohort.trials), best))

    def _run_pilots(self) -> None:
        """The first search of each baseline, which all workers share, must meet the target."""
        for cell in (each for each in self.study.cells if each.arm == "none"):
            search = Search(self.study, self.folder, cell, 0, {})
            search.refresh()
            # Nobody is waited for: a worker whose own part fell short goes on to the others'.
            for shard in (self.worker.shard, Shard()):
                if not search.has_met_target() and not self.failures:
                    search.own = shard.part(0, 1, search.rule.trials)
                    self._run_search(search)
            if self.failures:
                raise RunFailed(f"A trial of the pilot failed:\n{self.failures[0].error}")
            if not search.has_met_target():
                raise RunFailed(
                    f"In the pilot, no trial of {self.study.label(cell)} reached the target of "
                    f"{cell.settings.target:g}, so the rest was not started. Raise the budget, "
                    "ease the target or widen the space; or go on with --set pilot=false."
                )

    def _own_searches(self) -> list[Search]:
        """This worker's searches. Each round of cells comes whole, so that pairs finish early."""
        study, stored = self.study, hosts.on_first(self.folder.read_all, self.study)
        searches = [
            Search(study, self.folder, cell, number, stored[cell.name][number])
            for number in range(study.searches)
            for cell in study.cells
        ]
        for place, search in enumerate(searches):
            search.own = self.worker.shard.part(place, len(searches), search.rule.trials)
        return [search for search in searches if search.own]

    def _compile(self) -> None:
        for cell in self.study.cells:
            self.workload.trainer(cell)
            if self.study.config.extent.confirm_full:
                self.workload.tester(cell)
        for search in self.searches:
            points = search.points(due[-1] + 1) if (due := search.due()) else []
            for index in due:
                self.workload.trial(search.cell, points[index])

    def _store_study(self) -> None:
        """Creates the study, or merges it with the one that another worker has stored."""
        if not self.folder.find_study():
            with suppress(FileExistsError):
                self.folder.write_study(self.study, new=True)
        stored = self.folder.read_study()
        if (merged := revision.merged(self.study, stored, str(self.folder.path))) != stored:
            self.folder.write_study(merged)

    def _take_over(self, earlier: Folder) -> None:
        """Copies the trials of those cells of an earlier study that are the same in this one."""
        cells, old_cells = self.study.cells, earlier.read_study().cells
        pairs = [(old, new) for new in cells for old in old_cells if old.arm == new.arm]
        changes = [revision.difference(*pair) for pair in pairs]
        for (old, new), change in zip(pairs, changes, strict=True):
            if not change:
                self.folder.copy_cell(earlier, old, new, self.study.searches)
        taken = changes.count(None)
        why = f": {changes[0]}" if changes and not taken else ""
        _log.info("Took over %d of %d cells from %s%s.", taken, len(cells), earlier.path, why)
