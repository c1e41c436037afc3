"""Writes a few made-up examples in the formats of AlgoPerf's data sets."""

import h5py
import numpy as np
import pandas as pd
import soundfile
from PIL import Image

from tests.texts import sentences
from tests.tfds_builders import build_tfds, features_of


def criteo_line(random, click):
    counts = [str(x) if x > -3 else "" for x in random.integers(-5, 900, 13)]
    categories = [f"{x:08x}" if x % 5 else "" for x in random.integers(2**32, size=26)]
    return "\t".join([str(click), *counts, *categories]) + "\n"


def write_criteo(folder, rows=8):
    random = np.random.default_rng(0)
    for day in (0, 1, 23):
        (folder / f"day_{day}").write_text("".join(criteo_line(random, i % 2) for i in range(rows)))
    return folder


def graphs(count, tasks=128):
    """Chains of 2 atoms or more, with each bond once. A third of the labels are unknown."""
    random = np.random.default_rng(0)
    for index in range(count):
        atoms = 2 + index
        labels = np.where(np.arange(tasks) % 3 == 2, np.nan, (np.arange(tasks) + index) % 2)
        yield {
            "num_nodes": np.array([atoms]),
            "node_feat": np.float32(random.integers(9, size=(atoms, 9))),
            "num_edges": np.array([atoms - 1]),
            "edge_feat": np.float32(random.integers(3, size=(atoms - 1, 3))),
            "edge_index": np.stack([np.arange(atoms - 1), np.arange(1, atoms)], axis=1),
            "labels": np.float32(labels),
        }


GRAPH_SPLITS = {"train": [0, 1, 2, 3], "valid": [4, 5], "test": [6, 7]}


def write_ogb(folder):
    made = list(graphs(8))
    names = {"node_feat": "node-feat", "edge_feat": "edge-feat", "edge_index": "edge"}
    names |= {"num_nodes": "num-node-list", "num_edges": "num-edge-list"}
    tables = {f"raw/{x}": np.concatenate([each[k] for each in made]) for k, x in names.items()}
    tables["raw/graph-label"] = np.stack([each["labels"] for each in made])
    tables |= {f"split/scaffold/{name}": x for name, x in GRAPH_SPLITS.items()}
    for name, values in tables.items():
        (file := folder / "pcba" / f"{name}.csv.gz").parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(values).to_csv(file, header=False, index=False, float_format="%g")
    return folder


def write_ogb_tfds(folder):
    made, names = list(graphs(8)), {"valid": "validation"}
    splits = {names.get(k, k): [made[i] for i in x] for k, x in GRAPH_SPLITS.items()}
    return build_tfds(folder, "ogbg_molpcba", features_of("ogbg_molpcba"), splits)


def write_volume(file, slices=1, rows=640, columns=368, size=320):
    """Returns its k-space. The target is the centre of the image that all of that gives."""
    image = np.random.default_rng(columns).random((slices, rows, columns)) * 1e-4
    axes = (1, 2)
    kspace = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(image, axes), norm="ortho"), axes)
    top, left = (rows - size) // 2, (columns - size) // 2
    file.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(file, "w") as stored:
        stored["kspace"] = np.complex64(kspace)
        stored["reconstruction_esc"] = np.float32(image[:, top : top + size, left : left + size])
    return kspace


def write_fastmri(folder, **sizes):
    for number, split in enumerate(("train", "train", "val")):
        file = folder / f"knee_singlecoil_{split}" / f"file100000{number}.h5"
        write_volume(file, **{"columns": 368 + 4 * number, **sizes})
    return folder


def write_clip(file, seconds=1.0, rate=16_000, channels=1, pitch=440, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    tone = 0.3 * np.sin(2 * np.pi * pitch * np.arange(int(seconds * rate)) / rate)
    soundfile.write(file, np.tile(tone[:, None], channels), rate, **options)
    return file


def write_librispeech(folder):
    splits = ("train-clean-100", "train-other-500", "dev-clean", "dev-other", "test-clean")
    for speaker, split in enumerate(splits, 19):
        chapter = folder / "LibriSpeech" / split / str(speaker) / "198"
        texts = {f"{speaker}-198-000{i}": x for i, x in enumerate(["A CAT", "THE CAT SAT"])}
        for name, text in texts.items():
            write_clip(chapter / f"{name}.flac", 0.6 + len(text) / 20, pitch=20 * speaker)
        lines = "".join(f"{name} {text}\n" for name, text in texts.items())
        (chapter / f"{speaker}-198.trans.txt").write_text(lines)
    (folder / "LibriSpeech" / "SPEAKERS.TXT").write_text("; ID | SEX | SUBSET\n")
    return folder


def write_wmt(folder):
    """Returns no path, since the workload finds its two data sets by their names."""
    for year, counts in (("17", {"train": 20, "validation": 1}), ("14", {"validation": 2})):
        name = f"wmt{year}_translate/de-en"
        splits = {
            split: [{"de": x[:20][::-1], "en": x[:20]} for x in sentences(count, seed=count)]
            for split, count in ({"train": 1, "test": 1} | counts).items()
        }
        build_tfds(folder, name, features_of(name), splits)


def write_imagenet(folder):
    for split, number in np.ndindex(2, 4):
        name = folder / ("train", "val")[split] / f"n0144076{number % 2}" / f"{number}.JPEG"
        name.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (300, 260), (60 * number, 99 * split, 0)).save(name)
    return folder
