"""Loads graphs as examples with `nodes`, `edges`, `links` and `labels`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.dataset import Data
from echo_bench.data.graphs import ogb, smiles
from echo_bench.data.splits import Ragged
from echo_bench.data.tfds.dataset import find_data

_WANTED = f"{smiles.WANTED}, or a data set as the Open Graph Benchmark unpacks it"


def load_graphs(
    path: str | None,
    default_tfds_name: str | None = None,
    labels: Sequence[str] = (),
    encoding: str = "utf-8",
    skip_unreadable: bool = False,
    splits: str | None = None,
) -> Data:
    """Graphs padded to the largest. `info` has `node_features`, `edge_features` and `outputs`.

    `nodes` and `edges` have a row of features each, and `links` each edge's sender and receiver.
    A bond is two edges, one in each direction. Each of `labels` is 0, 1, or -1 where it is unknown.

    Args:
        path: A table with a column `smiles`, a folder of such, OGB's raw files, or TFDS data.
        default_tfds_name: What to read when `path` is None.
        labels: A table's columns to predict, by default all that hold 0 and 1.
        encoding: That of tables that are not UTF-8.
        skip_unreadable: Leave out and count a table's bad rows, instead of refusing the data.
        splits: Settles what the tables' names mean, as in `extra:validation,old:skip`.
    """
    if not isinstance(found := find_data(path, default_tfds_name, _WANTED), Path):
        data = ogb.from_tfds(found)
    elif folder := ogb.raw_folder(found):
        data = ogb.from_raw(folder)
    else:
        data = smiles.from_tables(str(found), labels, encoding, skip_unreadable, splits)
    names = [name for name in ("train", "validation", "test") if getattr(data, name) is not None]
    graphs = {name: _both_ways(getattr(data, name)) for name in names}
    most = {
        entry: max(int(x[f"{entry}_length"].max(initial=1)) for x in graphs.values())
        for entry in ("nodes", "edges", "links")
    }
    padded = {name: Ragged(x, most) for name, x in graphs.items()}
    # Evaluation can then compute most batches at a short length.
    for name in set(names) - {"train"}:
        padded[name] = padded[name].subset(np.argsort(graphs[name]["nodes_length"], kind="stable"))
    train = graphs["train"]
    widths = {"node_features": "nodes", "edge_features": "edges", "outputs": "labels"}
    return replace(data, **padded, info={k: train[x].shape[1] for k, x in widths.items()})  # type: ignore[arg-type]


def _both_ways(graphs: Batch) -> Batch:
    """The readers give each bond once, and NaN for an unknown label."""
    links, lengths = graphs["links"], 2 * graphs["edges_length"].astype(np.int32)
    return {
        "nodes": _compact(graphs["nodes"]),
        "nodes_length": graphs["nodes_length"].astype(np.int32),
        "edges": _compact(graphs["edges"]).repeat(2, axis=0),
        "edges_length": lengths,
        "links": _compact(np.stack([links, links[:, ::-1]], axis=1).reshape(-1, 2)),
        "links_length": lengths,
        "labels": np.nan_to_num(graphs["labels"], nan=-1).astype(np.int8),
    }


def _compact(values: np.ndarray) -> np.ndarray:
    """Padding fills the buffer, so whole numbers take the least room that holds them."""
    fitting = (x for x in (np.uint8, np.int16, np.int32) if (values.astype(x) == values).all())
    return values.astype(next(fitting, np.float32))
