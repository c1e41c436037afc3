"""What a sceptic would ask of a study's comparison, each with the way to settle it."""

import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

from echo_bench.errors import format_bytes
from echo_bench.report.comparison import Comparison, comparisons, fits_in_memory, mean_reads
from echo_bench.report.results import Results
from echo_bench.settings import GOALS

# A stored Python call shows an object as its name in angle brackets. No command can give one.
_CALL_WITH_OBJECT = re.compile(r"echo_bench\.\w+\((.*[ =\[])?<")


def warnings(results: Results) -> list[str]:
    rule, found = results.cells[0].rule, []
    if (goal := GOALS.get(rule.metric, rule.goal)) != rule.goal:
        found.append(
            f"The goal is {rule.goal}, but {rule.metric} improves the other way. Run a new study "
            f"with --set goal={goal}."
        )
    if not results.equal_looks and any(x.echoes for x in results.cells):
        found.append(
            "The study evaluates by steps (eval_every), so echoing arms had more looks at the "
            "validation set, and more chances to be lucky. To measure at equal looks, "
            + (
                "make the same call with eval_every=None and a new `out`."
                if any(map(_CALL_WITH_OBJECT.match, results.study.commands))
                else f"run: {_command_for_equal_looks(results)}"
            )
        )
    if any(x.cell.settings.halving for x in results.cells):
        found.append(
            "Halving stopped the trials that were behind early on, so a slow starter may have "
            "been the best. For figures to publish, run a new study without it."
        )
    for comparison in comparisons(results):
        found += [*_uncached(results, comparison), *_never_varied(comparison)]
    return list(dict.fromkeys(found))


def notes(results: Results) -> list[str]:
    """Where a cache may have helped, although it is not known that the data would fit."""
    unsure = [
        each
        for each in comparisons(results)
        if not any(x.arm.cached for x in each.cells) and not fits_in_memory(results, each.baseline)
        if mean_reads(each.baseline) > (each.baseline.cell.train_examples or 0)
    ]
    text = "If the baseline read examples again, a cache would save reads. --arms cache adds one."
    return [text] if unsure else []


def _uncached(results: Results, comparison: Comparison) -> Iterator[str]:
    baseline, size = comparison.baseline, comparison.baseline.cell.train_examples or 0
    if mean_reads(baseline) <= size or not fits_in_memory(results, baseline):
        return
    remedy = "A cache would read each once, so add that baseline: --arms cache."
    if any(x.arm.cached for x in comparison.cells):
        remedy = "Each data shard has a cache of its own, so one that all shared would read less."
    if baseline.cell.settings.shards > 1 or not baseline.arm.cached:
        yield (
            f"The baseline passed {mean_reads(baseline) / size:.1f} times over {size:,} examples "
            f"({format_bytes(size * (baseline.cell.example_bytes or 0))}), which would fit in "
            f"memory. {remedy}"
        )


def _never_varied(comparison: Comparison) -> Iterator[str]:
    plain = {x.cell.settings.batch_size for x in comparison.cells if x.arm.is_baseline}
    if len(plain) == 1:
        size = plain.pop()
        yield (
            "The batch size was never varied, and without echoing a smaller batch often needs "
            f"fewer reads. Try --grid batch_size={max(size // 4, 1)},{size} in a new study."
        )
    best = comparison.echoing
    key = "batch_buffer_size" if best.arm.where.whole_batches else "buffer_size"
    sizes = {x.cell.settings.value(key) for x in comparison.cells if x.cell.arm == best.cell.arm}
    if len(sizes) == 1 and best.arm.sized_by == "buffer_size":
        size = sizes.pop()
        yield (
            "The buffer's size was never varied, and it can matter more than the factor. "
            f"Try --grid {key}={size},{8 * size} in a new study."
        )


def _command_for_equal_looks(results: Results) -> str:
    """The same study in a new folder, made from its config: its commands may each hold a part."""
    study, config = results.study, results.study.config
    # The workload's or the study's file. An optimizer's comes after an equals sign.
    file = re.search(
        r"""'([^'=]+\.py)'|(?<!\S)([^\s'=]+\.py)(?!\S)""", _before_keywords(study.commands)
    )
    extent, stored = config.extent, config.as_dict()
    overrides = [{**x, "set": _without_steps(x["set"])} for x in extent.overrides]
    given = {key: stored[key] for key in config.given if key in stored and key not in vars(extent)}
    given |= {"overrides": [x for x in overrides if x["set"]]} if overrides else {}
    given |= {"confirm_full": True} if extent.confirm_full else {}

    def spelt(key: str, value: Any) -> str:
        value = config.files[key].get(value, value) if key in config.files else value
        return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))

    def with_path(arm: str) -> str:
        name, colon, factor = arm.rpartition(":")
        return config.policy_files.get(name, name) + colon + factor

    words = ["echo-bench", "sweep", file[1] or file[2] if file else study.workload]
    words += ["--arms", ",".join(map(with_path, extent.arms)), "--trials", str(extent.trials)]
    words += [
        "--searches",
        str(extent.searches),
        *["--confirm", str(extent.confirm)] * bool(extent.confirm),
    ]
    for key, values in _without_steps(extent.grid).items():
        words += ["--grid", f"{key}={','.join(spelt(key, x) for x in values)}"]
    for key, value in _without_steps(given).items():
        words += ["--set", f"{key}={spelt(key, value)}"] * (key not in extent.grid)
    return shlex.join([*words, "--set", "eval_every=none", "--out", f"{results.where}-equal-looks"])


def _before_keywords(commands: list[str]) -> str:
    """The first command. Of a Python call, only the part that names the workload."""
    first = commands[0] if commands else ""
    return first.partition(", out=")[0]


def _without_steps(values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if key != "eval_every"}
