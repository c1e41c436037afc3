"""An optimizer of the user's own."""

import optax

from echo_bench import Optimizer

optimizer = Optimizer(
    build=lambda rate, hparams: optax.sign_sgd(rate),
    hparams={"learning_rate": 0.1},
    space={"learning_rate": {"min": 0.01, "max": 0.1, "scaling": "log"}},
)
