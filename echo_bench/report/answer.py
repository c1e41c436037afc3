"""A study's answer in a sentence: which arm, what gain, and how sure."""

from typing import Any

from echo_bench.report.tables import plural


def answer(summary: dict[str, Any]) -> str:
    echoing = [cell for cell in summary["cells"] if cell["arm"] != "none"]
    judge = _on_target if summary["objective"] == "fresh_examples" else _on_quality
    sentence = judge(summary, echoing)
    return sentence if summary["finished"] else f"The study is unfinished. {sentence}"


def _on_target(summary: dict[str, Any], echoing: list[dict[str, Any]]) -> str:
    known = [cell for cell in echoing if cell["gain"] is not None]
    if not known:
        return "No gain is known: that needs winners in all searches, with echoing and without."

    def is_sure(cell: dict[str, Any]) -> bool:
        return bool(cell["gain_interval"]) and cell["gain_interval"][0] > 1

    best = max(known, key=lambda cell: (is_sure(cell), cell["gain"]))
    gain, goal = best["gain"], f"{summary['metric']} {best['target']:g}".replace("_", " ")
    change = f"{gain:.2f} times fewer" if gain >= 1 else f"{1 / gain:.2f} times more"
    sure = _how_sure(best["gain_interval"], best["searches"], ".2f", "of the gain ")
    claim = f"reached {goal} on {change} fresh examples than no echoing ({sure})"
    if not is_sure(best):
        return f"No arm is shown to help. The best, {best['label']}, {claim}."
    # In a grid, a cell with a smaller gain over its own baseline may need fewer examples.
    verdict = "has the largest gain" if summary["studied"] else "is best"
    sentence, reruns = f"{best['label']} {verdict}: it {claim}.", best["confirmed"] or {}
    if not reruns.get("gain"):
        return sentence
    return (
        f"{sentence} On new seeds the gain was {reruns['gain']:.2f} in fresh examples and "
        f"{reruns['time_gain']:.2f} in time."
    )


def _on_quality(summary: dict[str, Any], echoing: list[dict[str, Any]]) -> str:
    known = [cell for cell in echoing if cell["difference"] is not None]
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
