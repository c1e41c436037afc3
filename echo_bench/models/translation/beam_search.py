"""Beam search in compiled code, for any model that gives logits a token at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

# (each row's latest token, the next place, cache) -> (that place's logits, cache)
Step = Callable[[jax.Array, jax.Array, Any], tuple[jax.Array, Any]]


class _Search(NamedTuple):
    """The beams' tokens, log probabilities and cache, and each example's best ended sequence."""

    place: jax.Array
    tokens: jax.Array
    log_probabilities: jax.Array
    cache: Any
    best: jax.Array
    best_score: jax.Array


def beam_search(
    step: Step, cache: Any, *, beams: int, length: int, end: int, length_penalty: float = 0.6
) -> jax.Array:
    """For each example the best sequence of at most `length` tokens with its `end`, and then zeros.

    The arrays of `cache` have `beams` neighbouring rows for each example. Token 0 starts a sequence
    and is never chosen. A sequence of n tokens scores its log probability over
    ((5 + n) / 6) ** `length_penalty`. An example's result does not depend on the others.
    """
    count = len(jax.tree.leaves(cache)[0]) // beams
    examples = jnp.arange(count)[:, None]

    def score(log_probability: jax.Array, tokens: Any) -> jax.Array:
        return log_probability / ((5 + tokens) / 6) ** length_penalty

    def is_open(now: _Search) -> jax.Array:
        could_win = score(now.log_probabilities.max(axis=1), length) > now.best_score
        return (now.place < length) & could_win.any()

    def extend(now: _Search) -> _Search:
        latest = jnp.where(now.place > 0, now.tokens[..., now.place - 1], 0)
        logits, cache = step(latest.ravel(), now.place, now.cache)
        following = jax.nn.log_softmax(logits).reshape(count, beams, -1)
        extended, size = now.log_probabilities[..., None] + following, following.shape[-1]
        # Each beam may end here.
        endings = score(extended[..., end], now.place + 1)
        ended = now.tokens[examples[:, 0], endings.argmax(axis=1)].at[:, now.place].set(end)
        better = endings.max(axis=1) > now.best_score
        going_on = jnp.where(jnp.isin(jnp.arange(size), jnp.array([0, end])), -jnp.inf, extended)
        log_probabilities, chosen = jax.lax.top_k(going_on.reshape(count, -1), beams)
        parents, tokens = jnp.divmod(chosen, size)
        return _Search(
            now.place + 1,
            now.tokens[examples, parents].at[..., now.place].set(tokens),
            log_probabilities,
            jax.tree.map(lambda x: x[(examples * beams + parents).ravel()], cache),
            jnp.where(better[:, None], ended, now.best),
            jnp.where(better, endings.max(axis=1), now.best_score),
        )

    blank, none = jnp.zeros((count, beams, length), jnp.int32), jnp.full((count, beams), -jnp.inf)
    start = _Search(jnp.int32(0), blank, none.at[:, 0].set(0), cache, blank[:, 0], none[:, 0])
    return jax.lax.while_loop(is_open, extend, start).best
