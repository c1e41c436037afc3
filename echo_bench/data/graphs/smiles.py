"""Molecules from tables of SMILES, with the features that the Open Graph Benchmark gives them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from echo_bench.data.batch import Batch
from echo_bench.data.cache import cached_arrays, digest
from echo_bench.data.dataset import Data, hold_out_groups, hold_out_note
from echo_bench.data.finding import find_files
from echo_bench.data.splits import Ragged
from echo_bench.data.splits.ragged import joined
from echo_bench.data.summary import Unreadable, listed
from echo_bench.data.tables import cells
from echo_bench.data.tables.numbers import as_numbers
from echo_bench.errors import InputError, import_extra

WANTED = "a CSV or Parquet table with a column `smiles`, or a folder of them"
MAX_ATOMS = 1000
# A feature is the place of a value in such a list, or the place after the last.
_CHIRALITIES = ("CHI_UNSPECIFIED", "CHI_TETRAHEDRAL_CW", "CHI_TETRAHEDRAL_CCW", "CHI_OTHER")
_HYBRIDIZATIONS = ("SP", "SP2", "SP3", "SP3D", "SP3D2")
_BONDS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
_STEREO = ("STEREONONE", "STEREOZ", "STEREOE", "STEREOCIS", "STEREOTRANS")
_ORGANIC = ("H", "B", "C", "N", "O", "F", "P", "S", "Cl", "Br", "I")
_LIKE_A_LABEL = r"[01]([.,]0+)?(e[-+]?0+)?|true|false|nan?|n/a|\?"
_WIDTHS = {"nodes": 9, "edges": 3, "links": 2}


def from_tables(
    path: str, labels: Sequence[str], encoding: str, skip_unreadable: bool, splits: str | None
) -> Data:
    found = find_files(path, WANTED, cells.is_table, splits)
    unreadable, notes = Unreadable("rows", skip_unreadable), list(found.notes)
    tables = {k: cells.read_tables(x, encoding, unreadable, notes) for k, x in found.files.items()}
    for each in tables.values():
        cells.check_same_columns(each, tables["train"])
    table = pd.concat(tables.values())
    split_of = np.repeat(list(tables), list(map(len, tables.values()))).astype(object)
    texts = table[cells.column_called("smiles", table)].tolist()
    names = [cells.column_called(x, table) for x in labels] or _columns_of_labels(table)
    values, wrong = map(np.column_stack, zip(*(_labels(table[x]) for x in names), strict=True))
    version = import_extra("rdkit", "molecules", "SMILES").__version__
    graphs = cached_arrays("molecules", [version, digest(texts)], lambda: _graphs(texts))
    canonical, sound = graphs.pop("canonical"), (graphs["nodes_length"] > 0) & ~wrong.any(axis=1)
    for row in np.flatnonzero(~sound):
        column = names[wrong[row].argmax()]
        unreadable.add(
            table.index[row],
            f"has {table[column].iloc[row]!r} in {column!r}, which is not 0, 1 or empty"
            if wrong[row].any()
            else f"has {texts[row][:40]!r}, which RDKit reads as no molecule of 1 to "
            f"{MAX_ATOMS:,} atoms",
        )
    split_of[~sound] = ""
    if "validation" not in tables and len(rows := np.flatnonzero(split_of == "train")):
        held = hold_out_groups(canonical[rows].tolist())
        split_of[rows[held]] = "validation"
        notes.append(hold_out_note(held.sum(), len(rows), "molecules"))
    whole = Ragged(graphs | {"labels": values}, dict.fromkeys(_WIDTHS, MAX_ATOMS**2))
    used = dict.fromkeys(["train", "validation", *tables])
    return Data(
        **{split: whole.unpadded(np.flatnonzero(split_of == split)) for split in used},  # type: ignore[arg-type]
        notes=(*notes, f"Labels ({len(names)}): {listed(names, 5)}.", *unreadable.notes),
        sources=found.sources,
    )


def _labels(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """The values, and which cells hold neither a label nor nothing."""
    values, wrong = as_numbers(column.str.lower().replace({"true": "1", "false": "0"}))
    return values, wrong | ~(np.isnan(values) | np.isin(values, (0, 1)))


def _columns_of_labels(table: pd.DataFrame) -> list[str]:
    """A few other values among many labels are mistakes, and get named."""

    def mostly_labels(column: pd.Series) -> bool:
        present = column[column != ""].str.lower()
        return present.str.fullmatch(_LIKE_A_LABEL).mean() > 0.8

    if not (names := [str(name) for name, column in table.items() if mostly_labels(column)]):
        raise InputError(f"None of the columns {listed(list(table.columns), 8)} holds 0 and 1.")
    return names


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
