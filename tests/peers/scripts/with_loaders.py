"""Prints the examples that this rank gets in two epochs, from loaders that shard themselves."""

import json
import os
import sys

import grain
import torch
import webdataset
from torch.utils.data import DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

from echo_bench import echo

RANK, RANKS = (int(os.environ.get(name, x)) for name, x in (("RANK", 0), ("WORLD_SIZE", 1)))
if RANKS > 1:
    torch.distributed.init_process_group("gloo")
COUNT = 16 * RANKS


def of_webdataset():
    shards = [f"{sys.argv[1]}/{RANK}-{number}.tar" for number in range(2 * RANKS)]
    for number, shard in enumerate(shards):
        with webdataset.TarWriter(shard) as tar:
            for i in range(8 * number, 8 * number + 8):
                tar.write({"__key__": f"{i}", "cls": i})
    data = webdataset.WebDataset(shards, shardshuffle=False, nodesplitter=webdataset.split_by_node)
    batches = data.decode().to_tuple("cls", "__key__").batched(4)
    return webdataset.WebLoader(batches, batch_size=None, num_workers=1)


def of_torchdata():
    return StatefulDataLoader(
        range(COUNT), 4, sampler=DistributedSampler(range(COUNT), RANKS, RANK)
    )


def of_grain():
    return grain.MapDataset.range(COUNT).shuffle(0)[RANK::RANKS].batch(4)


def numbers(batch):
    return (batch[0] if isinstance(batch, list) else batch).tolist()


def train(make):
    # WebDataset has no state.
    options = {"policy": "shuffle", "save_buffer": make is not of_webdataset}
    stream, other, seen = echo(make(), 2, **options), echo(make(), 2, **options), []
    for epoch in range(2):
        stream.set_epoch(epoch)
        for batch in stream:
            seen.append((epoch, numbers(batch)))
            if len(seen) == 11:
                other.load_state_dict(stream.state_dict())
    return {"seen": seen, "length": len(stream), "resumed": list(map(numbers, other))}


print(json.dumps({x.__name__: train(x) for x in (of_webdataset, of_torchdata, of_grain)}))
