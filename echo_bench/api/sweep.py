"""`sweep`: tune every arm, and report."""

from echo_bench.api.report import Report, write
from echo_bench.api.running import Run, running, stored_results
from echo_bench.config.request import Changes, Source
from echo_bench.report.summary import summarize


def sweep(name: Source, changes: Changes, run: Run) -> Report | None:
    """Runs what the study lacks. Of several hosts, only the first gets the report."""
    with running(name, changes, run) as runner:
        runner.run(run.observer)
    if not (results := stored_results(run)):
        return None
    if results.finished or runner.worker.shard.count == 1:
        return write([results])
    # An early worker's report could overwrite the last one's.
    note = "This worker is done. The last one to finish writes the report."
    return Report([results], [summarize(results)], note)
