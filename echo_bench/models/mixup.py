"""Mixup (Zhang et al., 2018), for a workload's `batch_augment`."""

import jax
import jax.numpy as jnp

from echo_bench.errors import InputError
from echo_bench.models.norm import device_count
from echo_bench.models.pure import DEVICE_AXIS
from echo_bench.models.task import MIXED_LABEL, MIXED_SHARE, DeviceBatch, labels_of, only_name


def mixup(key: jax.Array, batch: DeviceBatch, mixup_alpha: float = 0.2) -> DeviceBatch:
    """Blends each example's input with that of the one before it in the whole batch.

    The batch has one share, drawn from Beta(`mixup_alpha`, `mixup_alpha`). At 0, nothing is mixed.
    """
    if not mixup_alpha >= 0:
        raise InputError(f"mixup_alpha is {mixup_alpha}. Set it to 0 or more.")
    if not mixup_alpha:
        return batch
    name, labels = only_name(batch), labels_of(batch)
    share = jax.random.beta(key, mixup_alpha, mixup_alpha)
    return {
        **batch,
        name: (1 - share) * batch[name] + share * _previous(batch[name]),
        MIXED_LABEL: _previous(labels),
        MIXED_SHARE: jnp.full(len(labels), share),
    }


def _previous(rows: jax.Array) -> jax.Array:
    """A device's first row follows the last one of the device before it."""
    last, devices = rows[-1:], device_count()
    if devices > 1:
        last = jax.lax.ppermute(last, DEVICE_AXIS, [(i, (i + 1) % devices) for i in range(devices)])
    return jnp.concatenate([last, rows[:-1]])
