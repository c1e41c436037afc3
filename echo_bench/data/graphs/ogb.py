"""The Open Graph Benchmark's graphs with labels, from its raw files or from TFDS."""

from pathlib import Path

import numpy as np
import pandas as pd

from echo_bench.data.batch import Batch
from echo_bench.data.cache import cached_arrays
from echo_bench.data.dataset import Data
from echo_bench.data.listing import subfolders
from echo_bench.data.splits import Ragged
from echo_bench.data.splits.ragged import joined
from echo_bench.data.tfds.dataset import Dataset, Records
from echo_bench.errors import InputError

_RAW = {
    "nodes": "node-feat",
    "edges": "edge-feat",
    "links": "edge",
    "nodes_length": "num-node-list",
    "edges_length": "num-edge-list",
    "labels": "graph-label",
}
_SPLITS = {"train": "train", "validation": "valid", "test": "test"}
_TFDS = {"nodes": "node_feat", "edges": "edge_feat", "links": "edge_index"}


def raw_folder(place: Path) -> Path | None:
    """The folder with `raw` and `split`, at `place` or one level down."""
    folders = [place, *subfolders(place)] if place.is_dir() else []
    return next((x for x in folders if (x / "raw" / "edge.csv.gz").is_file()), None)


def from_raw(folder: Path) -> Data:
    graphs = {entry: _numbers(folder / "raw" / f"{name}.csv.gz") for entry, name in _RAW.items()}
    graphs |= {x: graphs[x].ravel().astype(np.int64) for x in ("nodes_length", "edges_length")}
    _check(graphs, str(folder / "raw"))
    if len(kinds := subfolders(folder / "split")) != 1:
        raise InputError(f"{folder / 'split'} must hold one folder, such as scaffold.")
    graphs["links_length"] = graphs["edges_length"]
    whole = Ragged(graphs, {x: int(graphs[f"{x}_length"].max()) for x in _TFDS})
    by_split = {}
    for split, name in _SPLITS.items():
        indices = _numbers(file := kinds[0] / f"{name}.csv.gz").ravel()
        if not np.isin(indices, np.arange(whole.size)).all():
            raise InputError(f"{file} names graphs that are not among the {whole.size:,}.")
        by_split[split] = whole.unpadded(indices.astype(np.int64))
    sources = {split: f"split/{kinds[0].name}/{name}.csv.gz" for split, name in _SPLITS.items()}
    return Data(**by_split, sources=sources)  # type: ignore[arg-type]


def from_tfds(dataset: Dataset) -> Data:
    if missing := {*_TFDS.values(), "labels"} - set(dataset.features.keys()):
        raise InputError(f"{dataset.name} holds no graphs: it lacks {', '.join(sorted(missing))}.")
    widths = {entry: dataset.features[name].shape[-1] for entry, name in _TFDS.items()}

    def read(records: Records) -> Batch:
        columns: dict[str, list[np.ndarray]] = {name: [] for name in ("labels", *_TFDS.values())}
        for _, block in records.in_blocks.in_order():
            for record in (each.parse() for each in block.each()):
                for name, column in columns.items():
                    column.append(np.array(record[name], np.float32, ndmin=1))
        graphs = {"labels": np.stack(columns["labels"])}
        for entry, name in _TFDS.items():
            graphs |= joined(entry, [x.reshape(-1, widths[entry]) for x in columns[name]])
        _check(graphs, records.name)
        return graphs

    used = dataset.by_split()
    by_split = {
        split: cached_arrays("graphs", [dataset.fingerprint, split, x.stamp()], lambda x=x: read(x))  # type: ignore[misc]
        for split, x in used.items()
    }
    if "validation" not in by_split:
        raise InputError(f"{dataset.name} has no validation split.")
    return Data(**by_split, sources={split: x.name for split, x in used.items()})  # type: ignore[arg-type]


def _numbers(file: Path) -> np.ndarray:
    try:
        return pd.read_csv(file, header=None, dtype=np.float32, skip_blank_lines=False).to_numpy()
    except (OSError, EOFError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {error}. Download or unpack it again.") from error


def _check(graphs: Batch, where: str) -> None:
    nodes, edges, labels = graphs["nodes_length"], graphs["edges_length"], graphs["labels"]
    counts = len(graphs["nodes"]), len(graphs["edges"]), len(graphs["links"]), len(edges)
    if counts != (nodes.sum(), edges.sum(), edges.sum(), len(nodes)) or len(labels) != len(nodes):
        raise InputError(f"The parts of {where} differ in their counts. Get the data set again.")
    owner = np.repeat(np.arange(len(edges)), edges)
    inside = (graphs["links"] >= 0) & (graphs["links"] < nodes[owner, None])
    if not inside.all():
        graph = owner[inside.all(axis=1).argmin()]
        raise InputError(f"Graph {graph} of {where} has an edge to a node that it lacks.")
    if not (binary := np.isnan(labels) | np.isin(labels, (0, 1))).all():
        graph = binary.all(axis=1).argmin()
        raise InputError(f"Graph {graph} of {where} has a label that is not 0, 1 or empty.")
