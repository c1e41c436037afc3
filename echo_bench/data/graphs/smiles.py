"""Molecules from tables of SMILES, with the features that the Open Graph Benchmark gives them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from echo_bench.data.batch import Batch
from echo_bench.data.cache import cached_arrays, digest
from echo_bench.data.intake import Intake
from echo_bench.data.splits.ragged import Ragged, joined
from echo_bench.data.table import Table, is_table, read_tables
from echo_bench.errors import InputError, import_extra, listed
from echo_bench.storage.cells import Cells, as_numbers, is_missing

MAX_ATOMS = 1000
# A feature is the place of a value in such a list, or the place after the last.
_CHIRALITIES = ("CHI_UNSPECIFIED", "CHI_TETRAHEDRAL_CW", "CHI_TETRAHEDRAL_CCW", "CHI_OTHER")
_HYBRIDIZATIONS = ("SP", "SP2", "SP3", "SP3D", "SP3D2")
_BONDS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
_STEREO = ("STEREONONE", "STEREOZ", "STEREOE", "STEREOCIS", "STEREOTRANS")
_ORGANIC = ("H", "B", "C", "N", "O", "F", "P", "S", "Cl", "Br", "I")
_WIDTHS = {"nodes": 9, "edges": 3, "links": 2}


def from_tables(intake: Intake, labels: Sequence[str]) -> dict[str, Batch]:
    files = intake.by_split(intake.fitting(is_table))
    intake.account()
    table = read_tables(intake, files)
    texts = table.columns[table.called("smiles")].to_pylist()
    values = _labels(intake, table, list(map(table.called, labels)))
    version = import_extra("rdkit", "molecules", "SMILES").__version__
    graphs = cached_arrays("molecules", [version, digest([texts])], lambda: _graphs(texts))
    cause = f"which RDKit reads as no molecule of 1 to {MAX_ATOMS:,} atoms"
    table.refuse(
        intake, graphs["nodes_length"] == 0, lambda x: f"it has {texts[x][:40]!r}, {cause}"
    )
    intake.check_kept(len(table) - len(intake.skipped))
    canonical, (group, members) = graphs.pop("canonical"), intake.groups(table.columns)
    groups = group, members and members.to_pylist()
    rows = intake.divide(table.split_of, canonical, groups, canonical.tolist(), together=True)
    whole = Ragged(graphs | {"labels": values}, dict.fromkeys(_WIDTHS, MAX_ATOMS**2))
    return {split: whole.unpadded(each) for split, each in rows.items()}


def _labels(intake: Intake, table: Table, chosen: list[str]) -> np.ndarray:
    """By default, every column of 0 and 1. A few other values in one are mistakes."""
    columns = {}
    for name in chosen or list(table.columns):
        cells = table.columns[name]
        values, known = _as_labels(cells), ~is_missing(cells)
        wrong = known & ~np.isin(values, (0, 1))
        # A column that holds little else but words for "unknown" is one of labels too.
        others = (
            len(cells.filter(wrong).unique())
            if (values == 0).any() and (values == 1).any()
            else math.inf
        )
        if (
            chosen
            or wrong.sum() < 0.2 * known.sum()
            or (others < 3 and np.isnan(values[wrong]).all())
        ):
            cause = f"in {name!r}, which is not 0, 1 or empty"
            table.refuse(intake, wrong, lambda row: f"it has '{cells[row]}' {cause}")  # noqa: B023
            columns[name] = values
    if not columns:
        raise InputError(f"None of the columns {listed(list(table.columns), 8)} holds 0 and 1.")
    intake.notes.append(f"Labels ({len(columns)}): {listed(list(columns), 5)}.")
    return np.column_stack(list(columns.values()))


def _as_labels(cells: Cells) -> np.ndarray:
    for pattern, text in (("(?i)^true$", "1"), ("(?i)^false$", "0"), (",", ".")):
        cells = pc.replace_substring_regex(cells, pattern, text)
    return as_numbers(cells, ".")


def _graphs(texts: Sequence[str]) -> Batch:
    """A text that is no molecule gives a graph without nodes."""
    from rdkit import Chem, rdBase

    rows: dict[str, list[np.ndarray]] = {entry: [] for entry in _WIDTHS}
    canonical = []
    with rdBase.BlockLogs():
        for text in texts:
            molecule = _molecule(text) or Chem.Mol()
            canonical.append(Chem.MolToSmiles(molecule))
            bonds = list(molecule.GetBonds())
            found = {
                "nodes": list(map(_atom_features, molecule.GetAtoms())),
                "edges": list(map(_bond_features, bonds)),
                "links": [(x.GetBeginAtomIdx(), x.GetEndAtomIdx()) for x in bonds],
            }
            for entry, width in _WIDTHS.items():
                rows[entry].append(np.array(found[entry], np.int16).reshape(-1, width))
    graphs = {name: x for entry in rows for name, x in joined(entry, rows[entry]).items()}
    return graphs | {"canonical": np.array([digest([text], 16) for text in canonical])}


def _molecule(text: str) -> Any:
    """None if it is none. Any valence passes for a metal, which RDKit's versions disagree on."""
    from rdkit import Chem

    parser: Any = Chem.SmilesParserParams()
    # Else all after a space would be dropped as the molecule's name.
    parser.parseName = False
    parser.sanitize = parser.removeHs = False
    if (raw := Chem.MolFromSmiles(text, parser)) is None or raw.GetNumAtoms() > MAX_ATOMS:
        return None
    parser.sanitize = parser.removeHs = True
    if molecule := Chem.MolFromSmiles(text, parser):
        return molecule
    for problem in Chem.DetectChemistryProblems(raw):
        valence = problem.GetType() == "AtomValenceException"
        if not valence or raw.GetAtomWithIdx(problem.GetAtomIdx()).GetSymbol() in _ORGANIC:
            return None
    raw.UpdatePropertyCache(strict=False)
    failed = Chem.SanitizeMol(raw, Chem.SANITIZE_ALL ^ Chem.SANITIZE_PROPERTIES, catchErrors=True)
    return None if failed else raw


def _atom_features(atom: Any) -> list[int]:
    return [
        _place(atom.GetAtomicNum(), range(1, 119)),
        _place(atom.GetChiralTag().name, _CHIRALITIES),
        _place(atom.GetTotalDegree(), range(11)),
        _place(atom.GetFormalCharge(), range(-5, 6)),
        _place(atom.GetTotalNumHs(), range(9)),
        _place(atom.GetNumRadicalElectrons(), range(5)),
        _place(atom.GetHybridization().name, _HYBRIDIZATIONS),
        atom.GetIsAromatic(),
        atom.IsInRing(),
    ]


def _bond_features(bond: Any) -> list[int]:
    kind, stereo = bond.GetBondType().name, bond.GetStereo().name
    return [_place(kind, _BONDS), _place(stereo, _STEREO), bond.GetIsConjugated()]


def _place(value: Any, among: Sequence[Any]) -> int:
    return among.index(value) if value in among else len(among)
