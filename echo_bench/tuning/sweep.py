"""Runs what a study still lacks."""

import dataclasses
import logging
from collections.abc import Callable
from contextlib import suppress

from echo_bench.config import revision
from echo_bench.config.cells import Hardware, expand
from echo_bench.config.request import Request
from echo_bench.study.folder import Folder
from echo_bench.study.records import Cell, Study
from echo_bench.training import hosts
from echo_bench.tuning.environment import environment
from echo_bench.tuning.heat import Progress, Venue, Watch
from echo_bench.tuning.race import Race
from echo_bench.tuning.rig import Rig
from echo_bench.tuning.search import POINTS_PER_TRIAL
from echo_bench.tuning.worker import Shard, Worker

_log = logging.getLogger(__name__)


class PilotMissed(RuntimeError):
    """The baseline did not reach the target, so no echoing arm could be compared with it."""


def draft(request: Request, stored: Study | None, where: str, hardware: Hardware) -> Study:
    """The study that `request` makes of the stored one, without fingerprints: no data is read."""
    config = revision.continued(request, stored, where) if stored else request.config
    config = config | {
        "shards": config["shards"] or hardware.hosts,
        "confirm": max(config["confirm"], int(config["confirm_full"])),
    }
    cells = [Cell(*parts, {}) for parts in expand(request.workload, config, hardware)]
    study = Study(
        request.name, config, list(config["grid"]), cells, POINTS_PER_TRIAL * config["trials"]
    )
    if stored:
        revision.merged(study, stored, where)
    return study


class Sweep:
    """One worker's run of a study. Making one checks the request, and writes nothing."""

    def __init__(
        self,
        request: Request,
        folder: Folder,
        *,
        earlier: Folder | None = None,
        command: str = "",
        shard: Shard | None = None,
        max_hours: float | None = None,
    ) -> None:
        self.folder = folder
        self.rig = Rig(request)
        seconds = request.config["checkpoint_seconds"]
        self.worker = Worker(folder, shard or Shard(), seconds, max_hours)
        self._earlier = (earlier, hosts.on_first(earlier.read_study)) if earlier else None
        stored = hosts.on_first(folder.find_study)
        study = draft(request, stored, str(folder.path), Hardware.present())
        cells = [
            dataclasses.replace(cell, fingerprints=self.rig.fingerprints(cell.settings))
            for cell in study.cells
        ]
        self.study = dataclasses.replace(study, cells=cells, commands=[command] if command else [])
        revision.check_hosts_agree(hosts.gather(cells))
        if stored:
            revision.merged(self.study, stored, str(folder.path))
        for cell in cells:
            self.rig.course(cell)
            if study.config["confirm_full"]:
                self.rig.tester(cell)
        self._environment = ""
        self.races = self._load_races()

    def prepare(self) -> None:
        """Compiles all that is due, which finds mistakes, and only then stores the study."""
        for race in self.races:
            if due := race.due():
                race.entrants(due)
        self._environment = hosts.on_first(self._store)
        if self._earlier:
            self.races = self._load_races()

    def run(self, watch: Watch, done: Callable[[Race], object]) -> None:
        """Runs each search that has trials due for this worker, and then the winners' reruns."""

        def follow(now: Progress) -> None:
            position = {key: getattr(now, key) for key in ("search", "step", "steps", "best")}
            self.worker.report(cell=self.study.label(now.cell), **position)
            watch(now)

        due = [race for race in self.races if race.due()]
        # A worker may have died between a search's last trial and its tidying.
        for race in self.races:
            if race not in due:
                race.tidy()
        if not due and not any(race.reruns_due() for race in self.races):
            return
        with self.worker.on_duty():
            if self.study.config["pilot"] and due:
                self._run_pilots(follow)
            for race in due:
                race.run(self._environment, follow)
                done(race)
            for race in self.races:
                for rerun in race.reruns_due():
                    rerun.run(self._environment, follow)
                    if rerun.result and rerun.result.status == "failed":
                        race.failures.append(rerun.result)
        # Another worker's extension of the study may have crossed ours.
        hosts.on_first(self._store_study)

    def _run_pilots(self, watch: Watch) -> None:
        """The first search of each baseline, which all workers share, must meet the target."""
        venue = Venue(self.study, self.folder, self.rig, self.worker)
        for cell in (each for each in self.study.cells if each.arm == "none"):
            race = Race(venue, cell, 0, {}, 0)
            race.refresh()
            # Nobody is waited for: a worker whose own part fell short goes on to the others'.
            for shard in (self.worker.shard, Shard()):
                if not race.has_met_target() and not race.failures:
                    race.own = shard.part(0, 1, race.size)
                    race.run(self._environment, watch)
            if race.failures:
                raise PilotMissed(f"A trial of the pilot failed:\n{race.failures[0].error}")
            if not race.has_met_target():
                raise PilotMissed(
                    f"In the pilot, no trial of {self.study.label(cell)} reached the target of "
                    f"{cell.settings['target']:g}, so the rest was not started. Raise the budget, "
                    "ease the target or widen the space; or go on with --set pilot=false."
                )

    def _load_races(self) -> list[Race]:
        """This worker's searches. Each round of cells comes whole, so that pairs finish early."""
        study, venue = self.study, Venue(self.study, self.folder, self.rig, self.worker)
        results = hosts.on_first(self.folder.read_all, study)
        pairs = [(cell, k) for k in range(study.searches) for cell in study.cells]
        races = (
            Race(venue, cell, k, results[cell.name][k], place)
            for place, (cell, k) in enumerate(pairs)
        )
        return [race for race in races if race.own]

    def _store(self) -> str:
        self._store_study()
        if self._earlier:
            self._take_over(*self._earlier)
        return self.folder.write_environment(environment())

    def _take_over(self, source: Folder, study: Study) -> None:
        pairs = [
            (old, new) for new in self.study.cells for old in study.cells if old.arm == new.arm
        ]
        changes = [revision.difference(*pair) for pair in pairs]
        for (old, new), change in zip(pairs, changes, strict=True):
            if not change:
                self.folder.copy_cell(source, old, new, self.study.searches)
        taken = changes.count(None)
        why = f": {changes[0]}" if changes and not taken else ""
        _log.info(
            "Took over %d of %d cells from %s%s.", taken, len(self.study.cells), source.path, why
        )

    def _store_study(self) -> None:
        if not self.folder.find_study():
            with suppress(FileExistsError):
                self.folder.write_study(self.study, new=True)
        stored = self.folder.read_study()
        if (study := revision.merged(self.study, stored, str(self.folder.path))) != stored:
            self.folder.write_study(study)
