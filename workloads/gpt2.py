"""Fine-tunes DistilGPT2, or any other GPT-2 that `weights` names, on your own text.

It has no target, since that depends on the text: `echo-bench target` proposes one.
"""

from typing import Any

from flax import nnx

from echo_bench import Data, Workload, next_token
from echo_bench.data.text import text_data
from echo_bench.models.gpt2 import GPT2

NAME = "distilbert/distilgpt2"


def model(data: Data, rngs: nnx.Rngs, dtype: Any, weights_name: str | None) -> nnx.Module:
    return GPT2(data, weights_name, dtype, rngs)


workload = Workload(
    data=text_data(
        None, tokenizer=NAME, pack=True, sequence_length=128, validation_characters=50_000
    ),
    model=model,
    weights=NAME,
    task=next_token(),
    budget=16_000,
    batch_size=8,
    buffer_size=1024,
    optimizer="adamw",
    schedule="wsd",
    space="fine_tuning",
    hparams={"learning_rate": 1e-4, "dropout_rate": None},
)
