"""Saves streams' states, and what follows each. At 984cac0 it wrote the files beside it, before xz."""

import itertools
import pickle
import sys
from pathlib import Path

import numpy as np

from echo_bench import echo

PACE = ["1001011" * 20, "110" * 40, "10" * 60]


class Numbers:
    def __init__(self):
        self.position, self.resumed = [-1, 0], False

    def __iter__(self):
        self.position = self.position if self.resumed else [self.position[0] + 1, 0]
        self.resumed = False
        return self._batches(self.position)

    def _batches(self, position):
        while (start := position[1]) < 22:
            position[1] = min(start + 4, 22)
            yield np.arange(start, position[1]) + 22 * position[0]

    def state_dict(self):
        return list(self.position)

    def load_state_dict(self, state):
        self.position, self.resumed = list(state), True


def loader():
    import torch
    from torchdata.stateful_dataloader import StatefulDataLoader

    torch.manual_seed(0)
    return StatefulDataLoader(range(22), 4, shuffle=True, collate_fn=torch.tensor)


CALLS = {
    "default": {"factor": 2.5},
    "auto": {"factor": "auto", "pace": PACE},
    "steps": {"factor": 2, "steps": 9, "buffer_size": 6},
    "batches": {"factor": 2, "level": "batch", "buffer_size": 3},
    "fair": {"factor": 2.5, "policy": "fair", "prefetch": 2},
    "fair auto": {"factor": "auto", "policy": "fair", "pace": PACE},
    "fair batches": {"factor": 3, "policy": "fair", "level": "batch", "memory": 16},
}


def rest(stream):
    return [x.tolist() for _ in range(stream.epoch, 3) for x in stream]


def saved(source, options, steps):
    """A state after so many steps, and what a new stream gives from it, with and without it all."""
    stream = echo(source(), **options)
    list(itertools.islice(itertools.chain(stream, stream, stream), steps))
    state = stream.state_dict()
    found = [state]
    for each in (state, {key: x for key, x in state.items() if key != "buffer"}):
        (other := echo(source(), **options)).load_state_dict(each)
        found.append(rest(other))
    return found


if __name__ == "__main__":
    source = {"numbers": Numbers, "loader": loader}[sys.argv[1]]
    found = {(x, n): saved(source, CALLS[x], n) for x in CALLS for n in (3, 12, 17)}
    file = Path(__file__).with_name(f"states-of-{sys.argv[1]}")
    if source is loader:
        sys.modules["torch"].save(found, file.with_suffix(".pt"))
    else:
        file.with_suffix(".pickle").write_bytes(pickle.dumps(found))
