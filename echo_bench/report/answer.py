"""A study's answer: which arm, what gain, how sure, and by which comparison."""

from typing import Any

from echo_bench.report.tables import Summary, plural, seconds
from echo_bench.settings import GOALS


def answer(summary: Summary) -> str:
    metric, goal, sentences = summary["metric"], summary["goal"], []
    if not summary["finished"]:
        sentences.append("The study is unfinished.")
    if GOALS.get(metric, goal) != goal:
        aim = "maximised" if goal == "max" else "minimised"
        sentences.append(f"Do not quote this study: it {aim} {metric}, which is the wrong way.")
    judge = _on_target if summary["objective"] == "fresh_examples" else _on_quality
    sentences.append(judge(summary))
    if "prediction" in summary:
        sentences.append(_at_ratio(summary["prediction"], summary["cells"][0]["searches"]))
    return " ".join(sentences)


def _at_ratio(predicted: dict[str, Any], searches: int) -> str:
    best = next(x for x in predicted["cells"] if x["label"] == predicted["echoing"])
    sure = _how_sure(best["gain_interval"], searches, ".2f")
    claim = f"{best['gain']:.2f} in time over {predicted['baseline']} ({sure})."
    if predicted["choice"] == best["label"]:
        return f"At R = {predicted['R']:g}, use {best['label']}: it would gain {claim}"
    return (
        f"At R = {predicted['R']:g}, use {predicted['choice']}: the fastest echoing arm, "
        f"{best['label']}, would gain {claim}"
    )


def _on_target(summary: Summary) -> str:
    if not (comparisons := summary["comparisons"]):
        return "No gain is known: that needs winners in all searches, with echoing and without."
    # The first is the user's own choice, where the largest gain would be ours.
    first = comparisons[0]
    text = f"{_verdict(summary, first)} {_method(summary, first)}"
    if not first["name"]:
        return text
    pairs = [(each, _measured(each, each["echoing"])) for each in comparisons]
    gains = [own[_like_for_like(each, own)[0]] for each, own in pairs]
    low, high = min(gains), max(gains)
    others = (
        f" Over all {len(gains)} comparisons the gain is from {low:.2f} to {high:.2f}, and "
        f"echoing is shown to help in {sum(_is_sure(*pair) for pair in pairs)}."
    )
    return f"With {first['name']}: {text}{others * (len(gains) > 1)}"


def _verdict(summary: Summary, comparison: dict[str, Any]) -> str:
    label, baseline = comparison["echoing"], comparison["baseline"]
    own, other = (_measured(comparison, each) for each in (label, baseline))
    cell = next(x for x in summary["cells"] if x["label"] == label)
    key, count = _like_for_like(comparison, own)
    gain, goal = own[key], f"{summary['metric']} {cell['target']:g}".replace("_", " ")
    change = f"{gain:.2f} times fewer" if gain >= 1 else f"{1 / gain:.2f} times more"
    rival = {"none": "no echoing", "cache": "a cache"}.get(baseline, baseline)
    sure = _how_sure(own[f"{key}_interval"], cell["searches"], ".2f", "of the gain ")
    counts = f"{own[count]:,.0f} against {other[count]:,.0f}"
    claim = f"reached {goal} on {change} {count.replace('_', ' ')} than {rival} ({counts}; {sure})."
    if count != "reads":
        claim += f" Its memory also served as a cache, so it took only {own['reads']:,.0f} reads."
    if comparison["confirmed"]:
        claim += _on_time(comparison, cell["searches"])
    if comparison["met_at_first_evaluation"]:
        return f"No gain is known, as the target was met at the first evaluation. {label} {claim}"
    if _is_sure(comparison, own):
        return f"{label} is best: it {claim}"
    arms = (_measured(comparison, x["label"]) for x in comparison["arms"])
    if any(_is_sure(comparison, x) for x in arms):
        return f"{label} tuned best, but is not shown to help: it {claim}"
    return f"No arm is shown to help. The best, {label}, {claim}"


def _on_time(comparison: dict[str, Any], searches: int) -> str:
    """The cells that read least need not be the fastest, on either side."""
    fastest, sides = comparison["fastest"], ("echoing", "baseline")
    times = " against ".join(f"{seconds(fastest[f'{side}_seconds'])} s" for side in sides)
    sure = _how_sure(fastest["time_gain_interval"], searches, ".2f").partition(", from")[0]
    figures = f"{fastest['time_gain']:.2f} ({times}; {sure})"
    if all(fastest[side] == comparison[side] for side in sides):
        return f" Its gain in time was {figures}."
    return (
        f" The fastest echoing cell was {fastest['echoing']}, whose gain in time over the fastest "
        f"baseline, {fastest['baseline']}, was {figures}."
    )


def _method(summary: Summary, comparison: dict[str, Any]) -> str:
    count, baselines = comparison["echoing_cells"], comparison["baseline_cells"]
    own = f"the best of {count} echoing cells" if count > 1 else "the only echoing cell"
    arms = " and ".join(x["arm"] for x in comparison["arms"] if x["arm"] in ("none", "cache"))
    other = f"the best of {baselines} baselines" if baselines > 1 else "the only baseline"
    looks = "at equal looks" if summary["equal_looks"] else "with more looks for echoing"
    seeds = "on new seeds" if comparison["confirmed"] else "and is unconfirmed"
    missed = any(
        x["reruns"] and x["reruns"]["reads"] is None
        for x in comparison["arms"]
        if x["label"] in (comparison["echoing"], comparison["baseline"])
    )
    why = ": reruns missed the target, or have not run" if missed else ""
    return f"This sets {own} against {other} ({arms}), {looks}, {seeds}{why}."


def _measured(comparison: dict[str, Any], label: str) -> dict[str, Any]:
    """An arm's figures from its reruns if the comparison is confirmed, or else from tuning."""
    arm = next(x for x in comparison["arms"] if x["label"] == label)
    return (arm["reruns"] or {}) if comparison["confirmed"] else arm


def _like_for_like(comparison: dict[str, Any], measured: dict[str, Any]) -> tuple[str, str]:
    """The keys of a gain and its count. Reads that a memory saved count only against a cache."""
    cached = any(x["arm"] == "cache" for x in comparison["arms"])
    saved = (measured.get("reads") or 0) < (measured.get("fresh_examples") or 0)
    return ("gain", "fresh_examples") if saved and not cached else ("read_gain", "reads")


def _is_sure(comparison: dict[str, Any], measured: dict[str, Any]) -> bool:
    key, _ = _like_for_like(comparison, measured)
    return (measured.get(f"{key}_interval") or [1])[0] > 1


def _on_quality(summary: Summary) -> str:
    known = [x for x in summary["cells"] if x["difference"] is not None and x["factor"] != 1]
    if not known:
        return (
            "No arm can be compared: that needs winners in all searches, with echoing and without."
        )
    sign = 1 if summary["goal"] == "max" else -1
    best = max(known, key=lambda cell: sign * cell["difference"])
    sure = _how_sure(best["difference_interval"], best["searches"], "+.3g")
    return (
        f"On an equal budget, the best echoing arm is {best['label']}: its "
        f"{summary['metric'].replace('_', ' ')} of {best['value']['mean']:.4g} differs from no "
        f"echoing's by {best['difference']:+.3g} ({sure})."
    )


def _how_sure(interval: list[float] | None, searches: int, form: str, of: str = "") -> str:
    if interval is None:
        return "one search, so no interval"
    low, high = interval
    return f"95% interval {of}{low:{form}} to {high:{form}}, from {plural(searches, 'search')}"
