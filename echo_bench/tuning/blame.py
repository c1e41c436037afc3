"""Turns an error in a workload's function into a message with its line and its likely cause."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import jax

from echo_bench import user_code
from echo_bench.config.request import Request
from echo_bench.data.dataset import Data
from echo_bench.errors import InputError
from echo_bench.models.language import DOCUMENT
from echo_bench.training.step import FieldError
from echo_bench.training.trainer import Trainer

_MESH = re.compile(
    r"(?i)mesh context|mesh\(|(empty|context|abstract|found in) mesh|sharding.*\bmesh"
)
_PARTITIONED = (
    "the model asks for partitioned weights. A model must fit on one device: echo-bench copies it "
    "to each, and splits only the batch. Leave out the partitioning."
)


@contextmanager
def blaming_fields(
    request: Request,
    data: Data,
    sources: Mapping[str, Path | None] | None = None,
    trainer: Trainer | None = None,
) -> Iterator[None]:
    """`sources` has the file of each field that is not in the workload's."""
    try:
        yield
    except FieldError as error:
        cause, field = error.__cause__, str(error)
        assert isinstance(cause, Exception)
        path, where = (sources or {}).get(field) or request.path, cause.__traceback__
        if field == "model" and _is_about_a_mesh(cause):
            cause = InputError(_PARTITIONED).with_traceback(where)
        elif isinstance(cause, InputError):
            cause = InputError(f"in `{field}`: {cause}").with_traceback(where)
        blamed, hint = user_code.blame(cause, path, f"`{field}`"), ""
        if isinstance(cause, jax.errors.ConcretizationTypeError):
            hint = " Inputs and `hparams` are traced: do not branch on them."
        elif field == "model" and not data.classes and request.workload.classifies:
            hint = " (`data.classes` is empty: give `classes` in Data.)"
        elif field == "model" and trainer and not isinstance(cause, InputError):
            hint = _of_inputs(trainer)
        raise InputError(f"{blamed}{hint}") from cause


def _is_about_a_mesh(error: Exception) -> bool:
    """JAX and Flax raise plain errors for these, in many wordings."""
    return not isinstance(error, InputError) and bool(_MESH.search(str(error)))


def _of_inputs(trainer: Trainer) -> str:
    if DOCUMENT in trainer.sample:
        return f" In packed text, the model gets `{DOCUMENT}` as a second argument."
    # An `augment` may change shapes further, on the device.
    for name, x in trainer.evaluator.split.sample.items():
        if not trainer.augment and (trained := trainer.sample.get(name, x)).shape != x.shape:
            return (
                f" {name!r} has the shape {trained.shape[1:]} in training and {x.shape[1:]} in "
                "validation. An `eval_transform` can make them alike."
            )
    return ""
