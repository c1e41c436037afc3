"""Loads graphs as examples with `nodes`, `edges`, `links` and `labels`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from echo_bench.data.batch import Batch, compact
from echo_bench.data.dataset import Data
from echo_bench.data.graphs import ogb, smiles
from echo_bench.data.intake import Intake
from echo_bench.data.splits.ragged import Ragged
from echo_bench.data.tfds.dataset import open_data

_WANTED = "tables with a column `smiles`, the Open Graph Benchmark's files, or TFDS data"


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
    intake = Intake(_WANTED, "rows", splits, skip_unreadable, encoding)
    if dataset := open_data(intake, path, default_tfds_name):
        found = ogb.from_tfds(intake, dataset)
    else:
        found = ogb.from_raw(intake) or smiles.from_tables(intake, labels)
    graphs = {split: _both_ways(each) for split, each in found.items()}
    most = {
        entry: max(int(x[f"{entry}_length"].max(initial=1)) for x in graphs.values())
        for entry in ("nodes", "edges", "links")
    }
    padded: dict[str, Any] = {split: Ragged(x, most) for split, x in graphs.items()}
    # Evaluation can then compute most batches at a short length.
    for split in graphs.keys() - {"train"}:
        order = np.argsort(graphs[split]["nodes_length"], kind="stable")
        padded[split] = Ragged(padded[split].unpadded(order), most)
    widths = {"node_features": "nodes", "edge_features": "edges", "outputs": "labels"}
    return intake.data(**padded, info={k: graphs["train"][x].shape[1] for k, x in widths.items()})


def _both_ways(graphs: Batch) -> Batch:
    """The readers give each bond once, and NaN for an unknown label. Padding fills the buffer."""
    links, lengths = graphs["links"], 2 * graphs["edges_length"].astype(np.int32)
    return {
        "nodes": compact(graphs["nodes"]),
        "nodes_length": graphs["nodes_length"].astype(np.int32),
        "edges": compact(graphs["edges"]).repeat(2, axis=0),
        "edges_length": lengths,
        "links": compact(np.stack([links, links[:, ::-1]], axis=1).reshape(-1, 2)),
        "links_length": lengths,
        "labels": np.nan_to_num(graphs["labels"], nan=-1).astype(np.int8),
    }
