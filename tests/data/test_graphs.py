import sys

import numpy as np
import pandas as pd
import pytest

from echo_bench import InputError
from echo_bench.data.graphs.load import load_graphs
from tests import algoperf_files as files

HEADER = "smiles,id,toxic,sweet\n"
ROWS = "".join(f"{'C' * n}O,m{n},{n % 2},{'1' if n % 3 else ''}\n" for n in range(1, 12))


def whole(split):
    return {name: x.tolist() for name, x in split.take(np.arange(split.size)).items()}


def read(tmp_path, validation, **options):
    (tmp_path / "train.csv").write_text(HEADER + ROWS)
    (tmp_path / "valid.csv").write_text(HEADER + validation)
    return load_graphs(str(tmp_path), **options)


def test_a_molecule_has_the_features_of_the_open_graph_benchmark(tmp_path):
    graph = whole(read(tmp_path, "CC=O,a,1,\n").validation)
    carbons = [[5, 0, 4, 5, 3, 0, 2, 0, 0], [5, 0, 3, 5, 1, 0, 1, 0, 0]]
    assert graph["nodes"][0][:4] == [*carbons, [7, 0, 1, 5, 0, 0, 1, 0, 0], [0] * 9]
    assert graph["links"][0][:4] == [[0, 1], [1, 0], [1, 2], [2, 1]]
    assert [edge[0] for edge in graph["edges"][0][:4]] == [0, 0, 1, 1]
    assert (graph["nodes_length"], graph["edges_length"], graph["labels"]) == ([3], [4], [[1, -1]])


def test_labels_may_be_written_as_numpy_saves_them(tmp_path):
    (tmp_path / "a.csv").write_text(HEADER + ROWS.replace(",1,", ",1.000e+00,"))
    assert "Labels (2): toxic, sweet." in load_graphs(str(tmp_path)).notes


def test_a_metal_may_have_any_valence(tmp_path):
    assert whole(read(tmp_path, "O[AlH3](O)O,a,1,0\n").validation)["nodes_length"] == [4]


@pytest.mark.parametrize("row", ["C1CC,b,1,0", "C(C)(C)(C)(C)C,b,1,0", "CC O,b,1,0", "CC,b,2,0"])
def test_a_bad_row_is_named_or_skipped_and_counted(row, tmp_path):
    with pytest.raises(InputError, match=r"valid\.csv, line 3: it has"):
        read(tmp_path, f"N,a,0,1\n{row}")
    data = read(tmp_path, f"N,a,0,1\n{row}", skip_unreadable=True)
    assert (data.validation.size, data.notes[-1][:26]) == (1, "Unreadable rows skipped: 1")


def test_ogbs_files_and_tfds_give_the_same_graphs(tmp_path):
    raw = load_graphs(str(files.write_ogb(tmp_path / "raw")))
    prepared = load_graphs(str(files.write_ogb_tfds(tmp_path / "tfds")))
    for split in ("train", "validation", "test"):
        assert whole(getattr(raw, split)) == whole(getattr(prepared, split))
    *_, last = files.graphs(8)
    assert whole(raw.test)["nodes"][1] == last["node_feat"].tolist()
    assert whole(raw.test)["edges_length"] == [14, 16]


def test_without_rdkit_the_message_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    with pytest.raises(InputError, match=r"needs rdkit.*\[molecules\]"):
        read(tmp_path, "N,a,0,1\n")


@pytest.mark.parametrize("unknown", ["NULL", "#N/A", "-"])
def test_tox21_has_its_twelve_labels_however_unknown_is_written(unknown, tmp_path, real_data):
    table = pd.read_csv(real_data / "molecules/tox21.csv.gz")[:300]
    table.to_csv(tmp_path / "a.csv", index=False, na_rep=unknown)
    assert load_graphs(str(tmp_path), skip_unreadable=True).info["outputs"] == 12
