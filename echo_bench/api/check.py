"""`check`: whether the devices run a sweep and every built-in model. It needs no data."""

import tempfile
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial, wraps
from pathlib import Path
from typing import Any

import jax
import numpy as np

from echo_bench import user_code
from echo_bench.api import made_up
from echo_bench.api.running import Run
from echo_bench.api.sweep import sweep
from echo_bench.config.cells import Hardware, expand
from echo_bench.config.request import Request, resolve
from echo_bench.data.dataset import Data
from echo_bench.errors import OutOfMemory, RunFailed, how_to_install, unknown
from echo_bench.study.checkpoints import Checkpoints
from echo_bench.training import checkpoint, devices, hosts
from echo_bench.training.cohort import Cohort
from echo_bench.tuning.prepared import PreparedWorkload

# No part starts later than this, so that the whole can end within five minutes.
_LAST_START_SECONDS = 200
_SMALL: tuple[str, ...] = ("digits", "fashion_mnist", "flowers", "text", "bccd")
_SMALL += ("census", "molecules", "flowers_vit", "mri", "spoken_digits", "tatoeba")
_FULL_SIZE: tuple[str, ...] = ("cifar10", "imagenet", "lm1b", "coco", "common_crawl", "ogbg")
_FULL_SIZE += ("fastmri", "imagenet_vit", "librispeech_conformer", "librispeech_deepspeech")
_FULL_SIZE += ("wmt", "criteo1tb")
_CLASSES = {
    "fashion_mnist": 10,
    "flowers": 5,
    "bccd": 3,
    "cifar10": 10,
    "imagenet": 1000,
    "coco": 80,
    "flowers_vit": 5,
    "imagenet_vit": 1000,
}
# The data of the workloads without images, from their settings.
_MADE_UP: dict[str, Callable[[Mapping[str, Any]], Data]] = {
    "census": lambda _: made_up.rows(6, 8, 110, np.int32),
    "criteo1tb": lambda x: made_up.rows(13, 26, x["ids"], np.uint8),
    "molecules": lambda _: made_up.molecules(12),
    "ogbg": lambda _: made_up.molecules(128),
    "spoken_digits": lambda x: made_up.clips(x["sample_rate"], 1, x["vocabulary_size"], x["bins"]),
    "tatoeba": lambda x: made_up.translations(12, x["vocabulary_size"]),
    "wmt": lambda x: made_up.translations(32, x["vocabulary_size"]),
    **dict.fromkeys(("mri", "fastmri"), lambda x: made_up.slices(x["size"])),
    **dict.fromkeys(
        ("librispeech_conformer", "librispeech_deepspeech"),
        lambda x: made_up.clips(x["sample_rate"], x["seconds"], x["vocabulary_size"], x["bins"]),
    ),
    **dict.fromkeys(
        ("text", "lm1b", "common_crawl"),
        lambda x: made_up.text(x["vocabulary_size"], x["sequence_length"]),
    ),
}


@dataclass(frozen=True)
class Outcome:
    """`result` is pass, FAIL, `too large` or skipped. `device_bytes` is what one trial needs."""

    part: str = ""
    result: str = "pass"
    seconds: float = 0.0
    examples_a_second: float | None = None
    device_bytes: int | None = None
    detail: str = ""


def check(names: Sequence[str] = ()) -> Iterator[Outcome]:
    """Runs the named parts, or else all for which there is time. All hosts must call it."""
    parts: dict[str, Callable[[], Outcome]] = {
        "devices": _devices,
        "sweep": _sweep,
        "device_buffer": _device_buffer,
        "checkpoint": _checkpoint,
    }
    parts |= {name: partial(_model, name) for name in (*_SMALL, *_FULL_SIZE)}
    for name in set(names) - set(parts):
        raise unknown("part", name, parts)
    first = time.monotonic()
    for name in names or parts:
        start = time.monotonic()
        if not names and any(hosts.gather(start - first > _LAST_START_SECONDS)):
            yield Outcome(name, "skipped", detail=f"Out of time. Run: echo-bench check {name}")
        else:
            yield replace(_outcome(parts[name]), part=name, seconds=time.monotonic() - start)


def with_made_up_data(request: Request) -> Request:
    """A built-in workload on random examples of its real data's shapes."""
    name, workload, settings = request.name, request.workload, request.config.shared
    if name == "digits":
        return request

    @wraps(workload.data)
    def data(*_: Any, **__: Any) -> Data:
        if name in _MADE_UP:
            return _MADE_UP[name](settings)
        module = user_code.load_module(request.path)
        sizes = getattr(module, "STORED_SIZE", module.SIZE), module.SIZE
        if name in ("bccd", "coco"):
            return made_up.boxes(*sizes, _CLASSES[name])
        if settings.get("crop") == "whole" or name == "imagenet_vit":
            return made_up.whole_images(*sizes, _CLASSES[name])
        return made_up.images(*sizes, _CLASSES[name], grey=name == "fashion_mnist")

    return replace(request, workload=replace(workload, data=data))


def _outcome(part: Callable[[], Outcome]) -> Outcome:
    try:
        with devices.fitting():
            return part()
    except OutOfMemory as error:
        return Outcome(result="too large", detail=str(error))
    except RunFailed as error:
        return Outcome(result="FAIL", detail=str(error))
    except Exception:
        # The other hosts are elsewhere in the program, so none can go on.
        if hosts.count() > 1:
            raise
        return Outcome(result="FAIL", detail=traceback.format_exc())


def _devices() -> Outcome:
    if extra := devices.idle_accelerator():
        raise RunFailed(f"There is an accelerator, but JAX uses the CPU. {how_to_install(extra)}")
    return Outcome(detail=devices.describe())


def _sweep() -> Outcome:
    size = _divisible(64)
    small = {"arms": "none,fair:2", "trials": 4, "searches": 1, "target": 0.8}
    with tempfile.TemporaryDirectory() as out:
        report = sweep("digits", small | _sized(size, 200) | {"eval_every": 10}, Run(out))
    missed = report and any(not cell["reached"] for cell in report.summaries[0]["cells"])
    if any(hosts.gather(bool(missed))):
        raise RunFailed("No trial on the digits reached an accuracy of 0.8, though some should.")
    return Outcome()


def _device_buffer() -> Outcome:
    on_host, on_device = (_digits(buffer_on_device=flag) for flag in (False, True))
    _compare(_trained(on_host), _trained(on_device), "A buffer on the device")
    return Outcome()


def _checkpoint() -> Outcome:
    first, resumed, name = _trained(_digits()), _digits(), "checkpoint-000-000.zip"
    with tempfile.TemporaryDirectory() as folder:
        with closing(checkpoint.Saver(Checkpoints(Path(folder)), name)) as saver:
            saver.save(first, set())
            saver.wait()
        checkpoint.restore(Checkpoints(Path(folder)), name, resumed)
    _compare(_trained(first), _trained(resumed), "A resumed trial")
    return Outcome()


def _model(name: str) -> Outcome:
    # A full batch would take a CPU minutes.
    reduced = name in _FULL_SIZE and devices.platform() == "cpu"
    size = _divisible(2 if reduced else resolve(name).workload.batch_size)
    steps = 1 if reduced else 3 if name in _FULL_SIZE else 20
    changes = {"arms": "none", "eval_every": steps, "learning_rate": 1e-4} | _sized(size, 100)
    cohort = _cohort(name, changes | ({"eval_batch_size": size} if reduced else {}))
    # The first steps wait for their input.
    before = _trained(cohort).clock.seconds
    seconds, (trial,) = _trained(cohort).clock.seconds - before, cohort.trials.values()
    if trial.diverged:
        raise RunFailed(f"The loss or the metric is not finite, or blew up: {trial.curve}")
    state = sum(leaf.nbytes for leaf in jax.tree.leaves(trial.state))
    return Outcome(
        examples_a_second=steps * size / seconds,
        device_bytes=state + cohort.trainer.step_bytes(trial.program, trial.hparams),
        detail=f"batch {size:,}" + (", reduced for a CPU" if reduced else ""),
    )


def _digits(**changes: Any) -> Cohort:
    size = _divisible(64)
    echoing = {"arms": "example:2", "eval_every": 10, "buffer_size": 4 * size}
    return _cohort("digits", _sized(size, 100) | echoing | changes)


def _cohort(name: str, changes: dict[str, Any]) -> Cohort:
    request = with_made_up_data(resolve(name, changes))
    (cell,) = expand(request.workload, request.config, Hardware.present())
    cohort = PreparedWorkload(request).cohort(cell, 0, {0: {}})
    cohort.start()
    return cohort


def _trained(cohort: Cohort) -> Cohort:
    """To its next evaluation."""
    with cohort.reading():
        cohort.advance()
    return cohort


def _compare(expected: Cohort, found: Cohort, what: str) -> None:
    wanted, losses = (each.trials[0].curve["train_loss"] for each in (expected, found))
    # A GPU does not repeat a sum exactly.
    if len(wanted) != len(losses) or not np.allclose(wanted, losses, rtol=1e-3):
        raise RunFailed(f"{what} gave the losses {losses}, not {wanted}.")


def _sized(batch_size: int, steps: int) -> dict[str, Any]:
    return {"batch_size": batch_size, "buffer_size": batch_size, "budget": steps * batch_size}


def _divisible(batch_size: int) -> int:
    return -(-batch_size // devices.count()) * devices.count()
