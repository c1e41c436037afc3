"""Decides whether a command resumes or extends a stored study, or asks for a different one."""

import json
from collections.abc import Mapping
from dataclasses import replace

from echo_bench.config.cells import Hardware, expand
from echo_bench.config.fingerprints import OF_OBJECT
from echo_bench.config.request import Request, distinct, overrides_without
from echo_bench.credentials import concealed, is_concealed
from echo_bench.errors import InputError, nearest
from echo_bench.settings import GOALS, SHARES, Config, Extent, Settings
from echo_bench.study.migration import EARLIER_OPTIONS, earlier_eval_every
from echo_bench.study.records import Cell, Study

# A search tries at most this many points for each trial that it needs.
POINTS_PER_TRIAL = 3
_FINGERPRINTED = {
    "workload": "the workload's source code",
    "data": "the data",
    "examples": "the data",
    "optimizer": "the optimizer's source code",
    "padding": "the way that a submission's batches are padded",
    "cropping": "what `host_augment` is given of padded examples",
    "additions": "the meaning of `clip` and `ema`",
    "weights": "the content of the pretrained weights",
    "schedule": "the schedule's source code",
    "policy": "the policy's source code",
}
# These may be added to a stored study, since a refusal can ask for them. Its data then decides.
_SETTLING = ("splits", "skip_unreadable", "allow_overlap", "label")
_READ_DIFFERENTLY = (
    "another version of echo-bench stored it, and this one reads other examples from the data. "
    "If the files are the same, they are now read differently; `echo-bench prepare` shows how. "
    "`report` and `status` still open the study"
)
_COMPUTES_OTHERWISE = (
    "the same source code now gives another model, step or augmentation, so something that it "
    "reads has changed, such as a file, a variable or an unseeded random number"
)


def draft(request: Request, stored: Study | None, where: str, hardware: Hardware) -> Study:
    """The study that `request` makes of the stored one, without fingerprints: no data is read."""
    config = request.config
    if stored:
        check_same_workload(request.name, stored, where)
        config = _continued(request, stored, where)
        # A study keeps its precision on whatever hardware it goes on.
        if len(precisions := {cell.settings.precision for cell in stored.cells}) == 1:
            hardware = replace(hardware, precision=precisions.pop())
    extent = config.extent
    extent = replace(extent, confirm=extent.confirm or int(extent.confirm_full))
    config = replace(config, extent=extent).changed(shards=config.settings.shards or hardware.hosts)
    cells = expand(request.workload, config, hardware)
    _check_targets(request, cells, config, stored)
    if stored:
        cells = [_with_stored_looks(cell, config, stored) for cell in cells]
        every = config.settings.eval_every or stored.config.settings.eval_every
        config = config.changed(eval_every=every)
    study = Study(request.name, config, list(extent.grid), cells, POINTS_PER_TRIAL * extent.trials)
    if stored:
        merged(study, stored, where)
    return study


def _check_targets(
    request: Request, cells: list[Cell], config: Config, stored: Study | None
) -> None:
    """A single trial can do without a target, and so can a search for the best value."""
    single = len(cells) == config.extent.trials == config.extent.searches == 1
    kept = {x for cell in (stored.cells if stored else ()) for x in _aims(cell.settings)}
    for x in (cell.settings for cell in cells):
        if not request.knows_goal:
            raise InputError(
                f"{x.metric} is not a built-in metric, so nothing says which way it improves. Give "
                f'the workload goal="min" or goal="max", or add --set {x.key("goal")}=min or max.'
                + nearest(x.metric, GOALS, 0.85)
            )
        needed = config.execution.pilot or (x.objective == "fresh_examples" and not single)
        if x.target is None and needed:
            owner = "The workload" if x.variant == "base" else f"The variant {x.variant}"
            raise InputError(
                f"{owner} has no target yet. `echo-bench target` proposes one, to put in the "
                f"workload or to give as --set {x.key('target')}=X."
            )
        for aim in _aims(x) - kept if x.metric in SHARES and not _is_own(request) else ():
            if aim > 1:
                raise InputError(
                    f"{x.metric} is a share from 0 to 1, so no trial could reach {aim:g}. For "
                    f"{aim:g}%, write {aim / 100:g}. If your own task measures it in percent, say "
                    "so by giving the workload a `goal`."
                )


def _aims(settings: Settings) -> set[float]:
    return {x for x in (settings.target, settings.stop_at) if x is not None}


def _is_own(request: Request) -> bool:
    """Whether the metric is the user's own, though it may have a built-in one's name."""
    stated = request.workload.states_goal or request.config.was_given("goal")
    return stated and not request.workload.classifies


def _continued(request: Request, stored: Study, where: str) -> Config:
    """What a request leaves out of the study's extent stays as it is stored."""
    config, old = request.with_files_of(stored.config).config, stored.config.extent
    # A stored override yields to a new value, and to a study file, which states all of its own.
    before = {key: stored.config.shared.get(key) for key in stored.config.given}
    new = {x for x in config.given if x not in before or before[x] != config.shared.get(x)}
    overrides = [] if request.from_study_file else overrides_without(old.overrides, new)
    inherited = vars(replace(old, overrides=overrides))
    unasked = {name: x for name, x in inherited.items() if not config.was_given(name)}
    # A studied setting that is now given one value, or a grid that is given empty, is refused.
    kept = {} if config.was_given("grid") and not config.extent.grid else old.grid
    grid = {key: x for key, x in kept.items() if key not in config.given} | dict(config.extent.grid)
    extent = _grown(old, replace(replace(config.extent, **unasked), grid=grid), where)
    # So do the settings that were left open, and those whose default has changed.
    stay = (key for key in EARLIER_OPTIONS if key in config.shared and key not in config.given)
    options = {key: stored.config.shared.get(key, EARLIER_OPTIONS[key]) for key in stay}
    now, was = config.settings, stored.config.settings
    return replace(config, extent=extent, shared={**config.shared, **options}).changed(
        shards=now.shards or was.shards,
        placement=stored.cells[0].settings.placement if now.placement == "auto" else now.placement,
        **{x: getattr(now if config.was_given(x) else was, x) for x in ("guard", "drop_behind")},
    )


def _with_stored_looks(cell: Cell, config: Config, stored: Study) -> Cell:
    """A stored study keeps its evaluations, and a new cell gets those that its baseline has."""
    x, stored_every = cell.settings, stored.config.settings.eval_every
    if x.eval_every or (stored_every and config.was_given("eval_every")):
        return cell
    keys = [key for key in stored.studied if key not in x.echo_keys]
    for old in stored.cells:
        if all(old.settings.value(key) == x.value(key) for key in keys):
            every, counts = old.settings.eval_every, old.evaluations
            break
    else:
        if any(old.evaluations for old in stored.cells):
            return cell
        every, counts = stored_every or earlier_eval_every(x), []
    return replace(cell, settings=replace(x, eval_every=every), evaluations=counts)


def _grown(old: Extent, new: Extent, where: str) -> Extent:
    """`new`, grown to cover all that `old` does."""
    if set(new.grid) != set(old.grid):
        varied = [", ".join(each.grid) or "nothing" for each in (old, new)]
        raise _refusal(where, f"its grid varies {varied[0]}, and this one varies {varied[1]}")
    return replace(
        new,
        arms=distinct([*old.arms, *new.arms]),
        grid={key: distinct(values + new.grid[key]) for key, values in old.grid.items()},
        trials=max(old.trials, new.trials),
        searches=max(old.searches, new.searches),
        confirm=max(old.confirm, new.confirm),
        confirm_full=old.confirm_full or new.confirm_full,
    )


def check_same_workload(name: str, stored: Study, where: str) -> None:
    if name != stored.workload:
        raise _refusal(where, f"its workload is {stored.workload}, not {name}")


def merged(study: Study, stored: Study, where: str) -> Study:
    """Both studies as one. Refuses a change to anything that the stored trials depend on."""
    check_same_workload(study.workload, stored, where)
    extent = _grown(stored.config.extent, study.config.extent, where)
    cells = {cell.name: cell for cell in study.cells}
    # Two sweeps that start at once may have no cell in common.
    pairs = [(old, cells[old.name]) for old in stored.cells if old.name in cells]
    for old, new in pairs or [_without_grid(stored.cells[0], study.cells[0], stored.studied)]:
        if change := difference(old, new):
            raise _refusal(where, change)
    for old, new in pairs:
        notes = new.data_notes or old.data_notes
        cells[new.name] = replace(
            new,
            computations=new.computations | old.computations,
            data_notes=notes,
            full_looks=old.full_looks,
        )
    return replace(
        study,
        config=replace(study.config, extent=extent),
        cells=[*cells.values(), *(old for old in stored.cells if old.name not in cells)],
        max_trials=max(study.max_trials, stored.max_trials),
        commands=distinct(stored.commands + study.commands),
    )


def check_hosts_agree(cells: list[list[Cell]]) -> None:
    """`cells` holds each host's own idea of the study."""
    for host, own in enumerate(cells):
        for first, other in zip(cells[0], own, strict=False):
            if change := difference(first, other):
                raise InputError(
                    f"Host {host} sees another study than host 0: {change}. "
                    "Give every host the same command, files and data."
                )


def _without_grid(old: Cell, new: Cell, studied: list[str]) -> tuple[Cell, Cell]:
    keys = (*studied, *old.settings.echo_keys, old.settings.key("steps_per_call"))
    own = {key: old.settings.value(key) for key in keys}
    settings = Settings.from_dict({**new.settings.as_dict(), **own})
    new = replace(new, computations={}) if studied else new
    new = replace(new, fingerprints={k: x for k, x in new.fingerprints.items() if k != "policy"})
    return old, replace(new, arm=old.arm, settings=settings, evaluations=old.evaluations)


def difference(old: Cell, new: Cell) -> str | None:
    """The first reason why trials of `old` are not trials of `new`, which may know no data yet."""
    if old.arm != new.arm:
        return f"its arm is {old.arm}, not {new.arm}"
    before, after = _deciding(old), _deciding(new)
    if isinstance(new.settings.memory, str):
        after = _deciding(replace(new, settings=replace(new.settings, memory=old.settings.memory)))
    before = {key: x for key, x in EARLIER_OPTIONS.items() if key in after} | before
    before |= {key: after[key] for key in _SETTLING if key in after and not before.get(key)}
    for key in {**after, **before}:
        was, now = before.get(key), after.get(key)
        if concealed(was) == concealed(now):
            continue
        if is_concealed(was) or is_concealed(now):
            return f"its {key} is another, and a default of text is not stored"
        if key == "space":
            return "its space is another"
        if key == "eval_every" and not (was and now):
            return f"it evaluates {'by steps' if was else 'at equal looks'}"
        unset = key == "stop_at" and old.settings.stop_at is new.settings.stop_at
        return f"its {'target' if unset else key} is {json.dumps(was)}, not {json.dumps(now)}"
    if old.full_looks and old.settings.target != new.settings.target:
        return f"its looks ended once they could not meet the target of {old.settings.target:g}"
    if old.evaluations != new.evaluations:
        return "it evaluates at other counts of fresh examples"
    if change := changed_source(old.fingerprints, new.fingerprints):
        return change
    if not all(x.matches(old.computations.get(key, x)) for key, x in new.computations.items()):
        return _COMPUTES_OTHERWISE
    return None


def changed_source(old: Mapping[str, str], new: Mapping[str, str]) -> str | None:
    """The first change among the fingerprints that both have."""
    same = {key for key in new if old.get(key) == new[key]}
    same |= {"workload"} if "workload_without_target" in same else set()
    for key, what in _FINGERPRINTED.items():
        if key in old and key in new and key not in same:
            if key == "data" and "reader" not in same:
                return _READ_DIFFERENTLY
            variables = ", or a variable that it uses," if new[key].startswith(OF_OBJECT) else ""
            return f"{what}{variables} has changed"
    return None


def _deciding(cell: Cell) -> dict[str, object]:
    """Trials depend on the value that they stop at, so a target short of it may move.

    Pretrained weights may move too, since their fingerprint has their content.
    """
    x = cell.settings
    stop_at = x.stop_value if x.objective == "fresh_examples" else None
    return dict(replace(x, target=None, stop_at=stop_at, weights=x.weights and "given").as_dict())


def _refusal(where: str, reason: str) -> InputError:
    return InputError(
        f"{where} holds a different study: {reason}. Choose another --out; "
        f"with --from {where} it takes over the cells that did not change."
    )
