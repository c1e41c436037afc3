"""Stands in for AlgoPerf's module `spec`, which is on no package index and imports PyTorch."""

from dataclasses import dataclass
from enum import Enum
from typing import Any

ForwardPassMode = Enum("ForwardPassMode", "TRAIN EVAL", start=0)
LossType = Enum(
    "LossType",
    "SOFTMAX_CROSS_ENTROPY SIGMOID_CROSS_ENTROPY MEAN_SQUARED_ERROR CTC_LOSS MEAN_ABSOLUTE_ERROR",
    start=0,
)
ParameterType = Enum(
    "ParameterType",
    "WEIGHT BIAS CONV_WEIGHT BATCH_NORM_SCALE BATCH_NORM_BIAS LAYER_NORM_SCALE LAYER_NORM_BIAS "
    "EMBEDDING ATTENTION_Q ATTENTION_K ATTENTION_V ATTENTION_OUT ATTENTION_QKV ATTENTION_KV "
    "ATTENTION_BIAS",
    start=0,
)

# Submissions use these in annotations only.
Tensor = Hyperparameters = RandomState = OptimizerState = ParameterContainer = Any
ParameterTypeTree = ParameterShapeTree = ParameterKey = ModelAuxiliaryState = Any
UpdateReturn = ModelInitState = Shape = Steps = Timing = Any


@dataclass(frozen=True)
class ShapeTuple:
    shape_tuple: tuple[int, ...]


class Workload:
    """The base of what a submission is given."""


class TrainingCompleteError(Exception):
    """A submission raises it to stop training."""
