"""Prints, for each case, the epoch, the examples and the syncing of every batch on this rank."""

import json
import sys

import torch
from accelerate import Accelerator, DataLoaderConfiguration, skip_first_batches
from torch.utils.data import DataLoader, IterableDataset

from echo_bench import InputError, echo


class Numbers(IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter(range(self.count))


def train(order, factor=2, streamed=False, save_at=None, resume=False, stateful=False, **options):
    settings = DataLoaderConfiguration(
        use_stateful_dataloader=stateful, use_seedable_sampler=stateful
    )
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=4, dataloader_config=settings)
    count, folder = 20 * accelerator.num_processes, f"{sys.argv[1]}/{order}"
    # Ranks seldom have one seed, except where their sampler is seeded with it.
    torch.manual_seed(0 if stateful else accelerator.process_index)
    loader = (
        DataLoader(Numbers(count), 4) if streamed else DataLoader(range(count), 4, shuffle=True)
    )
    model = accelerator.prepare(torch.nn.Linear(1, 1))
    if order == "echo first":
        loader = accelerator.prepare(echo(loader, factor, **options))
    else:
        loader = echo(accelerator.prepare(loader), factor, **options)
    if resume:
        accelerator.load_state(folder)
    seen = []
    for epoch in range(loader.epoch, 2):
        for batch in loader:
            with accelerator.accumulate(model):
                accelerator.backward(model(batch[:, None].float()).mean())
            seen.append((epoch, batch.tolist(), accelerator.sync_gradients))
            if len(seen) == save_at:
                accelerator.save_state(folder)
    accelerator.wait_for_everyone()
    return seen


def refusal(**options):
    try:
        train("echo first", "auto", **options)
    except InputError as error:
        return str(error)
    return None


class Counted:
    reads = 0

    def __len__(self):
        return 400

    def __getitem__(self, index):
        self.reads += 1
        return index


def skipped():
    accelerator = Accelerator(
        cpu=True, dataloader_config=DataLoaderConfiguration(dispatch_batches=False)
    )
    bare = [x.tolist() for x in accelerator.prepare(DataLoader(Counted(), 4))]
    stream = accelerator.prepare(echo(DataLoader(data := Counted(), 4), 3, prefetch=0))
    batches = iter(skip_first_batches(stream, 3 * (len(bare) - 10)))
    fresh, reads = [next(batches).tolist()], data.reads
    fresh += [x.tolist() for x in batches if not stream.uses]
    streamed = accelerator.prepare(DataLoader(Numbers(48), 4))
    return {
        "skipped": {"fresh": fresh, "bare": bare[-10:], "reads": reads},
        "streamed": [x.tolist() for x in streamed],
        "skipped first": [
            x.tolist() for x in echo(skip_first_batches(streamed, 3), 2, level="batch")
        ],
    }


results = {
    order: {
        "examples": train(order, augment=abs, level="example"),
        "batches": train(order, level="batch"),
        "streamed": train(order, streamed=True, level="example"),
        "auto": train(order, "auto", steps=10),
        "whole": train(order, stateful=True, save_at=14, level="example"),
        "resumed": train(order, stateful=True, resume=True, level="example"),
    }
    for order in ("echo first", "prepare first")
}
print(json.dumps(results | skipped() | {"refusals": [refusal(), refusal(streamed=True, steps=10)]}))
