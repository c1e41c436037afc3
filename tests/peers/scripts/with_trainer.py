"""Prints, for each case, the examples of every batch that this rank trains on."""

import gc
import json
import os
import sys
import weakref

import datasets
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchEncoding, Trainer, TrainingArguments

from echo_bench import InputError, echo
from echo_bench.callbacks.transformers import echo_trainer

RANKS = int(os.environ.get("WORLD_SIZE", 1))
STREAMS = []
MORE = datasets.Dataset.from_dict({"input_ids": [[i] * (1 + i % 4) for i in range(1, 97)]})
TEXT = datasets.Dataset.from_dict({"input_ids": [[i] * (1 + i % 3) for i in range(16 * RANKS)]})


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.seen = torch.nn.Embedding(99, 1), []

    def forward(self, input_ids):
        self.seen.append(input_ids[:, 0].tolist())
        return {"loss": self.layer(input_ids).mean()}


class EchoTrainer(Trainer):
    def get_train_dataloader(self):
        stream = echo(super().get_train_dataloader(), 2, level="example")
        STREAMS.append(weakref.ref(stream))
        return stream


class Memorising(Model):
    """Its loss is 1 for each label of a new batch, and 0.25 on a repeat."""

    def forward(self, input_ids, labels, **more):
        each = 0.25 if input_ids[:, 0].tolist() in self.seen else 1.0
        total = 0 * super().forward(input_ids)["loss"] + each * labels.ne(-100).sum()
        return {"loss": total / more["num_items_in_batch"]}


def guarded():
    def labelled(examples):
        ids = pad(examples)["input_ids"]
        return {"input_ids": ids, "labels": ids.masked_fill(ids % 3 == 0, -100)}

    def run(resume=None, **options):
        trainer = Trainer(
            model := Memorising(), settings("guarded", resume, **options), labelled, MORE
        )
        callback = echo_trainer(trainer, pace=["100110" * 9])
        trainer.train(resume and f"{sys.argv[1]}/guarded/checkpoint-{resume}")
        return model.seen, callback.stream.summary(), trainer.state.log_history[0]

    try:
        run(num_train_epochs=1)
    except InputError as error:
        refusal = str(error)
    # The labels of both ranks would be counted together.
    options = {"max_steps": 9, "logging_steps": 1, "average_tokens_across_devices": False}
    (seen, summary, logged), resumed = run(**options), run(3, **options)[0]
    gc.collect()
    return {
        "losses": [summary.fresh_loss, summary.repeat_loss],
        "logged": "echo/factor" in logged,
        "refusal": refusal,
        "fresh after the checkpoint": [x for i, x in enumerate(seen) if x not in seen[:i]][3:],
        "resumed": [x for i, x in enumerate(resumed) if x not in seen[:6] + resumed[:i]],
        "freed": not any(x() for x in STREAMS),
    }


def pad(examples):
    rows = [torch.tensor(x["input_ids"]) for x in examples]
    return BatchEncoding({"input_ids": pad_sequence(rows, batch_first=True)})


def settings(name, resume, **options):
    return TrainingArguments(
        f"{sys.argv[1]}/{name}",
        use_cpu=True,
        ddp_backend="gloo" if RANKS > 1 else None,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        save_steps=99 if resume else 1,
        disable_tqdm=True,
        report_to=[],
        **options,
    )


def train(data, name, resume=None, **options):
    trainer = EchoTrainer(model := Model(), settings(name, resume, **options), pad, data)
    trainer.train(resume and f"{sys.argv[1]}/{name}/checkpoint-{resume}")
    return model.seen


streaming = {"max_steps": 12, "accelerator_config": {"dispatch_batches": False}}
cases = {
    "indexed": (TEXT, {"num_train_epochs": 3}),
    "streamed": (TEXT.to_iterable_dataset(), streaming),
}
results = {
    name: {resume: train(data, name, resume, **options) for resume in (None, 1, 4, 6)}
    for name, (data, options) in cases.items()
}
print(json.dumps(results | {"guarded": guarded()}))
