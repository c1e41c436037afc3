"""Prints, for each case, the examples of every batch that this rank trains on."""

import json
import os
import sys

import datasets
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import BatchEncoding, Trainer, TrainingArguments

from echo_bench import echo

RANKS = int(os.environ.get("WORLD_SIZE", 1))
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
        return echo(super().get_train_dataloader(), 2)


def pad(examples):
    rows = [torch.tensor(x["input_ids"]) for x in examples]
    return BatchEncoding({"input_ids": pad_sequence(rows, batch_first=True)})


def train(data, name, resume=None, **options):
    arguments = TrainingArguments(
        folder := f"{sys.argv[1]}/{name}",
        use_cpu=True,
        ddp_backend="gloo" if RANKS > 1 else None,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        save_steps=99 if resume else 1,
        disable_tqdm=True,
        report_to=[],
        **options,
    )
    trainer = EchoTrainer(model := Model(), arguments, pad, data)
    trainer.train(resume and f"{folder}/checkpoint-{resume}")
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
print(json.dumps(results))
