"""`score`: rank entries over several workloads."""

from collections.abc import Sequence
from typing import Any

from echo_bench.report.scoring import profiles
from echo_bench.report.scoring.reading import read_times
from echo_bench.report.scoring.writing import write_scores
from echo_bench.storage.files import as_path


def score(
    inputs: Sequence[str],
    by: str | None,
    targets: str | None,
    held_out: Sequence[str] | None,
    out: str | None,
    *,
    official: bool,
    self_tuning: bool,
) -> dict[str, Any]:
    """The document that `score --json` prints. With None for `held_out`, no variant gates."""
    times, cost = read_times(inputs, by, targets, self_tuning=self_tuning, official=official)
    variants = {} if held_out is None else profiles.find_variants(list(times.workloads), held_out)
    rules = {"by": cost, "tuning": "self" if self_tuning else "external"}
    document = profiles.score(times, variants, official=official) | rules
    if out:
        write_scores(as_path(out), document)
    return document
