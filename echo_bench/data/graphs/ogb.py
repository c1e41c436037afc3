"""The Open Graph Benchmark's graphs with labels, from its raw files or from TFDS."""

from functools import partial
from pathlib import Path

import numpy as np

from echo_bench.data.batch import Batch
from echo_bench.data.cache import cached_arrays
from echo_bench.data.intake import Intake
from echo_bench.data.splits.ragged import Ragged, joined, ragged_contents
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


def from_raw(intake: Intake) -> dict[str, Batch]:
    """Nothing, unless there is a folder with `raw` and `split`."""
    if not (found := [x.path for x in intake.files if x.place.endswith("/raw/edge.csv.gz")]):
        return {}
    if len(found) > 1:
        raise InputError(f"{intake.place} holds several data sets. Give --data one of them.")
    folder = found[0].parents[1]
    intake.reads(x for x in intake.files if x.path.is_relative_to(folder))
    graphs = {entry: _numbers(folder / "raw" / f"{name}.csv.gz") for entry, name in _RAW.items()}
    graphs |= {x: graphs[x].ravel().astype(np.int64) for x in ("nodes_length", "edges_length")}
    _check(graphs, str(folder / "raw"))
    if len(kinds := list(folder.glob("split/[!.]*/"))) != 1:
        raise InputError(f"{folder / 'split'} must hold one folder, such as scaffold.")
    graphs["links_length"] = graphs["edges_length"]
    whole = Ragged(graphs, {x: int(graphs[f"{x}_length"].max()) for x in _TFDS})
    rows = {}
    for split, name in _SPLITS.items():
        rows[split] = _numbers(file := kinds[0] / f"{name}.csv.gz").ravel().astype(np.int64)
        intake.sources[split] = str(file.relative_to(folder))
        if not np.isin(rows[split], np.arange(whole.size)).all():
            raise InputError(f"{file} names graphs that are not among the {whole.size:,}.")
    return _compared(intake, {split: whole.unpadded(each) for split, each in rows.items()})


def from_tfds(intake: Intake, dataset: Dataset) -> dict[str, Batch]:
    if missing := {*_TFDS.values(), "labels"} - set(dataset.features.keys()):
        raise InputError(f"{dataset.name} holds no graphs: it lacks {', '.join(sorted(missing))}.")
    widths = {entry: dataset.features[name].shape[-1] for entry, name in _TFDS.items()}

    def read(records: Records) -> Batch:
        columns: dict[str, list[np.ndarray]] = {name: [] for name in ("labels", *_TFDS.values())}
        for record in (each.parse() for each in records.in_blocks.each()):
            for name, column in columns.items():
                column.append(np.array(record[name], np.float32, ndmin=1))
        graphs = {"labels": np.stack(columns["labels"])}
        for entry, name in _TFDS.items():
            graphs |= joined(entry, [x.reshape(-1, widths[entry]) for x in columns[name]])
        _check(graphs, records.name)
        return graphs

    if "validation" not in (used := dataset.by_split(intake)):
        raise InputError(f"{dataset.name} has no validation split.")
    return _compared(
        intake, {k: cached_arrays("graphs", [x.stamp()], partial(read, x)) for k, x in used.items()}
    )


def _compared(intake: Intake, splits: dict[str, Batch]) -> dict[str, Batch]:
    intake.unit = "graphs"
    intake.compare([ragged_contents(splits[x], list(_TFDS)) for x in ("train", "validation")])
    return splits


def _numbers(file: Path) -> np.ndarray:
    import pandas as pd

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
