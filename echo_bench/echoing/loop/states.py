"""The forms of a stream's state: those that PyTorch loads by default, and the first release's."""

import pickle
import sys
import warnings
from typing import Any

import numpy as np

from echo_bench.echoing.loop.options import Options
from echo_bench.echoing.loop.ranks import rank
from echo_bench.errors import InputError


def check_settings(state: Any, options: Options) -> None:
    if not isinstance(state, dict) or state.get("settings") != str(options):
        raise InputError(
            f"This is not the state of a stream with {options}. "
            "Give `echo` the arguments that the state was saved with."
        )


def as_bytes(state: dict[str, Any]) -> Any:
    """A pickle, since examples may be of any class. PyTorch saves it best as a tensor."""
    content, torch = pickle.dumps(state, protocol=5), sys.modules.get("torch")
    return torch.frombuffer(bytearray(content), dtype=torch.uint8) if torch else content


def own_buffer(state: dict[str, Any]) -> dict[str, Any] | None:
    """The whole state inside a `state_dict`, unless it has none or it is another rank's."""
    if (content := state.get("buffer")) is None:
        return None
    if state["rank"] != rank()[0]:
        warnings.warn(
            f"The state holds the examples of rank {state['rank']}, so rank {rank()[0]} takes only "
            "its position. Save a state on each rank, or leave out save_buffer.",
            stacklevel=1,
        )
        return None
    return pickle.loads(content if isinstance(content, bytes) else np.asarray(content.cpu()).data)


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """A result of `get_state`, with what the first release's lack."""
    number = len(state["pace"]) - bool(state["epoch"])
    missing = dict.fromkeys(("pass", "examples", "between", "before"))
    return {"collated": True, "number": number, "numbered": False, "shuffle": (number,)} | (
        missing | state
    )
