"""The blobs, with a batch norm whose virtual batches span devices."""

from dataclasses import replace

from flax import nnx

from echo_bench.models.norm import BatchNorm, Mode
from tests import blobs


class Normed(nnx.Module):
    def __init__(self, rngs):
        self.norm = BatchNorm(12, virtual_batch_size=8)
        self.output = nnx.Linear(12, 3, rngs=rngs)

    def __call__(self, points, train, hparams):
        return self.output(self.norm(points[:, None, None], Mode.of(train, hparams))[:, 0, 0])


workload = replace(blobs.workload, model=lambda data, rngs: Normed(rngs))
