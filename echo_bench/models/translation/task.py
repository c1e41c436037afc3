"""Translate a `source` into its `target`, both tokens that stop with an end token.

`reference` is the index of the target's text in `data.info["references"]`, and
`data.info["decode"]` turns tokens into text.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from echo_bench.models.language import PADDING
from echo_bench.models.pure import Hparams
from echo_bench.models.task import DeviceBatch, Task, cross_entropy
from echo_bench.models.translation.beam_search import beam_search

END = 1


def translation(longest: int, beams: int = 4) -> Task:
    """Cross entropy for each target token, and the BLEU of translations of up to `longest` tokens.

    The model is a `Translator`, or has its `encode`, `blank_cache` and `step`.
    """

    def predict(model: Any, batch: DeviceBatch) -> tuple[jax.Array, jax.Array]:
        source = batch["source"]
        step = partial(model.step, model.encode(source))
        cache = model.blank_cache(len(source) * beams, longest)
        found = beam_search(step, cache, beams=beams, length=longest, end=END)
        return model(source, batch["target"]), found

    hparams = {"label_smoothing": 0.0}
    return Task(_loss, _measure, _summarize, ("source", "target"), hparams, "bleu", predict)


def _sums(
    logits: jax.Array, batch: DeviceBatch, smoothing: jax.Array | float
) -> tuple[jax.Array, jax.Array]:
    real = batch["target"] != PADDING
    losses = jnp.where(real, cross_entropy(logits, batch["target"], smoothing), 0)
    return losses.sum(axis=1), real.sum(axis=1, dtype=jnp.float32)


def _loss(logits: jax.Array, batch: DeviceBatch, hparams: Hparams) -> tuple[jax.Array, jax.Array]:
    return _sums(logits, batch, hparams["label_smoothing"])


def _measure(outputs: tuple[jax.Array, jax.Array], batch: DeviceBatch) -> dict[str, jax.Array]:
    losses, counts = _sums(outputs[0], batch, 0.0)
    return {"tokens": outputs[1], "reference": batch["reference"], "loss": losses, "count": counts}


def _summarize(rows: Mapping[str, np.ndarray], data: Any) -> dict[str, float]:
    import sacrebleu

    written = [data.info["decode"](tokens[tokens > END]) for tokens in rows["tokens"]]
    wanted = [str(data.info["references"][index]) for index in rows["reference"]]
    # Without `force`, it would warn at every evaluation of text with a space before its stops.
    return {
        "bleu": sacrebleu.corpus_bleu(written, [wanted], force=True).score,
        "cross_entropy": rows["loss"].sum(dtype=np.float64) / rows["count"].sum(dtype=np.float64),
    }
